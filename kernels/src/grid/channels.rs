//! Reads and writes the corners of points. Channels are interleaved in groups, so that a corner is one vector.
//!
//! Each lane is multiplied and added on its own, so how threads group the channels does not change a gradient.

use super::{
    corners::{BLOCK, Corners},
    planar::Pairs,
};
use crate::{
    driver::copy::{Packed, transpose},
    interp::sweep::Vector,
    prelude::*,
    simd::*,
};

/// The most lanes in a vector.
const MAX_LANES: usize = 16;

/// The 128-bit vector of `T`.
type Narrow<T, S> = <Vector<T, S> as SimdBase<S>>::Block;

/// The numbers of lanes in the widest vector and in the narrow one.
pub(super) fn lane_counts<T: Real>(cpu: &Cpu) -> [usize; 2] {
    fn of<T: Real, S: Simd>(_: S) -> [usize; 2] {
        [Vector::<T, S>::LEN, Narrow::<T, S>::LEN]
    }
    vectorize!(cpu, simd => of::<T, _>(simd))
}

/// The length of an interleaved plane, in vectors. It ends in zeros, which the corners outside the input read.
pub(super) fn padded(pixels: usize) -> usize {
    (pixels + 1).next_multiple_of(BLOCK)
}

/// The working memory of one thread.
pub(super) struct Buffers<T>(Scratch<T>);

impl<T: Real> Buffers<T> {
    pub fn new(cpu: &Cpu) -> Result<Self> {
        cpu.scratch(2 * MAX_LANES * BLOCK).map(Self)
    }

    /// A vector for each point, and a row of [`BLOCK`] for each lane.
    fn parts(&mut self) -> (&mut [T], &mut [T]) {
        self.0.split_at_mut(MAX_LANES * BLOCK)
    }
}

/// Turns `len` elements, at most [`BLOCK`], of each of `count` rows into vectors of `lanes`. The other lanes are zeros.
fn interleave<T: Real>(
    cpu: &Cpu,
    rows: (&[T], usize),
    [count, len]: [usize; 2],
    stage: &mut [T],
    to: (&mut [T], usize),
) {
    let lanes = to.1;
    if count == lanes {
        return transpose(cpu, rows, to, [lanes, len]);
    }
    for (lane, row) in stage.chunks_exact_mut(BLOCK).take(lanes).enumerate() {
        if lane < count {
            row[..len].copy_from_slice(&rows.0[lane * rows.1..][..len])
        } else {
            row[..len].fill(T::ZERO)
        }
    }
    transpose(cpu, (stage, BLOCK), to, [lanes, len]);
}

/// Turns vectors into `out`, which holds a plane of `pixels` for each of their first lanes.
pub(super) fn separate<T: Real>(
    cpu: &Cpu,
    (vectors, lanes): (&[T], usize),
    pixels: usize,
    buffers: &mut Buffers<T>,
    out: &mut [T],
) {
    let stage = buffers.parts().1;
    for first in (0..pixels).step_by(BLOCK) {
        let len = BLOCK.min(pixels - first);
        transpose(cpu, (&vectors[first * lanes..], lanes), (stage, BLOCK), [len, lanes]);
        for (plane, row) in out.chunks_exact_mut(pixels).zip(stage.chunks_exact(BLOCK)) {
            plane[first..first + len].copy_from_slice(&row[..len]);
        }
    }
}

/// An input, ready to be sampled.
pub(super) struct Image<'a, T> {
    planes: Packed<'a, T>,
    channels: usize,
    pixels: usize,
    /// The lanes of a group, or 1 if the planes are as they were.
    lanes: usize,
}

impl<'a, T: Real> Image<'a, T> {
    pub fn new(cpu: &Cpu, x: AnyView<'a>, lanes: usize) -> Result<Self> {
        let ((batch, channels, pixels), planes) = (around_axis(x.shape(), 1), packed::<T>(cpu, x)?);
        if lanes == 1 {
            return Ok(Self { planes, channels, pixels, lanes });
        }
        let (groups, blocks) = (channels.div_ceil(lanes), padded(pixels) / BLOCK);
        let mut vectors = cpu.scratch::<T>((batch * groups).saturating_mul(padded(pixels) * lanes))?;
        cpu.for_rows(batch * groups * blocks, 2 * BLOCK * lanes, &mut *vectors, |numbers, vectors| {
            let mut buffers = Buffers::new(cpu)?;
            for (number, to) in numbers.zip(vectors.chunks_exact_mut(BLOCK * lanes)) {
                let (item, channel, first) =
                    (number / blocks / groups, number / blocks % groups * lanes, number % blocks * BLOCK);
                let (rows, len) = (&planes[(item * channels + channel) * pixels + first..], BLOCK.min(pixels - first));
                interleave(cpu, (rows, pixels), [lanes.min(channels - channel), len], buffers.parts().1, (to, lanes));
                to[len * lanes..].fill(T::ZERO);
            }
            Ok(())
        })?;
        Ok(Self { planes: Packed::Copied(vectors), channels, pixels, lanes })
    }

    /// Hands `sink` each channel of an item of the batch, and its weighted sum of corners at each point.
    pub fn gather(
        &self,
        cpu: &Cpu,
        item: usize,
        corners: &Corners<T>,
        buffers: &mut Buffers<T>,
        sink: &mut dyn FnMut(usize, &[T]),
    ) {
        let (&Self { channels, pixels, lanes, .. }, len, (points, rows)) = (self, corners.len(), buffers.parts());
        let (groups, plane_len) = (channels.div_ceil(lanes), if lanes == 1 { pixels } else { padded(pixels) * lanes });
        let planes = self.planes[item * groups * plane_len..].chunks_exact(plane_len).take(groups).enumerate();
        if lanes == 1 {
            let mut pairs = Pairs::new(cpu, corners, points);
            return planes.for_each(|(channel, plane)| {
                pairs.sum(cpu, plane, rows);
                sink(channel, &rows[..len]);
            });
        }
        for (group, plane) in planes {
            vectorize!(cpu, simd => sum_vectors(simd, plane, lanes, corners, points));
            transpose(cpu, (points, lanes), (rows, BLOCK), [len, lanes]);
            let own = group * lanes..channels.min((group + 1) * lanes);
            own.zip(rows.chunks_exact(BLOCK)).for_each(|(channel, row)| sink(channel, &row[..len]));
        }
    }
}

/// Writes a vector of `lanes` samples for each point.
#[inline(always)]
fn sum_vectors<T: Real, S: Simd>(simd: S, plane: &[T], lanes: usize, corners: &Corners<T>, out: &mut [T]) {
    #[inline(always)]
    fn sum<T: Real, S: Simd, V: SimdBase<S, Element = T>, const K: usize>(
        simd: S,
        plane: &[T],
        corners: &Corners<T>,
        out: &mut [T],
    ) {
        let (offsets, weights) = corners.rows();
        let (offsets, weights) = (&offsets[..K], &weights[..K]);
        assert!(corners.outside() as usize * V::LEN + V::LEN <= plane.len(), "a plane lacks its zeros");
        for (point, out) in (0..corners.len().min(BLOCK)).zip(out.chunks_exact_mut(V::LEN)) {
            let mut sum = V::splat(simd, T::of(-0.0));
            for corner in 0..K {
                let offset = offsets[corner][point] as usize;
                // SAFETY: no offset is beyond `outside`, whose vector was checked above.
                sum += V::from_slice(simd, unsafe { plane.get_unchecked(offset * V::LEN..(offset + 1) * V::LEN) })
                    * weights[corner][point];
            }
            sum.store_slice(out);
        }
    }
    match (lanes == Narrow::<T, S>::LEN, corners.rows().0.len()) {
        (true, 1) => sum::<T, S, Narrow<T, S>, 1>(simd, plane, corners, out),
        (true, 4) => sum::<T, S, Narrow<T, S>, 4>(simd, plane, corners, out),
        (true, _) => sum::<T, S, Narrow<T, S>, 8>(simd, plane, corners, out),
        (false, 1) => sum::<T, S, Vector<T, S>, 1>(simd, plane, corners, out),
        (false, 4) => sum::<T, S, Vector<T, S>, 4>(simd, plane, corners, out),
        (false, _) => sum::<T, S, Vector<T, S>, 8>(simd, plane, corners, out),
    }
}

/// Adds `count` rows of samples, given with their stride, to the corners of their points in an interleaved plane.
pub(super) fn scatter_vectors<T: Real>(
    cpu: &Cpu,
    rows: (&[T], usize),
    count: usize,
    corners: &Corners<T>,
    buffers: &mut Buffers<T>,
    (plane, lanes): (&mut [T], usize),
) {
    #[inline(always)]
    fn add<T: Real, S: Simd, V: SimdBase<S, Element = T>>(
        simd: S,
        points: &[T],
        corners: &Corners<T>,
        plane: &mut [T],
    ) {
        let (offsets, weights) = corners.rows();
        // Corner by corner, neighbouring points seldom wait for each other's stores.
        for (offsets, weights) in offsets.iter().zip(weights) {
            for ((&offset, &weight), sample) in offsets.iter().zip(weights).zip(points.chunks_exact(V::LEN)) {
                let pixel = &mut plane[offset as usize * V::LEN..(offset as usize + 1) * V::LEN];
                (V::from_slice(simd, pixel) + V::from_slice(simd, sample) * weight).store_slice(pixel);
            }
        }
    }
    #[inline(always)]
    fn by_lanes<T: Real, S: Simd>(simd: S, points: &[T], corners: &Corners<T>, plane: &mut [T], lanes: usize) {
        match lanes == Narrow::<T, S>::LEN {
            true => add::<T, S, Narrow<T, S>>(simd, points, corners, plane),
            false => add::<T, S, Vector<T, S>>(simd, points, corners, plane),
        }
    }
    let (points, stage) = buffers.parts();
    interleave(cpu, rows, [count, corners.len()], stage, (points, lanes));
    vectorize!(cpu, simd => by_lanes(simd, &points[..corners.len() * lanes], corners, plane, lanes));
}
