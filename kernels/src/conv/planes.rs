//! Convolutions with too few channels in a group to fill a tile, depthwise ones above all: vectors run along the rows
//! of one output channel.

use super::{Layer, window::Window};
use crate::{
    matmul::{lanes::*, matrix::pieces},
    prelude::*,
    simd::*,
};

/// The outputs of a band of rows, whose staged input then stays in the first-level cache.
const BAND: usize = 4096;
/// The rows that are summed at once.
const ROWS: usize = 8;

/// Whether this is the method for `layer`.
pub(super) fn suits(layer: &Layer) -> bool {
    layer.inputs * layer.outputs <= 4
}

pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    x: &[T],
    weight: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (height, width, len) = (window.rows.out, window.cols.out, window.input_len());
    let band = (BAND / width).max(1).next_multiple_of(ROWS).min(height);
    let part = |start| Window { rows: window.rows.part(start..start + band), ..window };
    let (bands, first, out) = (height.div_ceil(band), part(0), SharedSlice::new(out));
    let (offsets, staged_len) = (first.tap_offsets(cpu, inputs)?, first.staged_len());
    let cost = (band * width * outputs + 64).saturating_mul(offsets.len() / 2 + 2);
    cpu.for_each(batch * groups * bands, cost, |tasks| {
        let mut staged = cpu.scratch::<T>(inputs * staged_len + MAX_LANES)?;
        for task in tasks {
            // The last band is moved up to be as tall as the rest, and skips the rows that it then repeats.
            let (group, row) = (task / bands, task % bands * band);
            let top = row.min(height - band);
            let window = if top == 0 { first } else { part(top) };
            for (channel, staged) in (group * inputs..).zip(staged[..inputs * staged_len].chunks_exact_mut(staged_len))
            {
                window.stage(cpu, &x[channel * len..][..len], staged);
            }
            for output in 0..outputs {
                let (filter, start) = (group % groups * outputs + output, (group * outputs + output) * height);
                // SAFETY: each row of each channel belongs to one task.
                let out = unsafe { out.part((start + row) * width..(start + top + band) * width) };
                let (weight, bias) = (&weight[filter * offsets.len()..], bias.map_or(T::ZERO, |bias| bias[filter]));
                let staged = &staged[(row - top) * window.pitch()..];
                vectorize!(cpu, simd => sweep(simd, staged, window.pitch(), &offsets, weight, bias, out, width));
            }
        }
        Ok(())
    })
}

/// Fills the rows of `out`. `staged` must go on for a vector past what the taps read.
#[inline(always)]
fn sweep<T: Real, S: Simd>(
    simd: S,
    staged: &[T],
    pitch: usize,
    offsets: &[usize],
    weight: &[T],
    bias: T,
    out: &mut [T],
    width: usize,
) {
    let (lanes, height) = (lanes_of::<T, S>(simd), out.len() / width);
    let staged = &staged[..offsets.iter().max().unwrap_or(&0) + (height - 1) * pitch + width - 1 + lanes];
    for rows in pieces(0..height, ROWS) {
        for cols in pieces(0..width, lanes) {
            let (mut sums, first) = ([splat(simd, bias); ROWS], staged[rows.start * pitch + cols.start..].as_ptr());
            for (&offset, &weight) in offsets.iter().zip(weight) {
                for (row, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `staged` was cut to reach a vector past the farthest tap of the last output.
                    let value = unsafe { load(simd, first.add(offset).add(row.min(rows.len() - 1) * pitch)) };
                    *sum = value.mul_add(splat(simd, weight), *sum);
                }
            }
            for (row, &sum) in sums.iter().enumerate() {
                if row < rows.len() {
                    let start = (rows.start + row) * width + cols.start;
                    set_part(simd, &mut out[start..start + cols.len()], sum);
                }
            }
        }
    }
}
