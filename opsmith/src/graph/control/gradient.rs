//! The gradient of a switch: a switch over the gradients of its branches, so it can be differentiated again.

use std::collections::HashMap;

use super::{Control, Flow, effect, export_effects, regions};
use crate::{
    Device, Result, Tensor,
    autograd::differentiate,
    graph::{Graph, Port, ir, passes::remove_dead_code, replay},
    ops,
    runtime::{Backward, Effect, Value, error, tape},
};

pub fn of_switch(op: &Control, cx: &mut Backward) -> Result<()> {
    let (selector, operands, outputs): (Value, Vec<Value>, Vec<Value>) = (cx.one(0)?, cx.list(1)?, cx.outputs()?);
    let wanted: Vec<_> = (0..operands.len()).filter(|&position| cx.wants_each(1)[position]).collect();
    let seeded: Vec<_> = (0..outputs.len()).filter(|&position| outputs[position].dtype().is_differentiable()).collect();
    let seeds = seeded.iter().map(|&position| cx.output_grad(position)).collect::<Result<Vec<Value>>>()?;
    let kept = if effect(op) == Effect::None { Vec::new() } else { outputs };

    let is_last = !tape::is_recording();
    let branches = regions(op).map(|branch| of_branch(branch, &wanted, &seeded, kept.len(), is_last));
    let mut branches = branches.map(|branch| Ok(ir::Graph::clone(&*branch?))).collect::<Result<Vec<_>>>()?;
    // A rule may call ops with effects, whose results the next gradient needs in its turn.
    export_effects(&mut branches)?;
    let switch = Control::new(Flow::Switch, branches.into_iter().map(|branch| Graph(branch.into())).collect())?;
    let inputs: Vec<_> = [selector].into_iter().chain(operands.clone()).chain(seeds).chain(kept).collect();
    let counts = [1, inputs.len() - 1];
    // An operand stands in for a gradient that is not asked for.
    let mut gradients = operands;
    for (&position, gradient) in wanted.iter().zip(replay::call(&switch, inputs, &counts, &Device::CPU)?) {
        gradients[position] = gradient;
    }
    cx.set_list(1, gradients)
}

/// A graph from the operands, the gradients of the `seeded` outputs and the first `kept` outputs, to the gradients of
/// the `wanted` operands. It runs the branch again, but for the ops with effects, whose results are among those kept.
fn of_branch(branch: &Graph, wanted: &[usize], seeded: &[usize], kept: usize, is_last: bool) -> Result<Graph> {
    let (mut ports, outputs) = (branch.inputs(), branch.outputs());
    let (operands, first_kept) = (ports.len(), ports.len() + seeded.len());
    ports.extend(seeded.iter().copied().chain(0..kept).map(|position| outputs[position].clone()));
    let ports = ports.into_iter().enumerate().map(|(n, port)| Port { name: format!("captured{n}"), ..port });

    let graph = Graph::trace(ports, |inputs| {
        let mut arguments = inputs[..operands].to_vec();
        wanted.iter().for_each(|&position| arguments[position] = arguments[position].clone().requires_grad());
        let results = branch.call(&arguments)?;
        let roots = seeded.iter().map(|&position| results[position].clone()).zip(inputs[operands..].iter().cloned());
        let wrt: Vec<_> = wanted.iter().map(|&position| &arguments[position]).collect();
        let gradients = tape::with_recording(!is_last, || differentiate(roots.collect(), &wrt, is_last))?;
        let dense = |gradient: Tensor| if gradient.is_sparse() { ops::to_dense(gradient) } else { Ok(gradient) };
        gradients
            .into_iter()
            .enumerate()
            .map(|(n, gradient)| Ok((format!("out{n}"), dense(gradient)?)))
            .collect::<Result<Vec<_>>>()
    })?;

    let positions: HashMap<_, _> = branch.outputs.iter().map(|&(_, id)| id).zip(0..kept).collect();
    let mut graph = ir::Graph::clone(&graph);
    let mut first_runs = branch.nodes.iter().filter(|node| effect(&*node.op) != Effect::None);
    let mut nodes = Vec::new();
    for node in std::mem::take(&mut graph.nodes) {
        let Some(first_run) = (effect(&*node.op) != Effect::None).then(|| first_runs.next()).flatten() else {
            nodes.push(node);
            continue;
        };
        for (result, id) in first_run.outputs.iter().zip(node.outputs) {
            let position = positions.get(result).ok_or_else(|| error!(Gradient, "a branch did not keep {result}"))?;
            graph.inputs[first_kept + position].1 = id;
        }
    }
    graph.nodes = nodes;
    remove_dead_code(&Graph(graph.into()))
}
