//! Places a tensor within a larger one of a constant, in one pass over that.

use std::{cmp::Ordering, iter};

use opsmith_core::layout::{Offsets, merge_axes, offset_of, row_major};
use smallvec::SmallVec;

use crate::{
    driver::{
        copy::{self, Axis, bytes_mut, copy_axes, move_bytes},
        splat::{OVERSHOOT, repeated, splat},
    },
    infer::slices,
    prelude::*,
    simd::fearless_simd::Simd,
};

/// So many bytes are filled and then written over while they are in the L1 cache.
const BAND_BYTES: usize = 16 << 10;

/// Surrounds `x` with `value`. A negative padding crops.
pub fn pad<T: Element>(cpu: &Cpu, x: View<T>, paddings: &[i64], value: Scalar, out: Out<T>) -> Result<()> {
    let value: T = value.to().map_err(|error| error.context("`value`"))?;
    let spots = paddings.iter().step_by(2).map(|&before| Spot { start: before.into(), step: 1 });
    embed(cpu, x.erase(), spots.collect(), View::new(&[value], &[])?.erase(), out.erase())
}

/// The adjoint of [`pad`].
pub fn unpad<T: Element>(cpu: &Cpu, x: View<T>, paddings: &[i64], out: Out<T>) -> Result<()> {
    let spots = paddings.iter().step_by(2).map(|&before| Spot { start: -i128::from(before), step: 1 });
    embed(cpu, x.erase(), spots.collect(), View::new(&[T::default()], &[])?.erase(), out.erase())
}

/// Zeros, of which the given slice is `x`.
pub fn unslice<T: Element>(
    cpu: &Cpu,
    x: View<T>,
    axes: &[i64],
    starts: &[i64],
    ends: &[i64],
    steps: &[i64],
    out: Out<T>,
) -> Result<()> {
    let mut spots = Spots::from_elem(Spot { start: 0, step: 1 }, x.rank());
    for (axis, slice) in slices(x.rank(), axes, starts, ends, steps)? {
        let window = slice.within(out.shape()[axis]);
        spots[axis] = Spot { start: window.start as i128, step: window.step };
    }
    embed(cpu, x.erase(), spots, View::new(&[T::default()], &[])?.erase(), out.erase())
}

/// Along one axis, element `i` of the input goes to `start + i * step`, if the output has that position.
#[derive(Clone, Copy)]
struct Spot {
    start: i128,
    step: isize,
}

type Spots = SmallVec<[Spot; 5]>;

impl Spot {
    /// Of `len` elements, those that go to `first..first + extent`: the one that goes lowest, how far from `first` it
    /// goes, and their number.
    fn clip(self, len: usize, first: usize, extent: usize) -> Option<(usize, usize, usize)> {
        let step = self.step.unsigned_abs();
        let lowest = self.start + (len as i128 - 1) * self.step.min(0) as i128 - first as i128;
        let below =
            |bound: usize| usize::try_from((bound as i128 - lowest).max(0)).map_or(len, |gap| gap.div_ceil(step));
        let (skipped, end) = (below(0), below(extent).min(len));
        let count = end.checked_sub(skipped).filter(|&count| count > 0)?;
        let source = if self.step < 0 { len - 1 - skipped } else { skipped };
        Some((source, (lowest + (skipped * step) as i128) as usize, count))
    }
}

fn embed(cpu: &Cpu, x: AnyView, spots: Spots, value: AnyView, out: AnyOut) -> Result<()> {
    if out.is_empty() || x.rank() == 0 {
        return if out.is_empty() { Ok(()) } else { copy(cpu, x, out) };
    }
    if let Some(runs) = Runs::new(x, &spots, out.shape()) {
        return runs.embed(cpu, x, value, bytes_mut(out));
    }
    let (shape, size, from, to) = (out.shape(), x.dtype().size(), x.strides(), row_major(out.shape()));
    // A band is a range along one axis, at one index of the axes before it. A transposed input needs tall ones.
    let band_bytes = if copy::is_transposed(&x) { 32 * BAND_BYTES } else { BAND_BYTES };
    let cut = to.iter().position(|&stride| stride as usize * size <= band_bytes).unwrap_or(0);
    let (row, height, alone) = (to[cut] as usize, band_bytes / (to[cut] as usize * size), cpu.clone().with_threads(1));
    let is_zero = copy::memory(value).0.iter().all(|&byte| byte == 0);
    cpu.for_rows(out.len() / row, (row * size).div_ceil(3), bytes_mut(out), |mut rows, mut out| {
        while !rows.is_empty() {
            let height = height.min(rows.len()).min(shape[cut] - rows.start % shape[cut]);
            let band;
            (band, out) = out.split_at_mut(height * row * size);
            if is_zero {
                band.fill(0);
            } else {
                copy_axes(&alone, value, 0, band, &mut iter::once(Axis { extent: height * row, from: 0, to: 1 }))?;
            }
            let (mut source, mut target, mut axes) = (0, 0, SmallVec::<[Axis; 5]>::new());
            for (axis, spot) in spots.iter().enumerate() {
                let first = || rows.start * row / to[axis] as usize % shape[axis];
                let (first, extent) = match axis.cmp(&cut) {
                    Ordering::Less => (first(), 1),
                    Ordering::Equal => (first(), height),
                    Ordering::Greater => (0, shape[axis]),
                };
                let Some((index, position, extent)) = spot.clip(x.shape()[axis], first, extent) else { break };
                source = from[axis].wrapping_mul(index as isize).wrapping_add(source);
                target += position * to[axis] as usize;
                axes.push(Axis {
                    extent,
                    from: from[axis].wrapping_mul(spot.step.signum()),
                    to: to[axis] * spot.step.abs(),
                });
            }
            if axes.len() == spots.len() {
                copy_axes(&alone, x, source, &mut band[target * size..], &mut axes.into_iter())?;
            }
            rows.start += height;
        }
        Ok(())
    })
}

/// An input that lands as contiguous runs with short gaps between them, so that each byte can be written in its turn.
struct Runs {
    /// The axes over the runs, with their strides in the input and in the output.
    shape: Extents,
    strides: [Strides; 2],
    /// Where the first run starts in the input and in the output.
    first: [isize; 2],
    bytes: usize,
}

impl Runs {
    fn new(x: AnyView, spots: &[Spot], out: &[usize]) -> Option<Self> {
        let (size, mut shape, mut first) = (x.dtype().size(), Extents::new(), [0; 2]);
        let mut strides = [x.strides(), row_major(out)];
        for (axis, spot) in spots.iter().enumerate() {
            let (index, position, extent) = spot.clip(x.shape()[axis], 0, out[axis]).filter(|_| spot.step == 1)?;
            first = [
                first[0] + strides[0][axis].wrapping_mul(index as isize),
                first[1] + strides[1][axis] * position as isize,
            ];
            shape.push(extent);
        }
        let is_mostly_input = 2 * shape.iter().product::<usize>() >= out.iter().product();
        merge_axes(&mut shape, &mut strides);
        let is_contiguous = strides.iter_mut().all(|strides| strides.pop() == Some(1));
        let bytes = shape.pop()? * size;
        let fits = is_mostly_input && is_contiguous && size <= 8 && (OVERSHOOT..=BAND_BYTES).contains(&bytes);
        (fits && !shape.is_empty()).then_some(Self { shape, strides, first, bytes })
    }

    fn embed(&self, cpu: &Cpu, x: AnyView, value: AnyView, out: &mut [u8]) -> Result<()> {
        let (Self { shape, strides: [from, to], first, bytes }, size) = (self, x.dtype().size());
        let (count, len, out) = (shape.iter().product(), out.len(), SharedSlice::new(out));
        let target = |offset: isize| (first[1] + offset) as usize * size;
        // A task writes each of its runs and the gap before it.
        let end_before = |run: usize| run.checked_sub(1).map_or(0, |last| target(offset_of(shape, to, last)) + bytes);
        // SAFETY: `value` is one element of the same dtype.
        let (word, inner) = (unsafe { repeated(value.as_ptr(), size) }, shape.len() - 1);
        cpu.for_each(count, bytes / 4 + 8, |runs| {
            let (start, end) = (end_before(runs.start), if runs.end == count { len } else { end_before(runs.end) });
            // SAFETY: the runs ascend in the output, so these parts do not overlap.
            let (out, height, mut done) = (unsafe { out.part(start..end) }, shape[inner], 0);
            let planes = runs.start / height..runs.end.div_ceil(height);
            let offsets = |strides| Offsets::new(&shape[..inner], strides, planes.clone());
            for (plane, offsets) in planes.clone().zip(offsets(&from[..inner]).zip(offsets(&to[..inner]))) {
                let rows = runs.start.saturating_sub(plane * height)..height.min(runs.end - plane * height);
                let (last, in_bytes) = (rows.end as isize - 1, |stride: isize| stride * size as isize);
                let [begin, end] = [rows.start as isize, last].map(|row| target(offsets.1 + row * to[inner]) - start);
                let source =
                    x.as_ptr().wrapping_offset(in_bytes(first[0] + offsets.0 + rows.start as isize * from[inner]));
                let runs = Axis { extent: rows.len(), from: in_bytes(from[inner]), to: in_bytes(to[inner]) };
                let (gap, out) = (begin - done, &mut out[done..end + bytes]);
                // SAFETY: the runs are elements of `x`, and `out` reaches from the first gap to the end of the last run.
                vectorize!(cpu, simd => unsafe { lay_runs(simd, source, runs, *bytes, word, gap, out.as_mut_ptr()) });
                done = end + bytes;
            }
            let rest = &mut out[done..];
            let axis = Axis { extent: rest.len() / size, from: 0, to: 1 };
            if rest.is_empty() { Ok(()) } else { copy_axes(cpu, value, 0, rest, &mut iter::once(axis)) }
        })
    }
}

/// Writes a `gap` of copies of `word`, and then `runs` of `bytes` bytes each with the gaps between them.
///
/// # Safety
/// The runs must be readable and at least [`OVERSHOOT`] long, and `to` must have room for all that is written.
#[inline(always)]
unsafe fn lay_runs<S: Simd>(
    simd: S,
    mut from: *const u8,
    runs: Axis,
    bytes: usize,
    word: u64,
    mut gap: usize,
    mut to: *mut u8,
) {
    for _ in 0..runs.extent {
        // SAFETY: the caller's promise. Each run covers what its gap has written too far.
        unsafe {
            splat(simd, word, to, gap);
            move_bytes::<64>(from, to.add(gap), bytes);
            to = to.add(gap + bytes);
        }
        (from, gap) = (from.wrapping_offset(runs.from), runs.to as usize - bytes);
    }
}
