//! Lowering composites.

use super::remove_dead_code;
use crate::{
    Result,
    graph::{Call, Graph, control::Control},
    ops,
    runtime::{Body, Composite, Effect, OpDef, Outputs, Taken, Value},
};

/// Replaces each op that has no kernel by its composite, so that the parts can be fused with their neighbours.
///
/// One that needs an extent or an attribute that is not known yet stays.
pub fn lower_composites(graph: &Graph) -> Result<Graph> {
    lower(graph, |def| def.body == Body::Composite)
}

/// [`lower_composites`], also for ops such as `softmax` that have a kernel beside their composite.
pub fn lower_to_primitives(graph: &Graph) -> Result<Graph> {
    lower(graph, |def| def.composite != Composite::None)
}

fn lower(graph: &Graph, wanted: fn(&OpDef) -> bool) -> Result<Graph> {
    /// Composites may call composites, though rarely this deep.
    const MAX_ROUNDS: usize = 64;
    let is_candidate = |def: &OpDef| wanted(def) && def.effect == Effect::None;
    let mut graph = graph.clone();
    for _ in 0..MAX_ROUNDS {
        if !graph.nodes.iter().any(|node| is_candidate(node.op.def())) {
            break;
        }
        let (uses, mut changed) = (graph.use_counts(), false);
        graph = remove_dead_code(&graph.rewrite(|call| {
            let (def, outputs) = (call.op.def(), &call.node.outputs);
            // A composite does not give the intermediates that a backward kernel reads.
            let keeps_intermediate = outputs.iter().rev().take(def.intermediates()).any(|id| uses[id.0] > 0);
            let lowers = is_candidate(def) && !keeps_intermediate && call.op_as::<Control>().is_none();
            let lowered = lowers.then(|| expand(&call).ok()).flatten();
            changed |= lowered.is_some();
            lowered.map_or_else(|| call.run(), Ok)
        })?)?;
        if !changed {
            break;
        }
    }
    Ok(graph)
}

fn expand(call: &Call) -> Result<Outputs> {
    // Called as a whole, an elementwise composite of half types computes in float32 and rounds once.
    let widens = call.op.def().composite == Composite::Elementwise;
    let input = |x: &crate::Tensor| if widens { x.cast(x.dtype().wide()) } else { Ok(x.clone()) }.map(Value::from);
    let inputs = call.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
    let outputs = call.op.composite(Taken::new(inputs, &call.node.counts))?.into_iter().zip(call.results());
    outputs.map(|(out, meta)| if widens { ops::cast(out, meta.dtype).map(Value::from) } else { Ok(out) }).collect()
}
