//! Serves a saved graph by the names of its inputs and outputs.

use std::{borrow::Borrow, collections::BTreeMap, path::Path};

use super::{Executor, Graph, Port, passes, position};
use crate::{
    Registry, Result, Tensor,
    runtime::{ensure, error},
};

/// A graph made ready for inference: without dropout, optimised, and usable from many threads.
#[derive(Debug)]
pub struct Predictor {
    executor: Executor,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Predictor {
    /// Serves `graph`.
    pub fn new(graph: &Graph) -> Result<Self> {
        let executor = Executor::new(&passes::for_inference(graph)?)?;
        Ok(Self { executor, inputs: graph.inputs(), outputs: graph.outputs() })
    }

    /// Serves the graph that [`Graph::save`] wrote at `path`. Its ops must be in `registry`.
    pub fn load(path: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        Self::new(&Graph::load(path, registry)?)
    }

    /// The name, dtype and shape of each input.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The name, dtype and shape of each output.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The executor, to run with inputs in order.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Runs the graph. An input that is missing, unknown, repeated, or of another dtype or shape is an error.
    pub fn run<N: AsRef<str>, T: Borrow<Tensor>>(
        &self,
        inputs: impl IntoIterator<Item = (N, T)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut given = vec![None; self.inputs.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let earlier =
                given[position("input", &self.executor.graph().inputs, name)?].replace(tensor.borrow().clone());
            ensure!(earlier.is_none(), Argument, "input `{name}` is given twice");
        }
        let present = |(tensor, Port { name, meta }): (Option<Tensor>, &Port)| {
            tensor.ok_or_else(|| error!(Argument, "input `{name}` is missing; expected {meta}"))
        };
        let outputs =
            self.executor.run_donating(given.into_iter().zip(&self.inputs).map(present).collect::<Result<_>>()?)?;
        Ok(self.outputs.iter().map(|port| port.name.clone()).zip(outputs).collect())
    }
}
