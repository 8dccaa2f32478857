//! Pools windows of the last two axes, and undoes that.

mod max;

use std::ops::Range;

use crate::{
    driver::copy::{bytes_mut, fill},
    index::{Bounds, Lanes, Start},
    infer::expect_shape,
    interp::{Taps, resample},
    prelude::*,
};

/// The windows along one axis. The padding is at most half of the size, so none lies wholly in it.
#[derive(Clone, Copy)]
struct Windows {
    size: usize,
    stride: usize,
    padding: usize,
}

impl Windows {
    /// Those of the height and the width.
    fn new(kernel_size: &[i64], strides: &[i64], paddings: &[i64]) -> Result<[Self; 2]> {
        for (name, pair, least) in [("kernel_size", kernel_size, 1), ("strides", strides, 1), ("paddings", paddings, 0)]
        {
            let fits = pair.len() == 2 && pair.iter().all(|&value| value >= least);
            ensure!(fits, Argument, "`{name}` is {pair:?}; expected 2 values of at least {least}");
        }
        let fits = (0..2).all(|i| paddings[i] <= kernel_size[i] / 2);
        ensure!(fits, Argument, "`paddings` is {paddings:?}; expected at most half of `kernel_size`, {kernel_size:?}");
        Ok([0, 1].map(|i| Self {
            size: kernel_size[i] as usize,
            stride: strides[i] as usize,
            padding: paddings[i] as usize,
        }))
    }

    /// How many fit in `extent`, if any do.
    fn count(self, extent: usize) -> Option<usize> {
        let room = extent.saturating_add(2 * self.padding).checked_sub(self.size).filter(|_| extent > 0)?;
        Some(room / self.stride + 1)
    }

    /// The part of a window that lies within `extent`.
    #[inline(always)]
    fn get(self, number: usize, extent: usize) -> Range<usize> {
        let start = number * self.stride;
        start.saturating_sub(self.padding)..extent.min(start + self.size - self.padding)
    }
}

/// The shape of `x`, which must have 3 or 4 axes, with `resize` applied to the height (0) and the width (1).
fn resized(x: &Meta, resize: impl Fn(usize, Dim) -> Result<Dim>) -> Result<Shape> {
    let (&[_, height, width] | &[_, _, height, width]) = x.dims()? else {
        bail!(Shape, "`x` has shape {}; expected 4 axes, or 3 without the batch", x.shape)
    };
    let rank = x.dims()?.len();
    Ok(x.shape.with(rank - 2, resize(0, height)?).with(rank - 1, resize(1, width)?))
}

/// The shape of `x` with the number of windows along its last two axes.
pub fn pool_shape(x: &Meta, kernel_size: &[i64], strides: &[i64], paddings: &[i64]) -> Result<Shape> {
    let windows = Windows::new(kernel_size, strides, paddings)?;
    let misfit = || {
        let shape = &x.shape;
        error!(Shape, "`kernel_size` is {kernel_size:?}; expected a window that fits {shape} padded by {paddings:?}")
    };
    resized(x, |i, dim| dim.try_map(|extent| windows[i].count(extent).ok_or_else(misfit)))
}

/// The shape of `like`, of which `x` must have the pooled one.
pub fn avg_pool2d_grad_shape(
    x: &Meta,
    like: &Meta,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
) -> Result<Shape> {
    expect_shape("x", x, &pool_shape(like, kernel_size, strides, paddings)?)?;
    Ok(like.shape.clone())
}

/// The shape of `x` with `output_size` last, or without one, the least extents that pool to those of `x`.
pub fn unpool_shape(
    x: &Meta,
    indices: &Meta,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    output_size: &[i64],
) -> Result<Shape> {
    let windows = Windows::new(kernel_size, strides, paddings)?;
    ensure!(matches!(output_size.len(), 0 | 2), Argument, "`output_size` is {output_size:?}; expected none or [H, W]");
    let x = Meta::new(x.dtype, expect_shape("indices", indices, &x.shape)?);
    resized(&x, |i, dim| match (output_size.get(i), windows[i]) {
        (Some(&extent), _) => Dim::from_attr("output_size", extent),
        (None, Windows { size, stride, padding }) => dim.try_map(|count| {
            Ok(count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(size - 2 * padding)))
        }),
    })
}

/// Whether the one window of each plane of `x` covers it.
fn is_global(x: &[usize], windows: [Windows; 2]) -> bool {
    let covers = |(&extent, windows): (&usize, Windows)| {
        windows.count(extent) == Some(1) && windows.get(0, extent).end == extent
    };
    x[x.len() - 2..].iter().zip(windows).all(covers)
}

/// The greatest element of each window, or NaN if it has one.
pub fn max_pool2d<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Out<T>,
) -> Result<()> {
    let windows = Windows::new(kernel_size, strides, paddings)?;
    if is_global(x.shape(), windows) {
        return crate::reduce::max(cpu, x, &[-2, -1], true, out);
    }
    with_wide_output(cpu, out, |out| max::values(cpu, x.erase(), windows, out))
}

/// [`max_pool2d`], and where in its plane each element is: the first of equals, or the last NaN.
pub fn max_pool2d_with_index<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Out<T>,
    indices: Out<i64>,
) -> Result<()> {
    let windows = Windows::new(kernel_size, strides, paddings)?;
    // Indices travel as floats beside the values, and `f32` counts only this far.
    if plane_len(x.shape()) <= 1 << f32::MANTISSA_DIGITS {
        return with_wide_output(cpu, out, |out| max::with_indices(cpu, x.erase(), windows, out, indices));
    }
    let mut wide = cpu.scratch::<f64>(out.len())?;
    max::with_indices(cpu, x.erase(), windows, Out::new(&mut wide, out.shape())?, indices)?;
    copy(cpu, View::new(&wide, out.shape())?.erase(), out.erase())
}

fn plane_len(shape: &[usize]) -> usize {
    shape[shape.len() - 2..].iter().product()
}

/// The mean of each window, in which padding is not counted.
pub fn avg_pool2d<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Out<T>,
) -> Result<()> {
    let windows = Windows::new(kernel_size, strides, paddings)?;
    if is_global(x.shape(), windows) {
        return crate::reduce::mean(cpu, x, &[-2, -1], true, out);
    }
    average::<T::Wide>(cpu, x.erase(), windows, false, out.erase())
}

/// The adjoint of [`avg_pool2d`].
pub fn avg_pool2d_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Out<T>,
) -> Result<()> {
    average::<T::Wide>(cpu, x.erase(), Windows::new(kernel_size, strides, paddings)?, true, out.erase())
}

fn average<T: Real>(cpu: &Cpu, x: AnyView, windows: [Windows; 2], adjoint: bool, out: AnyOut) -> Result<()> {
    let taps = |axis: usize, from, to| Taps::averaging(cpu, to, |number| windows[axis].get(number, from)).map(Some);
    resample::<T>(cpu, x, 2, &taps, adjoint, out)
}

/// Zeros, with each element of `x` at its index within its plane. The last of duplicates wins.
pub fn unpool<T: Element>(
    cpu: &Cpu,
    x: View<T>,
    indices: AnyView,
    _kernel_size: &[i64],
    _strides: &[i64],
    _paddings: &[i64],
    _output_size: &[i64],
    mut out: Out<T>,
) -> Result<()> {
    if x.is_empty() {
        return fill(cpu, T::default(), &mut out);
    }
    let (bounds, count) = (Bounds::unsigned("indices", plane_len(out.shape())), plane_len(x.shape()));
    let lanes =
        Lanes { bounds, outer: x.len() / count, count, inner: 1, indices: &packed(cpu, indices)?, shared: false };
    lanes.assign(cpu, Start::Zeros, bytemuck::cast_slice(&packed::<T>(cpu, x)?), bytes_mut(out.erase()))
}

#[cfg(test)]
mod tests;
