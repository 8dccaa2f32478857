//! A case's steps as a graph that has been traced, optimised, saved and loaded.

use anyhow::Result;
use opsmith::{
    Dim, Registry, Tensor,
    graph::{Executor, Graph, Port},
};

use super::{case::Case, program::Program};

/// With `dynamic`, the extents of the data inputs are unknown while the steps are traced.
pub fn compile(
    registry: &Registry,
    case: &Case,
    program: &Program,
    inputs: &[Tensor],
    dynamic: bool,
) -> Result<Executor> {
    let ports = case.inputs.keys().zip(inputs).enumerate().map(|(slot, (name, input))| {
        let mut port = Port::like(name, input);
        if dynamic && !program.is_attribute(slot) {
            port.meta.shape = (0..input.shape().rank().unwrap_or(0)).map(|_| Dim::UNKNOWN).collect();
        }
        port
    });
    let graph = Graph::trace(ports, |inputs| {
        // By position, since a case may ask for one result twice.
        let outputs = program.run(&program.tracked(inputs.to_vec()))?;
        Ok(outputs.into_iter().enumerate().map(|(position, output)| (format!("output{position}"), output)))
    })?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("case.safetensors");
    graph.optimized()?.save(&path)?;
    Ok(Executor::new(&Graph::load(&path, registry)?)?)
}
