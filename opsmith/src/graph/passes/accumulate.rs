//! Accumulating gradients in place.

use std::sync::Arc;

use super::{broadcasts::strip_broadcasts, is_full_float, made_by, replace_where};
use crate::{
    Result, Tensor,
    graph::{Call, Graph, ir, replay::downcast},
    ops,
    runtime::{Kind, trace},
};

/// Turns sums of many terms into running sums, each of which can be written over the one before it.
///
/// `add_n` takes each term as soon as it exists, and so does not hold them all. Rows that are scattered into zeros and
/// then added to a sum are scattered straight into that sum.
pub fn accumulate_in_place(graph: &Graph) -> Result<Graph> {
    let graph = with_running_sums(graph);
    let uses = graph.use_counts();
    replace_where(&graph, |call| {
        let alone = |&term: &usize| uses[call.node.inputs[term].0] == 1;
        let is_sum = *call.op.def() == ops::ADD_DEF && is_full_float(call.node.dtype);
        is_sum.then(|| [1, 0].into_iter().filter(alone).find_map(|term| scattered(call, term))).flatten().transpose()
    })
}

fn scattered(call: &Call, term: usize) -> Option<Result<Tensor>> {
    let (total, term) = (&call.inputs[1 - term], &call.inputs[term]);
    total.shape().known().filter(|_| total.meta() == term.meta())?;
    let (node, inputs) = trace::producer(term)?;
    let adds = downcast::<ops::PutAlongAxis>(&*node.op).is_some_and(|put| put.reduce == ops::PutAlongAxisReduce::Add)
        || *node.op.def() == ops::INDEX_ADD_DEF;
    (adds && is_zero(&inputs[0].clone().into())).then(|| {
        let inputs = [total.clone().into()].into_iter().chain(inputs.into_iter().skip(1));
        Ok(crate::graph::replay::call(&*node.op, inputs, &node.counts, &crate::Device::CPU)?.remove(0).into())
    })
}

fn is_zero(value: &Tensor) -> bool {
    let mut source = value.clone();
    strip_broadcasts(&mut source);
    let constant = trace::constant(&source).filter(|zero| zero.shape().rank() == Some(0));
    made_by::<ops::ZerosLike>(value).is_some()
        || made_by::<ops::Full>(&source)
            .is_some_and(|(full, _)| full.value.known().is_ok_and(|zero| !zero.is_nonzero()))
        || constant.is_some_and(|zero| zero.to_scalars() == Ok(vec![0.into()]))
}

/// Splits each `add_n` into `add`s, and puts each of those right after the later of its two operands.
fn with_running_sums(graph: &Graph) -> Graph {
    let splits = |node: &ir::Node| {
        let same = |id: &ir::ValueId| graph.values[id.0] == graph.values[node.outputs[0].0];
        let is_plain = |meta: &crate::Meta| meta.kind == Kind::Dense && meta.shape.known().is_some();
        *node.op.def() == ops::ADD_N_DEF
            && node.inputs.len() > 1
            && is_full_float(node.dtype)
            && node.inputs.iter().all(same)
            && is_plain(&graph.values[node.outputs[0].0])
    };
    if !graph.nodes.iter().any(splits) {
        return graph.clone();
    }
    let mut split = ir::Graph::clone(graph);
    // For each value, the position of the node that it is ready after.
    let mut ready = vec![0; graph.values.len()];
    let mut placed = Vec::new();
    for (position, node) in std::mem::take(&mut split.nodes).into_iter().enumerate() {
        node.outputs.iter().for_each(|id| ready[id.0] = position);
        if !splits(&node) {
            placed.push((position, node));
            continue;
        }
        let (mut total, mut after) = (node.inputs[0], ready[node.inputs[0].0]);
        for (at, &term) in node.inputs.iter().enumerate().skip(1) {
            let mut sum = node.outputs[0];
            if at + 1 < node.inputs.len() {
                split.values.push(graph.values[sum.0].clone());
                sum = ir::ValueId(split.values.len() - 1);
            }
            let stops = [at == 1 && node.detached.first() == Some(&0), node.detached.binary_search(&at).is_ok()];
            let add = ir::Node {
                op: Arc::new(ops::Add),
                dtype: node.dtype,
                inputs: [total, term].into_iter().collect(),
                counts: [1, 1].into_iter().collect(),
                outputs: [sum].into_iter().collect(),
                detached: (0..2).filter(|&operand| stops[operand]).collect(),
            };
            (total, after) = (sum, after.max(ready[term.0]));
            placed.push((after, add));
        }
    }
    placed.sort_by_key(|&(after, _)| after);
    split.nodes = placed.into_iter().map(|(_, node)| node).collect();
    Graph(split.into())
}
