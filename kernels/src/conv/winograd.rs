//! 3x3 convolutions by Winograd's F(4x4, 3x3): a tile of 16 outputs takes 36 multiplications a channel, not 144.
//!
//! Filters and 6x6 input tiles are evaluated at six points along each axis, multiplied point by point and summed over
//! channels (36 matrix products), and interpolated. Vectors run along channels, so any size of image fills them.

mod points;
mod weight_grad;

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use self::points::*;
pub(super) use self::weight_grad::{suits_weight_grad, weight_grad};
use super::{Layer, window::Axis};
use crate::{
    matmul::{
        lanes::*,
        matrix::*,
        pack::pack,
        tile::{Panels, Start, multiply, panel_width},
    },
    prelude::*,
    simd::*,
};

const POINTS: usize = 36;
/// The input channels that are summed in registers.
const CHUNK: usize = 64;
/// The tiles that are transformed at a time.
const TILES: usize = 64;
/// Transformed filters up to this size are made once and shared. Larger ones would only be read back from memory, so
/// each task makes a piece at a time.
const SHARED_BYTES: usize = 3 << 20;
/// Keeps the 36 matrices of a buffer out of each other's cache sets.
const GAP: usize = 16;

/// Whether this is the method for `layer`.
pub(super) fn suits(layer: &Layer) -> bool {
    let Layer { batch, inputs, outputs, window, .. } = *layer;
    let fits = |axis: Axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1);
    // In multiplications for each pair of channels, with transforms counted at what they take.
    let tiles = (batch * window.rows.out.div_ceil(4) * window.cols.out.div_ceil(4)) as f64;
    let idle = outputs.next_multiple_of(16) as f64 / outputs as f64;
    let cost = tiles * (36.0 * idle + 600.0 / inputs as f64 + 600.0 / outputs as f64) + 250.0;
    fits(window.rows)
        && fits(window.cols)
        && inputs.min(outputs) >= 8
        && cost < 9.0 * (batch * window.output_len()) as f64
}

/// Convolves, with `weight` as that of the reverse layer if `reversed`. Returns whether every output is finite: an
/// infinity or NaN spreads over its whole tile, so another method must then be used.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    x: &[T],
    (weight, reversed): (&[T], bool),
    bias: Option<&[T]>,
    out: &mut [T],
) -> Result<bool> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let tiling @ Tiling { width, chunk, down, across, .. } = Tiling::new(cpu, layer, weight, reversed);
    let (panels, chunks, strips) = (outputs.div_ceil(width), inputs.div_ceil(chunk), batch * down);

    let piece_len = POINTS * tiling.filter_step();

    let mut shared = None;
    if strips * across > TILES && groups * panels * chunks * piece_len * size_of::<T>() <= SHARED_BYTES {
        let all = shared.insert(cpu.scratch::<T>(groups * panels * chunks * piece_len)?);
        cpu.for_rows(groups * panels * chunks, piece_len, &mut all[..], |indices, all| {
            for (index, piece) in indices.zip(all.chunks_exact_mut(piece_len)) {
                tiling.transform_filters(index / chunks / panels, index / chunks % panels, index % chunks, piece)?;
            }
            Ok(())
        })?;
    }

    // A block is some strips, which are rows of tiles. Blocks and panels are independent, so their cut may vary.
    let threads = cpu.threads();
    let blocks = strips.div_ceil((TILES / across).max(1));
    let few = !(groups * blocks).is_multiple_of(threads) && groups * blocks < 8 * threads;
    let panel_parts = if few { threads.min(panels) } else { 1 };
    let blocks = if few { blocks.next_multiple_of(threads / panel_parts).min(strips) } else { blocks };
    let most = strips.div_ceil(blocks);
    let (out, finite) = (SharedSlice::new(out), AtomicBool::new(true));
    let cost = (most * across * inputs).saturating_mul(2 * outputs / panel_parts + 32);
    cpu.for_each(groups * blocks * panel_parts, cost, |tasks| {
        let (tile_step, sum_step) = (most * across * chunk + GAP, most * across * width + GAP);
        let mut tiles = cpu.scratch::<T>(chunks * POINTS * tile_step)?;
        let mut sums = cpu.scratch::<T>(POINTS * sum_step)?;
        let mut own = cpu.scratch::<T>(if shared.is_some() { 0 } else { piece_len })?;
        let mut pixels = tiling.pixels(most)?;
        for task in tasks {
            let (group, block) = (task / panel_parts / blocks, share(strips, 1, blocks, task / panel_parts % blocks));
            let count = block.len() * across;
            for (image, strips, first) in tiling.images(&block) {
                let x = &x[(image * groups + group) * inputs * window.input_len()..];
                tiling.transform_inputs(x, inputs, strips, &mut pixels, &mut tiles[first * chunk..], tile_step);
            }
            for panel in share(panels, 1, panel_parts, task % panel_parts) {
                let channels = panel * width..outputs.min((panel + 1) * width);
                for (index, depth) in pieces(0..inputs, chunk).enumerate() {
                    let filters = match &shared {
                        Some(all) => &all[((group * panels + panel) * chunks + index) * piece_len..],
                        None => tiling.transform_filters(group, panel, index, &mut own).map(|()| &own[..])?,
                    };
                    for point in 0..POINTS {
                        let a =
                            Matrix::of_rows(&tiles[(index * POINTS + point) * tile_step..], count, depth.len(), chunk);
                        let cols = channels.len().next_multiple_of(lanes::<T>(cpu));
                        let b =
                            Panels::of_rows(cpu, &filters[point * tiling.filter_step()..], depth.len(), cols, width);
                        multiply(
                            cpu,
                            a,
                            b,
                            Start::zero_if(index == 0),
                            MatrixMut::new(&mut sums[point * sum_step..], count, cols, width),
                        );
                    }
                }
                let bias = bias.map(|bias| &bias[group * outputs..][channels.clone()]);
                for (image, strips, first) in tiling.images(&block) {
                    let (len, cols) = (window.output_len(), window.cols.out);
                    let rows = (image * groups + group) * outputs + channels.start;
                    let positions = 4 * strips.start * cols..len.min(4 * strips.end * cols);
                    // SAFETY: no other task has these strips of these channels.
                    let out = unsafe {
                        MatrixMut::shared(&out, rows * len + positions.start, channels.len(), positions.len(), len)
                    };
                    if !tiling.interpolate(&sums[first * width..], sum_step, bias, &mut pixels, out) {
                        finite.store(false, Relaxed);
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

#[derive(Clone, Copy)]
struct Tiling<'a, T> {
    cpu: &'a Cpu,
    layer: &'a Layer,
    weight: &'a [T],
    reversed: bool,
    /// The output and input channels of a piece of transformed filters.
    width: usize,
    chunk: usize,
    /// The tiles of an image.
    down: usize,
    across: usize,
}

impl<'a, T: Real> Tiling<'a, T> {
    fn new(cpu: &'a Cpu, layer: &'a Layer, weight: &'a [T], reversed: bool) -> Self {
        let width = panel_width::<T>(cpu).min(layer.outputs.next_multiple_of(lanes::<T>(cpu)));
        let chunk = CHUNK.min(layer.inputs.next_multiple_of(MAX_LANES));
        let (down, across) = (layer.window.rows.out.div_ceil(4), layer.window.cols.out.div_ceil(4));
        Self { cpu, layer, weight, reversed, width, chunk, down, across }
    }

    /// A buffer for the pixels of one vector of channels in up to `strips` strips of an image, and one more pixel.
    fn pixels(&self, strips: usize) -> Result<Scratch<T>> {
        self.cpu.scratch(((4 * strips.min(self.down) + 2) * (4 * self.across + 2) + 1) * MAX_LANES)
    }

    /// From point to point of a piece of transformed filters.
    fn filter_step(&self) -> usize {
        self.chunk * self.width + GAP
    }

    /// Each image that `block` touches, with its strips and the number of its first tile in the block.
    fn images(&self, block: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        (block.start / self.down..block.end.div_ceil(self.down)).map(move |image| {
            let (top, start) = (image * self.down, block.start.max(image * self.down));
            (image, start - top..self.down.min(block.end - top), (start - block.start) * self.across)
        })
    }

    /// Writes `[point][input][output]` for one panel of outputs and one chunk of inputs.
    fn transform_filters(&self, group: usize, panel: usize, chunk: usize, piece: &mut [T]) -> Result<()> {
        let (cpu, width, step, Layer { inputs, outputs, .. }) = (self.cpu, self.width, self.filter_step(), *self.layer);
        let weight = &self.weight[group * outputs * inputs * 9..];
        let (first, count) = (panel * width, width.min(outputs - panel * width));
        let depth = chunk * self.chunk..inputs.min((chunk + 1) * self.chunk);
        let mut taps = cpu.scratch::<T>(self.chunk * 9 * MAX_LANES)?;
        let lanes = lanes::<T>(cpu);
        for cols in pieces(0..count, lanes) {
            let filter = first + cols.start;
            if self.reversed {
                for (input, taps) in depth.clone().zip(taps.chunks_exact_mut(9 * lanes)) {
                    let from = Matrix::of_rows(&weight[(input * outputs + filter) * 9..], cols.len(), 9, 9);
                    pack(cpu, from.transposed(), MatrixMut::new(taps, 9, lanes, lanes));
                }
            } else {
                let from = Matrix::of_rows(
                    &weight[(filter * inputs + depth.start) * 9..],
                    cols.len(),
                    9 * depth.len(),
                    9 * inputs,
                );
                pack(cpu, from.transposed(), MatrixMut::new(&mut taps, 9 * depth.len(), lanes, lanes));
            }
            vectorize!(cpu, simd => for input in 0..depth.len() {
                let lanes = lanes_of::<T, _>(simd);
                let (taps, mut to) = (&taps[input * 9 * lanes..][..9 * lanes], Spaced::new(simd, &mut piece[input * width + cols.start..], step));
                both_axes(
                    splat(simd, T::ZERO),
                    #[inline(always)] |i, j| get(simd, taps, lanes * if self.reversed { 8 - 3 * i - j } else { 3 * i + j }),
                    #[inline(always)] |taps| evaluate_filter::<T, _>(simd, taps),
                    #[inline(always)] |i, j, value| to.set(6 * i + j, value),
                );
            });
        }
        Ok(())
    }

    /// Writes `[chunk][point][tile][input]` for some strips of `inputs` channels of `x`, with points `step` apart.
    fn transform_inputs(
        &self,
        x: &[T],
        inputs: usize,
        strips: Range<usize>,
        pixels: &mut [T],
        tiles: &mut [T],
        step: usize,
    ) {
        let (cpu, lanes, Layer { window, .. }) = (self.cpu, lanes::<T>(self.cpu), *self.layer);
        let inside = |axis: Axis, start: usize, end: usize| {
            let clamp = |position: usize| (position as isize - axis.before).clamp(0, axis.size as isize) as usize;
            clamp(start)..clamp(end)
        };
        let (rows, cols) =
            (inside(window.rows, 4 * strips.start, 4 * strips.end + 2), inside(window.cols, 0, 4 * self.across + 2));
        let (len, size, count) = (window.input_len(), window.cols.size, rows.len() * cols.len());
        // Positions in the padding all read one pixel of zeros, which comes after the others.
        let place = |axis: Axis, inside: &Range<usize>, position: usize, pitch: usize| {
            let index = position.wrapping_sub(axis.before as usize).wrapping_sub(inside.start);
            if index < inside.len() { index * pitch } else { count * lanes }
        };
        pixels[count * lanes..][..lanes].fill(T::ZERO);
        for channels in pieces(0..inputs, lanes) {
            let all = Matrix::of_rows(&x[channels.start * len..], channels.len(), len, len).transposed();
            let run = if cols.len() == size { rows.len() } else { 1 };
            for part in pieces(rows.clone(), run) {
                let from = all.rows(part.start * size + cols.start..(part.end - 1) * size + cols.end);
                let to = &mut pixels[(part.start - rows.start) * cols.len() * lanes..];
                pack(cpu, from, MatrixMut::new(to, part.len() * cols.len(), lanes, lanes));
            }
            let tiles = &mut tiles[channels.start / self.chunk * POINTS * step + channels.start % self.chunk..];
            vectorize!(cpu, simd => for (index, strip) in strips.clone().enumerate() {
                let pixels = &pixels[..(count + 1) * lanes_of::<T, _>(simd)];
                let last = pixels.len() - lanes_of::<T, _>(simd);
                let down: [usize; 6] = std::array::from_fn(|i| place(window.rows, &rows, 4 * strip + i, cols.len() * lanes));
                for tile in 0..self.across {
                    let mut across = [0; 6];
                    for (j, across) in across.iter_mut().enumerate() {
                        *across = place(window.cols, &cols, 4 * tile + j, lanes);
                    }
                    let mut to = Spaced::new(simd, &mut tiles[(index * self.across + tile) * self.chunk..], step);
                    both_axes(
                        splat(simd, T::ZERO),
                        // SAFETY: `last` is where the last vector of `pixels` starts.
                        #[inline(always)] |i, j| unsafe { load(simd, pixels.as_ptr().add(last.min(down[i] + across[j]))) },
                        #[inline(always)] |values| evaluate_input::<T, _>(simd, values),
                        #[inline(always)] |i, j, value| to.set(6 * i + j, value),
                    );
                }
            });
        }
    }

    /// Turns `[point][tile][output]`, with points `step` apart, into `out`: some whole rows of each channel. Returns
    /// whether they are finite.
    fn interpolate(
        &self,
        sums: &[T],
        step: usize,
        bias: Option<&[T]>,
        pixels: &mut [T],
        mut out: MatrixMut<T>,
    ) -> bool {
        let (cpu, lanes, [channels, count], width) =
            (self.cpu, lanes::<T>(self.cpu), out.shape(), self.layer.window.cols.out);
        let (height, mut finite) = (count / width, true);
        for channels in pieces(0..channels, lanes) {
            finite &= vectorize!(cpu, simd => {
                let (lanes, zero) = (lanes_of::<T, _>(simd), splat(simd, T::ZERO));
                let (bias, mut poison) = (get_part(simd, bias.map_or(&[], |bias| &bias[channels.clone()])), zero);
                for (strip, rows) in pieces(0..height, 4).enumerate() {
                    for (tile, cols) in pieces(0..width, 4).enumerate() {
                        let from = &sums[(strip * self.across + tile) * self.width + channels.start..][..(POINTS - 1) * step + lanes];
                        let mut total = zero;
                        both_axes(
                            zero,
                            // SAFETY: `from` reaches a vector past the last point.
                            #[inline(always)] |i, j| unsafe { load(simd, from.as_ptr().add((6 * i + j) * step)) },
                            #[inline(always)] |products| interpolate::<T, _>(simd, products),
                            #[inline(always)] |i, j, value| if i < rows.len() && j < cols.len() {
                                total += value;
                                set(simd, pixels, ((rows.start + i) * width + cols.start + j) * lanes, value + bias);
                            },
                        );
                        poison = total.mul_add(zero, poison);
                    }
                }
                poison.reduce_sum() == T::ZERO
            });
            pack(cpu, Matrix::of_rows(pixels, count, channels.len(), lanes).transposed(), out.rows(channels));
        }
        finite
    }
}

/// A vector for each point, at even steps in a slice.
struct Spaced<'a, T, S> {
    simd: S,
    data: &'a mut [T],
    step: usize,
}

impl<'a, T: Real, S: Simd> Spaced<'a, T, S> {
    #[inline(always)]
    fn new(simd: S, data: &'a mut [T], step: usize) -> Self {
        Self { simd, data: &mut data[..(POINTS - 1) * step + lanes_of::<T, S>(simd)], step }
    }

    #[inline(always)]
    fn set(&mut self, point: usize, value: Vector<T, S>) {
        assert!(point < POINTS);
        // SAFETY: the slice reaches a vector past the last point.
        unsafe { store(self.simd, self.data.as_mut_ptr().add(point * self.step), value) }
    }
}
