//! Dead code.

use crate::{
    Result,
    graph::{Graph, control::effect, ir},
    runtime::Effect,
};

/// Drops the nodes and constants that no output needs. An op with an `ordered` effect stays.
pub fn remove_dead_code(graph: &Graph) -> Result<Graph> {
    let mut live = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|(_, id)| live[id.0] = true);
    let mut nodes = Vec::new();
    for node in graph.nodes.iter().rev() {
        if effect(&*node.op) == Effect::Ordered || node.outputs.iter().any(|id| live[id.0]) {
            node.uses().iter().for_each(|id| live[id.0] = true);
            nodes.push(node.clone());
        }
    }
    nodes.reverse();
    let kept = ir::Graph {
        values: graph.values.clone(),
        inputs: graph.inputs.clone(),
        constants: graph.constants.iter().filter(|(id, _)| live[id.0]).cloned().collect(),
        nodes,
        outputs: graph.outputs.clone(),
        detached: graph.detached.clone(),
    };
    Ok(Graph(kept.into()))
}
