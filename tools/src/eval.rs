//! Runs ops by name: a case on each line of standard input, and a reply on each line of standard output.

mod case;
mod coverage;
mod graph;
mod program;

use std::io::{self, BufRead, Write};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use opsmith::{Device, Registry, Tensor};
use serde_json::{Value, json};

use self::{case::Case, coverage::Coverage, program::Program};
use crate::{CpuOptions, median_ns};

#[derive(Parser)]
#[command(bin_name = "cargo xtask eval", about = "Runs ops by name on JSON lines from standard input")]
struct Options {
    /// How the steps run
    #[arg(long, default_value = "eager")]
    mode: Mode,
    /// Where they run
    #[arg(long, default_value = "cpu")]
    device: DeviceName,
    /// Reply with the median time of one run, in place of the outputs
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    cpu: CpuOptions,
}

/// How a case's steps run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// Call by call
    Eager,
    /// Traced, optimised, saved, loaded and run
    Graph,
    /// As `graph`, with the extents of the data unknown while tracing
    GraphDynamic,
}

/// What `--device` may be.
#[derive(Clone, Copy, ValueEnum)]
pub enum DeviceName {
    /// The CPU
    Cpu,
    /// The first device of CUDA, or else of wgpu
    Gpu,
    /// The first device of CUDA
    Cuda,
    /// The first device of Vulkan, Metal or DX12
    Wgpu,
}

/// Answers cases until standard input ends, on the device that `open` gives for the command line's.
pub fn main(open: impl FnOnce(DeviceName) -> opsmith::Result<Device>) -> Result<()> {
    let options = Options::parse();
    let mut evaluator = Evaluator::new(open(options.device)?, options.mode, options.time);
    let mut replies = io::stdout().lock();
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.is_empty() {
            continue;
        }
        let case: serde_json::Result<Value> = serde_json::from_slice(line);
        let id = case.as_ref().ok().and_then(|case| case.get("id")).cloned();
        let outcome = options.cpu.scope(|| evaluator.answer(case?));
        let mut reply = outcome.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        reply["id"] = id.into();
        writeln!(replies, "{reply}")?;
    }
    eprint!("{}", evaluator.coverage);
    Ok(())
}

/// Answers cases in one mode, on one device.
pub struct Evaluator {
    registry: Registry,
    device: Device,
    mode: Mode,
    time: bool,
    coverage: Coverage,
}

impl Evaluator {
    /// With `time`, a reply has the median time of one run, in place of the outputs.
    pub fn new(device: Device, mode: Mode, time: bool) -> Self {
        Self { registry: opsmith::registry(), device, mode, time, coverage: Coverage::default() }
    }

    /// The reply to `case`. On a backend's device, its `fallbacks` lists the ops that ran on the CPU.
    pub fn answer(&mut self, case: Value) -> Result<Value> {
        let case: Case = serde_json::from_value(case)?;
        let (program, inputs) = (Program::new(&self.registry, &case, &self.device)?, case.tensors()?);
        if self.device.is_cpu() {
            return self.run(&case, &program, inputs);
        }
        let moved = inputs.iter().map(|input| input.to(&self.device)).collect::<opsmith::Result<_>>()?;
        let outcome = self.run(&case, &program, moved);
        // Nothing of this case may be left for the next one to report.
        let (finished, fallbacks) = (self.device.synchronize(), self.device.take_fallbacks());
        self.coverage.add(inputs.iter().map(|input| input.dtype()), !fallbacks.is_empty());
        let mut reply = outcome?;
        finished?;
        reply["fallbacks"] = fallbacks.iter().map(|fallback| format!("{} {}", fallback.op, fallback.dtype)).collect();
        Ok(reply)
    }

    fn run(&self, case: &Case, program: &Program, inputs: Vec<Tensor>) -> Result<Value> {
        if self.mode == Mode::Eager {
            let inputs = program.tracked(inputs);
            return self.reply(case, || program.run(&inputs));
        }
        let executor = graph::compile(&self.registry, case, program, &inputs, self.mode == Mode::GraphDynamic)?;
        self.reply(case, || executor.run(&inputs))
    }

    fn reply<T: AsRef<[Tensor]>>(&self, case: &Case, run: impl Fn() -> opsmith::Result<T>) -> Result<Value> {
        if self.time {
            let to_the_end = || run().and_then(|outputs| self.device.synchronize().map(|()| outputs));
            return Ok(json!({"ns": if self.device.is_cpu() { median_ns(&run) } else { median_ns(to_the_end) }?}));
        }
        let tensors = run()?;
        let json = |(name, tensor): (&String, &Tensor)| Ok((name.clone(), case::to_json(tensor)?));
        let outputs = case.outputs.iter().zip(tensors.as_ref()).map(json);
        Ok(json!({"outputs": outputs.collect::<Result<serde_json::Map<_, _>>>()?}))
    }
}
