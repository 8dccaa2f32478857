//! Reads and writes the corners of points. Channels are interleaved in groups, so that a corner is one vector.

use super::corners::{BLOCK, Corners};
use crate::{
    driver::copy::{Axis, Packed, copy_axes, transpose},
    prelude::*,
};

/// The most channels in a group.
pub(super) const WIDEST: usize = 16;

/// How channels are grouped: each group is the widest that there are enough channels left for.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub channels: usize,
    pub widest: usize,
}

impl Groups {
    /// The width of the next group, when `left` channels are left.
    pub fn width(self, left: usize) -> usize {
        match left.min(self.widest) {
            few @ ..4 => few,
            many => 1 << many.ilog2(),
        }
    }
}

/// Evaluates an expression with `$L` as the width of a group. Narrow groups fit the vectors that every processor has.
macro_rules! match_group {
    ($cpu:expr, $width:expr, $L:ident => $body:expr) => {
        match $width {
            1 => match_group!(@with 1, $L => $body),
            2 => match_group!(@with 2, $L => $body),
            3 => match_group!(@with 3, $L => $body),
            4 => match_group!(@with 4, $L => $body),
            8 => vectorize!($cpu, match_group!(@with 8, $L => $body)),
            _ => vectorize!($cpu, match_group!(@with WIDEST, $L => $body)),
        }
    };
    (@with $width:expr, $L:ident => $body:expr) => {{
        const $L: usize = $width;
        $body
    }};
}

/// An input, in which the planes of each group of channels have become one plane of vectors.
pub(super) struct Image<'a, T> {
    elements: Packed<'a, T>,
    groups: Groups,
    pixels: usize,
}

impl<'a, T: Real> Image<'a, T> {
    pub fn new(cpu: &Cpu, x: AnyView<'a>, groups: Groups) -> Result<Self> {
        let ((batch, channels, pixels), planar) = (around_axis(x.shape(), 1), packed::<T>(cpu, x)?);
        if groups.width(channels) == 1 {
            return Ok(Self { elements: planar, groups, pixels });
        }
        let (mut elements, from) = (cpu.scratch::<T>(x.len())?, View::new(&planar, x.shape())?.erase());
        let mut done = 0;
        while done < channels {
            let width = groups.width(channels - done);
            let count = (channels - done) / width;
            let axes = [
                (batch, channels * pixels, channels * pixels),
                (count, width * pixels, width * pixels),
                (pixels, 1, width),
                (width, pixels, 1),
            ];
            let mut axes =
                axes.into_iter().map(|(extent, from, to)| Axis { extent, from: from as isize, to: to as isize });
            copy_axes(
                cpu,
                from,
                (done * pixels) as isize,
                bytemuck::cast_slice_mut(&mut elements[done * pixels..]),
                &mut axes,
            )?;
            done += count * width;
        }
        Ok(Self { elements: Packed::Copied(elements), groups, pixels })
    }
}

/// The working memory of [`gather`] and [`scatter`].
pub(super) fn buffer<T: Real>(cpu: &Cpu) -> Result<Scratch<T>> {
    cpu.scratch(2 * WIDEST * BLOCK)
}

/// Hands `sink` each channel of an item of the batch, and its weighted sum of corners at each point.
pub(super) fn gather<T: Real>(
    cpu: &Cpu,
    image: &Image<T>,
    item: usize,
    corners: &Corners<T>,
    buffer: &mut [T],
    sink: &mut dyn FnMut(usize, &[T]),
) {
    let (Image { groups, pixels, .. }, len) = (image, corners.len());
    let ((points, rows), mut channel) = (buffer.split_at_mut(WIDEST * BLOCK), 0);
    while channel < groups.channels {
        let width = groups.width(groups.channels - channel);
        let plane = &image.elements[(item * groups.channels + channel) * pixels..][..width * pixels];
        let out = if width <= NARROW { &mut *rows } else { &mut *points };
        match_group!(cpu, width, L => match corners.rows().0.len() {
            1 => sum_corners::<T, L, 1>(plane.as_chunks().0, corners, out),
            4 => sum_corners::<T, L, 4>(plane.as_chunks().0, corners, out),
            _ => sum_corners::<T, L, 8>(plane.as_chunks().0, corners, out),
        });
        if width > NARROW {
            transpose(cpu, (points, width), (rows, BLOCK), [len, width]);
        }
        rows.chunks(BLOCK).take(width).enumerate().for_each(|(i, row)| sink(channel + i, &row[..len]));
        channel += width;
    }
}

/// The lanes of a group up to this wide move to and from their rows one by one, which costs less than a transpose.
const NARROW: usize = 4;

/// Writes a row of [`BLOCK`] for each channel of a narrow group, and otherwise a vector for each point.
#[inline(always)]
fn sum_corners<T: Real, const L: usize, const K: usize>(plane: &[[T; L]], corners: &Corners<T>, out: &mut [T]) {
    let ((offsets, weights), zeros) = (corners.rows(), [T::ZERO; L]);
    let (offsets, weights, out) = (&offsets[..K], &weights[..K], &mut out[..L * BLOCK]);
    for point in 0..corners.len().min(BLOCK) {
        let mut sums = [T::of(-0.0); L];
        for (offsets, weights) in offsets.iter().zip(weights) {
            let (pixel, weight) = (plane.get(offsets[point] as usize).unwrap_or(&zeros), weights[point]);
            sums.iter_mut().zip(pixel).for_each(|(sum, &value)| *sum += weight * value);
        }
        for (lane, sum) in sums.into_iter().enumerate() {
            out[if L <= NARROW { lane * BLOCK + point } else { point * L + lane }] = sum;
        }
    }
}

/// Adds `width` rows of samples, given with their stride, to the corners of their points in an interleaved `plane`.
pub(super) fn scatter<T: Real>(
    cpu: &Cpu,
    rows: (&[T], usize),
    width: usize,
    corners: &Corners<T>,
    buffer: &mut [T],
    plane: &mut [T],
) {
    let points = &mut buffer[..width * corners.len()];
    transpose(cpu, rows, (points, width), [width, corners.len()]);
    match_group!(cpu, width, L => add_to_corners::<T, L>(points.as_chunks().0, corners, plane.as_chunks_mut().0));
}

#[inline(always)]
fn add_to_corners<T: Real, const L: usize>(points: &[[T; L]], corners: &Corners<T>, plane: &mut [[T; L]]) {
    let ((offsets, weights), mut outside) = (corners.rows(), [T::ZERO; L]);
    // Corner by corner, neighbouring points seldom wait for each other's stores.
    for (offsets, weights) in offsets.iter().zip(weights) {
        for ((&offset, &weight), &sample) in offsets.iter().zip(weights).zip(points) {
            let pixel = plane.get_mut(offset as usize).unwrap_or(&mut outside);
            *pixel = std::array::from_fn(|lane| pixel[lane] + weight * sample[lane]);
        }
    }
}
