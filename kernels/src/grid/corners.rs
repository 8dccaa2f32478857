//! Finds the pixels around a block of points, and their weights.

use super::{Mode, PaddingMode};
use crate::{interp::sweep::Vector, prelude::*, simd::*};

/// The most points that are located together. Loops run over whole vectors of them.
pub(super) const BLOCK: usize = 256;

/// How coordinates map to pixels.
#[derive(Clone, Copy)]
pub(super) struct Space {
    /// The number of coordinates: 2 or 3.
    pub rank: usize,
    /// In the order of the coordinates.
    pub extents: [u32; 3],
    pub mode: Mode,
    pub padding: PaddingMode,
    pub align_corners: bool,
}

impl Space {
    /// The number of pixels that a point reads.
    pub fn corners(self) -> usize {
        if self.mode == Mode::Nearest { 1 } else { 1 << self.rank }
    }

    /// Turns each coordinate into the pixel below it, the fraction of a pixel beyond that, and the derivative of the
    /// fraction. A NaN stays in the fraction.
    #[inline(always)]
    fn place<T: Real, S: Simd>(self, simd: S, extent: u32, coordinates: &mut [T], wholes: &mut [T], slopes: &mut [T]) {
        let (lanes, last) = (Vector::<T, S>::LEN, f64::from(extent - 1));
        let (scale, shift) = if self.align_corners { (last / 2.0, 0.0) } else { ((last + 1.0) / 2.0, 0.5) };
        // With zeros around it, every position beyond these reads what they do.
        let (low, high) = if self.padding == PaddingMode::Zeros { (-2.0, 2.0 * last + 2.0) } else { (0.0, last) };
        let [zero, scale, low, high] = [0.0, scale, low, high].map(T::of);
        let (zero, scale) = (Vector::<T, S>::splat(simd, zero), Vector::<T, S>::splat(simd, scale));
        let (low, high) = (Vector::<T, S>::splat(simd, low), Vector::<T, S>::splat(simd, high));
        let outputs = wholes.chunks_exact_mut(lanes).zip(slopes.chunks_exact_mut(lanes));
        for (coordinates, (wholes, slopes)) in coordinates.chunks_exact_mut(lanes).zip(outputs) {
            // The input spans 0 to 2 here, so reflections repeat every 4.
            let (mut unit, mut slope) = (Vector::<T, S>::from_slice(simd, coordinates) + T::ONE, scale);
            if self.padding == PaddingMode::Reflection {
                unit -= (unit * T::of(0.25)).floor() * T::of(4.0);
                let is_mirrored = unit.simd_gt(T::of(2.0));
                (unit, slope) = (is_mirrored.select(-unit + T::of(4.0), unit), is_mirrored.select(-scale, scale));
            }
            // An axis of one pixel may have the scale 0, which an infinity must not meet.
            let position = if extent == 1 && self.align_corners {
                unit.is_nan().select(unit, zero)
            } else {
                unit * scale - T::of(shift)
            };
            let (is_low, is_high) = (position.simd_le(low), position.simd_ge(high));
            let position = is_low.select(low, is_high.select(high, position));
            let whole = if self.mode == Mode::Nearest { position.round_ties_even() } else { position.floor() };
            whole.store_slice(wholes);
            (position - whole).store_slice(coordinates);
            (is_low | is_high).select(zero, slope).store_slice(slopes);
        }
    }
}

/// A block of points, with a row of [`BLOCK`] for each coordinate or corner.
pub(super) struct Corners<T> {
    space: Space,
    len: usize,
    /// Three rows of fractions, three of slopes, one to work in, and eight of weights.
    floats: Scratch<T>,
    /// A row of pixels along one axis, and eight of offsets.
    ints: Scratch<i32>,
}

const SLOPES: usize = 3;
const WORK: usize = 6;
const WEIGHTS: usize = 7;

impl<T: Real> Corners<T> {
    pub fn new(cpu: &Cpu, space: Space) -> Result<Self> {
        Ok(Self { space, len: 0, floats: cpu.scratch((WEIGHTS + 8) * BLOCK)?, ints: cpu.scratch(9 * BLOCK)? })
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The offset of a corner outside the input, which is the greatest: the number of pixels.
    pub fn outside(&self) -> u32 {
        self.space.extents.iter().product()
    }

    /// For each corner, the offset and the weight at each point.
    #[inline(always)]
    pub fn rows(&self) -> (&[[u32; BLOCK]], &[[T; BLOCK]]) {
        let (offsets, count) = (bytemuck::cast_slice(&self.ints[BLOCK..]).as_chunks().0, self.space.corners());
        (&offsets[..count], &self.floats.as_chunks().0[WEIGHTS..][..count])
    }

    /// Sets the offsets, for the points of `grid`.
    pub fn locate(&mut self, cpu: &Cpu, grid: &[T]) {
        self.len = grid.len() / self.space.rank;
        let (space, len, outside) = (self.space, self.len.next_multiple_of(16), self.outside());
        let (fractions, rest) = self.floats.as_chunks_mut::<BLOCK>().0.split_at_mut(SLOPES);
        let (slopes, work) = rest.split_at_mut(WORK - SLOPES);
        let (pixels, offsets) = self.ints.split_at_mut(BLOCK);
        let (wholes, pixels) = (&mut work[0][..len], &mut pixels[..len]);
        let offsets = bytemuck::cast_slice_mut(offsets).as_chunks_mut().0;
        separate(cpu, grid, space.rank, fractions);
        offsets[0][..len].fill(0);
        let mut stride = 1;
        for (axis, &extent) in space.extents[..space.rank].iter().enumerate() {
            fractions[axis][self.len..len].fill(T::ZERO);
            vectorize!(cpu, simd => space.place(simd, extent, &mut fractions[axis], wholes, &mut slopes[axis]));
            convert(cpu, wholes, pixels);
            let count = if space.mode == Mode::Nearest { 1 } else { 1 << axis };
            let (pixels, offsets) = (bytemuck::cast_slice(pixels), &mut offsets[..2 * count]);
            double_offsets(cpu, pixels, [extent, stride, outside], offsets);
            stride *= extent;
        }
    }

    /// Sets the weights, to those of the derivative of these orders.
    pub fn weigh(&mut self, cpu: &Cpu, orders: [i64; 3]) {
        vectorize!(cpu, simd => self.weigh_with(simd, orders));
    }

    #[inline(always)]
    fn weigh_with<S: Simd>(&mut self, simd: S, orders: [i64; 3]) {
        let (lanes, rank, is_nearest) = (Vector::<T, S>::LEN, self.space.rank, self.space.mode == Mode::Nearest);
        let len = self.len.next_multiple_of(16);
        let (parts, weights) = self.floats.as_chunks_mut::<BLOCK>().0.split_at_mut(WEIGHTS);
        let vanishes = (0..3).any(|axis| orders[axis] > i64::from(!is_nearest && axis < rank));
        weights[0][..len].fill(if vanishes { T::ZERO } else { T::ONE });
        for axis in 0..rank {
            // The upper corner's share is `fraction * rate`, plus the slope for a derivative. Even a rate of 0 carries a
            // NaN over.
            let is_derivative = orders[axis] > 0;
            let (rate, total) =
                (T::from_scalar((!is_derivative && !is_nearest).into()), T::from_scalar((!is_derivative).into()));
            let (lower, upper) = weights.split_at_mut(if is_nearest { 1 } else { 1 << axis });
            for (lower, upper) in lower.iter_mut().zip(upper) {
                let inputs = parts[axis][..len].chunks_exact(lanes).zip(parts[SLOPES + axis].chunks_exact(lanes));
                for ((fraction, slope), (lower, upper)) in
                    inputs.zip(lower.chunks_exact_mut(lanes).zip(upper.chunks_exact_mut(lanes)))
                {
                    let mut share = Vector::<T, S>::from_slice(simd, fraction) * rate;
                    if is_derivative {
                        share += Vector::<T, S>::from_slice(simd, slope);
                    }
                    let weight = Vector::<T, S>::from_slice(simd, lower);
                    (weight * (-share + total)).store_slice(lower);
                    (weight * share).store_slice(upper);
                }
            }
        }
    }
}

/// Puts each coordinate of the points in a row of its own.
fn separate<T: Real>(cpu: &Cpu, grid: &[T], rank: usize, rows: &mut [[T; BLOCK]]) {
    let [xs, ys, zs, ..] = rows else { return };
    let (xs, ys, zs) = (xs.iter_mut(), ys.iter_mut(), zs.iter_mut());
    vectorize!(
        cpu,
        match rank {
            2 => xs.zip(ys).zip(grid.as_chunks().0).for_each(|((x, y), &point)| [*x, *y] = point),
            _ => xs.zip(ys).zip(zs).zip(grid.as_chunks().0).for_each(|(((x, y), z), &point)| [*x, *y, *z] = point),
        }
    );
}

/// Moves the corners in the first half of `offsets` to `pixels` along one more axis, and makes the second half their
/// neighbours. `outside` is below 2^31, so no sum overflows.
fn double_offsets(cpu: &Cpu, pixels: &[u32], [extent, stride, outside]: [u32; 3], offsets: &mut [[u32; BLOCK]]) {
    let (lower, upper) = offsets.split_at_mut(offsets.len() / 2);
    vectorize!(cpu, {
        for (lower, upper) in lower.iter_mut().zip(upper) {
            for ((lower, upper), &pixel) in lower.iter_mut().zip(upper).zip(pixels) {
                let (before, step) = (*lower, pixel.wrapping_mul(stride));
                let moved = |pixel: u32, step: u32| outside.min(before + if pixel < extent { step } else { outside });
                (*lower, *upper) = (moved(pixel, step), moved(pixel.wrapping_add(1), step.wrapping_add(stride)));
            }
        }
    });
}
