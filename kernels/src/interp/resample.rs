//! Applies [`Taps`] along each of the last axes, those that shrink first.

use std::ops::Range;

use super::{
    Filter,
    sweep::{BAND, Separable, Vector, planes_and_rows, sweep},
    taps::{Taps, Weights},
};
use crate::{driver::copy::fill, prelude::*, simd::*};

/// The taps for an axis, counted among the resampled ones, from one extent to another. `None` leaves the axis alone.
pub(crate) type TapsFor<'a, T> = &'a dyn Fn(usize, usize, usize) -> Result<Option<Taps<T>>>;

/// Resamples the last `count` axes of `x`, one to three, in the arithmetic type `T`. The `adjoint` is that of the map
/// from the shape of `out` to that of `x`.
pub(crate) fn resample<T: Real>(
    cpu: &Cpu,
    x: AnyView,
    count: usize,
    taps: TapsFor<T>,
    adjoint: bool,
    mut out: AnyOut,
) -> Result<()> {
    let shape = out.shape();
    if out.dtype() != T::DTYPE {
        let mut wide = cpu.scratch::<T>(out.len())?;
        resample(cpu, x, count, taps, adjoint, Out::new(&mut wide, shape)?.erase())?;
        return copy(cpu, View::new(&wide, shape)?.erase(), out);
    }
    if x.is_empty() || out.is_empty() {
        return fill(cpu, T::ZERO, &mut out.typed()?);
    }
    // Depth, height and width.
    let (mut extents, mut axes) = ([1; 3], [None, None, None]);
    for i in 0..count {
        let (axis, from, to) = (3 - count + i, x.shape()[shape.len() - count + i], shape[shape.len() - count + i]);
        extents[axis] = from;
        axes[axis] = match adjoint {
            true => taps(i, to, from)?.map(|taps| taps.adjoint(cpu, to)).transpose()?,
            false => taps(i, from, to)?,
        };
    }
    let shrinks = |axis: usize| axes[axis].as_ref().is_some_and(|taps| taps.len() <= extents[axis]);
    // Where the height shrinks, it is filtered on the way into the transposed bands of the width.
    let fused = axes[1].as_ref().filter(|_| shrinks(1) && axes[2].is_some());
    let order = if shrinks(0) { [0, 2, 1] } else { [2, 1, 0] };
    let passes = order.into_iter().filter(|&axis| axis != 1 || fused.is_none());
    let mut passes = passes.filter_map(|axis| Some((axis, axes[axis].as_ref()?))).peekable();
    if passes.peek().is_none() {
        return copy(cpu, x, out);
    }
    let (planes, mut source) = (shape[..shape.len() - count].iter().product::<usize>(), packed::<T>(cpu, x)?);
    while let Some((axis, taps)) = passes.next() {
        let from = extents;
        extents[axis] = taps.len();
        extents[1] = fused.filter(|_| axis == 2).map_or(extents[1], Taps::len);
        let run = |to: &mut [T]| match axis {
            2 => Planes { x: &source, height: from[1], width: from[2], rows: fused, columns: taps }.run(cpu, to),
            _ => along(cpu, &source, from[axis], from[axis + 1..].iter().product(), taps, to),
        };
        if passes.peek().is_none() {
            return run(&mut out.reborrow().typed()?);
        }
        let mut between = cpu.scratch(extents.into_iter().fold(planes, usize::saturating_mul))?;
        run(&mut between)?;
        source = crate::driver::copy::Packed::Copied(between);
    }
    Ok(())
}

/// Filters the middle axis of `x`, of shape `[_, height, width]`.
fn along<T: Real>(cpu: &Cpu, x: &[T], height: usize, width: usize, taps: &Taps<T>, out: &mut [T]) -> Result<()> {
    let rows = out.len() / width;
    cpu.for_rows(rows, (x.len() + out.len()) / rows + 32, out, |rows, out| {
        Lines { x, first: 0, height, stride: width, len: width }.filter(cpu, taps, rows, out);
        Ok(())
    })
}

struct Planes<'a, T> {
    x: &'a [T],
    height: usize,
    width: usize,
    rows: Option<&'a Taps<T>>,
    columns: &'a Taps<T>,
}

impl<T: Real> Planes<'_, T> {
    fn run(&self, cpu: &Cpu, out: &mut [T]) -> Result<()> {
        let (widths, rows) = ([self.width, self.columns.len()], out.len() / self.columns.len());
        let cost = 2 * (self.x.len() + out.len()) / rows + 32;
        // Transposing does not pay for a few rows, nor for columns that are mostly left out.
        let is_direct = rows < BAND / 4
            || match self.columns.filter() {
                Some(Filter::Nearest) => widths[0] / widths[1] >= 2,
                Some(Filter::Linear) => widths[0] / widths[1] >= 3 && widths[1] >= 64,
                _ => false,
            };
        cpu.for_rows(rows, cost, out, |rows, out| match is_direct {
            true => self.row_by_row(cpu, rows, out),
            false => sweep(cpu, self, widths, rows, &mut [out]),
        })
    }

    fn row_by_row(&self, cpu: &Cpu, rows: Range<usize>, out: &mut [T]) -> Result<()> {
        let mut buffer = cpu.scratch(if self.rows.is_some() { self.width } else { 0 })?;
        for (row, out) in rows.zip(out.chunks_exact_mut(self.columns.len())) {
            let source = match self.rows.filter(|taps| taps.filter() == Some(Filter::Nearest)) {
                Some(taps) => {
                    &self.x[(row / taps.len() * self.height + taps.of(row % taps.len()).0.start) * self.width..]
                }
                None => self.down(cpu, row..row + 1, 0..self.width, &mut buffer).0,
            };
            self.columns.apply(cpu, source, out);
        }
        Ok(())
    }
}

impl<T: Real> Separable<T> for Planes<'_, T> {
    fn span(&self, columns: Range<usize>) -> Range<usize> {
        self.columns.of(columns.start).0.start..self.columns.of(columns.end - 1).0.end
    }

    fn down<'a>(&'a self, cpu: &Cpu, rows: Range<usize>, span: Range<usize>, buffer: &'a mut [T]) -> (&'a [T], usize) {
        let Some(taps) = self.rows else { return (&self.x[rows.start * self.width + span.start..], self.width) };
        let lines =
            Lines { x: &self.x[span.start..], first: 0, height: self.height, stride: self.width, len: span.len() };
        lines.filter(cpu, taps, rows, buffer);
        (buffer, span.len())
    }

    fn across(&self, cpu: &Cpu, from: &[T], first: usize, columns: Range<usize>, to: &mut [T]) {
        Lines { x: from, first, height: 0, stride: BAND, len: BAND }.filter(cpu, self.columns, columns, to);
    }
}

/// Planes of `height` lines, from the line `first` on. Of each line, the first `len` elements count.
#[derive(Clone, Copy)]
struct Lines<'a, T> {
    x: &'a [T],
    first: usize,
    height: usize,
    stride: usize,
    len: usize,
}

impl<T: Real> Lines<'_, T> {
    /// Writes the output's `lines`, numbered through all planes, one after another.
    fn filter(self, cpu: &Cpu, taps: &Taps<T>, lines: Range<usize>, out: &mut [T]) {
        vectorize!(cpu, simd => self.filter_with(simd, taps, lines, out));
    }

    #[inline(always)]
    fn filter_with<S: Simd>(self, simd: S, taps: &Taps<T>, lines: Range<usize>, out: &mut [T]) {
        let lanes = Vector::<T, S>::LEN;
        for (number, (plane, line)) in planes_and_rows(lines, taps.len()).enumerate() {
            let (inputs, weights) = taps.of(line);
            let (from, to) = ((plane * self.height + inputs.start - self.first) * self.stride, number * self.len);
            if inputs.is_empty() {
                out[to..to + self.len].fill(T::ZERO);
                continue;
            }
            let weighted = Weighted { from, count: inputs.len(), weights };
            let mut at = 0;
            while at + 3 * lanes < self.len {
                at += self.sum::<S, 4>(simd, weighted, at, &mut out[to + at..]);
            }
            if at + lanes < self.len {
                at += self.sum::<S, 2>(simd, weighted, at, &mut out[to + at..]);
            }
            if at < self.len {
                self.sum::<S, 1>(simd, weighted, at, &mut out[to + at..]);
            }
        }
    }

    /// Writes `N` vectors of an output line from its element `at` on, and returns their length. They may run over into
    /// the next line, which is written later.
    #[inline(always)]
    fn sum<S: Simd, const N: usize>(self, simd: S, line: Weighted<T>, at: usize, out: &mut [T]) -> usize {
        let (lanes, first) = (Vector::<T, S>::LEN, line.from + at);
        if first + (line.count - 1) * self.stride + N * lanes > self.x.len() || N * lanes > out.len() {
            self.sum_singly(line, at, &mut out[..(N * lanes).min(self.len - at)]);
            return N * lanes;
        }
        let mut sums = [Vector::<T, S>::splat(simd, T::of(-0.0)); N];
        for tap in 0..line.count {
            let weight = line.weights.get(tap);
            for (i, sum) in sums.iter_mut().enumerate() {
                let start = first + tap * self.stride + i * lanes;
                // SAFETY: the end of the last vector of the last tap was checked above.
                *sum +=
                    Vector::<T, S>::from_slice(simd, unsafe { self.x.get_unchecked(start..start + lanes) }) * weight;
            }
        }
        for (i, sum) in sums.iter().enumerate() {
            sum.store_slice(&mut out[i * lanes..(i + 1) * lanes]);
        }
        N * lanes
    }

    /// [`sum`](Self::sum) with the same roundings, where its vectors would leave a slice.
    #[inline(always)]
    fn sum_singly(self, line: Weighted<T>, at: usize, out: &mut [T]) {
        #[cold]
        #[inline(never)]
        fn outlined<T: Real>(x: &[T], stride: usize, count: usize, weights: Weights<T>, out: &mut [T]) {
            out.iter_mut()
                .enumerate()
                .for_each(|(i, out)| *out = weights.sum(x[i..].iter().step_by(stride).take(count)));
        }
        outlined(&self.x[line.from + at..], self.stride, line.count, line.weights, out);
    }
}

/// The `count` input lines, from the offset `from` on, that make one line of the output.
#[derive(Clone, Copy)]
struct Weighted<'a, T> {
    from: usize,
    count: usize,
    weights: Weights<'a, T>,
}
