//! The short way for the commonest call: a functor on small, contiguous tensors of one shape, or on such and numbers.
//!
//! Any error is left for the general path to find again and report.

use std::{mem::MaybeUninit, ptr, sync::Arc};

use opsmith_core::{
    Cpu, DType, Dense, Element, Scalar, match_dtype,
    program::{MAX_ARITY, Pointers, Step},
};

use super::spare;
use crate::{Data, Op, Operand, Value, profile};

/// Room on the stack for a number in every lane, or for a result on its way back over an operand.
type Block = MaybeUninit<[u128; 128]>;

/// The result of a call that has not been checked, or `None` if it needs the general path.
#[inline(always)]
pub(super) fn call(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Option<Arc<Dense>> {
    let def = op.def();
    if def.body != crate::Body::Functor || def.guarded || counts.len() != operands.len() || profile::is_on() {
        return None;
    }
    let mut dtype = None;
    for (operand, input) in operands.iter().zip(def.inputs) {
        match operand.value() {
            Some(Value { edge: None, data: Data::Dense(dense) }) if input.dtype == crate::InputType::Data => {
                dtype = Some(dense.dtype())
            }
            Some(Value { edge: Some(_), .. }) => return None,
            _ => {}
        }
    }
    run(op, &Cpu::current(), dtype.filter(|&dtype| def.dtypes.contains(dtype))?, operands)
}

fn dense<'a>(operand: &'a Operand) -> Option<&'a Arc<Dense>> {
    if let Data::Dense(dense) = &operand.value()?.data { Some(dense) } else { None }
}

/// [`call`], where the dtype is known. A tensor attribute or a half type makes `step` fail or differ in dtype.
#[inline(always)]
pub(super) fn run(op: &dyn Op, cpu: &Cpu, dtype: DType, operands: &mut [Operand]) -> Option<Arc<Dense>> {
    let like = operands.iter().find_map(dense)?;
    let (len, Ok(step)) = (like.len(), &op.step(cpu, dtype)) else { return None };
    if !cpu.is_small(len.saturating_mul(step.cost()))
        || step.inputs().len() != operands.len()
        || step.output() != op.output_dtype(dtype)
    {
        return None;
    }
    let mut inputs: Pointers = [ptr::null(); MAX_ARITY];
    let mut borrowed = true;
    for ((operand, &expected), pointer) in operands.iter().zip(step.inputs()).zip(&mut inputs) {
        borrowed &= matches!(operand, Operand::Borrowed(_));
        match dense(operand) {
            Some(dense)
                if dense.dtype() == expected && dense.is_contiguous() && dense.shape().iter().eq(like.shape()) =>
            {
                *pointer = dense.as_ptr()
            }
            None if matches!(operand, Operand::Number(_)) => {}
            _ => return None,
        }
    }
    // SAFETY: each tensor is contiguous, with `like`'s shape and the step's dtype, and only a number has no pointer.
    unsafe { if borrowed { into_new(step, &inputs, like) } else { by_way_of_the_stack(step, inputs, len, operands) } }
}

/// # Safety
/// Each input must have as many elements as `like`, of the step's dtypes.
#[inline(always)]
unsafe fn into_new(step: &Step, inputs: &Pointers, like: &Dense) -> Option<Arc<Dense>> {
    let out = Dense::allocate_shared(step.output(), &like.meta().shape).ok()?;
    // SAFETY: the caller's promise, and the output is new, so nothing else has it.
    unsafe { step.run(inputs, out.as_ptr().cast_mut(), like.len()) }.ok()?;
    Some(out)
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
