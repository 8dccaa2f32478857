//! Runs ops by name: a case on each line of standard input, and a reply on each line of standard output.

mod case;
mod graph;
mod program;

use std::io::{self, BufRead, Write};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use opsmith::{Registry, Tensor};
use opsmith_tools::{CpuOptions, median_ns};
use serde_json::{Value, json};

use crate::{case::Case, program::Program};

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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Call by call
    Eager,
    /// Traced, optimised, saved, loaded and run
    Graph,
    /// As `graph`, with the extents of the data unknown while tracing
    GraphDynamic,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeviceName {
    Cpu,
}

fn main() -> Result<()> {
    let (options, registry) = (Options::parse(), opsmith::registry());
    let mut replies = io::stdout().lock();
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.is_empty() {
            continue;
        }
        let case: serde_json::Result<Value> = serde_json::from_slice(line);
        let id = case.as_ref().ok().and_then(|case| case.get("id")).cloned();
        let outcome = options.cpu.scope(|| answer(&options, &registry, serde_json::from_value(case?)?));
        let mut reply = outcome.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        reply["id"] = id.into();
        writeln!(replies, "{reply}")?;
    }
    Ok(())
}

fn answer(options: &Options, registry: &Registry, case: Case) -> Result<Value> {
    let (program, inputs) = (Program::new(registry, &case)?, case.tensors()?);
    let DeviceName::Cpu = options.device;
    if options.mode == Mode::Eager {
        let inputs = program.tracked(inputs);
        return reply(options, &case, || program.run(&inputs));
    }
    let executor = graph::compile(registry, &case, &program, &inputs, options.mode == Mode::GraphDynamic)?;
    reply(options, &case, || executor.run(&inputs))
}

fn reply<T: AsRef<[Tensor]>>(options: &Options, case: &Case, run: impl Fn() -> opsmith::Result<T>) -> Result<Value> {
    if options.time {
        return Ok(json!({"ns": median_ns(run)?}));
    }
    let tensors = run()?;
    let outputs =
        case.outputs.iter().zip(tensors.as_ref()).map(|(name, tensor)| Ok((name.clone(), case::to_json(tensor)?)));
    Ok(json!({"outputs": outputs.collect::<Result<serde_json::Map<_, _>>>()?}))
}
