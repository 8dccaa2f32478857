//! Calls a graph's ops again: on data, to run it, or in a new trace, to rewrite it. Every op checks itself as it does
//! when a user calls it, so a rewritten graph is as sound as a traced one.

mod fusing;

use std::{any::Any, sync::Arc};

use smallvec::SmallVec;

use super::{Graph, Port, ir};
use crate::{
    Device, Meta, Result, Tensor,
    runtime::{
        Data, Op, Operand, Outputs, Value, call_with_intermediates, error, rebind,
        trace::{self, admitted},
    },
};

/// One node of a graph that is being [rewritten](Graph::rewrite), with its arguments in the new graph.
pub struct Call<'a> {
    /// The op.
    pub op: Arc<dyn Op>,
    /// The tensor arguments, with lists flattened.
    pub inputs: SmallVec<[Tensor; 4]>,
    /// The node in the old graph.
    pub node: &'a ir::Node,
    graph: &'a Graph,
}

impl<'a> Call<'a> {
    /// The op, if it is a `T`.
    pub fn op_as<T: Op>(&self) -> Option<&T> {
        downcast(&*self.op)
    }

    /// What the old graph knew of each result.
    pub fn results(&self) -> impl Iterator<Item = &'a Meta> + use<'a> {
        let graph = self.graph;
        self.node.outputs.iter().map(|id| &graph.values[id.0])
    }

    /// Calls the op on the inputs, which keeps the node.
    pub fn run(self) -> Result<Outputs> {
        call(&*self.op, self.inputs.into_iter().map(Value::from), &self.node.counts, &Device::CPU)
    }
}

pub(super) fn downcast<T: Op>(op: &dyn Op) -> Option<&T> {
    (op as &dyn Any).downcast_ref()
}

/// Calls `op` as a node does: it gives up its inputs, and gets the intermediates too.
pub(super) fn call(
    op: &dyn Op,
    inputs: impl IntoIterator<Item = Value>,
    counts: &[usize],
    device: &Device,
) -> Result<Outputs> {
    let mut operands: SmallVec<[Operand; 6]> = inputs.into_iter().map(Operand::Owned).collect();
    call_with_intermediates(op, &mut operands, counts, device)
}

/// The op of `node`, with what `value` gives for each traced tensor in its attributes.
pub(super) fn bound(node: &ir::Node, mut value: impl FnMut(ir::ValueId) -> Result<Value>) -> Result<Arc<dyn Op>> {
    if !node.op.has_tensor_attrs() {
        return Ok(node.op.clone());
    }
    let replace = |tensor: Value| match tensor.data() {
        Data::Traced(traced) => value(traced.id).map(|value| trace::constant(&value).unwrap_or(value)),
        _ => Ok(tensor),
    };
    rebind(&*node.op, replace).map(Arc::from)
}

/// Where a graph with these inputs runs.
pub(super) fn device_of(inputs: &[Value]) -> Device {
    inputs.iter().map(Value::device).find(|device| !device.is_cpu()).cloned().unwrap_or_default()
}

impl Graph {
    /// The graph that results from calling `visit` in the place of each node: the way to write a pass.
    ///
    /// `visit` returns what stands for the node's results. It may call any ops, or [`Call::run`] to keep the node, and
    /// look at its inputs with [`trace::producer`] and [`trace::constant`].
    pub fn rewrite(&self, visit: impl FnMut(Call) -> Result<Outputs>) -> Result<Self> {
        self.retrace(self.inputs(), admitted, visit)
    }

    /// This graph for inputs of which more is known, with every shape inferred again.
    pub(super) fn specialized<'a>(&self, inputs: impl ExactSizeIterator<Item = &'a Meta> + Clone) -> Result<Self> {
        self.check_inputs(inputs.clone())?;
        let narrowed = |(port, given): (Port, &Meta)| {
            let shape = given.shape.unify(&port.meta.shape).unwrap_or(port.meta.shape);
            Port { meta: Meta { shape, ..port.meta }, ..port }
        };
        self.retrace(self.inputs().into_iter().zip(inputs).map(narrowed).collect(), admitted, |call| call.run())
    }

    /// [`rewrite`](Self::rewrite) with other inputs, and with what `constant` gives for each constant.
    pub(super) fn retrace(
        &self,
        inputs: Vec<Port>,
        mut constant: impl FnMut(&Value) -> Result<Value>,
        mut visit: impl FnMut(Call) -> Result<Outputs>,
    ) -> Result<Self> {
        Self::record(inputs, |inputs| {
            let constants = self.constants.iter().map(|(_, value)| constant(value)).collect::<Result<_>>()?;
            // A tensor with data would make the ops that take it run at once.
            let traced = |output: Value| if output.is_traced() { Ok(output) } else { admitted(&output) };
            let outputs = self.evaluate(inputs, constants, |call| visit(call)?.into_iter().map(traced).collect())?;
            Ok(self.outputs.iter().map(|(name, _)| name.clone()).zip(outputs).collect())
        })
    }

    /// The constants, ready for a run on `device` or for the trace in progress.
    pub(super) fn constants_on(&self, device: &Device) -> Result<Vec<Value>> {
        let place = |(_, constant): &(_, Value)| match constant.data() {
            _ if trace::is_active() => admitted(constant),
            Data::Hollow(hollow) => Ok(Value::hollow(hollow.meta.clone(), device.clone())),
            Data::Rows(_) => Ok(constant.clone()),
            _ => constant.moved_to(device),
        };
        self.constants.iter().map(place).collect()
    }

    /// Calls each op in turn.
    pub(super) fn interpret(&self, inputs: Vec<Value>, constants: Vec<Value>, device: &Device) -> Result<Vec<Value>> {
        self.evaluate(inputs, constants, |Call { op, inputs, node, .. }| {
            call(&*op, inputs.into_iter().map(Value::from), &node.counts, device)
        })
    }

    /// Hands each node to `visit`. A value is given up at its last use, so that an op may write over it.
    fn evaluate(
        &self,
        inputs: Vec<Value>,
        constants: Vec<Value>,
        mut visit: impl FnMut(Call) -> Result<Outputs>,
    ) -> Result<Vec<Value>> {
        let mut values = Values::new(self, inputs, constants);
        for node in &self.nodes {
            let op = bound(node, |id| values.take(id))?;
            let inputs = values.take_all(node.inputs.iter().copied(), &node.detached)?;
            let outputs = visit(Call { op, inputs, node, graph: self })?;
            node.outputs.iter().zip(outputs).for_each(|(&id, output)| values.set(id, output));
        }
        values.take_all(self.outputs.iter().map(|&(_, id)| id), &self.detached).map(|outputs: Vec<Value>| outputs)
    }

    /// How often each value is used, by a node or as an output.
    pub(super) fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let uses = self.nodes.iter().flat_map(ir::Node::uses).chain(self.outputs.iter().map(|&(_, id)| id));
        uses.for_each(|id| counts[id.0] += 1);
        counts
    }
}

/// The values that are still needed.
struct Values {
    held: Vec<Option<Value>>,
    uses_left: Vec<usize>,
}

impl Values {
    fn new(graph: &Graph, inputs: Vec<Value>, constants: Vec<Value>) -> Self {
        let mut values = Self { held: vec![None; graph.values.len()], uses_left: graph.use_counts() };
        graph.inputs.iter().zip(inputs).for_each(|(&(_, id), input)| values.set(id, input));
        graph.constants.iter().zip(constants).for_each(|(&(id, _), constant)| values.set(id, constant));
        values
    }

    fn set(&mut self, id: ir::ValueId, value: Value) {
        self.held[id.0] = (self.uses_left[id.0] > 0).then_some(value);
    }

    fn take(&mut self, id: ir::ValueId) -> Result<Value> {
        self.uses_left[id.0] -= 1;
        let value = if self.uses_left[id.0] == 0 { self.held[id.0].take() } else { self.held[id.0].clone() };
        value.ok_or_else(|| error!(Argument, "{id} is used, but nothing gave it a value"))
    }

    /// `detached` holds positions among `ids`, in order.
    fn take_all<T: From<Value>, C: FromIterator<T>>(
        &mut self,
        ids: impl Iterator<Item = ir::ValueId>,
        detached: &[usize],
    ) -> Result<C> {
        let take = |(position, id)| {
            let value = self.take(id)?;
            Ok(if detached.binary_search(&position).is_ok() { trace::detached(&value) } else { value }.into())
        };
        ids.enumerate().map(take).collect()
    }
}
