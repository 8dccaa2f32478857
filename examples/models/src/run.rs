//! The options that both programs take.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::ensure;
use opsmith::{
    checkpoint,
    graph::{Graph, Port, Predictor},
    prelude::*,
    profile::Profiler,
};

const BATCHES: [i64; 2] = [1, 16];
const BENCH_TIME: Duration = Duration::from_secs(1);
const MIN_RUNS: usize = 5;

/// A model as a function from its inputs to its output.
pub type Forward = Box<dyn Fn(&[Tensor]) -> Result<Tensor>>;

/// How to run a model.
#[derive(clap::Args)]
pub struct Options {
    /// Trace the model, save it with its weights as a graph, and run that file
    #[arg(long, value_name = "FILE", conflicts_with = "graph")]
    save_graph: Option<PathBuf>,
    /// Run a saved graph in the place of the model
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// Write the input tensors and the output to a safetensors file
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Time batches of 1 and 16 random inputs
    #[arg(long)]
    pub bench: bool,
    /// With --bench, also show the time of each op
    #[arg(long, requires = "bench")]
    profile: bool,
}

impl Options {
    /// The model that `load` gives, or a saved graph of it, which takes `inputs`.
    pub fn prepare(&self, inputs: &[Port], load: impl FnOnce() -> anyhow::Result<Forward>) -> anyhow::Result<Forward> {
        let path = match (&self.graph, &self.save_graph) {
            (None, None) => return load(),
            (Some(path), _) => path,
            (None, Some(path)) => {
                let forward = load()?;
                Graph::trace(inputs.to_vec(), |inputs| Ok([("output", forward(inputs)?)]))?.save(path)?;
                path
            }
        };
        let predictor = Predictor::load(path, &opsmith::registry())?;
        let fits = predictor.inputs() == inputs && predictor.outputs().len() == 1;
        ensure!(fits, "{} is the graph of another model", path.display());
        Ok(Box::new(move |inputs| Ok(predictor.executor().run(inputs)?.remove(0))))
    }

    /// Runs the model on the user's inputs.
    pub fn run(&self, forward: &Forward, inputs: &[Tensor]) -> Result<Tensor> {
        let output = forward(inputs)?;
        if let Some(path) = &self.dump {
            let inputs = inputs.iter().enumerate().map(|(position, input)| (format!("input{position}"), input));
            checkpoint::save(path, inputs.chain([("output".into(), &output)]), &Default::default())?;
        }
        Ok(output)
    }

    /// Prints the median time of the model on what `inputs` makes for each batch size.
    pub fn bench(&self, forward: &Forward, inputs: impl Fn(i64) -> Result<Vec<Tensor>>) -> Result<()> {
        for batch in BATCHES {
            let inputs = inputs(batch)?;
            forward(&inputs)?;
            let (start, mut times) = (Instant::now(), Vec::new());
            while times.len() < MIN_RUNS || start.elapsed() < BENCH_TIME {
                let before = Instant::now();
                forward(&inputs)?;
                times.push(before.elapsed());
            }
            times.sort();
            println!("batch {batch:2}: {:.2?}, the median of {} runs", times[times.len() / 2], times.len());
            if self.profile {
                let profiler = Profiler::start()?;
                forward(&inputs)?;
                println!("{}\n", profiler.finish());
            }
        }
        Ok(())
    }
}
