//! Convolutions as products with the matrix of patches, which has a row for each tap of each input channel and a
//! column for each output position. That matrix is only ever made a block at a time.

use std::ops::Range;

use super::{
    Layer,
    window::{Window, add_part},
};
use crate::{
    matmul::{
        Bias, Epilogue, gemm,
        lanes::*,
        matrix::*,
        pack::pack,
        product::{Operand, Product, Source, sum_copies},
    },
    prelude::*,
};

/// The positions whose patches are made together: enough for a wide product, and so few that they stay in the cache.
const RUN: usize = 768;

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
        let staged = window.staged(cpu, input, channels)?;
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

/// The output's gradient as `[channel][image][position]`, if that is `wanted`.
fn by_channel<T: Real>(cpu: &Cpu, layer: &Layer, grad: &[T], wanted: bool) -> Result<Option<Scratch<T>>> {
    let mut swapped = wanted.then(|| cpu.scratch(grad.len())).transpose()?;
    if let Some(swapped) = &mut swapped {
        swap_leading(cpu, grad, [layer.batch, layer.groups * layer.outputs, layer.window.output_len()], swapped)?;
    }
    Ok(swapped)
}

/// The most images in a run, if the batch is cut evenly into runs of up to `positions` outputs a channel.
fn images_at_once(layer: &Layer, positions: usize) -> usize {
    layer.batch.div_ceil(layer.batch.div_ceil((positions / layer.window.output_len()).max(1)))
}

/// Calls `task` with each run of images. Threads take whole runs if those come out even, and otherwise share each.
pub(super) fn runs_of_images(
    cpu: &Cpu,
    layer: &Layer,
    task: impl Fn(&Cpu, Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let (images, threads) = (images_at_once(layer, RUN), cpu.threads());
    let count = layer.batch.div_ceil(images);
    let run = |cpu: &Cpu, index: usize| task(cpu, index * images..layer.batch.min((index + 1) * images));
    let (apart, alone) = (count - count % threads, cpu.clone().with_threads(1));
    let filters = layer.groups * layer.outputs * layer.inputs * layer.window.taps();
    let cost = (images * layer.window.output_len()).saturating_mul(filters / 16 + 1);
    cpu.for_each(apart, cost, |mut indices| indices.try_for_each(|index| run(&alone, index)))?;
    (apart..count).try_for_each(|index| run(cpu, index))
}

/// [`runs_of_images`], where `task` gets each as a layer of its own, its first image and its `len` elements of `out`.
fn each_run<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    (out, len): (&mut [T], usize),
    task: impl Fn(&Cpu, &Layer, usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let (most, total, out) = (images_at_once(layer, RUN), out.len(), SharedSlice::new(out));
    runs_of_images(cpu, layer, |cpu, images| {
        let (part, start) = (Layer { batch: images.len(), ..*layer }, images.start / most * len);
        // SAFETY: each run is taken once.
        task(cpu, &part, images.start, unsafe { out.part(start..total.min(start + len)) })
    })
}

/// Whether the patches are the pixels themselves, and so many that [`pointwise`] fills its lanes.
pub(super) fn is_pointwise(layer: &Layer) -> bool {
    layer.window.taps() == 1 && layer.window.is_staged() && layer.window.output_len() >= 128
}

/// [`forward`] as plain products, in which a half type is neither widened nor rounded in a pass of its own. `x` and
/// `weight` are contiguous.
pub(super) fn pointwise<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    [x, weight]: [AnyView; 2],
    bias: Option<&[T]>,
    out: AnyOut,
    then: Option<&Epilogue>,
) -> Result<()> {
    let (Layer { batch, groups, inputs, outputs, .. }, positions) = (*layer, layer.window.output_len());
    let filters = Matrices::reshaped(weight, [1, groups, outputs, inputs], batch)?;
    let pixels = Matrices::reshaped(x, [batch, groups, inputs, positions], batch)?;
    let (a, b, extents) = (Operand::Stored(&filters), Operand::Stored(&pixels), [outputs, inputs, positions]);
    Product { batches: batch * groups, extents, a, b, bias: bias.map(Bias::Rows) }.run_then(cpu, out, then)
}

/// The weights times the patches.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    [x, weight]: [&[T]; 2],
    bias: Option<&[T]>,
    out: &mut [T],
    then: Option<&Epilogue>,
) -> Result<()> {
    let (input_len, output_len) = (x.len() / layer.batch, out.len() / layer.batch);
    each_run(cpu, layer, (out, images_at_once(layer, RUN) * output_len), |cpu, layer, first, out| {
        forward_run(cpu, layer, [&x[first * input_len..], weight], bias, out, then)
    })
}

fn forward_run<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    [x, weight]: [&[T]; 2],
    bias: Option<&[T]>,
    out: &mut [T],
    then: Option<&Epilogue>,
) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (patches, depth, positions) = (Patches::new(cpu, layer, x)?, inputs * window.taps(), window.output_len());
    let multiply = |images: usize, b: Operand<T>, out: &mut [T], then| {
        let weights = Matrices::strided(weight, [images, groups, outputs, depth], [0, outputs * depth, depth, 1])?;
        let (extents, shape) = ([outputs, depth, batch / images * positions], [out.len()]);
        let product =
            Product { batches: images * groups, extents, a: Operand::Stored(&weights), b, bias: bias.map(Bias::Rows) };
        product.run_then(cpu, Out::new(out, &shape)?.erase(), then)
    };
    // Small images leave lanes idle, so where there is arithmetic enough to repay a copy they share one product.
    let idle = positions.next_multiple_of(lanes::<T>(cpu)) - positions;
    if batch > 1 && (idle * depth > 32 * positions || positions <= 32) {
        let mut by_channel = cpu.scratch(out.len())?;
        multiply(1, Operand::Made(&patches), &mut by_channel, None)?;
        return Epilogue::after(then, cpu, Out::new(out, &[by_channel.len()])?.erase(), |out| {
            swap_leading(cpu, &by_channel, [groups * outputs, batch, positions], &mut out.typed()?)
        });
    }
    if window.taps() == 1 {
        let strides = [groups * inputs * positions, inputs * positions, positions, 1];
        let pixels = Matrices::strided(patches.data(), [batch, groups, inputs, positions], strides)?;
        return multiply(batch, Operand::Stored(&pixels), out, then);
    }
    multiply(batch, Operand::Made(&patches), out, then)
}

/// The patches times the output's gradient is the transpose of the weights' gradient.
pub(super) fn weight_grad<T: Real>(cpu: &Cpu, layer: &Layer, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
    let (input_len, output_len, shape) = (x.len() / layer.batch, grad.len() / layer.batch, [out.len()]);
    let runs = layer.batch.div_ceil(images_at_once(layer, RUN));
    if runs == 1 {
        return weight_grad_run(cpu, layer, x, grad, out);
    }
    let mut copies = cpu.scratch(out.len().saturating_mul(runs))?;
    each_run(cpu, layer, (&mut copies, out.len()), |cpu, layer, first, out| {
        weight_grad_run(
            cpu,
            layer,
            &x[first * input_len..],
            &grad[first * output_len..][..layer.batch * output_len],
            out,
        )
    })?;
    sum_copies(cpu, &copies, Out::new(out, &shape)?.erase())
}

fn weight_grad_run<T: Real>(cpu: &Cpu, layer: &Layer, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (patches, taps, depth) = (Patches::new(cpu, layer, x)?, inputs * window.taps(), batch * window.output_len());
    let by_channel = by_channel(cpu, layer, grad, batch > 1)?;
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
    // Small images go side by side, so that they fill the lanes.
    let (images, band) = (images_at_once(layer, 256), (256 / width).clamp(1, window.rows.out));
    let (by_channel, runs) = (by_channel(cpu, layer, grad, images > 1)?, batch.div_ceil(images));
    let (image_step, channel_step) =
        if images > 1 { (positions, batch * positions) } else { (groups * outputs * positions, positions) };
    let blocks = inputs.div_ceil((384 / taps).min((runs * groups * inputs).div_ceil(4)).max(1));
    let (most, grad) = (inputs.div_ceil(blocks), by_channel.as_deref().unwrap_or(grad));
    let (offsets, staged_len, pitch) =
        (window.tap_offsets(cpu, most)?, most.saturating_mul(window.staged_len()), window.pitch());
    let (alone, out) = (cpu.clone().with_threads(1), SharedSlice::new(out));
    let cost = (most * taps).saturating_mul(images * positions).saturating_mul(outputs / 16 + 2);
    cpu.for_each(runs * groups * blocks, cost, |tasks| {
        let mut staged = cpu.scratch::<T>(staged_len.saturating_mul(images))?;
        let mut spread = cpu.scratch::<T>((most * taps).saturating_mul(images * band * width))?;
        for task in tasks {
            let (group, channels) = (task / blocks % groups, share(inputs, 1, blocks, task % blocks));
            let images = share(batch, 1, runs, task / blocks / groups);
            let weight =
                Matrix::of_rows(&weight[group * outputs * inputs * taps..], outputs, inputs * taps, inputs * taps);
            let weight = weight.transposed().rows(channels.start * taps..channels.end * taps);
            let grad = &grad[images.start * image_step + group * outputs * channel_step..];
            staged.fill(T::ZERO);
            for rows in pieces(0..window.rows.out, band) {
                let shape = [channels.len() * taps, images.len() * rows.len() * width];
                let (grad, spread) = (
                    Matrix::of_rows(&grad[rows.start * width..], outputs, shape[1], channel_step),
                    &mut spread[..shape[0] * shape[1]],
                );
                gemm(&alone, weight, grad, None, Out::new(spread, &shape)?.erase())?;
                for (image, staged) in staged.chunks_exact_mut(staged_len).take(images.len()).enumerate() {
                    let (spread, staged) = (&spread[image * positions..], &mut staged[rows.start * pitch..]);
                    add_patches(cpu, &window, (spread, shape[1]), rows.len(), &offsets[..shape[0]], staged);
                }
            }
            for (image, staged) in images.zip(staged.chunks_exact(staged_len)) {
                let first = (image * groups + group) * inputs;
                // SAFETY: each channel of each image belongs to one task.
                window.unstage(cpu, staged, unsafe {
                    out.part((first + channels.start) * len..(first + channels.end) * len)
                });
            }
        }
        Ok(())
    })
}

/// Adds `rows` rows of outputs from each row of `patches`, which are `step` apart, to where its tap reads `staged`.
fn add_patches<T: Real>(
    cpu: &Cpu,
    window: &Window,
    (patches, step): (&[T], usize),
    rows: usize,
    offsets: &[usize],
    staged: &mut [T],
) {
    let (taps, width, pitch) = (window.taps(), window.cols.out, window.pitch());
    // Neighbouring taps, rows and columns overlap, and a load stalls on a recent store that it partly covers, so
    // channels are the innermost loop where rows are short.
    let (channels, channel_len) = (offsets.len() / taps, window.staged_len());
    vectorize!(cpu, simd => for (tap, &offset) in offsets[..taps].iter().enumerate() {
        for cols in pieces(0..width, lanes_of::<T, _>(simd)) {
            let (from, to) = (&patches[tap * step + cols.start..], &mut staged[offset + cols.start..]);
            let mut axes = [(channels, taps * step, channel_len), (rows, width, pitch)];
            if pitch < lanes_of::<T, _>(simd) {
                axes.reverse();
            }
            let [(outer, from_outer, to_outer), (inner, from_inner, to_inner)] = axes;
            for i in 0..outer {
                let to = MatrixMut::new(&mut to[i * to_outer..], inner, cols.len(), to_inner).into_rows();
                for (from, to) in runs(&from[i * from_outer..], inner, cols.len(), from_inner).zip(to) {
                    add_part(simd, to, get_part(simd, from));
                }
            }
        }
    });
}
