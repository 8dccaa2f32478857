//! Pooling, as a reduction over two more axes for the window, and its inverse.

use super::{
    index::{Bounds, Selection},
    prelude::*,
    reduce::first_greatest,
};

/// A tensor of 3 or 4 axes as one of 4.
fn planes(x: Tensor) -> View {
    View::from(x).raised(4)
}

/// The windows along the height (0) and the width (1) of an input.
struct Windows<'a> {
    kernel_size: &'a [i64],
    strides: &'a [i64],
    paddings: &'a [i64],
    extents: [usize; 2],
}

impl<'a> Windows<'a> {
    fn new(input: &View, kernel_size: &'a [i64], strides: &'a [i64], paddings: &'a [i64]) -> Self {
        Self { kernel_size, strides, paddings, extents: [input.shape[2], input.shape[3]] }
    }

    /// Where a window starts and ends within the input.
    fn span<'f>(&self, i: usize, number: Term<'f>) -> [Term<'f>; 2] {
        let start = number * self.strides[i] - self.paddings[i];
        [start.max(0), (start + self.kernel_size[i]).min(self.extents[i])]
    }

    /// The number of elements in a window, as a float.
    fn size<'f>(&self, numbers: [Term<'f>; 2]) -> Term<'f> {
        let [[top, bottom], [left, right]] = [0, 1].map(|i| self.span(i, numbers[i]));
        ((bottom - top) * (right - left)).cast(DType::Float32)
    }

    /// A reduction with a result for each element of `out`, and `out` in its kept shape.
    fn reduction(out: Tensor, window: [usize; 2]) -> (Reduction, View) {
        let out = planes(out).spread(&[0, 1, 2, 3], 6);
        let shape: Extents = out.shape[..4].iter().copied().chain(window).collect();
        (Reduction::over(&shape, |axis| axis >= 4), out)
    }

    fn over_each(&self, out: Tensor) -> (Reduction, View) {
        Self::reduction(out, [0, 1].map(|i| self.extents[i].min(self.kernel_size[i] as usize)))
    }

    /// The element of `x` at a point of [`over_each`](Self::over_each), its position in the plane, and whether it is in
    /// the window.
    fn element<'f>(&self, f: &'f Formula, x: &View) -> [Term<'f>; 3] {
        let [(row, has_row), (column, has_column)] = [0, 1].map(|i| {
            let [start, end] = self.span(i, f.coordinate(2 + i));
            let index = start + f.coordinate(4 + i);
            (index, index.below(end))
        });
        [in_plane(f, x, [row, column]), row * self.extents[1] + column, has_row & has_column]
    }
}

fn in_plane<'f>(f: &'f Formula, x: &View, [row, column]: [Term<'f>; 2]) -> Term<'f> {
    f.read(x, &[At::Axis(0), At::Axis(1), At::Index(row), At::Index(column)])
}

pub fn max_pool2d(
    on: On,
    x: Tensor,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Tensor,
) -> Result<()> {
    let x = planes(x);
    let windows = Windows::new(&x, kernel_size, strides, paddings);
    let (reduction, out) = windows.over_each(out);
    let greatest = Reducer { empty: [(f64::NEG_INFINITY.into(), DType::Float32)], merge: |[a], [b]| [a.max(b)] };
    Stream::of(on)?.reduce(
        &reduction,
        greatest,
        &|f| {
            let [value, _, is_inside] = windows.element(f, &x);
            [is_inside.select(value, f64::NEG_INFINITY)]
        },
        &|f, [greatest]| f.store(&out, greatest),
    )
}

/// Of equal elements the first wins, but of NaNs the last, whose positions count down from -1.
pub fn max_pool2d_with_index(
    on: On,
    x: Tensor,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Tensor,
    indices: Tensor,
) -> Result<()> {
    let x = planes(x);
    let windows = Windows::new(&x, kernel_size, strides, paddings);
    let (reduction, out) = windows.over_each(out);
    Stream::of(on)?.reduce(
        &reduction,
        first_greatest(x.dtype),
        &|f| {
            let [value, position, is_inside] = windows.element(f, &x);
            [is_inside.select(value.sort_key(), i32::MIN), value.is_nan().select(!position, position)]
        },
        &|f, [_, position]| {
            let position = position.max(!position);
            f.store(View::from(indices).reshaped(&out.shape), position);
            f.store(&out, in_plane(f, &x, [position.floor_divide(x.shape[3]), position % x.shape[3]]));
        },
    )
}

pub fn avg_pool2d(
    on: On,
    x: Tensor,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Tensor,
) -> Result<()> {
    let x = planes(x);
    let windows = Windows::new(&x, kernel_size, strides, paddings);
    let (reduction, out) = windows.over_each(out);
    Stream::of(on)?.reduce(
        &reduction,
        Reducer::sums(DType::Float32),
        &|f| {
            let [value, _, is_inside] = windows.element(f, &x);
            [is_inside.select(value, 0)]
        },
        &|f, [sum]| f.store(&out, sum / windows.size([f.coordinate(2), f.coordinate(3)])),
    )
}

/// Each element sums its share of the windows that it is in, from the last of them back.
pub fn avg_pool2d_grad(
    on: On,
    grad: Tensor,
    kernel_size: &[i64],
    strides: &[i64],
    paddings: &[i64],
    out: Tensor,
) -> Result<()> {
    let (grad, windows) = (planes(grad), Windows::new(&planes(out), kernel_size, strides, paddings));
    let overlaps = [0, 1].map(|i| (kernel_size[i] as usize).div_ceil(strides[i] as usize).min(grad.shape[2 + i]));
    let (reduction, out) = Windows::reduction(out, overlaps);
    Stream::of(on)?.reduce(
        &reduction,
        Reducer::sums(DType::Float32),
        &|f| {
            let [(row, has_row), (column, has_column)] = [0, 1].map(|i| {
                let own = f.coordinate(2 + i);
                let number =
                    (own + paddings[i]).floor_divide(strides[i]).min(grad.shape[2 + i] - 1) - f.coordinate(4 + i);
                (number, number.at_least(0) & own.below(windows.span(i, number)[1]))
            });
            [(has_row & has_column).select(in_plane(f, &grad, [row, column]) / windows.size([row, column]), 0)]
        },
        &|f, [sum]| f.store(&out, sum),
    )
}

pub fn unpool(
    on: On,
    x: Tensor,
    indices: Tensor,
    _: &[i64],
    _: &[i64],
    _: &[i64],
    _: &[i64],
    out: Tensor,
) -> Result<()> {
    let stream = Stream::of(on)?;
    let flat = |tensor: Tensor| {
        let mut view = planes(tensor);
        if !view.is_row_major() {
            let packed = stream.temporary(view.dtype, &view.shape)?;
            stream.copy(&view, &packed)?;
            view = packed;
        }
        Ok(view.reshaped(&[view.shape[0], view.shape[1], view.shape[2].saturating_mul(view.shape[3])]))
    };
    let (x, indices, out) = (flat(x)?, flat(indices)?, flat(out)?);
    let bounds = Bounds { op: "unpool", argument: "indices", extent: out.shape[2], wraps: false };
    Selection::new(indices, &x.shape, 2, bounds).assign(stream, None, x, out)
}
