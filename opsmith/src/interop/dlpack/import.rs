//! Takes a tensor from another library.

use std::slice;

use opsmith_runtime::{
    Dense, MAX_RANK, ensure, error,
    layout::{self, Extents, Offsets, Strides},
    match_dtype,
};

use super::{Header, Managed, ffi::DLTensor};
use crate::{
    DType, Result, Tensor,
    interop::{place, tensor_of},
};

/// Imports a tensor that is in the CPU's memory, without a copy, whatever its strides.
///
/// No op ever writes to that memory, read-only or not, and the deleter is called when the last tensor that views it is
/// dropped. Data that is not aligned for its dtype, or that has a `bool` byte other than 0 and 1, is copied instead.
/// After a copy or an error, the deleter has been called.
pub fn import<H: Header>(managed: Managed<H>) -> Result<Tensor> {
    let tensor = managed.dl_tensor()?;
    let kind = tensor.device.device_type;
    ensure!(
        tensor.device.is_host(),
        Device,
        "the DLPack tensor is on a device of type {kind}; move it to the CPU first"
    );
    let dtype = DType::try_from(tensor.dtype)?;
    // SAFETY: `managed` keeps the shape and strides alive.
    let (shape, strides) = unsafe { geometry(&tensor) }?;
    let count = layout::checked_count(&shape, dtype)?;
    if count == 0 {
        return Ok(tensor_of(Dense::allocate(dtype, shape[..].into())?.into()));
    }
    ensure!(!tensor.data.is_null(), Argument, "the DLPack tensor has {count} elements, but its `data` is null");
    let (memory, offset) = span(&tensor, dtype, &shape, &strides).ok_or_else(|| {
        let offset = tensor.byte_offset;
        error!(Shape, "DLPack shape {shape:?} with strides {strides:?} from byte {offset} leaves the address space")
    })?;
    // SAFETY: `Managed::from_raw` requires this span to be readable and unchanged while `managed` lives.
    let bytes = unsafe { &*memory };

    let is_aligned = bytes.as_ptr().addr() % match_dtype!(dtype, T => align_of::<T>()) == 0;
    if !is_aligned || dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) > 1 {
        return Ok(tensor_of(gather(bytes, dtype, &shape, &strides, offset)?.into()));
    }
    // SAFETY: the span was just checked to hold aligned, valid elements, and `managed` keeps it so.
    let memory = unsafe { Dense::from_foreign(dtype, memory.cast(), bytes.len() / dtype.size(), Box::new(managed)) };
    place(memory, &shape, &strides, offset)
}

/// # Safety
/// `shape` and `strides` must each be null or have `ndim` items.
unsafe fn geometry(tensor: &DLTensor) -> Result<(Extents, Strides)> {
    let rank = usize::try_from(tensor.ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| error!(Shape, "DLPack's `ndim` is {}; expected 0 to {MAX_RANK}", tensor.ndim))?;
    ensure!(rank == 0 || !tensor.shape.is_null(), Shape, "the DLPack tensor has {rank} axes, but its `shape` is null");
    // SAFETY: the caller's promise, as neither is called on null unless there are no items.
    let items = |first: *mut i64| if rank == 0 { &[][..] } else { unsafe { slice::from_raw_parts(first, rank) } };
    let shape: Extents = convert("shape", items(tensor.shape))?;
    let strides =
        if tensor.strides.is_null() { layout::row_major(&shape) } else { convert("strides", items(tensor.strides))? };
    Ok((shape, strides))
}

fn convert<T: TryFrom<i64>, C: FromIterator<T>>(field: &str, items: &[i64]) -> Result<C> {
    let converted: Option<C> = items.iter().map(|&item| item.try_into().ok()).collect();
    converted.ok_or_else(|| error!(Shape, "DLPack's `{field}` is {items:?}, which is out of range"))
}

/// The bytes from the lowest element to the highest, and how many elements of them come before the first.
fn span(tensor: &DLTensor, dtype: DType, shape: &[usize], strides: &[isize]) -> Option<(*const [u8], isize)> {
    let (reach, size) = (layout::reach(shape, strides)?, dtype.size() as isize);
    let len = reach.end.checked_sub(reach.start)?.checked_mul(size)?;
    let first = tensor.data.addr().checked_add(tensor.byte_offset.try_into().ok()?)?;
    let lowest = first.checked_add_signed(reach.start * size).filter(|&lowest| lowest != 0)?;
    lowest.checked_add_signed(len)?;
    Some((std::ptr::slice_from_raw_parts(tensor.data.with_addr(lowest).cast(), len.unsigned_abs()), -reach.start))
}

/// A row-major copy of the elements in `bytes`, of which `offset` come before the first.
fn gather(bytes: &[u8], dtype: DType, shape: &[usize], strides: &[isize], offset: isize) -> Result<Dense> {
    if layout::is_row_major(shape, strides) {
        return Dense::from_bytes(dtype, shape, bytes);
    }
    let (count, size, mut gathered) = (shape.iter().product(), dtype.size(), Vec::new());
    ensure!(gathered.try_reserve_exact(count * size).is_ok(), Memory, "cannot allocate a copy of {dtype}{shape:?}");
    for at in Offsets::new(shape, strides, 0..count) {
        gathered.extend_from_slice(&bytes[(offset + at).unsigned_abs() * size..][..size]);
    }
    Dense::from_bytes(dtype, shape, &gathered)
}
