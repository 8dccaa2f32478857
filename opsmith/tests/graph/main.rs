//! Graphs, as a user sees them.

mod control;
mod executor;
mod files;
mod passes;
#[path = "../support/plain_device.rs"]
mod plain_device;
mod random_programs;
mod tracing;

use std::fmt::Debug;

use opsmith::{
    graph::{Executor, Graph, Port},
    prelude::*,
    testing::{assert_allclose, split_mix},
};

/// Seeded float64 values from -1 to 1.
fn seeded(shape: &[usize], seed: u64) -> Tensor {
    let value = |i: usize| (split_mix(seed << 32 | i as u64) >> 40) as f64 / f64::from(1 << 23) - 1.0;
    Tensor::from_vec((0..shape.iter().product()).map(value).collect(), shape).unwrap()
}

fn numbered(tensors: impl IntoIterator<Item = Tensor>) -> Vec<(String, Tensor)> {
    tensors.into_iter().enumerate().map(|(n, tensor)| (format!("y{n}"), tensor)).collect()
}

/// The graph of `body` for inputs like `inputs`, which are called `x0`, `x1` and so on.
fn traced<O: IntoIterator<Item = Tensor>>(
    inputs: &[Tensor],
    body: impl FnOnce(&[Tensor]) -> Result<O>,
) -> Result<Graph> {
    let ports = inputs.iter().enumerate().map(|(n, input)| Port::like(format!("x{n}"), input));
    Graph::trace(ports, |inputs| body(inputs).map(numbered))
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Executor::new(graph)?.run(inputs)
}

fn ops_of(graph: &Graph) -> Vec<&'static str> {
    graph.nodes.iter().map(|node| node.op.def().name).collect()
}

#[track_caller]
fn assert_same(actual: &[Tensor], expected: &[Tensor]) {
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).for_each(|(actual, expected)| assert_allclose(actual, expected, 1e-9, 1e-9));
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "`{message}` does not say `{words}`");
}
