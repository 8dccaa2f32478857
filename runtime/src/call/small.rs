//! The short way for the commonest call: a functor on small, contiguous tensors of one shape and dtype.

use std::{mem::MaybeUninit, ptr, sync::Arc};

use opsmith_core::{
    Cpu, Dense, Result,
    program::{MAX_ARITY, Pointers, Step},
};

use crate::{Data, Op, Operand, Value};

/// The most bytes that are computed on the stack and copied back over an operand that was given up.
const IN_PLACE_BYTES: usize = 2048;

/// The result, or `None` if the call needs the general path, as it does for any error but the functor's own.
#[inline]
pub(super) fn call(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Option<Result<Value>> {
    let def = op.def();
    if def.guarded || !def.attrs.is_empty() && op.has_tensor_attrs() || counts.len() != operands.len() {
        return None;
    }
    if operands.iter().any(|operand| operand.value().is_none_or(Value::is_tracked)) {
        return None;
    }
    let dtype = operands.last()?.value()?.dtype();
    def.dtypes
        .contains(dtype)
        .then(|| run(op, &Cpu::current(), dtype, operands))?
        .map(|result| result.map_err(|error| error.in_op(def.name)))
}

/// [`call`] for operands that are checked already.
#[inline]
pub(super) fn run(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: opsmith_core::DType,
    operands: &mut [Operand],
) -> Option<Result<Value>> {
    let Data::Dense(first) = &operands.first()?.value()?.data else { return None };
    if dtype.is_half() || !cpu.is_small(first.len()) {
        return None;
    }
    let step = op.step(cpu, dtype).ok()?;
    if !cpu.is_small(first.len() * step.cost())
        || step.inputs().len() != operands.len()
        || step.output() != op.output_dtype(dtype)
    {
        return None;
    }
    let mut inputs: Pointers = [ptr::null(); MAX_ARITY];
    for ((operand, &expected), pointer) in operands.iter().zip(step.inputs()).zip(&mut inputs) {
        let Data::Dense(dense) = &operand.value()?.data else { return None };
        if dense.dtype() != expected || !dense.is_contiguous() || !dense.shape().iter().eq(first.shape()) {
            return None;
        }
        *pointer = dense.view().as_ptr();
    }
    if operands.iter().all(|operand| matches!(operand, Operand::Borrowed(_))) {
        // SAFETY: each input was checked to be contiguous, with `first`'s shape and the step's dtype.
        return Some(unsafe { into_new(&step, &inputs, first) });
    }
    if first.len() * step.output().size() > IN_PLACE_BYTES {
        return None;
    }
    let Some(spare) = operands
        .iter_mut()
        .position(|operand| super::cpu::spare(operand).is_some_and(|dense| dense.dtype() == step.output()))
    else {
        // SAFETY: as above.
        return Some(unsafe { into_new(&step, &inputs, operands[0].value()?.dense().ok()?) });
    };
    // SAFETY: as above, and the operand's size was checked.
    Some(unsafe { over(&step, &inputs, &mut operands[spare]) })
}

/// # Safety
/// Each input must have as many elements as `like`, of the step's dtypes.
#[inline]
unsafe fn into_new(step: &Step, inputs: &Pointers, like: &Dense) -> Result<Value> {
    let dense: Arc<Dense> = like.allocate_like(step.output())?;
    // SAFETY: the caller's promise, and the output is new, so nothing else has it.
    unsafe { step.run(inputs, dense.view().as_ptr().cast_mut(), like.len())? };
    Ok(Data::Dense(dense).into())
}

/// # Safety
/// Each input must have as many elements as `spare`, which must be writable, of the step's output dtype, and at most
/// `IN_PLACE_BYTES` long.
unsafe fn over(step: &Step, inputs: &Pointers, spare: &mut Operand) -> Result<Value> {
    let mut block = MaybeUninit::<[u128; IN_PLACE_BYTES / 16]>::uninit();
    if let Some(dense) = super::cpu::spare(spare) {
        let len = dense.len();
        // SAFETY: the caller's promise. The loop may not write over its input, hence the block.
        unsafe {
            step.run(inputs, block.as_mut_ptr().cast(), len)?;
            ptr::copy_nonoverlapping(block.as_ptr().cast(), dense.out()?.as_mut_ptr(), len * step.output().size());
        }
    }
    Ok(spare.take()?.into_data().into())
}
