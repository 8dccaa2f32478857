//! Runs the tape in reverse. It alone accumulates gradients, and undoes broadcasting, promotion and moves.

use std::{collections::BTreeMap, sync::Arc};

use smallvec::{SmallVec, smallvec};

use crate::{
    Result, Tensor, ops,
    runtime::{
        Value, ensure, error,
        tape::{self, Edge, Node, Outline},
    },
};

/// A node that the roots depend on.
struct Step {
    node: Arc<Node>,
    /// The sum so far for each output. `None` is a zero that costs nothing.
    gradients: SmallVec<[Option<Tensor>; 1]>,
    /// Whether a gradient that is asked for flows through the node's inputs.
    runs: bool,
    /// The positions in `wrt` of the tensors that this node made.
    asked: SmallVec<[usize; 1]>,
}

/// Takes the position of a tensor in `wrt`, and its gradient.
pub(super) type Receiver<'a> = &'a mut dyn FnMut(usize, Tensor) -> Result<()>;

/// The nodes from `oldest` on that `roots` depend on, the oldest first. A loop, so a long chain needs no stack.
pub(super) fn reachable<'a>(roots: impl Iterator<Item = &'a Edge>, oldest: u64) -> Vec<&'a Arc<Node>> {
    let key = |edge: &'a Edge| Some((edge.node.order(), &edge.node)).filter(|&(order, _)| order >= oldest);
    let (mut frontier, mut nodes): (BTreeMap<_, _>, Vec<_>) = (roots.filter_map(key).collect(), Vec::new());
    while let Some((_, node)) = frontier.pop_last() {
        frontier.extend(node.inputs().iter().filter_map(|input| key(input.edge.as_ref()?)));
        nodes.push(node);
    }
    nodes.reverse();
    nodes
}

struct Pass<'a> {
    steps: Vec<Step>,
    orders: Vec<u64>,
    wrt: Vec<&'a Edge>,
}

impl<'a> Pass<'a> {
    fn new(roots: &[(Tensor, Tensor)], wrt: Vec<&'a Edge>) -> Self {
        let oldest = wrt.iter().map(|edge| edge.node.order()).min().unwrap_or(u64::MAX);
        let nodes = reachable(roots.iter().filter_map(|(y, _)| y.edge()), oldest);
        let step = |&node: &&Arc<Node>| Step {
            node: node.clone(),
            gradients: smallvec![None; node.outputs().len()],
            runs: false,
            asked: SmallVec::new(),
        };
        let mut pass = Self {
            steps: nodes.iter().map(step).collect(),
            orders: nodes.iter().map(|node| node.order()).collect(),
            wrt,
        };
        for position in 0..pass.wrt.len() {
            if let Some(at) = pass.find(pass.wrt[position]) {
                pass.steps[at].asked.push(position);
            }
        }
        for (at, node) in nodes.iter().enumerate() {
            pass.steps[at].runs =
                node.inputs().iter().any(|input| input.edge.as_ref().is_some_and(|edge| pass.wants(edge)));
        }
        pass
    }

    fn find(&self, edge: &Edge) -> Option<usize> {
        self.orders.binary_search(&edge.node.order()).ok()
    }

    fn wants(&self, edge: &Edge) -> bool {
        let is_asked = |step: &Step| step.asked.iter().any(|&position| self.wrt[position].output == edge.output);
        self.find(edge).is_some_and(|at| self.steps[at].runs || is_asked(&self.steps[at]))
    }

    /// Each position in `wrt`, with the number of steps that are left when the last to add to its gradient has run.
    /// The one that is finished first comes last.
    fn finishing_order(&self) -> Vec<(usize, usize)> {
        let mut order: Vec<_> = (0..self.wrt.len()).map(|position| (self.steps.len(), position)).collect();
        for (left, step) in self.steps.iter().enumerate().rev() {
            for edge in step.node.inputs().iter().filter_map(|input| input.edge.as_ref()) {
                let asked = self.find(edge).map_or(&[][..], |at| &self.steps[at].asked);
                asked.iter().filter(|&&at| self.wrt[at].output == edge.output).for_each(|&at| order[at].0 = left);
            }
        }
        order.sort_unstable();
        order
    }

    /// The finished gradient at `position` in `wrt`. The pass keeps it only if it still has a use for it.
    fn hand_over(&mut self, position: usize) -> Option<Tensor> {
        let edge = self.wrt[position];
        let at = self.find(edge)?;
        let Step { gradients, runs, asked, .. } = &mut self.steps[at];
        asked.retain(|other| *other != position);
        if *runs || !asked.is_empty() { gradients[edge.output].clone() } else { gradients[edge.output].take() }
    }

    fn accumulate(&mut self, edge: &Edge, gradient: Tensor) -> Result<()> {
        let Some(at) = self.find(edge) else { return Ok(()) };
        let total = &mut self.steps[at].gradients[edge.output];
        *total = Some(match total.take() {
            None => gradient,
            Some(earlier) if earlier.is_sparse() || gradient.is_sparse() => ops::add_n(&[earlier, gradient])?,
            // By value, so that the sum is written over one of them.
            Some(earlier) => ops::add(earlier, gradient)?,
        });
        Ok(())
    }

    fn propagate(&mut self, node: &Arc<Node>, gradients: SmallVec<[Option<Tensor>; 1]>, consume: bool) -> Result<()> {
        let incoming = gradients.into_iter().enumerate().map(|(output, gradient)| incoming(node, output, gradient));
        let wanted: SmallVec<[bool; 8]> =
            node.inputs().iter().map(|input| input.edge.as_ref().is_some_and(|edge| self.wants(edge))).collect();
        let outgoing = node.gradients(incoming.collect::<Result<_>>()?, &wanted, consume)?;
        for (input, gradient) in node.inputs().iter().zip(outgoing) {
            if let (Some(edge), Some(gradient)) = (&input.edge, gradient) {
                let conformed = conform(gradient.into(), &input.outline);
                let blame = |error: crate::Error| {
                    node.op().map_or(error.clone(), |op| error.context("its gradient rule").in_op(op.def().name))
                };
                self.accumulate(edge, conformed.map_err(blame)?)?;
            }
        }
        Ok(())
    }
}

/// The gradient of one output as a rule takes it: dense, and zeros where nothing flowed in.
fn incoming(node: &Node, output: usize, gradient: Option<Tensor>) -> Result<Option<Value>> {
    let (outline, Some(op)) = (&node.outputs()[output], node.op()) else { return Ok(gradient.map(Value::from)) };
    Ok(match gradient {
        Some(sparse) if sparse.is_sparse() => Some(ops::to_dense(sparse)?.into()),
        Some(dense) => Some(dense.into()),
        None if outline.meta().dtype.is_differentiable() && !op.def().output(output).intermediate => {
            Some(ops::zeros_like(outline.to_value())?.into())
        }
        None => None,
    })
}

/// `gradient` with the shape, dtype and device of the tensor that it is the gradient of.
fn conform(mut gradient: Tensor, of: &Outline) -> Result<Tensor> {
    let meta = of.meta();
    if gradient.is_sparse() {
        return Ok(gradient);
    }
    if *gradient.shape() != meta.shape || meta.shape.known().is_none() {
        gradient = ops::sum_to(gradient, of.to_value())?;
    }
    if gradient.dtype().is_complex() && !meta.dtype.is_complex() {
        gradient = ops::real(gradient)?;
    }
    if gradient.dtype() != meta.dtype {
        gradient = ops::cast(gradient, meta.dtype)?;
    }
    if gradient.device() == of.device() || gradient.is_traced() { Ok(gradient) } else { gradient.to(of.device()) }
}

/// The gradient in each of `wrt` of the sum of the roots, each weighted by its seed.
pub(crate) fn differentiate(roots: Vec<(Tensor, Tensor)>, wrt: &[&Tensor], consume: bool) -> Result<Vec<Tensor>> {
    let mut results = vec![None; wrt.len()];
    differentiate_each(roots, wrt, consume, &mut |position, gradient| {
        results[position] = Some(gradient);
        Ok(())
    })?;
    Ok(results.into_iter().flatten().collect())
}

/// [`differentiate`], which hands each gradient to `receive` as soon as nothing more can be added to it.
pub(super) fn differentiate_each(
    roots: Vec<(Tensor, Tensor)>,
    wrt: &[&Tensor],
    consume: bool,
    receive: Receiver,
) -> Result<()> {
    let edges = wrt.iter().enumerate().map(|(position, tensor)| {
        let why = if tensor.dtype().is_differentiable() {
            "call `requires_grad` on it before it is used"
        } else {
            "only float and complex tensors can be"
        };
        tensor
            .edge()
            .ok_or_else(|| error!(Gradient, "tensor {position} of `wrt`, {}, is not tracked; {why}", tensor.meta()))
    });
    let mut pass = Pass::new(&roots, edges.collect::<Result<_>>()?);
    // Dropping each root here frees its buffer for reuse, if only the tape holds it besides.
    for (y, seed) in roots {
        ensure!(
            seed.shape().unify(y.shape()).is_some(),
            Shape,
            "the seed is {}; expected the shape of the value, {}",
            seed.meta(),
            y.shape()
        );
        if let Some(edge) = y.edge() {
            let seed = if tape::is_recording() { seed } else { seed.detach() };
            pass.accumulate(edge, conform(seed, &edge.node.outputs()[edge.output])?)?;
        }
    }
    let mut unfinished = pass.finishing_order();
    loop {
        while let Some((_, position)) = unfinished.pop_if(|&mut (left, _)| left == pass.steps.len()) {
            receive(position, pass.hand_over(position).map_or_else(|| ops::zeros_like(wrt[position]), Ok)?)?;
        }
        let Some(Step { node, gradients, runs, .. }) = pass.steps.pop() else { return Ok(()) };
        pass.orders.pop();
        if runs && gradients.iter().any(Option::is_some) {
            pass.propagate(&node, gradients, consume)?;
        }
    }
}
