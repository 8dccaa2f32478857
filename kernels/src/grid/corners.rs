//! Finds the pixels around a block of points, and their weights.

use super::{Mode, PaddingMode};
use crate::prelude::*;

/// The most points that are located together.
pub(super) const BLOCK: usize = 128;
/// The offset of a corner outside the input.
const OUTSIDE: u32 = u32::MAX;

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
    fn place<T: Real>(self, extent: u32, coordinates: &mut [T], wholes: &mut [T], slopes: &mut [T]) {
        let [zero, half, one, two, four] = [0.0, 0.5, 1.0, 2.0, 4.0].map(T::of);
        let (last, far) = (T::of(f64::from(extent - 1)), T::of(8.0));
        let (scale, shift) = if self.align_corners { (last * half, zero) } else { ((last + one) * half, half) };
        let (reflects, clips) = (self.padding == PaddingMode::Reflection, self.padding != PaddingMode::Zeros);
        let (low, high) = if clips { (zero, last) } else { (T::LOWEST, T::HIGHEST) };
        for ((coordinate, whole), slope) in coordinates.iter_mut().zip(wholes).zip(slopes) {
            // The input spans 0 to 2 here, so reflections repeat every 4.
            let (mut unit, mut rate) = (*coordinate + one, scale);
            if reflects {
                unit -= four * (unit * T::of(0.25)).floor();
                (unit, rate) = if unit > two { (four - unit, -scale) } else { (unit, scale) };
            }
            let unit = if unit > far {
                far
            } else if unit < -far {
                -far
            } else {
                unit
            };
            let position = unit * scale - shift;
            let (position, rate) = if position <= low {
                (low, zero)
            } else if position >= high {
                (high, zero)
            } else {
                (position, rate)
            };
            *whole = position.floor();
            (*coordinate, *slope) = (position - *whole, rate);
            if self.mode == Mode::Nearest {
                let is_odd = (*whole * half).floor() != *whole * half;
                *whole += if (*coordinate > half) | ((*coordinate == half) & is_odd) { one } else { zero };
            }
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

    /// For each corner, the offset and the weight at each point. An offset past the last pixel stands for a zero.
    pub fn rows(&self) -> (&[[u32; BLOCK]], &[[T; BLOCK]]) {
        let (offsets, count) = (bytemuck::cast_slice(&self.ints[BLOCK..]).as_chunks().0, self.space.corners());
        (&offsets[..count], &self.floats.as_chunks().0[WEIGHTS..][..count])
    }

    /// Sets the offsets, for the points of `grid`.
    pub fn locate(&mut self, cpu: &Cpu, grid: &[T]) {
        let (space, len) = (self.space, grid.len() / self.space.rank);
        self.len = len;
        let (fractions, rest) = self.floats.as_chunks_mut::<BLOCK>().0.split_at_mut(SLOPES);
        let (slopes, work) = rest.split_at_mut(WORK - SLOPES);
        let (pixels, offsets) = self.ints.split_at_mut(BLOCK);
        let (wholes, pixels) = (&mut work[0][..len], &mut pixels[..len]);
        let offsets = bytemuck::cast_slice_mut(offsets).as_chunks_mut().0;
        vectorize!(
            cpu,
            if space.rank == 2 { separate::<T, 2>(grid, fractions) } else { separate::<T, 3>(grid, fractions) }
        );
        offsets[0][..len].fill(0);
        let mut stride = 1;
        for (axis, &extent) in space.extents[..space.rank].iter().enumerate() {
            vectorize!(cpu, space.place(extent, &mut fractions[axis], wholes, &mut slopes[axis]));
            convert(cpu, wholes, pixels);
            let count = if space.mode == Mode::Nearest { 1 } else { 1 << axis };
            double_offsets(cpu, pixels, extent, stride, &mut offsets[..2 * count]);
            stride *= extent;
        }
    }

    /// Sets the weights, to those of the derivative of these orders.
    pub fn weigh(&mut self, cpu: &Cpu, orders: [i64; 3]) {
        let (space, len) = (self.space, self.len);
        let (parts, weights) = self.floats.as_chunks_mut::<BLOCK>().0.split_at_mut(WEIGHTS);
        let is_nearest = space.mode == Mode::Nearest;
        let vanishes =
            orders.iter().enumerate().any(|(axis, &order)| order > i64::from(!is_nearest && axis < space.rank));
        vectorize!(cpu, {
            weights[0][..len].fill(if vanishes { T::ZERO } else { T::ONE });
            for (axis, &order) in orders[..space.rank].iter().enumerate() {
                let (fractions, slopes) = (&parts[axis][..len], &parts[SLOPES + axis]);
                let (lower, upper) = weights.split_at_mut(if is_nearest { 1 } else { 1 << axis });
                for (lower, upper) in lower.iter_mut().zip(upper) {
                    for (((lower, upper), &fraction), &slope) in lower.iter_mut().zip(upper).zip(fractions).zip(slopes)
                    {
                        // The product with zero carries a NaN over.
                        let (total, share) = match (is_nearest, order) {
                            (true, _) => (T::ONE, fraction * T::ZERO),
                            (false, 0) => (T::ONE, fraction),
                            (false, _) => (fraction * T::ZERO, slope),
                        };
                        (*lower, *upper) = (*lower * (total - share), *lower * share);
                    }
                }
            }
        });
    }
}

/// Puts each coordinate of the points in a row of its own.
#[inline(always)]
fn separate<T: Copy, const RANK: usize>(grid: &[T], rows: &mut [[T; BLOCK]]) {
    let rows = &mut rows[..RANK];
    for (i, point) in grid.as_chunks::<RANK>().0.iter().take(BLOCK).enumerate() {
        rows.iter_mut().zip(point).for_each(|(row, &coordinate)| row[i] = coordinate);
    }
}

/// Moves the corners in the first half of `offsets` to `pixels` along one more axis, and makes the second half their
/// neighbours.
fn double_offsets(cpu: &Cpu, pixels: &[i32], extent: u32, stride: u32, offsets: &mut [[u32; BLOCK]]) {
    let (lower, upper) = offsets.split_at_mut(offsets.len() / 2);
    vectorize!(cpu, {
        for (lower, upper) in lower.iter_mut().zip(upper) {
            for ((lower, upper), &pixel) in lower.iter_mut().zip(upper).zip(pixels) {
                let moved = |pixel: u32| {
                    lower.saturating_add(if pixel < extent { pixel.wrapping_mul(stride) } else { OUTSIDE })
                };
                (*lower, *upper) = (moved(pixel as u32), moved((pixel as u32).wrapping_add(1)));
            }
        }
    });
}
