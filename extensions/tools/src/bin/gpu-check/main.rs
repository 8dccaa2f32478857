//! Checks the GPU backend against the CPU, and times it beside eager PyTorch. It needs no other file of the repository.

mod cases;
mod peer;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use opsmith::{
    Device, Tensor,
    graph::{Executor, Graph, Port},
    runtime::sample::Samples,
    testing::{allclose, check_backend_in},
};
use opsmith_gpu::{Api, Gpu};
use opsmith_tools::{filled, median_ns};

use crate::{cases::Case, peer::Python};

/// A timed run queues this many calls and then waits, on both sides.
const CALLS: usize = 10;

#[derive(Parser)]
#[command(bin_name = "cargo xtask gpu-check", about = "Checks the GPU backend, and times it beside eager PyTorch")]
struct Options {
    /// The API to use
    #[arg(long, default_value = "cuda")]
    api: ApiName,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,
    /// The device that PyTorch uses
    #[arg(long, default_value = "cuda")]
    torch_device: String,
    /// The side of the timed matrices; a multiple of 64
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u16).range(64..))]
    side: u16,
    /// Only time, with no check of each op's samples
    #[arg(long)]
    no_samples: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ApiName {
    Cuda,
    Wgpu,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let python = Python(options.python);
    let gpu = match Gpu::open(if options.api == ApiName::Cuda { Api::Cuda } else { Api::Wgpu }) {
        Err(error) if options.api == ApiName::Cuda => return python.start_again_with_its_cuda(error),
        opened => opened?,
    };
    println!("{}", gpu.names().next().unwrap_or_default());
    let device = gpu.attach(&[])?.swap_remove(0);
    if !options.no_samples {
        check_samples(&device)?;
    }

    let cases = cases::all(usize::from(options.side) / 64 * 64);
    let time = |case: &Case| check_and_time(case, &device).with_context(|| case.name);
    let ours = cases.iter().map(time).collect::<Result<Vec<_>>>()?;
    let theirs = python.time(&cases, &options.torch_device).unwrap_or_else(|error| {
        eprintln!("PyTorch was not timed: {error:#}");
        vec![f64::NAN; cases.len()]
    });
    println!("{:34}{:>14}{:>14}{:>8}", "case", "opsmith, us", "PyTorch, us", "ratio");
    let mut groups = BTreeMap::<_, Vec<f64>>::new();
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(theirs) {
        println!("{:34}{:14.1}{:14.1}{:8.2}", case.name, ours / 1e3, theirs / 1e3, theirs / ours);
        groups.entry(case.group()).or_default().push(theirs / ours);
    }
    for (group, ratios) in groups {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("{group:62}{mean:8.2}");
    }
    Ok(())
}

fn check_samples(device: &Device) -> Result<()> {
    let kernels = device.kernels().context("the device has no backend")?;
    let check = |samples: &&Samples| check_backend_in(device, &[samples], kernels.dtypes(samples.op));
    let coverages = opsmith::samples::all().iter().map(check).collect::<opsmith::Result<Vec<_>>>()?;
    let ops = coverages.iter().filter(|coverage| !coverage.native.is_empty()).count();
    println!("the samples of {ops} ops, and their gradients, agree with the CPU");
    Ok(())
}

/// The nanoseconds for one call, once its results have been compared with the CPU's.
fn check_and_time(case: &Case, device: &Device) -> Result<f64> {
    let input = |(shape, seed): (&Vec<usize>, u64)| filled(case.dtype, shape, (-1.0, 1.0), seed);
    let inputs = case.shapes.iter().zip(0..).map(input).collect::<opsmith::Result<Vec<_>>>()?;
    let ports = inputs.iter().enumerate().map(|(number, input)| Port::like(format!("in{number}"), input));
    let named =
        |outputs: Vec<Tensor>| outputs.into_iter().enumerate().map(|(number, out)| (format!("out{number}"), out));
    let trace = || Executor::new(&Graph::trace(ports, |inputs| (case.run)(inputs).map(named))?);
    let executor = (case.group() == "program").then(trace).transpose()?;
    let run = |inputs: &[Tensor]| executor.as_ref().map_or_else(|| (case.run)(inputs), |executor| executor.run(inputs));

    let moved = inputs.iter().map(|input| input.to(device)).collect::<opsmith::Result<Vec<_>>>()?;
    for (actual, expected) in run(&moved)?.iter().zip(run(&inputs)?) {
        let size = expected.cast(opsmith::DType::Float64)?.abs()?.max([], false)?.to_vec::<f64>()?[0];
        let tolerance = if expected.dtype().is_half() { 2e-2 } else { 1e-4 };
        allclose(actual, &expected, 0.0, if expected.dtype().is_float() { tolerance * size } else { 0.0 })?;
    }
    let calls = || (0..CALLS).try_for_each(|_| run(&moved).map(drop)).and_then(|()| device.synchronize());
    Ok(median_ns(calls)? / CALLS as f64)
}
