//! Runs a built program into tensors: finds each result's shape, layout and buffer.

use std::sync::Arc;

use opsmith_core::{
    Cpu, Dense, Meta, Result, Shape,
    layout::{self, Extents, Geometry, Placement},
    program::{Node, Program, Reg, Sink, Source},
};
use smallvec::SmallVec;

use crate::{
    Data, OpDef, Operand, Outputs, Value,
    call::{known, spare, writable},
};

/// Whether `regs` depend on each node.
pub(super) fn needed(program: &Program, regs: impl IntoIterator<Item = Reg>) -> SmallVec<[bool; 64]> {
    let mut needed: SmallVec<[bool; 64]> = smallvec::smallvec![false; program.nodes().len()];
    regs.into_iter().for_each(|reg| needed[reg.index()] = true);
    for (position, (node, _)) in program.nodes().iter().enumerate().rev() {
        if needed[position] {
            node.operands().iter().for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}

/// The shape of each of `regs`: what the inputs that it depends on broadcast to.
pub(super) fn shapes<'a>(
    program: &Program,
    regs: &[Reg],
    input: impl Fn(usize) -> &'a Shape,
) -> Result<SmallVec<[Shape; 4]>> {
    let shape_of = |reg: &Reg| {
        let (nodes, needed) = (program.nodes(), needed(program, [*reg]));
        let mut inputs = nodes.iter().zip(&needed).filter_map(|(&(node, _), &needed)| match node {
            Node::Input(number) if needed => Some(input(number)),
            _ => None,
        });
        let first = inputs.next().cloned().unwrap_or_else(|| [].into());
        inputs.try_fold(first, |shape, other| if shape == *other { Ok(shape) } else { shape.broadcast(other) })
    };
    regs.iter().map(shape_of).collect()
}

/// Smaller operands are gathered as they lie, since making views of them would cost more.
const TRANSPOSE_FROM: usize = 256;

/// One result of a program on its way to a tensor.
struct Target {
    reg: Reg,
    /// The shape that the value has before it is summed.
    over: Shape,
    dense: Arc<Dense>,
    /// The operand whose buffer this is.
    donor: Option<usize>,
    /// False for a result that is an operand, unchanged.
    computed: bool,
}

/// Runs `program` on `operands`, and gives each of `regs` as a tensor, summed down to its shape in `sums` if it has one.
pub(super) fn execute(
    def: &OpDef,
    cpu: &Cpu,
    program: &Program,
    regs: &[Reg],
    sums: &[Shape],
    operands: &mut [Operand],
) -> Result<Outputs> {
    let no_shape = Shape::unknown();
    let shapes = shapes(program, regs, |number| operands[number].value().map_or(&no_shape, Value::shape))?;
    let unchanged =
        |reg: Reg| if let Node::Input(number) = program.nodes()[reg.index()].0 { Some(number) } else { None };
    // With several passes, a later one may read what an earlier one would overwrite.
    let one_pass = shapes.iter().all(|shape| *shape == shapes[0]);
    let is_summed = sums.iter().zip(&shapes).any(|(sum, over)| sum != over);
    if let Some(order) = shapes
        .first()
        .and_then(Shape::known)
        .filter(|_| one_pass && !is_summed)
        .and_then(|shape| shared_transpose(operands, shape))
    {
        for operand in operands.iter_mut() {
            *operand = Operand::Owned(transposed(operand.take()?, &order)?);
        }
        let mut back = order.clone();
        order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
        return execute(def, cpu, program, regs, &[], operands)?
            .into_iter()
            .map(|result| transposed(result, &back))
            .collect();
    }
    let mut targets: SmallVec<[Target; 3]> = SmallVec::new();
    for (position, (&reg, over)) in regs.iter().zip(shapes).enumerate() {
        let shape =
            sums.get(position).filter(|sum| over.broadcast(sum).is_ok_and(|both| both == over)).unwrap_or(&over);
        let meta = Meta::new(program.nodes()[reg.index()].1, shape.clone());
        let mut fits = |number: usize| {
            regs.iter().all(|&reg| unchanged(reg) != Some(number))
                && spare(&mut operands[number]).is_some_and(|dense| *dense.meta() == meta)
        };
        let (dense, donor, computed) = match unchanged(reg) {
            Some(number) if meta.shape == over => (operands[number].tensor()?.dense()?.clone(), None, false),
            _ if one_pass
                && meta.shape == over
                && let Some(number) = (0..operands_len(program)).find(|&number| fits(number)) =>
            {
                let dense = operands[number].take()?.dense()?.clone();
                (dense, Some(number), true)
            }
            _ => (Dense::allocate_shared(meta.dtype, &meta.shape)?, None, true),
        };
        targets.push(Target { reg, over, dense, donor, computed });
    }
    for pass in targets.chunk_by_mut(|a, b| a.over == b.over) {
        let over = pass[0].over.clone();
        let sources: SmallVec<[Source; 6]> = (operands.iter().enumerate())
            .map(|(number, operand)| match operand.value().map(Value::data) {
                Some(Data::Dense(dense)) => Source::View(dense.view()),
                // One that is neither given nor taken over has no data, and the program does not read it.
                _ => Source::Output(
                    pass.iter().filter(|t| t.computed).position(|t| t.donor == Some(number)).unwrap_or(usize::MAX),
                ),
            })
            .collect();
        let mut sinks: SmallVec<[Sink; 3]> = SmallVec::new();
        for target in pass.iter_mut().filter(|target| target.computed) {
            sinks.push((target.reg, writable(&mut target.dense)?));
        }
        (def.support.drivers.fuse)(cpu, program, known(&over)?, &sources, &mut sinks)?;
    }
    Ok(targets.into_iter().map(|target| Data::Dense(target.dense).into()).collect())
}

/// The inputs are the first nodes of a program built here.
fn operands_len(program: &Program) -> usize {
    program.nodes().iter().take_while(|(node, _)| matches!(node, Node::Input(_))).count()
}

/// The axes from the slowest in memory to the fastest, if the operands of `shape` are all the same transpose of a
/// row-major tensor. Their result is best computed, and left, in that layout.
fn shared_transpose(operands: &[Operand], shape: &[usize]) -> Option<Extents> {
    let tensors = || {
        operands
            .iter()
            .filter_map(|operand| if let Data::Dense(dense) = operand.value()?.data() { Some(dense) } else { None })
    };
    let mut whole = tensors().filter(|dense| dense.shape() == shape && !dense.geometry().strides.contains(&0));
    let leader = whole.next().filter(|leader| !leader.is_contiguous() && leader.len() >= TRANSPOSE_FROM)?.geometry();
    let mut order: Extents = (0..shape.len()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(leader.strides[axis]));
    let (extents, strides): (Extents, layout::Strides) =
        order.iter().map(|&axis| (shape[axis], leader.strides[axis])).unzip();
    let all_agree = whole.all(|dense| dense.geometry().strides == leader.strides)
        && tensors().all(|dense| dense.shape().len() <= shape.len());
    (all_agree && layout::is_row_major(&extents, &strides)).then_some(order)
}

/// `value` with its axes in `order`, after axes of extent 1 are put in front to make as many.
fn transposed(value: Value, order: &[usize]) -> Result<Value> {
    let Data::Dense(dense) = value.data() else { return Ok(value) };
    let Geometry { shape, strides } = dense.geometry();
    let axis =
        |&axis: &usize| (axis + shape.len()).checked_sub(order.len()).map_or((1, 0), |own| (shape[own], strides[own]));
    let (extents, strides): (Extents, _) = order.iter().map(axis).unzip();
    Ok(Data::Dense(Dense::place_shared(dense, &extents.as_slice().into(), &Placement::new(strides))?).into())
}
