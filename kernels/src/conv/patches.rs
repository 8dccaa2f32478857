//! Convolutions as products with the matrix of patches, which has a row for each tap of each input channel and a
//! column for each output position. That matrix is only ever made a block at a time.

use std::ops::Range;

use super::{Layer, window::add_to};
use crate::{
    matmul::{
        Bias, gemm,
        lanes::*,
        matrix::*,
        pack::pack,
        product::{Operand, Product, Source},
    },
    prelude::*,
};

/// The patches of each group of each image. Columns past those of one image continue with the next.
struct Patches<'a, T> {
    layer: &'a Layer,
    input: &'a [T],
    staged: Option<Scratch<T>>,
    offsets: Scratch<usize>,
}

impl<'a, T: Real> Patches<'a, T> {
    fn new(cpu: &Cpu, layer: &'a Layer, input: &'a [T]) -> Result<Self> {
        let (window, channels) = (&layer.window, layer.batch * layer.groups * layer.inputs);
        let (len, staged_len) = (window.input_len(), window.staged_len());
        let mut staged = (!window.is_staged()).then(|| cpu.scratch(channels.saturating_mul(staged_len))).transpose()?;
        if let Some(staged) = &mut staged {
            cpu.for_rows(channels, 2 * staged_len, &mut staged[..], |channels, staged| {
                for (channel, staged) in channels.zip(staged.chunks_exact_mut(staged_len)) {
                    window.stage(cpu, &input[channel * len..][..len], staged);
                }
                Ok(())
            })?;
        }
        Ok(Self { layer, input, staged, offsets: window.tap_offsets(cpu, layer.inputs)? })
    }

    fn data(&self) -> &[T] {
        self.staged.as_deref().unwrap_or(self.input)
    }
}

impl<T: Real> Source<T> for Patches<'_, T> {
    fn pack(&self, cpu: &Cpu, batch: usize, rows: Range<usize>, cols: Range<usize>, mut to: MatrixMut<T>) {
        let Layer { groups, inputs, window, .. } = self.layer;
        let (group_len, positions, pitch) = (inputs * window.staged_len(), window.output_len(), window.pitch());
        let (data, offsets) = (&self.data()[batch * group_len..], &self.offsets[rows]);
        // The positions that are neighbours in a staged channel: a row, or all if the rows have no gaps.
        let run = if pitch == window.cols.out { positions } else { window.cols.out };
        let (first_image, position) = (cols.start / positions, cols.start % positions);
        let (first_run, first_col, runs) = (position / run, position % run, positions / run);
        vectorize!(cpu, simd => for rows in pieces(0..offsets.len(), 32) {
            let (offsets, mut to) = (&offsets[rows.clone()], to.rows(rows));
            let farthest = offsets.iter().copied().max().unwrap_or(0);
            let (mut image, mut row, mut col, mut done) = (first_image, first_run, first_col, 0);
            while done < cols.len() {
                let count = lanes_of::<T, _>(simd).min(run - col).min(cols.len() - done);
                let from = &data[image * groups * group_len + row * pitch + col..][..farthest + count];
                for (offset, to) in offsets.iter().zip(to.block(0..offsets.len(), done..done + count).into_rows()) {
                    // SAFETY: `from` reaches `count` past the farthest offset.
                    set_part(simd, to, unsafe { load_first(simd, from.as_ptr().add(*offset), count) });
                }
                (done, col) = (done + count, col + count);
                if col == run {
                    (image, row, col) = if row + 1 == runs { (image + 1, 0, 0) } else { (image, row + 1, 0) };
                }
            }
        });
    }
}

/// Turns `[outer, inner, len]` into `[inner, outer, len]`.
fn swap_leading<T: Real>(cpu: &Cpu, from: &[T], [outer, inner, len]: [usize; 3], to: &mut [T]) -> Result<()> {
    cpu.for_rows(inner, outer * len, to, |rows, to| {
        for (row, to) in rows.zip(to.chunks_exact_mut(outer * len)) {
            pack(
                cpu,
                Matrix::of_rows(&from[row * len..], outer, len, inner * len),
                MatrixMut::new(to, outer, len, len),
            );
        }
        Ok(())
    })
}

/// The weights times the patches.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    x: &[T],
    weight: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (patches, depth, positions) = (Patches::new(cpu, layer, x)?, inputs * window.taps(), window.output_len());
    let multiply = |images: usize, b: Operand<T>, out: &mut [T]| {
        let weights = Matrices::strided(weight, [images, groups, outputs, depth], [0, outputs * depth, depth, 1])?;
        let (extents, shape) = ([outputs, depth, batch / images * positions], [out.len()]);
        let product =
            Product { batches: images * groups, extents, a: Operand::Stored(&weights), b, bias: bias.map(Bias::Rows) };
        product.run(cpu, Out::new(out, &shape)?.erase())
    };
    // Small images leave lanes idle, so where there is arithmetic enough to repay a copy they share one product.
    let idle = positions.next_multiple_of(lanes::<T>(cpu)) - positions;
    if batch > 1 && (idle * depth > 32 * positions || positions <= 32) {
        let mut by_channel = cpu.scratch(out.len())?;
        multiply(1, Operand::Made(&patches), &mut by_channel)?;
        return swap_leading(cpu, &by_channel, [groups * outputs, batch, positions], out);
    }
    if window.taps() == 1 {
        let strides = [groups * inputs * positions, inputs * positions, positions, 1];
        let pixels = Matrices::strided(patches.data(), [batch, groups, inputs, positions], strides)?;
        return multiply(batch, Operand::Stored(&pixels), out);
    }
    multiply(batch, Operand::Made(&patches), out)
}

/// The patches times the output's gradient, summed over all images at once, is the transpose of the weights' gradient.
pub(super) fn weight_grad<T: Real>(cpu: &Cpu, layer: &Layer, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (patches, taps, depth) = (Patches::new(cpu, layer, x)?, inputs * window.taps(), batch * window.output_len());
    let mut by_channel = (batch > 1).then(|| cpu.scratch(grad.len())).transpose()?;
    if let Some(by_channel) = &mut by_channel {
        swap_leading(cpu, grad, [batch, groups * outputs, window.output_len()], by_channel)?;
    }
    let grad = by_channel.as_deref().unwrap_or(grad);
    let grad = Matrices::strided(grad, [1, groups, depth, outputs], [0, outputs * depth, 1, depth])?;
    let (a, b, shape) = (Operand::Made(&patches), Operand::Stored(&grad), [out.len()]);
    let product = Product { batches: groups, extents: [taps, depth, outputs], a, b, bias: None };
    product.run_transposed(cpu, Out::new(out, &shape)?.erase())
}

/// The transposed weights times the output's gradient is that of the patches, which is added to where they were read.
pub(super) fn input_grad<T: Real>(cpu: &Cpu, layer: &Layer, grad: &[T], weight: &[T], out: &mut [T]) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (taps, positions, width, len) = (window.taps(), window.output_len(), window.cols.out, window.input_len());
    if taps == 1 && window.is_staged() {
        let a = Matrices::strided(weight, [batch, groups, inputs, outputs], [0, outputs * inputs, 1, inputs])?;
        let b =
            Matrices::strided(grad, [batch, groups, outputs, len], [groups * outputs * len, outputs * len, len, 1])?;
        let (a, b, shape) = (Operand::Stored(&a), Operand::Stored(&b), [out.len()]);
        let product = Product::<T> { batches: batch * groups, extents: [inputs, outputs, len], a, b, bias: None };
        return product.run(cpu, Out::new(out, &shape)?.erase());
    }
    let blocks = inputs.div_ceil((192 / taps).min((batch * groups * inputs).div_ceil(4)).max(1));
    let (most, band) = (inputs.div_ceil(blocks), (256 / width).clamp(1, window.rows.out));
    let (offsets, staged_len, pitch) = (window.tap_offsets(cpu, most)?, window.staged_len(), window.pitch());
    let (alone, out) = (cpu.clone().with_threads(1), SharedSlice::new(out));
    let cost = (most * taps).saturating_mul(positions).saturating_mul(outputs / 16 + 2);
    cpu.for_each(batch * groups * blocks, cost, |tasks| {
        let mut staged = cpu.scratch::<T>(most * staged_len)?;
        let mut spread = cpu.scratch::<T>((most * taps).saturating_mul(band * width))?;
        for task in tasks {
            let (group, channels) = (task / blocks, share(inputs, 1, blocks, task % blocks));
            let weight = Matrix::of_rows(&weight[group % groups * outputs * inputs * taps..], outputs, inputs * taps, inputs * taps);
            let weight = weight.transposed().rows(channels.start * taps..channels.end * taps);
            staged.fill(T::ZERO);
            for rows in pieces(0..window.rows.out, band) {
                let shape = [channels.len() * taps, rows.len() * width];
                let grad = Matrix::of_rows(&grad[group * outputs * positions + rows.start * width..], outputs, shape[1], positions);
                let spread = &mut spread[..shape[0] * shape[1]];
                gemm(&alone, weight, grad, None, Out::new(spread, &shape)?.erase())?;
                // Neighbouring taps overlap, and a load stalls on a recent store that it partly covers, so a tap
                // comes for all channels before the next.
                vectorize!(cpu, simd => for tap in 0..taps {
                    for tap in (0..channels.len()).map(|channel| channel * taps + tap) {
                        for (i, row) in rows.clone().enumerate() {
                            add_to(simd, &mut staged[offsets[tap] + row * pitch..], &spread[tap * shape[1] + i * width..][..width]);
                        }
                    }
                });
            }
            for (channel, staged) in channels.zip(staged.chunks_exact(staged_len)) {
                let start = (group * inputs + channel) * len;
                // SAFETY: each channel of each image belongs to one task.
                window.unstage(cpu, staged, unsafe { out.part(start..start + len) });
            }
        }
        Ok(())
    })
}
