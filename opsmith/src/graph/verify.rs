//! The verifier.

use std::collections::HashSet;

use super::{Graph, Port, control::regions, ir};
use crate::{
    Result,
    runtime::{MAX_RANK, ensure, error, layout::checked_count},
};

/// Refuses a shape that no tensor can have.
pub(super) fn port(Port { name, meta }: &Port) -> Result<()> {
    let dims = meta.dims().unwrap_or_default();
    ensure!(dims.len() <= MAX_RANK, Shape, "`{name}` has {} axes; expected at most {MAX_RANK}", dims.len());
    let known: Vec<_> = dims.iter().filter_map(|dim| dim.get()).collect();
    checked_count(&known, meta.dtype).map(drop).map_err(|error| error.context(format_args!("`{name}`")))
}

pub(super) fn names(graph: &ir::Graph) -> Result<()> {
    for (what, ports) in [("inputs", &graph.inputs), ("outputs", &graph.outputs)] {
        let mut seen = HashSet::new();
        for (name, _) in ports {
            ensure!(seen.insert(name), Argument, "two {what} are called `{name}`; expected distinct names");
        }
    }
    Ok(())
}

fn single_assignment(graph: &ir::Graph) -> Result<()> {
    fn define(defined: &mut [bool], id: ir::ValueId) -> Result<()> {
        let slot = defined.get_mut(id.0).ok_or_else(|| error!(Argument, "{id} is not among the graph's values"))?;
        ensure!(!std::mem::replace(slot, true), Argument, "{id} is defined twice");
        Ok(())
    }
    let require = |defined: &[bool], id: ir::ValueId| {
        ensure!(defined.get(id.0) == Some(&true), Argument, "{id} is used before it is defined");
        Ok(())
    };
    let mut defined = vec![false; graph.values.len()];
    graph.inputs.iter().try_for_each(|&(_, id)| define(&mut defined, id))?;
    for (id, constant) in &graph.constants {
        define(&mut defined, *id)?;
        let (meta, declared) = (constant.meta(), &graph.values[id.0]);
        ensure!(meta == declared && !constant.is_traced(), Argument, "{id} is {declared}, but holds {constant:?}");
    }
    for node in &graph.nodes {
        node.uses().into_iter().try_for_each(|id| require(&defined, id))?;
        node.outputs.iter().try_for_each(|&id| define(&mut defined, id))?;
    }
    graph.outputs.iter().try_for_each(|&(_, id)| require(&defined, id))
}

impl Graph {
    /// Checks that names are distinct, that each value is defined once and before it is used, and that each op accepts
    /// its arguments and gives the dtypes and shapes that the graph records.
    pub fn verify(&self) -> Result<()> {
        names(self)?;
        single_assignment(self)?;
        self.inputs().iter().try_for_each(port)?;
        let checked = self.rewrite(|call| {
            regions(&*call.op).try_for_each(Self::verify)?;
            let (recorded, name): (Vec<_>, _) = (call.results().collect(), call.op.def().name);
            let outputs = call.run()?;
            let inferred: Vec<_> = outputs.iter().map(|output| output.meta()).collect();
            ensure!(inferred == recorded, Shape, "`{name}` gives {inferred:?}, but the graph has {recorded:?}");
            Ok(outputs)
        });
        checked.map(drop)
    }
}
