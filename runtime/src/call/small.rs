//! The short ways for the commonest calls: a view, and a functor on contiguous tensors of one shape or on numbers.
//!
//! Any error is left for the general path to find again and report.

use std::{mem::MaybeUninit, ptr, sync::Arc};

use opsmith_core::{
    Cpu, DType, Dense, Element, Scalar, match_dtype,
    program::{MAX_ARITY, Pointers, Step},
};

use super::{cpu::placed, spare};
use crate::{Args, Arity, Body, Data, Effect, InputType, Metas, Op, OpDef, Operand, Value, profile};

/// Room on the stack for a number in every lane, or for a result on its way back over an operand.
type Block = MaybeUninit<[u128; 128]>;

/// Beyond so many elements the time to plan a program does not show, and its stores may need to bypass the cache.
const MAX_LEN: usize = 256 << 10;

/// The result of a call that has not been checked, or `None` if it needs the general path.
#[inline(always)]
pub(super) fn call(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Option<Arc<Dense>> {
    if counts.len() == operands.len() { by_arity(op, None, operands) } else { None }
}

/// [`call`] for a functor, where dispatch has checked the call and chosen its dtype.
#[inline(always)]
pub(super) fn run(op: &dyn Op, cpu: &Cpu, dtype: DType, operands: &mut [Operand]) -> Option<Arc<Dense>> {
    by_arity(op, Some(&(cpu, dtype)), operands)
}

type Checked<'a> = Option<&'a (&'a Cpu, DType)>;

/// A constant number of operands unrolls each loop over them.
#[inline(always)]
fn by_arity(op: &dyn Op, checked: Checked, operands: &mut [Operand]) -> Option<Arc<Dense>> {
    match operands.len() {
        1 => with_arity::<1>(op, checked, operands.as_mut_array()?),
        2 => with_arity::<2>(op, checked, operands.as_mut_array()?),
        3 => with_arity::<3>(op, checked, operands.as_mut_array()?),
        4 => with_arity::<4>(op, checked, operands.as_mut_array()?),
        _ => None,
    }
}

#[inline(never)]
fn with_arity<const N: usize>(op: &dyn Op, checked: Checked, operands: &mut [Operand; N]) -> Option<Arc<Dense>> {
    let def = op.def();
    let is_short = matches!(def.body, Body::Functor | Body::View) && !def.guarded && !profile::is_on();
    if checked.is_none() && !is_short {
        return None;
    }
    let declared = def.inputs.as_array::<N>()?;
    let (mut tensors, mut dtype, mut borrowed) = ([None; N], None, true);
    for i in 0..N {
        borrowed &= matches!(operands[i], Operand::Borrowed(_));
        match operands[i].value() {
            Some(Value { data: Data::Dense(dense), edge }) if edge.is_none() || checked.is_some() => {
                tensors[i] = Some(dense);
                dtype = if declared[i].dtype == InputType::Data { Some(dense.dtype()) } else { dtype };
            }
            None if matches!(operands[i], Operand::Number(_)) => {}
            _ => return None,
        }
    }
    let (dtype, like) = (dtype.filter(|&dtype| def.dtypes.contains(dtype))?, tensors.into_iter().flatten().next()?);
    if def.body == Body::View {
        return if N == 1 { view(op, def, like) } else { None };
    }
    let current = Cpu::current();
    let (cpu, dtype) = checked.copied().unwrap_or((&current, dtype));
    // An attribute that is a tensor makes this fail.
    let Ok(step) = &mut op.step(cpu, dtype) else { return None };
    if dtype.is_half() {
        *step = on_halves(op, step, dtype)?;
    } else if let (1, Some(part)) = (N, step.selects()) {
        return Dense::part(like, part).ok();
    }
    let (expected, mut inputs): (_, Pointers) = (step.inputs().as_array::<N>()?, [ptr::null(); MAX_ARITY]);
    for i in 0..N {
        let Some(dense) = tensors[i] else { continue };
        let has_shape = Arc::ptr_eq(dense, like) || dense.shape().iter().eq(like.shape());
        if dense.dtype() != expected[i] || !dense.is_contiguous() || !has_shape {
            return None;
        }
        inputs[i] = dense.as_ptr();
    }
    if step.output() != op.output_dtype(dtype) {
        return None;
    }
    // SAFETY: each tensor is contiguous, with `like`'s shape and the step's dtype, and only a number has no pointer.
    unsafe {
        match (cpu.is_small(like.len().saturating_mul(step.cost())), borrowed) {
            (true, true) => into_new(step, &inputs, like),
            (true, false) => by_way_of_the_stack(step, inputs, like.len(), operands),
            (false, true) if like.len() <= MAX_LEN => in_parallel(cpu, step, &inputs, like),
            (false, _) => None,
        }
    }
}

fn view(op: &dyn Op, def: &OpDef, x: &Arc<Dense>) -> Option<Arc<Dense>> {
    let is_single = def.inputs[0].arity == Arity::One && !def.output(0).list;
    if !is_single || def.inputs[0].sparse || def.effect != Effect::None || op.has_tensor_attrs() {
        return None;
    }
    let mut inferred = Metas::new();
    op.infer_meta(x.dtype(), Args::new(&[x.meta()], &[1]), &mut inferred).ok()?;
    placed(op, x, 0, &inferred.first()?.shape).ok()?
}

/// `step` on data that is stored in the half type `dtype`.
#[inline(never)]
fn on_halves(op: &dyn Op, step: &Step, dtype: DType) -> Option<Step> {
    let mut stored = [dtype; MAX_ARITY];
    for ((stored, &own), input) in stored.iter_mut().zip(step.inputs()).zip(op.def().inputs) {
        *stored = if input.dtype == InputType::Data { dtype } else { own };
    }
    step.on_stored(&stored[..step.inputs().len()], op.output_dtype(dtype))
}

fn dense<'a>(operand: &'a Operand) -> Option<&'a Arc<Dense>> {
    if let Data::Dense(dense) = &operand.value()?.data { Some(dense) } else { None }
}

/// # Safety
/// Each input must have as many elements as `like`, of the step's dtypes.
#[inline(always)]
unsafe fn into_new(step: &Step, inputs: &Pointers, like: &Dense) -> Option<Arc<Dense>> {
    let out = Dense::allocate_like(step.output(), like).ok()?;
    // SAFETY: the caller's promise, and the output is new, so nothing else has it.
    unsafe { step.run(inputs, out.as_ptr().cast_mut(), like.len()) }.ok()?;
    Some(out)
}

/// # Safety
/// As for [`into_new`].
#[inline(never)]
unsafe fn in_parallel(cpu: &Cpu, step: &Step, inputs: &Pointers, like: &Dense) -> Option<Arc<Dense>> {
    /// Threads take multiples of this, so that they share no cache line.
    const UNIT: usize = 64;

    #[derive(Clone, Copy)]
    struct Job(Step, Pointers, *mut u8);
    // SAFETY: the inputs are only read, and threads write disjoint parts of the output.
    unsafe impl Sync for Job {}

    let (out, len) = (Dense::allocate_like(step.output(), like).ok()?, like.len());
    let job = Job(*step, *inputs, out.as_ptr().cast_mut());
    let outcome = cpu.for_each(len.div_ceil(UNIT), UNIT * step.cost(), |units| {
        let (Job(step, inputs, out), start, mut inputs_here) = (&job, units.start * UNIT, [ptr::null(); MAX_ARITY]);
        for ((here, input), dtype) in inputs_here.iter_mut().zip(inputs).zip(step.inputs()) {
            *here = input.wrapping_add(start * dtype.size());
        }
        // SAFETY: the caller's promise, for a part of the new output that no other thread has.
        unsafe { step.run(&inputs_here, out.add(start * step.output().size()), len.min(units.end * UNIT) - start) }
    });
    outcome.ok().map(|()| out)
}

fn splat(block: &mut Block, number: Scalar, dtype: DType, len: usize) -> Option<*const u8> {
    fn fill<T: Element>(block: &mut Block, value: T, len: usize) -> Option<*const u8> {
        // SAFETY: the block is aligned for any element, and may be uninitialised.
        let (_, lanes, _) = unsafe { std::slice::from_mut(block).align_to_mut::<MaybeUninit<T>>() };
        lanes.get_mut(..len)?.fill(MaybeUninit::new(value));
        Some(lanes.as_ptr().cast())
    }
    match_dtype!(dtype, T => fill::<T>(block, number.to().ok()?, len))
}

/// A call with numbers among its operands, or tensors that were given up.
///
/// # Safety
/// Each input but a number must have `len` elements of the step's dtype.
#[inline(never)]
unsafe fn by_way_of_the_stack(
    step: &Step,
    mut inputs: Pointers,
    len: usize,
    operands: &mut [Operand],
) -> Option<Arc<Dense>> {
    let (mut numbers, mut result) = ([Block::uninit(); 2], Block::uninit());
    let mut blocks = numbers.iter_mut();
    for ((operand, &dtype), pointer) in operands.iter().zip(step.inputs()).zip(&mut inputs) {
        if let Operand::Number(number) = operand {
            *pointer = splat(blocks.next()?, *number, dtype, len)?;
        }
    }
    let Some(donor) =
        operands.iter_mut().position(|operand| spare(operand).is_some_and(|dense| dense.dtype() == step.output()))
    else {
        // SAFETY: the caller's promise, and each number now fills as many lanes.
        return unsafe { into_new(step, &inputs, operands.iter().find_map(dense)?) };
    };
    let bytes = Some(len * step.output().size()).filter(|&bytes| bytes <= size_of::<Block>())?;
    // SAFETY: as above. The loop may not write over its input, hence the block; nothing else holds the donor.
    unsafe {
        step.run(&inputs, result.as_mut_ptr().cast(), len).ok()?;
        ptr::copy_nonoverlapping(result.as_ptr().cast(), dense(&operands[donor])?.as_ptr().cast_mut(), bytes);
    }
    if let Data::Dense(out) = operands[donor].take().ok()?.data { Some(out) } else { None }
}
