//! Constant folding.

use crate::{
    Device, Result, Tensor,
    graph::{
        Call, Graph,
        control::{Control, Flow, effect, regions},
        replay,
    },
    runtime::{Body, Data, Effect, Kind, Outputs, Value, trace},
};

/// A result with up to this many elements is folded even if it is larger than what it is computed from.
const SMALL: usize = 1024;

/// Computes the nodes whose inputs are all constant, and replaces a branch on a constant by the side that is taken.
///
/// A weight that is transposed, cast or scaled is stored in that form, row-major. A broadcast or a large fill stays a
/// node, so that the graph does not grow. So does a node that fails, since it may never be reached.
pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    graph.rewrite(|call| {
        let folded = match call.op_as::<Control>() {
            Some(control) => (control.flow == Flow::Switch).then(|| inline(&call)).flatten(),
            None => compute(&call),
        };
        folded.map_or_else(|| call.run(), Ok)
    })
}

fn inline(call: &Call) -> Option<Outputs> {
    let taken: i64 = trace::constant(&call.inputs[0])?.item().ok()?;
    // A branch that fails halfway has recorded nodes, which must be ones that can be dropped.
    let branch = regions(&*call.op).nth(taken.try_into().ok()?).filter(|_| effect(&*call.op) != Effect::Ordered)?;
    Some(branch.call(&call.inputs[1..]).ok()?.into_iter().map(Value::from).collect())
}

fn compute(call: &Call) -> Option<Outputs> {
    let inputs = call.inputs.iter().map(|input| trace::constant(input)).collect::<Option<Vec<_>>>()?;
    let (def, count) =
        (call.op.def(), |meta: &crate::Meta| meta.shape.count().get().filter(|_| meta.kind == Kind::Dense));
    let stored = inputs.iter().filter(|input| !matches!(input.data(), Data::Hollow(_)));
    let read = stored.map(|input| count(input.meta())).sum::<Option<usize>>()?;
    let written = call.results().try_fold(0usize, |sum, meta| sum.checked_add(count(meta)?))?;
    let grows = written > if def.body == Body::View { read } else { read.max(SMALL) };
    if grows || def.effect != Effect::None || call.op.has_tensor_attrs() {
        return None;
    }
    let outputs = trace::suspended(|| replay::call(&*call.op, inputs, &call.node.counts, &Device::CPU)).ok()?;
    outputs.into_iter().map(|output| Tensor::from(output).contiguous().ok().map(Value::from)).collect()
}
