//! Arrays and views of the `ndarray` crate.

use ndarray::{Array, ArrayD, ArrayRef, ArrayViewD, Dimension, IxDyn, ShapeBuilder, ShapeError, StrideShape};
use opsmith_runtime::{AnyView, Dense, View, ensure, error, layout};

use super::{copy_to_vec, into_dense, place};
use crate::{Element, Error, Result, Tensor};

/// Takes over `array` without a copy, whatever its strides.
pub fn from_ndarray<T: Element, D: Dimension>(array: Array<T, D>) -> Result<Tensor> {
    let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
    let (data, offset) = array.into_raw_vec_and_offset();
    let len = data.len();
    place(Dense::from_vec(data, &[len])?, &shape, &strides, offset.unwrap_or(0).cast_signed())
}

/// Copies a view, or an array that is only borrowed, into a row-major tensor.
pub fn from_ndarray_view<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Tensor> {
    let mut dense = Dense::allocate(T::DTYPE, array.shape().into())?;
    let mut out = dense.out()?.typed::<T>()?;
    ndarray::ArrayViewMut::from_shape(array.raw_dim(), &mut out).map_err(refused)?.assign(array);
    Ok(opsmith_runtime::Value::from(dense).into())
}

/// Borrows an array or a view as an input of an op's `run_into`, without a copy.
///
/// Its axes may be in any order and direction. Gaps between its elements are an error, since another view may be
/// writing there, and so is a broadcast.
pub fn borrow_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<View<'_, T>> {
    let (shape, strides) = (array.shape(), array.strides());
    if layout::checked_count(shape, T::DTYPE)? == 0 {
        return View::new(&[], shape);
    }
    ensure!(
        array.as_slice_memory_order().is_some(),
        Shape,
        "an array of shape {shape:?} with strides {strides:?} has gaps or repeats; copy it with `from_ndarray_view`"
    );
    // SAFETY: the shape was checked, and all the memory that it reaches is the array's elements, which are borrowed.
    unsafe { AnyView::from_raw(T::DTYPE, array.as_ptr().cast(), shape, strides) }.typed()
}

/// Borrows a tensor on the CPU without a copy, whatever its strides. `T` must be its element type.
pub fn as_ndarray<T: Element>(tensor: &Tensor) -> Result<ArrayViewD<'_, T>> {
    array_view(tensor.view()?)
}

/// The tensor as an owned array. `T` must be its element type.
///
/// Nothing is copied if the tensor alone holds all of a `Vec` or an array, with its axes in any order and direction.
/// Otherwise the result is a row-major copy.
pub fn into_ndarray<T: Element>(tensor: Tensor) -> Result<ArrayD<T>> {
    let dense = into_dense(tensor)?;
    let is_packed = array_view::<T>(dense.view())?.as_slice_memory_order().is_some();
    let (shape, strided) = (IxDyn(dense.shape()), strided_shape(dense.view()));
    match if is_packed { dense.into_vec() } else { Err(dense) } {
        Ok(data) => ArrayD::from_shape_vec(strided, data),
        Err(dense) => ArrayD::from_shape_vec(shape, copy_to_vec(dense)?),
    }
    .map_err(refused)
}

fn array_view<T: Element>(view: AnyView<'_>) -> Result<ArrayViewD<'_, T>> {
    ArrayViewD::from_shape(strided_shape(view), view.typed::<T>()?.memory().0).map_err(refused)
}

/// The layout within memory that starts at the lowest address. `ndarray` takes a negative stride by its bits.
fn strided_shape(view: AnyView) -> StrideShape<IxDyn> {
    let strides: Vec<_> = view.strides().iter().map(|stride| stride.cast_unsigned()).collect();
    if view.is_contiguous() { IxDyn(view.shape()).into() } else { IxDyn(view.shape()).strides(IxDyn(&strides)) }
}

fn refused(error: ShapeError) -> Error {
    error!(Shape, "`ndarray` cannot hold the tensor: {error}")
}
