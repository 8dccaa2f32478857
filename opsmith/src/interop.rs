//! Exchanges tensors with `Vec`s, `ndarray` (feature `ndarray`) and DLPack (feature `dlpack`), without a copy where
//! the layout allows. Only elements cross over: what comes in is a constant, and no gradient follows what goes out.

#[cfg(feature = "dlpack")]
pub mod dlpack;
#[cfg(feature = "ndarray")]
mod ndarray;

use std::sync::Arc;

use opsmith_runtime::{Dense, Value};

#[cfg(feature = "ndarray")]
pub use self::ndarray::{as_ndarray, borrow_ndarray, from_ndarray, from_ndarray_view, into_ndarray};
use crate::{Device, Element, Result, Tensor};

/// The elements in row-major order. `T` must be the tensor's element type.
///
/// Nothing is copied if the tensor is contiguous and alone holds all of a `Vec`: one from [`Tensor::from_vec`], or
/// the result of an op that wrote over such a tensor.
pub fn into_vec<T: Element>(tensor: Tensor) -> Result<Vec<T>> {
    let dense = into_dense(tensor)?;
    let taken = if dense.is_contiguous() { dense.into_vec() } else { Err(dense) };
    taken.or_else(copy_to_vec)
}

/// The tensor's storage on the CPU. The tensor is dropped, so that the storage may be unshared.
fn into_dense(tensor: Tensor) -> Result<Arc<Dense>> {
    // Off the tape first, so that the move is not recorded.
    Value::from(Value::from(tensor).into_data()).moved_to(&Device::CPU)?.dense().cloned()
}

fn tensor_of(dense: Arc<Dense>) -> Tensor {
    Value::from(opsmith_runtime::Data::Dense(dense)).into()
}

/// Gathers with the op, which is blocked and threaded.
fn copy_to_vec<T: Element>(dense: Arc<Dense>) -> Result<Vec<T>> {
    dense.view().typed::<T>()?;
    tensor_of(dense).contiguous()?.to_vec()
}

/// A tensor of `shape`, placed in the 1-D `memory`.
#[cfg(any(feature = "dlpack", feature = "ndarray"))]
fn place(memory: Dense, shape: &[usize], strides: &[isize], offset: isize) -> Result<Tensor> {
    use opsmith_runtime::layout::{self, Placement};

    let mut placement = Placement { strides: layout::row_major(shape), offset };
    // Other libraries leave any value in a stride that is never stepped along.
    for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1 && !shape.contains(&0)) {
        placement.strides[axis] = strides[axis];
    }
    Ok(tensor_of(Dense::place(&Arc::new(memory), shape.into(), placement)?.into()))
}
