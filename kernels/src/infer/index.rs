//! The shapes of ops that read or write at indices.

use super::expect_shape;
use crate::{index::Reduce, prelude::*};

/// The shape of `x` with the length of `index` along `axis`. A 0-d `index` counts as one element.
pub fn index_select(x: &Meta, index: &Meta, axis: i64) -> Result<Shape> {
    let (shape, len) = (&index.shape, index.shape.count());
    ensure!(shape.rank().is_none_or(|rank| rank <= 1), Shape, "`index` has shape {shape}; expected 1 axis");
    let (axis, _) = x.axis("axis", axis)?;
    let fits = x.shape.rank() != Some(0) || len.unify(Dim::new(1)).is_some();
    ensure!(fits, Shape, "`index` has shape {shape}; expected one element for a 0-d `x`");
    Ok(x.shape.with(axis, len))
}

/// The shape of `x`; `values` must have that of the selection.
pub fn index_add(x: &Meta, index: &Meta, values: &Meta, axis: i64) -> Result<Shape> {
    expect_shape("values", values, &index_select(x, index, axis)?)?;
    Ok(x.shape.clone())
}

/// The shape of `indices`, which must be no larger than that of `x` but along `axis`.
pub fn take_along_axis(x: &Meta, indices: &Meta, axis: i64) -> Result<Shape> {
    let ((axis, _), dims, own) = (x.axis("axis", axis)?, x.dims()?, indices.dims()?);
    let exceeds = |i: usize| i != axis && own[i].get().zip(dims[i].get()).is_some_and(|(own, limit)| own > limit);
    ensure!(
        own.len() == dims.len() && !(0..dims.len()).any(exceeds),
        Shape,
        "`indices` has shape {}; expected the rank of `x`, {}, and no larger extent but along axis {axis}",
        indices.shape,
        x.shape
    );
    Ok(indices.shape.clone())
}

/// The shape of `x`; `values` must have that of `indices`.
pub fn put_along_axis(x: &Meta, indices: &Meta, values: &Meta, axis: i64, _reduce: Reduce) -> Result<Shape> {
    expect_shape("values", values, &take_along_axis(x, indices, axis)?)?;
    Ok(x.shape.clone())
}

/// The shape of `x`, and then the width of `weight`.
pub fn embedding(x: &Meta, weight: &Meta, padding_idx: Option<i64>, _sparse: bool) -> Result<Shape> {
    let [rows, width] = weight.dims_of_rank("weight")?;
    if let Some(rows) = rows.get() {
        crate::index::padding_row(padding_idx, rows)?;
    }
    Ok(x.dims()?.iter().copied().chain([width]).collect())
}

/// As for [`embedding`].
pub fn unpadded_embedding(x: &Meta, weight: &Meta, padding_idx: Option<i64>) -> Result<Shape> {
    embedding(x, weight, padding_idx, false)
}

/// The shape of `like`, the weight; `x` must have that of its embedding.
pub fn embedding_grad(x: &Meta, indices: &Meta, like: &Meta, padding_idx: Option<i64>) -> Result<Shape> {
    expect_shape("x", x, &embedding(indices, like, padding_idx, false)?)?;
    Ok(like.shape.clone())
}

/// The shape of `x`, and then `num_classes`.
pub fn one_hot(x: &Meta, num_classes: i64) -> Result<Shape> {
    let classes = Dim::from_attr("num_classes", num_classes)?;
    Ok(x.dims()?.iter().copied().chain([classes]).collect())
}
