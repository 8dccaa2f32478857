//! Resizes the axes after the first two. Every filter is separable, so one resampler runs them and their adjoints.

mod resample;
pub(crate) mod sweep;
mod taps;

pub(crate) use self::{resample::resample, taps::Taps};
use crate::prelude::*;

/// How the elements around a position are weighted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// Element `floor(i * in / out)` alone.
    Nearest,
    /// The two neighbours, by their distance.
    Linear,
    /// The four neighbours, by Keys' cubic with A = -0.75.
    Cubic,
}

/// The first two extents of `x`, and then `size`.
pub fn nearest_shape(x: &Meta, size: &[i64]) -> Result<Shape> {
    let (dims, shape) = (x.dims()?, &x.shape);
    ensure!((3..=5).contains(&dims.len()), Shape, "`x` has shape {shape}; expected 3, 4 or 5 axes");
    let (kept, resized) = dims.split_at(2);
    ensure!(
        size.len() == resized.len(),
        Argument,
        "`size` is {size:?}; expected {} extents for {shape}",
        resized.len()
    );
    let has_source = size.contains(&0) || !resized.contains(&Dim::new(0));
    ensure!(has_source, Shape, "`x` has shape {shape}; expected elements to resize to {size:?}");
    kept.iter().copied().map(Ok).chain(size.iter().map(|&extent| Dim::from_attr("size", extent))).collect()
}

/// As for [`nearest_shape`].
pub fn interp_shape(x: &Meta, size: &[i64], _align_corners: bool) -> Result<Shape> {
    nearest_shape(x, size)
}

/// The shape of `like`, whose rank and first two extents must be those of `x`.
pub fn interp_like_shape(
    x: &Meta,
    like: &Meta,
    _filter: Filter,
    _align_corners: bool,
    _adjoint: bool,
) -> Result<Shape> {
    let dims = like.dims()?;
    ensure!((3..=5).contains(&dims.len()), Shape, "`like` has shape {}; expected 3, 4 or 5 axes", like.shape);
    crate::infer::expect_shape(
        "x",
        x,
        &(2..dims.len()).fold(like.shape.clone(), |shape, i| shape.with(i, Dim::UNKNOWN)),
    )?;
    Ok(like.shape.clone())
}

/// Resizes with [`Filter::Nearest`].
pub fn nearest<T: Float>(cpu: &Cpu, x: View<T>, _size: &[i64], out: Out<T>) -> Result<()> {
    interp_like(cpu, x, Filter::Nearest, false, false, out)
}

/// Resizes with [`Filter::Linear`].
pub fn linear<T: Float>(cpu: &Cpu, x: View<T>, _size: &[i64], align_corners: bool, out: Out<T>) -> Result<()> {
    interp_like(cpu, x, Filter::Linear, align_corners, false, out)
}

/// Resizes with [`Filter::Cubic`].
pub fn cubic<T: Float>(cpu: &Cpu, x: View<T>, _size: &[i64], align_corners: bool, out: Out<T>) -> Result<()> {
    interp_like(cpu, x, Filter::Cubic, align_corners, false, out)
}

/// Resizes `x` to the shape of `out`, or applies the `adjoint` of resizing that shape to the shape of `x`.
pub fn interp_like<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    filter: Filter,
    align_corners: bool,
    adjoint: bool,
    out: Out<T>,
) -> Result<()> {
    let taps =
        |_, from, to| (from != to).then(|| Taps::interpolating(cpu, filter, align_corners, from, to)).transpose();
    resample::<T::Wide>(cpu, x.erase(), x.rank() - 2, &taps, adjoint, out.erase())
}

#[cfg(test)]
pub(crate) mod tests;
