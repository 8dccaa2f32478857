//! The greatest element of each window, as a separable filter.

use std::ops::Range;

use super::Windows;
use crate::{
    interp::sweep::{BAND, Separable, Vector, planes_and_rows, sweep},
    prelude::*,
    simd::*,
};

/// The greatest elements alone.
pub(super) fn values<T: Real>(cpu: &Cpu, x: AnyView, windows: [Windows; 2], mut out: Out<T>) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let elements = packed(cpu, x)?;
    let filter = Greatest::<T, false>::new(&elements, x.shape(), out.shape(), windows);
    let rows = out.len() / filter.widths[1];
    cpu.for_rows(rows, 2 * x.len() / rows + 32, &mut *out, |rows, out| {
        sweep(cpu, &filter, filter.widths, rows, &mut [out])
    })
}

/// The greatest elements and their indices, which `T` must hold exactly.
pub(super) fn with_indices<T: Real>(
    cpu: &Cpu,
    x: AnyView,
    windows: [Windows; 2],
    mut out: Out<T>,
    mut indices: Out<i64>,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let elements = packed(cpu, x)?;
    let filter = Greatest::<T, true>::new(&elements, x.shape(), out.shape(), windows);
    let (width, rows) = (filter.widths[1], out.len() / filter.widths[1]);
    cpu.for_rows(rows, 4 * x.len() / rows + 64, (&mut *out, &mut *indices), |rows, (out, indices)| {
        let mut buffer = cpu.scratch::<T>(out.len().min(BAND * width))?;
        for ((first, out), indices) in
            rows.step_by(BAND).zip(out.chunks_mut(BAND * width)).zip(indices.chunks_mut(BAND * width))
        {
            let buffer = &mut buffer[..out.len()];
            sweep(cpu, &filter, filter.widths, first..first + out.len() / width, &mut [out, buffer])?;
            convert(cpu, buffer, indices);
        }
        Ok(())
    })
}

/// If `INDEXED`, a second result is the index of each element within its plane.
#[derive(Clone, Copy)]
struct Greatest<'a, T, const INDEXED: bool> {
    x: &'a [T],
    /// Of the input and the output.
    heights: [usize; 2],
    widths: [usize; 2],
    windows: [Windows; 2],
}

impl<'a, T: Real, const INDEXED: bool> Greatest<'a, T, INDEXED> {
    fn new(x: &'a [T], from: &[usize], to: &[usize], windows: [Windows; 2]) -> Self {
        let [heights, widths] = [2, 1].map(|back| [from, to].map(|shape| shape[shape.len() - back]));
        Self { x, heights, widths, windows }
    }

    #[inline(always)]
    fn down_with<S: Simd>(self, simd: S, rows: Range<usize>, span: Range<usize>, buffer: &mut [T]) {
        let (width, len) = (self.widths[0], span.len());
        let (values, indices) = buffer.split_at_mut(BAND * len);
        let number = |number: usize| T::from_scalar(Scalar::Int(number as i64));
        let (ramp, step) = (Vector::<T, S>::from_fn(simd, number), number(width));
        for (line, (plane, row)) in planes_and_rows(rows, self.heights[1]).enumerate() {
            let window = self.windows[0].get(row, self.heights[0]);
            for column in (0..len).step_by(Vector::<T, S>::LEN) {
                let first = window.start * width + span.start + column;
                let (mut at, mut index) = (plane * self.heights[0] * width + first, ramp + number(first));
                let (mut best, mut best_index) = (load(simd, self.x, at), index);
                for _ in 1..window.len() {
                    (at, index) = (at + width, index + step);
                    let value = load(simd, self.x, at);
                    let wins = value.simd_gt(best) | value.is_nan();
                    (best, best_index) = (wins.select(value, best), wins.select(index, best_index));
                }
                store::<T, S>(best, values, line * len + column);
                if INDEXED {
                    store::<T, S>(best_index, indices, line * len + column);
                }
            }
        }
    }

    #[inline(always)]
    fn across_with<S: Simd>(self, simd: S, from: &[T], first: usize, columns: Range<usize>, to: &mut [T]) {
        let (stride, lanes) = (if INDEXED { 2 * BAND } else { BAND }, Vector::<T, S>::LEN);
        for (column, to) in columns.zip(to.chunks_exact_mut(stride)) {
            let window = self.windows[1].get(column, self.widths[0]);
            let (head, rest) = from[(window.start - first) * stride..(window.end - first) * stride].split_at(stride);
            for lane in (0..BAND).step_by(lanes) {
                // Without indices, this reads the values again, to no effect.
                let index_lane = lane + stride - BAND;
                let (mut best, mut best_index) = (load(simd, head, lane), load(simd, head, index_lane));
                for from in rest.chunks_exact(stride) {
                    let (value, index) = (load(simd, from, lane), load(simd, from, index_lane));
                    let mut wins = value.simd_gt(best) | value.is_nan();
                    if INDEXED {
                        // An element of a later column comes first if it is in an earlier row.
                        let is_earlier = index.simd_lt(best_index);
                        wins = (wins & !(is_earlier & best.is_nan())) | (is_earlier & value.simd_eq(best));
                    }
                    (best, best_index) = (wins.select(value, best), wins.select(index, best_index));
                }
                if INDEXED {
                    store::<T, S>(best_index, to, index_lane);
                }
                store::<T, S>(best, to, lane);
            }
        }
    }
}

impl<T: Real, const INDEXED: bool> Separable<T> for Greatest<'_, T, INDEXED> {
    fn span(&self, columns: Range<usize>) -> Range<usize> {
        let window = |column| self.windows[1].get(column, self.widths[0]);
        window(columns.start).start..window(columns.end - 1).end
    }

    fn down<'a>(&'a self, cpu: &Cpu, rows: Range<usize>, span: Range<usize>, buffer: &'a mut [T]) -> (&'a [T], usize) {
        let len = span.len();
        vectorize!(cpu, simd => self.down_with(simd, rows, span, buffer));
        (buffer, len)
    }

    fn across(&self, cpu: &Cpu, from: &[T], first: usize, columns: Range<usize>, to: &mut [T]) {
        vectorize!(cpu, simd => self.across_with(simd, from, first, columns, to));
    }
}

/// The vector at `at`. It may run past the end of a row, or of the slice, where it holds zeros.
#[inline(always)]
fn load<T: Real, S: Simd>(simd: S, from: &[T], at: usize) -> Vector<T, S> {
    let len = Vector::<T, S>::LEN;
    match from.get(at..at + len) {
        Some(lanes) => SimdBase::from_slice(simd, lanes),
        None => SimdBase::from_slice(simd, &padded(from, at)[..len]),
    }
}

#[cold]
fn padded<T: Real>(from: &[T], at: usize) -> [T; 16] {
    std::array::from_fn(|i| from.get(at + i).copied().unwrap_or(T::ZERO))
}

/// Stores as much of the vector as the slice has room for. Rows are written in order, so each mends what the one
/// before it ran over.
#[inline(always)]
fn store<T: Real, S: Simd>(vector: Vector<T, S>, to: &mut [T], at: usize) {
    #[cold]
    fn partly<T: Copy>(lanes: impl AsRef<[T]>, to: &mut [T], at: usize) {
        to.iter_mut().skip(at).zip(lanes.as_ref()).for_each(|(to, &lane)| *to = lane);
    }
    match to.get_mut(at..at + Vector::<T, S>::LEN) {
        Some(lanes) => vector.store_slice(lanes),
        None => partly(vector.to_array(), to, at),
    }
}
