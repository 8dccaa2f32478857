//! Reads and writes the corners of points in channels that are not interleaved.

use super::corners::{BLOCK, Corners};
use crate::{
    interp::sweep::{Vector, unzipped},
    prelude::*,
    simd::*,
};

/// The corners of a block as pairs of neighbouring pixels, which one load fetches.
pub(super) struct Pairs<'a, T> {
    /// The first pixel of each pair. Where there are two pixels or more, the second is within the plane too.
    starts: [[u32; BLOCK]; 4],
    weights: &'a [[[T; BLOCK]; 2]],
    fetched: &'a mut [[T; 2]],
    pixels: usize,
    /// The number of points, rounded up to whole vectors.
    len: usize,
}

impl<'a, T: Real> Pairs<'a, T> {
    /// `buffer` has at least 10 rows of [`BLOCK`].
    pub fn new(cpu: &Cpu, corners: &Corners<T>, buffer: &'a mut [T]) -> Self {
        let ((offsets, own), len) = (corners.rows(), corners.len().next_multiple_of(16));
        let (fetched, weights) = buffer.split_at_mut(2 * BLOCK);
        let weights = &mut weights.as_chunks_mut::<BLOCK>().0.as_chunks_mut::<2>().0[..offsets.len().div_ceil(2)];
        let (mut starts, last) = ([[0; BLOCK]; 4], corners.outside().saturating_sub(2));
        for ((starts, [first, second]), (offsets, own)) in
            starts.iter_mut().zip(&mut *weights).zip(offsets.chunks(2).zip(own.chunks(2)))
        {
            let (lower, upper) = (&offsets[0][..len], &offsets[offsets.len() - 1]);
            vectorize!(
                cpu,
                starts.iter_mut().zip(lower).zip(upper).for_each(|((start, &a), &b)| *start = a.min(b).min(last))
            );
            first[..len].fill(T::ZERO);
            second[..len].fill(T::ZERO);
            for (offsets, own) in offsets.iter().zip(own) {
                assign_weights(cpu, &starts[..len], offsets, own, first, second);
            }
        }
        Self { starts, weights, fetched: fetched.as_chunks_mut().0, pixels: corners.outside() as usize, len }
    }

    /// Writes the samples of one channel.
    pub fn sum(&mut self, cpu: &Cpu, plane: &[T], sums: &mut [T]) {
        assert_eq!(plane.len(), self.pixels, "the corners are for another plane");
        let (only, sums) = ([plane[0], T::ZERO], &mut sums[..self.len]);
        let plane = if plane.len() == 1 { &only } else { plane };
        sums.fill(T::ZERO);
        for (starts, weights) in self.starts.iter().zip(self.weights) {
            for (pairs, starts) in
                self.fetched.as_chunks_mut::<16>().0.iter_mut().zip(starts[..self.len].as_chunks::<16>().0)
            {
                for (pair, &start) in pairs.iter_mut().zip(starts) {
                    // SAFETY: `new` keeps each pair within a plane of this length.
                    pair.copy_from_slice(unsafe { plane.get_unchecked(start as usize..start as usize + 2) });
                }
            }
            vectorize!(cpu, simd => add_pairs(simd, self.fetched.as_flattened(), weights, sums));
        }
    }
}

/// Adds the weight of each corner to that pixel of its pair which it is, if either. A product with 0 keeps a NaN.
fn assign_weights<T: Real>(
    cpu: &Cpu,
    starts: &[u32],
    offsets: &[u32],
    weights: &[T],
    first: &mut [T],
    second: &mut [T],
) {
    let corners = starts.iter().zip(offsets).zip(weights);
    vectorize!(cpu, {
        for (((&start, &offset), &weight), (first, second)) in corners.zip(first.iter_mut().zip(second)) {
            *first += weight * if offset == start { T::ONE } else { T::ZERO };
            *second += weight * if offset == start + 1 { T::ONE } else { T::ZERO };
        }
    });
}

/// A pixel of weight 0 may be no corner at all, so it is left out even if it is not finite.
#[inline(always)]
fn add_pairs<T: Real, S: Simd>(simd: S, pairs: &[T], [first, second]: &[[T; BLOCK]; 2], sums: &mut [T]) {
    let (lanes, zero) = (Vector::<T, S>::LEN, Vector::<T, S>::splat(simd, T::ZERO));
    let weights = first.chunks_exact(lanes).zip(second.chunks_exact(lanes));
    for ((sums, pairs), (first, second)) in sums.chunks_exact_mut(lanes).zip(pairs.chunks_exact(2 * lanes)).zip(weights)
    {
        let (first, second) = (Vector::<T, S>::from_slice(simd, first), Vector::<T, S>::from_slice(simd, second));
        let (a, b) = unzipped(simd, pairs);
        let (a, b) = (first.simd_eq(zero).select(zero, a * first), second.simd_eq(zero).select(zero, b * second));
        (Vector::<T, S>::from_slice(simd, sums) + a + b).store_slice(sums);
    }
}

/// Adds the samples of one channel to the corners of their points.
pub(super) fn scatter_elements<T: Real>(samples: &[T], corners: &Corners<T>, plane: &mut [T]) {
    let ((offsets, weights), mut outside) = (corners.rows(), T::ZERO);
    for (offsets, weights) in offsets.iter().zip(weights) {
        for ((&offset, &weight), &sample) in offsets.iter().zip(weights).zip(&samples[..corners.len()]) {
            *plane.get_mut(offset as usize).unwrap_or(&mut outside) += weight * sample;
        }
    }
}
