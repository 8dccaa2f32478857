//! Places a tensor within a larger one of a constant, in one pass over that.

use std::{cmp::Ordering, iter};

use opsmith_core::layout::row_major;
use smallvec::SmallVec;

use crate::{
    driver::copy::{self, Axis, bytes_mut, copy_axes},
    infer::slices,
    prelude::*,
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
