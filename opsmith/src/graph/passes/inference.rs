//! Graphs for inference.

use std::sync::Arc;

use super::remove_dead_code;
use crate::{
    Result,
    graph::{
        Graph,
        control::{Control, regions},
    },
    runtime::{Taken, Value},
};

/// Replaces each op by its `inference` form in the spec, in branches and loops too. That deletes `dropout`.
pub fn for_inference(graph: &Graph) -> Result<Graph> {
    remove_dead_code(&graph.rewrite(|mut call| {
        if call.op.def().has_inference {
            return call.op.inference(Taken::new(call.inputs.into_iter().map(Value::from), &call.node.counts));
        }
        if let Some(control) = call.op_as::<Control>() {
            call.op =
                Arc::new(Control::new(control.flow, regions(control).map(for_inference).collect::<Result<_>>()?)?);
        }
        call.run()
    })?)
}
