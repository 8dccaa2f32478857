//! Checks that an op gives the same results in a graph: with known and unknown extents, and saved and loaded.

use super::{case::Case, compare::agree, forward::tensor_attrs};
use crate::{
    Arg, Device, Dim, ErrorKind, Registry, Result, Tensor,
    graph::{Executor, Graph, Port},
    runtime::{Operand, error},
};

pub(super) fn check(case: &Case, outputs: &[Tensor]) -> Result<()> {
    // A composite is lowered, and then rounds as it does op by op.
    let matches = |graph: &Graph, inputs: &[Tensor]| {
        agree(&Executor::new(graph)?.run(inputs)?, outputs, 4.0 * case.tolerance(outputs), 1.0)
    };
    case.step("the call in a graph", || {
        let (graph, inputs) = traced(case, case.op.attrs(), false)?;
        graph.verify()?;
        matches(&graph, &inputs)
    })?;
    case.step("the call in a saved graph with unknown extents", || {
        let (graph, inputs) = match traced(case, tensor_attrs(case)?, true) {
            // The length of a list may need extents or attributes.
            Err(error) if error.kind() == ErrorKind::Undecided && case.def.output(0).list => {
                traced(case, case.op.attrs(), false)?
            }
            traced => traced?,
        };
        matches(&reloaded(&graph)?, &inputs)
    })
}

/// A graph of the one call and its inputs: the op's, and then each tensor in its attributes.
fn traced(case: &Case, attrs: Vec<Arg>, blurred: bool) -> Result<(Graph, Vec<Tensor>)> {
    let (mut inputs, data) = (case.inputs.clone(), case.inputs.len());
    inputs.extend(attrs.iter().flat_map(Arg::tensors).cloned().map(Tensor::from));
    let ports = inputs.iter().enumerate().map(|(position, input)| {
        let mut port = Port::like(format!("input{position}"), input);
        if blurred && position < data {
            port.meta.shape = (0..input.shape().rank().unwrap_or(0)).map(|_| Dim::UNKNOWN).collect();
        }
        port
    });
    let graph = Graph::trace(ports, |traced| {
        let mut held = traced[data..].iter();
        let mut replace = |tensor| Ok(held.next().map_or(tensor, |traced| traced.clone().into()));
        let op = case.def.build(attrs.into_iter().map(|attr| attr.try_map(&mut replace)).collect::<Result<_>>()?)?;
        let outputs = case.call_as(&*op, traced[..data].iter().map(Operand::from).collect(), &Device::CPU)?;
        Ok(outputs.into_iter().enumerate().map(|(position, output)| (format!("output{position}"), output)))
    })?;
    Ok((graph, inputs))
}

fn reloaded(graph: &Graph) -> Result<Graph> {
    let mut ops: Vec<_> = graph.nodes.iter().map(|node| node.op.def()).collect();
    ops.sort_by_key(|op| (op.namespace, op.name));
    ops.dedup();
    let folder = tempfile::tempdir().map_err(|error| error!(File, "cannot make a temporary folder: {error}"))?;
    let path = folder.path().join("op.safetensors");
    graph.save(&path)?;
    Graph::load(&path, &Registry::new().with(&ops)?)
}
