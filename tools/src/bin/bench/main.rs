//! Times ops through each interface, on small and large inputs.

mod load;

use clap::Parser;
use opsmith::{
    Arg,
    graph::{Executor, Graph, Port},
    prelude::*,
    runtime::{self, Named, Operand},
};
use opsmith_tools::{CpuOptions, filled, median_ns};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about = "Times ops through each interface")]
struct Options {
    /// Only the ops whose names contain this
    #[arg(default_value = "")]
    filter: String,
    /// The dtype of the inputs
    #[arg(long, default_value = "float32")]
    dtype: DType,
    /// The extents of the square inputs
    #[arg(long, value_delimiter = ',', default_value = "2,200,1500")]
    sizes: Vec<usize>,
    /// Instead, measure many callers at once, idle threads and resident memory (Linux only)
    #[arg(long)]
    load: bool,
    #[command(flatten)]
    cpu: CpuOptions,
}

type Call = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// An op as a typed call on two tensors, and the same call by name.
struct Benchmark {
    name: &'static str,
    typed: Call,
    args: fn(&Tensor, &Tensor) -> Vec<(&'static str, Arg)>,
}

fn unary(x: &Tensor, _: &Tensor) -> Vec<(&'static str, Arg)> {
    vec![("x", x.into())]
}

fn binary(x: &Tensor, y: &Tensor) -> Vec<(&'static str, Arg)> {
    vec![("x", x.into()), ("y", y.into())]
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark { name: "add", typed: |x, y| x + y, args: binary },
    Benchmark { name: "divide", typed: |x, y| x / y, args: binary },
    Benchmark { name: "exp", typed: |x, _| x.exp(), args: unary },
    Benchmark { name: "gelu", typed: |x, _| x.gelu(false), args: unary },
    Benchmark {
        name: "sum",
        typed: |x, _| x.sum([1], false),
        args: |x, _| vec![("x", x.into()), ("axis", [1].into())],
    },
    Benchmark { name: "argsort", typed: |x, _| Ok(x.argsort(-1, false)?.0), args: unary },
    Benchmark {
        name: "reshape",
        typed: |x, _| x.reshape([-1]),
        args: |x, _| vec![("x", x.into()), ("shape", [-1].into())],
    },
    Benchmark { name: "concat", typed: |x, y| Tensor::concat(&[x, y], 0), args: |x, y| vec![("x", [x, y].into())] },
    Benchmark { name: "softmax", typed: |x, _| x.softmax(-1), args: unary },
    Benchmark { name: "layer_norm", typed: |x, _| x.layer_norm(None, None, 1e-5), args: unary },
    Benchmark { name: "matmul", typed: |x, y| x.matmul(y), args: binary },
];

const INTERFACES: [&str; 5] = ["typed", "by name", "graph", "recorded", "backward"];

impl Benchmark {
    /// Nanoseconds through each of the `INTERFACES`. `backward` includes the forward call.
    fn time(&self, x: &Tensor, y: &Tensor) -> Result<[f64; INTERFACES.len()]> {
        let named = Named::new(opsmith::registry().get(self.name)?, (self.args)(x, y))?;
        let op = named.def.build(named.attrs.clone())?;
        let by_name = || {
            let mut operands: smallvec::SmallVec<[_; 2]> =
                named.inputs.iter().flat_map(Arg::tensors).map(Operand::from).collect();
            runtime::call(&*op, &mut operands, &named.counts)
        };
        let graph = Graph::trace([Port::like("x", x), Port::like("y", y)], |inputs| {
            Ok([("out", (self.typed)(&inputs[0], &inputs[1])?)])
        })?;
        let (executor, inputs) = (Executor::new(&graph)?, [x.clone(), y.clone()]);
        let (tracked, seed) = ([x, y].map(|input| input.clone().requires_grad()), (self.typed)(x, y)?);
        let recorded = || (self.typed)(&tracked[0], &tracked[1]);
        let gradient = || backward_seeded(recorded()?, &seed, tracked.each_ref());
        let gradient = if x.dtype().is_differentiable() { median_ns(gradient)? } else { f64::NAN };
        Ok([
            median_ns(|| (self.typed)(x, y))?,
            median_ns(by_name)?,
            median_ns(|| executor.run(&inputs))?,
            median_ns(recorded)?,
            gradient,
        ])
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.load {
        return load::report();
    }
    println!("{:28}{}", "microseconds", INTERFACES.map(|name| format!("{name:>12}")).concat());
    for benchmark in BENCHMARKS.iter().filter(|benchmark| benchmark.name.contains(&options.filter)) {
        for &size in &options.sizes {
            let [x, y] = [0, 1].map(|seed| filled(options.dtype, &[size, size], (1.0, 3.0), seed));
            let (label, x, y) = (format!("{} {size}x{size}", benchmark.name), x?, y?);
            match options.cpu.scope(|| benchmark.time(&x, &y)) {
                Ok(times) => println!("{label:28}{}", times.map(|ns| format!("{:12.3}", ns / 1e3)).concat()),
                Err(error) => println!("{label:28}{error}"),
            }
        }
    }
    Ok(())
}
