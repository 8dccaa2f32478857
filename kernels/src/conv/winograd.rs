//! 3x3 convolutions by Winograd's F(4x4, 3x3): a tile of 16 outputs takes 36 multiplications a channel, not 144.
//! F(2x2, 5x5) takes the same 36 for 4 outputs, not 100. With a dilation, a tile's pixels are that far apart.
//!
//! Filters and 6x6 input tiles are evaluated at six points along each axis, multiplied point by point and summed over
//! channels (36 matrix products), and interpolated. Vectors run along channels, so any size of image fills them.

mod points;
mod weight_grad;

use std::{
    marker::PhantomData,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use self::points::*;
pub(super) use self::weight_grad::{suits_weight_grad, weight_grad};
use super::{
    Layer,
    pieces::Pieces,
    window::{Axis, Window},
};
use crate::{
    matmul::{
        Epilogue,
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
/// The same for those that a weight keeps. They are four times its size, and more would come from memory hardly faster
/// than they are made.
const KEPT_BYTES: usize = 16 << 20;
/// Keeps the 36 matrices of a buffer out of each other's cache sets.
const GAP: usize = 16;

/// Whether this is the method for `layer`. With `pairs`, the other methods multiply twice as fast.
pub(super) fn suits(layer: &Layer, pairs: bool) -> bool {
    let Layer { batch, inputs, outputs, window, .. } = *layer;
    let fits = |axis: Axis| (axis.taps, axis.stride) == (window.rows.taps, 1) && axis.dilation <= axis.out;
    if !(matches!(window.rows.taps, 3 | 5) && fits(window.rows) && fits(window.cols) && inputs.min(outputs) >= 8) {
        return false;
    }
    // In multiplications for each pair of channels, with transforms counted at what they take.
    let count = |axis: Axis| axis.out.div_ceil(reach(axis)) * axis.dilation;
    let tiles = batch as f64 * count(window.rows) as f64 * count(window.cols) as f64;
    let idle = outputs.next_multiple_of(16) as f64 / outputs as f64;
    let cost = tiles * (36.0 * idle + 600.0 / inputs as f64 + 600.0 / outputs as f64) + 400.0;
    cost * if pairs { 2.0 } else { 1.0 } < window.taps() as f64 * (batch * window.output_len()) as f64
}

/// The outputs along `axis` that one tile of each phase of the dilation give together.
#[inline(always)]
fn reach(axis: Axis) -> usize {
    (7 - axis.taps) * axis.dilation
}

/// The padded inputs along `axis` that so many [reaches](reach) read.
fn read_by(axis: Axis, reaches: usize) -> usize {
    reaches * reach(axis) + (axis.taps - 1) * axis.dilation
}

/// The first output of each tile in these [reaches](reach) of `axis`.
#[inline(always)]
fn origins(axis: Axis, reaches: Range<usize>) -> impl Iterator<Item = usize> {
    reaches.flat_map(move |index| index * reach(axis)..index * reach(axis) + axis.dilation)
}

/// Convolves, with the contiguous `weight` as that of the reverse layer if `reversed`. Returns whether every output is finite: an
/// infinity or NaN spreads over its whole tile, so another method must then be used.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    x: &[T],
    (weight, reversed): (AnyView, bool),
    bias: Option<&[T]>,
    out: &mut [T],
    then: Option<&Epilogue>,
) -> Result<bool> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let tiling @ Tiling { width, chunk, down, across, .. } = Tiling::<T>::new(cpu, layer);
    let (panels, chunks, strips) = (outputs.div_ceil(width), inputs.div_ceil(chunk), batch * down);

    let counts @ [count, piece_len] = [groups * panels * chunks, POINTS * tiling.filter_step()];
    let (bytes, taps) = (count.saturating_mul(piece_len * size_of::<T>()), window.taps());
    let filters = Matrix::flat(weight, if reversed { taps } else { inputs * taps });
    let make = |index: usize, piece: &mut [T]| tiling.transform_filters((filters, reversed), index, piece);
    let key = [filters.key(), [groups, inputs, outputs, reversed.into(), lanes::<T>(cpu)]];
    let forms = weight.forms().filter(|_| bytes <= KEPT_BYTES);
    let shared = strips * across > TILES && bytes <= SHARED_BYTES;
    let all_filters = Pieces::new(cpu, forms, ("winograd", key.as_flattened()), counts, shared, &make)?;
    let ahead = if all_filters.are_stored() { tiling.filter_step() } else { 0 };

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
        let mut spare = all_filters.spare(cpu)?;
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
                    let filters = all_filters.get((group * panels + panel) * chunks + index, &mut spare)?;
                    for point in 0..POINTS {
                        let a =
                            Matrix::of_rows(&tiles[(index * POINTS + point) * tile_step..], count, depth.len(), chunk);
                        let cols = channels.len().next_multiple_of(lanes::<T>(cpu));
                        let b =
                            Panels::of_rows(cpu, &filters[point * tiling.filter_step()..], depth.len(), cols, width);
                        multiply(
                            cpu,
                            a,
                            b.fetching(ahead),
                            Start::zero_if(index == 0),
                            MatrixMut::new(&mut sums[point * sum_step..], count, cols, width),
                        );
                    }
                }
                let bias = bias.map(|bias| &bias[group * outputs..][channels.clone()]);
                for (image, strips, first) in tiling.images(&block) {
                    let (len, strip_len) = (window.output_len(), reach(window.rows) * window.cols.out);
                    let rows = (image * groups + group) * outputs + channels.start;
                    let positions = strips.start * strip_len..len.min(strips.end * strip_len);
                    // SAFETY: no other task has these strips of these channels.
                    let out = unsafe {
                        MatrixMut::shared(&out, rows * len + positions.start, channels.len(), positions.len(), len)
                    };
                    if !tiling.interpolate(&sums[first * width..], sum_step, bias, &mut pixels, out, then)? {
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
    /// The output and input channels of a piece of transformed filters.
    width: usize,
    chunk: usize,
    /// The strips of an image, and the tiles of a strip.
    down: usize,
    across: usize,
    /// The [reaches](reach) of a row of the output.
    reaches: usize,
    elements: PhantomData<T>,
}

impl<'a, T: Real> Tiling<'a, T> {
    fn new(cpu: &'a Cpu, layer: &'a Layer) -> Self {
        let width = panel_width::<T>(cpu).min(layer.outputs.next_multiple_of(lanes::<T>(cpu)));
        let chunk = CHUNK.min(layer.inputs.next_multiple_of(MAX_LANES));
        let Window { rows, cols } = layer.window;
        let [down, reaches] = [rows, cols].map(|axis| axis.out.div_ceil(reach(axis)));
        let across = rows.dilation * reaches * cols.dilation;
        Self { cpu, layer, width, chunk, down, across, reaches, elements: PhantomData }
    }

    /// A buffer for the pixels of one vector of channels in up to `strips` strips of an image, and one more pixel.
    fn pixels(&self, strips: usize) -> Result<Scratch<T>> {
        let Window { rows, cols } = self.layer.window;
        self.cpu.scratch((read_by(rows, strips.min(self.down)) * read_by(cols, self.reaches) + 1) * MAX_LANES)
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

    /// Writes `[point][input][output]` for one chunk of inputs of one panel of one group. `filters` has a row for each
    /// filter; or if `reversed`, for each pair of channels.
    fn transform_filters(&self, (filters, reversed): (Matrix, bool), index: usize, piece: &mut [T]) -> Result<()> {
        let (cpu, width, step, Layer { inputs, outputs, window, .. }) =
            (self.cpu, self.width, self.filter_step(), *self.layer);
        let (chunks, panels, lanes, area) =
            (inputs.div_ceil(self.chunk), outputs.div_ceil(width), lanes::<T>(cpu), window.taps());
        let (group, first) = (index / chunks / panels, index / chunks % panels * width);
        let depth = index % chunks * self.chunk..inputs.min((index % chunks + 1) * self.chunk);
        let mut taps = cpu.scratch::<T>(self.chunk * area * lanes)?;
        for cols in pieces(0..width.min(outputs - first), lanes) {
            let rows = |before: usize| before * outputs + first + cols.start..before * outputs + first + cols.end;
            if reversed {
                for (input, taps) in depth.clone().zip(taps.chunks_exact_mut(area * lanes)) {
                    let from = filters.rows(rows(group * inputs + input));
                    pack(cpu, from.transposed(), MatrixMut::new(taps, area, lanes, lanes));
                }
            } else {
                let from = filters.block(rows(group), depth.start * area..depth.end * area);
                pack(cpu, from.transposed(), MatrixMut::new(&mut taps, area * depth.len(), lanes, lanes));
            }
            vectorize!(cpu, simd => for input in 0..depth.len() {
                let (taps, to) = (&taps[input * area * lanes..], Spaced::new(simd, &mut piece[input * width + cols.start..], step));
                if area == 9 { to.evaluate::<3>(taps, reversed) } else { to.evaluate::<5>(taps, reversed) }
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
        let (rows, cols) = (
            inside(window.rows, strips.start * reach(window.rows), read_by(window.rows, strips.end)),
            inside(window.cols, 0, read_by(window.cols, self.reaches)),
        );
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
            vectorize!(cpu, simd => for (index, top) in origins(window.rows, strips.clone()).enumerate() {
                let pixels = &pixels[..(count + 1) * lanes_of::<T, _>(simd)];
                let last = pixels.len() - lanes_of::<T, _>(simd);
                let down: [usize; 6] = std::array::from_fn(|i| place(window.rows, &rows, top + i * window.rows.dilation, cols.len() * lanes));
                for (tile, left) in origins(window.cols, 0..self.reaches).enumerate() {
                    let mut across = [0; 6];
                    for (j, across) in across.iter_mut().enumerate() {
                        *across = place(window.cols, &cols, left + j * window.cols.dilation, lanes);
                    }
                    let mut to = Spaced::new(simd, &mut tiles[(index * self.reaches * window.cols.dilation + tile) * self.chunk..], step);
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
        then: Option<&Epilogue>,
    ) -> Result<bool> {
        let (cpu, lanes, [channels, count], zeros) =
            (self.cpu, lanes::<T>(self.cpu), out.shape(), [T::ZERO; MAX_LANES]);
        for channels in pieces(0..channels, lanes) {
            let (sums, pixels) = (&sums[channels.start..], &mut pixels[..count * lanes]);
            let bias = bias.map_or(&zeros[..], |bias| &bias[channels.clone()]);
            let finite = match self.layer.window.rows.taps {
                3 => vectorize!(cpu, simd => self.interpolate_tiles::<_, 4>(simd, sums, step, bias, pixels)),
                _ => vectorize!(cpu, simd => self.interpolate_tiles::<_, 2>(simd, sums, step, bias, pixels)),
            };
            if !finite {
                return Ok(false);
            }
            pack(cpu, Matrix::of_rows(pixels, count, channels.len(), lanes).transposed(), out.rows(channels.clone()));
            Epilogue::finish(then, cpu, out.rows(channels))?;
        }
        Ok(true)
    }

    /// Fills `pixels`, whole rows of one vector of channels, from tiles of `M` by `M`. Returns whether they are finite.
    #[inline(always)]
    fn interpolate_tiles<S: Simd, const M: usize>(
        &self,
        simd: S,
        sums: &[T],
        step: usize,
        bias: &[T],
        pixels: &mut [T],
    ) -> bool {
        let (Window { rows, cols }, lanes, zero) = (self.layer.window, lanes_of::<T, S>(simd), splat(simd, T::ZERO));
        let (height, width) = (pixels.len() / lanes / cols.out, cols.out);
        let (bias, mut poison, mut tile) = (get_part(simd, bias), zero, 0);
        for top in origins(rows, 0..height.div_ceil(reach(rows))) {
            for left in origins(cols, 0..self.reaches) {
                let (from, mut total) = (&sums[tile * self.width..][..(POINTS - 1) * step + lanes], zero);
                both_axes(
                    zero,
                    // SAFETY: `from` reaches a vector past the last point.
                    #[inline(always)]
                    |i, j| unsafe { load(simd, from.as_ptr().add((6 * i + j) * step)) },
                    #[inline(always)]
                    |products| interpolate::<T, S, M>(simd, products),
                    #[inline(always)]
                    |i, j, value| {
                        let (row, col) = (top + i * rows.dilation, left + j * cols.dilation);
                        if row < height && col < width {
                            total += value;
                            set(simd, pixels, (row * width + col) * lanes, value + bias);
                        }
                    },
                );
                (poison, tile) = (total.mul_add(zero, poison), tile + 1);
            }
        }
        poison.reduce_sum() == T::ZERO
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

    /// Sets each point from the filter of `N` by `N` vectors at the start of `taps`.
    #[inline(always)]
    fn evaluate<const N: usize>(mut self, taps: &[T], reversed: bool) {
        let (simd, lanes) = (self.simd, lanes_of::<T, S>(self.simd));
        let taps = &taps[..N * N * lanes];
        both_axes(
            splat(simd, T::ZERO),
            #[inline(always)]
            |i, j| get(simd, taps, lanes * if reversed { N * N - 1 - N * i - j } else { N * i + j }),
            #[inline(always)]
            |taps| evaluate_filter::<T, S, N>(simd, taps),
            #[inline(always)]
            |i, j, value| self.set(6 * i + j, value),
        );
    }

    #[inline(always)]
    fn set(&mut self, point: usize, value: Vector<T, S>) {
        assert!(point < POINTS);
        // SAFETY: the slice reaches a vector past the last point.
        unsafe { store(self.simd, self.data.as_mut_ptr().add(point * self.step), value) }
    }
}
