//! Samples images and volumes at the points of a grid.
//!
//! A sample is linear in `x`, and so is each of its partial derivatives in the grid, which differ only in the weights
//! of the corners. So one sampler, its adjoint and [`coordinate_grad`], each at `orders` of derivative along the
//! grid's coordinates, give every gradient.

mod channels;
mod corners;
mod planar;
mod sampler;

use self::sampler::Sampler;
use crate::{driver::copy::fill, infer::expect_shape, prelude::*};

/// How the elements around a point are weighted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Linearly along each axis.
    Bilinear,
    /// The nearest one alone; halves go to even.
    Nearest,
}

/// What lies outside the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PaddingMode {
    /// Zeros.
    Zeros,
    /// The nearest element of the border.
    Border,
    /// Mirror images of the input.
    Reflection,
}

/// The batch and channels of `x`, and then the axes of the points of `grid`.
pub fn sample_shape(x: &Meta, grid: &Meta, _: Mode, _: PaddingMode, _align_corners: bool) -> Result<Shape> {
    let dims = x.dims()?;
    let rank = dims.len();
    ensure!(rank == 4 || rank == 5, Shape, "`x` has shape {}; expected 4 or 5 axes", x.shape);
    let expected = x.shape.with(rank - 1, Dim::new(rank - 2));
    let grid = expect_shape("grid", grid, &(1..rank - 1).fold(expected, |shape, i| shape.with(i, Dim::UNKNOWN)))?;
    let points = grid.dims()?;
    Ok([points[0], dims[1]].iter().chain(&points[1..rank - 1]).copied().collect())
}

/// As for [`sample_shape`].
pub fn partial_shape(
    x: &Meta,
    grid: &Meta,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
) -> Result<Shape> {
    let fits = orders.len() == 3 && orders.iter().all(|order| (0..=1000).contains(order));
    ensure!(fits, Argument, "`orders` is {orders:?}; expected 3 values from 0 to 1000");
    sample_shape(x, grid, mode, padding_mode, align_corners)
}

/// The shape of `like`, of which `samples` must have the sampled one.
pub fn adjoint_shape(
    samples: &Meta,
    grid: &Meta,
    like: &Meta,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
) -> Result<Shape> {
    expect_shape("samples", samples, &partial_shape(like, grid, orders, mode, padding_mode, align_corners)?)?;
    Ok(like.shape.clone())
}

/// The shape of `grid`; `samples` must have that of the samples of `x`.
pub fn coordinate_grad_shape(
    x: &Meta,
    grid: &Meta,
    samples: &Meta,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
) -> Result<Shape> {
    adjoint_shape(samples, grid, x, orders, mode, padding_mode, align_corners).map(|_| grid.shape.clone())
}

/// `x` at each point of `grid`, whose coordinates run from -1 to 1, the last axis first.
pub fn sample<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    grid: View<T>,
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
    out: Out<T>,
) -> Result<()> {
    partial(cpu, x, grid, &[0; 3], mode, padding_mode, align_corners, out)
}

/// A partial derivative of [`sample`] in the coordinates of each point.
pub fn partial<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    grid: View<T>,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
    mut out: Out<T>,
) -> Result<()> {
    if x.is_empty() || out.is_empty() {
        return fill(cpu, T::default(), &mut out);
    }
    let sampler = Sampler::new(cpu, x.shape(), grid.erase(), orders, mode, padding_mode, align_corners)?;
    let out = SharedSlice::new(&mut out);
    sampler.sample(cpu, x.erase(), &|at, row: &[T::Wide]| {
        // SAFETY: the sampler gives each part of the output once.
        convert(cpu, row, unsafe { out.part(at..at + row.len()) });
    })
}

/// The adjoint of [`partial`] in `x`.
pub fn adjoint<T: Float>(
    cpu: &Cpu,
    samples: View<T>,
    grid: View<T>,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
    mut out: Out<T>,
) -> Result<()> {
    if samples.is_empty() || out.is_empty() {
        return fill(cpu, T::default(), &mut out);
    }
    let sampler = Sampler::new(cpu, out.shape(), grid.erase(), orders, mode, padding_mode, align_corners)?;
    with_wide_output(cpu, out, |mut out| sampler.spread(cpu, &packed(cpu, samples)?, &mut out))
}

/// The gradient in `grid` of the sum of `samples` times [`partial`].
pub fn coordinate_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    grid: View<T>,
    samples: View<T>,
    orders: &[i64],
    mode: Mode,
    padding_mode: PaddingMode,
    align_corners: bool,
    mut out: Out<T>,
) -> Result<()> {
    if x.is_empty() || out.is_empty() {
        return fill(cpu, T::default(), &mut out);
    }
    let sampler = Sampler::new(cpu, x.shape(), grid.erase(), orders, mode, padding_mode, align_corners)?;
    with_wide_output(cpu, out, |mut out| sampler.slopes(cpu, x.erase(), &packed(cpu, samples)?, &mut out))
}

#[cfg(test)]
mod tests;
