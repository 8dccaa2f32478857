//! Runs a separable filter over the last two axes with whole vectors only.
//!
//! Filtering down the columns combines whole rows, whatever the strides and widths of the windows. So a band of rows
//! is filtered down, transposed, filtered down again, and transposed back.

use std::ops::Range;

use crate::{
    driver::copy::transpose,
    prelude::*,
    simd::{fearless_simd::SimdFloatElement, *},
};

/// The number of rows in a band.
pub(crate) const BAND: usize = 32;
/// Wider rows are cut into strips, so that a band stays in the cache.
const STRIP: usize = 1536;

/// The widest vector of `T`.
pub(crate) type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// A filter with one or more results for each output. Rows are numbered through all planes.
pub(crate) trait Separable<T>: Sync {
    /// The input columns that these output columns read.
    fn span(&self, columns: Range<usize>) -> Range<usize>;

    /// Filters the columns `span` of the input down to the output's `rows`. Returns those and their stride: normally
    /// `buffer`, where the rows of each result start [`BAND`] rows after those of the one before.
    fn down<'a>(&'a self, cpu: &Cpu, rows: Range<usize>, span: Range<usize>, buffer: &'a mut [T]) -> (&'a [T], usize);

    /// Filters `from`, which starts at the input column `first`, to the output's `columns`. On both sides, a column is
    /// [`BAND`] elements of each result.
    fn across(&self, cpu: &Cpu, from: &[T], first: usize, columns: Range<usize>, to: &mut [T]);
}

/// Writes `rows` of each result to `outs`. Rows narrow from `from_width` to `width` columns, and neither is 0.
pub(crate) fn sweep<T: Real>(
    cpu: &Cpu,
    filter: &dyn Separable<T>,
    [from_width, width]: [usize; 2],
    rows: Range<usize>,
    outs: &mut [&mut [T]],
) -> Result<()> {
    let (lanes, strip) = (BAND * outs.len(), (STRIP.saturating_mul(width) / from_width).clamp(1, STRIP).min(width));
    let strips = (0..width).step_by(strip).map(|first| first..width.min(first + strip));
    let widest = strips.clone().map(|columns| filter.span(columns).len()).max().unwrap_or(0);
    let mut buffer = cpu.scratch::<T>(lanes * (widest + widest.max(strip)))?;
    let (turned, filtered) = buffer.split_at_mut(lanes * widest);
    if rows.len() < BAND {
        // Leftover bits in the unused lanes could be subnormals, which are slow.
        turned.fill(T::ZERO);
    }
    for first in rows.clone().step_by(BAND) {
        let height = BAND.min(rows.end - first);
        for columns in strips.clone() {
            let span = filter.span(columns.clone());
            let (band, stride) = filter.down(cpu, first..first + height, span.clone(), filtered);
            for result in (0..lanes).step_by(BAND).filter(|_| !span.is_empty()) {
                transpose(
                    cpu,
                    (&band[result * stride..], stride),
                    (&mut turned[result..], lanes),
                    [height, span.len()],
                );
            }
            filter.across(cpu, turned, span.start, columns.clone(), filtered);
            for (result, out) in outs.iter_mut().enumerate() {
                let out = &mut out[(first - rows.start) * width + columns.start..];
                transpose(cpu, (&filtered[result * BAND..], lanes), (out, width), [columns.len(), height]);
            }
        }
    }
    Ok(())
}

/// The plane and the row within it of each of `rows`, where a plane has `height`.
#[inline(always)]
pub(crate) fn planes_and_rows(rows: Range<usize>, height: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut next = (rows.start / height, rows.start % height);
    rows.map(move |_| {
        let (plane, row) = next;
        next = if row + 1 == height { (plane + 1, 0) } else { (plane, row + 1) };
        (plane, row)
    })
}

/// The even and the odd elements of two vectors.
#[inline(always)]
pub(crate) fn unzipped<T: Real, S: Simd>(simd: S, pairs: &[T]) -> (Vector<T, S>, Vector<T, S>) {
    let (front, back) = pairs.split_at(Vector::<T, S>::LEN);
    Vector::<T, S>::from_slice(simd, front).deinterleave(Vector::<T, S>::from_slice(simd, back))
}
