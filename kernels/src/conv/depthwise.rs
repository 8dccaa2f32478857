//! Depthwise convolutions of small or flat images, whose rows would leave lanes idle: vectors run along the channels.

use super::{Layer, window::Padded};
use crate::{
    matmul::{Epilogue, lanes::*, matrix::*, pack::pack},
    prelude::*,
    simd::*,
};

/// The positions that are summed at once, so that no sum waits for the one before.
const SUMS: usize = 8;

/// The padded image, if this is the method for `layer`.
pub(super) fn suits(layer: &Layer) -> Option<Padded> {
    let Layer { groups, inputs, outputs, window, .. } = *layer;
    let is_awkward = window.output_len() < 144 || window.rows.out < 4;
    window.padded().filter(|padded| inputs * outputs == 1 && groups >= 8 && is_awkward && padded.len() <= 1 << 16)
}

pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    (layer, padded): (&Layer, &Padded),
    [x, weight]: [&[T]; 2],
    bias: Option<&[T]>,
    out: &mut [T],
    then: Option<&Epilogue>,
) -> Result<()> {
    let (Layer { batch, groups, window, .. }, lanes) = (*layer, lanes::<T>(cpu));
    let (taps, len, positions, blocks) =
        (window.taps(), window.input_len(), window.output_len(), groups.div_ceil(lanes));
    let (offsets, starts) = (padded.tap_offsets(cpu, 1, lanes)?, padded.position_offsets(cpu, 1, 0, lanes)?);
    assert!(starts[positions - 1] + offsets[taps - 1] < padded.len() * lanes, "the window leaves the image");
    let (row_len, zeros, out) = (window.cols.size * lanes, [T::ZERO; MAX_LANES], SharedSlice::new(out));
    cpu.for_each(batch * blocks, (len + positions * (taps / 4 + 1)).saturating_mul(2 * lanes), |tasks| {
        let mut image = cpu.scratch::<T>(padded.len() * lanes)?;
        let mut pixels = cpu.scratch::<T>(len.max(positions.next_multiple_of(SUMS)) * lanes)?;
        let mut filters = cpu.scratch::<T>(taps * lanes)?;
        image.fill(T::ZERO);
        for task in tasks {
            let channels = task % blocks * lanes..groups.min((task % blocks + 1) * lanes);
            let (first, count) = (task / blocks * groups + channels.start, channels.len());
            let turn = |from: &[T], len, to: &mut [T]| {
                pack(cpu, Matrix::of_rows(from, count, len, len).transposed(), MatrixMut::new(to, len, lanes, lanes));
            };
            turn(&weight[channels.start * taps..], taps, &mut filters);
            turn(&x[first * len..], len, &mut pixels);
            for (row, from) in pixels[..len * lanes].chunks_exact(row_len).enumerate() {
                image[padded.row_start(row) * lanes..][..row_len].copy_from_slice(from);
            }
            vectorize!(cpu, simd => {
                let (lanes, bias) = (lanes_of::<T, _>(simd), get_part(simd, bias.map_or(&zeros[..], |bias| &bias[channels.clone()])));
                for own in pieces(0..positions, SUMS) {
                    let (mut sums, mut from) = ([bias; SUMS], [image.as_ptr(); SUMS]);
                    for (i, from) in from.iter_mut().enumerate() {
                        *from = from.wrapping_add(starts[(own.start + i).min(positions - 1)]);
                    }
                    for (&offset, filter) in offsets.iter().zip(filters.chunks_exact(lanes)) {
                        let filter = get(simd, filter, 0);
                        for (sum, from) in sums.iter_mut().zip(from) {
                            // SAFETY: offsets ascend, and the last tap of the last position is within the image.
                            *sum = unsafe { load(simd, from.add(offset)) }.mul_add(filter, *sum);
                        }
                    }
                    for (i, sum) in sums.into_iter().enumerate() {
                        set(simd, &mut pixels, (own.start + i) * lanes, sum);
                    }
                }
            });
            // SAFETY: each channel of each image belongs to one task.
            let mut out = unsafe { MatrixMut::shared(&out, first * positions, count, positions, positions) };
            pack(cpu, Matrix::of_rows(&pixels, positions, count, lanes).transposed(), out.rows(0..count));
            Epilogue::finish(then, cpu, out)?;
        }
        Ok(())
    })
}
