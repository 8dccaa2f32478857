//! Folding a batch norm into the convolution before it.

use super::{is_full_float, made_by};
use crate::{
    Result, Tensor,
    graph::{Call, Graph},
    ops,
    runtime::{Outputs, Value, trace},
};

/// Folds each `batch_norm` with fixed, constant statistics into the constant weights of the `conv2d` that feeds only it.
pub fn fold_batch_norm(graph: &Graph) -> Result<Graph> {
    if !graph.nodes.iter().any(|node| *node.op.def() == ops::BATCH_NORM_DEF) {
        return Ok(graph.clone());
    }
    let uses = graph.use_counts();
    graph.rewrite(|call| {
        let is_alone = call.node.inputs.first().is_some_and(|id| uses[id.0] == 1);
        is_alone.then(|| folded(&call)).flatten().map_or_else(|| call.run(), Ok)
    })
}

fn constants(values: &[Tensor]) -> Option<Vec<Tensor>> {
    values.iter().map(|value| trace::constant(value).map(Tensor::from)).collect()
}

fn folded(call: &Call) -> Option<Outputs> {
    let norm = call.op_as::<ops::BatchNorm>().filter(|norm| !norm.training && is_full_float(call.node.dtype))?;
    let (conv, operands) = made_by::<ops::Conv2d>(&call.inputs[0])?;
    let (filter, statistics) = (constants(&operands[1..])?, constants(&call.inputs[1..])?);
    let (mean, variance) = (&statistics[0], &statistics[1]);
    let scale = (call.node.counts[3] == 1).then(|| &statistics[2]);
    let shift = statistics.last().filter(|_| call.node.counts[4] == 1);
    let fold = || {
        let inverse = (variance + norm.epsilon)?.rsqrt()?;
        let factor = scale.map_or(Ok(inverse.clone()), |scale| inverse * scale)?;
        let bias = (filter.get(1).map_or_else(|| -mean, |bias| bias - mean) * &factor)?;
        let bias = shift.map_or(Ok(bias.clone()), |shift| bias + shift)?;
        conv.call(&operands[0], &filter[0] * factor.reshape([-1, 1, 1, 1]), Some(&bias))
    };
    Some([fold().ok()?, call.inputs[1].clone(), call.inputs[2].clone()].into_iter().map(Value::from).collect())
}
