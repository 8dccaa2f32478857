//! Convolutions whose vectors run along the filters. The patches are the left operand, whose elements are broadcast one
//! at a time, so they are read from the padded image where it lies, and no size of image leaves a lane idle.

use super::{Layer, patches::runs_of_images, pieces::Pieces, window::Padded};
use crate::{
    driver::copy::Packed,
    matmul::{
        Bias, Epilogue,
        lanes::*,
        matrix::*,
        pack::pack,
        pairs::{self, pack_pairs},
        sink::Sink,
        tile::{Indexed, Panels, Start, TILE_ROWS, multiply, panel_width},
    },
    prelude::*,
};

/// The most terms that are summed in registers, unless one channel has more.
const DEPTH: usize = 512;
/// The most positions whose sums are held at a time.
const BLOCK: usize = 256;

/// Whether neighbouring channels of `dtype` are multiplied in pairs.
pub(super) fn has_pairs(cpu: &Cpu, layer: &Layer, dtype: DType) -> bool {
    dtype == DType::BFloat16 && layer.inputs > 1 && pairs::available(cpu)
}

/// The padded image, if this is the method for `layer`.
pub(super) fn suits(cpu: &Cpu, layer: &Layer, dtype: DType) -> Option<Padded> {
    let Layer { inputs, outputs, window, .. } = *layer;
    let (lanes, least) = (lanes::<f32>(cpu), if has_pairs(cpu, layer, dtype) { 16 } else { 32 });
    // The sums are transposed at the end, which only a long sum repays.
    let pays = 2 * outputs > lanes.max(8) && inputs * window.taps() >= least;
    // A single tap reads a cache line for each term, which takes a small image and a wide tile.
    let is_near = window.taps() > 1 || window.input_len() <= 1024 && window.output_len() < 256 && lanes == MAX_LANES;
    window.padded().filter(|_| pays && is_near)
}

/// How the filters are cut into pieces. A word is a channel, or a pair of them.
#[derive(Clone, Copy)]
struct Cut<'a> {
    layer: &'a Layer,
    pairs: bool,
    /// The words of a group, and of a piece.
    words: usize,
    chunk: usize,
    chunks: usize,
    /// The filters of a piece.
    width: usize,
    panels: usize,
}

/// `weight` is contiguous.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    (layer, padded): (&Layer, &Padded),
    [x, weight]: [AnyView; 2],
    bias: Option<&[T]>,
    out: AnyOut,
    then: Option<&Epilogue>,
) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (cut, taps, positions) =
        (Cut::new::<T>(cpu, layer, has_pairs(cpu, layer, x.dtype())), window.taps(), window.output_len());
    let Cut { pairs, words, chunk, chunks, width, panels, .. } = cut;
    let (filters, piece_len) = (Matrix::flat(weight, inputs * taps), chunk * taps * width);
    let make = |index: usize, piece: &mut [T]| cut.pack_filters(cpu, filters, index, piece);
    let key = [filters.key(), [groups, taps, words, width, lanes::<T>(cpu)]];
    let (key, counts) = (("direct", key.as_flattened()), [groups * panels * chunks, piece_len]);
    let all_filters = Pieces::new(cpu, weight.forms(), key, counts, batch * positions > BLOCK, &make)?;
    let ahead = if all_filters.are_stored() { piece_len } else { 0 };

    let x = if pairs { Packed::Copied(paired::<T>(cpu, layer, x)?) } else { packed::<T>(cpu, x)? };
    let (sink, offsets) = (Sink::<T>::new(out, positions, then)?, padded.tap_offsets(cpu, chunk, 1)?);
    let group_len = words * padded.len();
    runs_of_images(cpu, layer, |cpu, images| {
        let x = &x[images.start * groups * words * window.input_len()..];
        let staged = padded.staging.staged(cpu, x, images.len() * groups * words)?;
        let (x, count) = (staged.as_deref().unwrap_or(x), images.len() * positions);
        let starts = padded.position_offsets(cpu, images.len(), groups * group_len, 1)?;

        // Neighbouring tasks share the larger operand, so that it comes from memory once, and to one thread. If that is
        // the images, each thread gets those that it has just staged.
        let (all_panels, by_panel) = (groups * panels, outputs * taps > images.len() * padded.len());
        let (mut blocks, threads) = (count.div_ceil(BLOCK), cpu.threads());
        if !by_panel {
            blocks = blocks.max(threads.min(count / (8 * TILE_ROWS)));
        }
        if all_panels * blocks < 8 * threads {
            let even = (blocks..).find(|blocks| (all_panels * blocks).is_multiple_of(threads));
            blocks = even.unwrap_or(blocks).min(count.div_ceil(TILE_ROWS));
        }
        let most = count.div_ceil(blocks) + TILE_ROWS;
        cpu.for_each(all_panels * blocks, (most * width).saturating_mul(words * taps / 16 + 2), |tasks| {
            let (mut sums, mut spare) = (cpu.scratch::<T>(most * width)?, all_filters.spare(cpu)?);
            for task in tasks {
                let (panel, block) =
                    if by_panel { (task / blocks, task % blocks) } else { (task % all_panels, task / all_panels) };
                let block = share(count, TILE_ROWS, blocks, block);
                let (group, first) = (panel / panels, panel % panels * width);
                let channels = group * outputs + first..group * outputs + outputs.min(first + width);
                for (index, own) in pieces(0..words, chunk).enumerate() {
                    let (x, depth) = (&x[group * group_len + own.start * padded.len()..], own.len() * taps);
                    let b = Panels::of_rows(
                        cpu,
                        all_filters.get(panel * chunks + index, &mut spare)?,
                        depth,
                        channels.len(),
                        width,
                    );
                    let start = match bias {
                        Some(bias) if index == 0 => Start::Bias(Bias::Columns(&bias[channels.clone()])),
                        _ => Start::zero_if(index == 0),
                    };
                    let a = Indexed::new(x, &starts[block.clone()], &offsets[..depth]);
                    let sums = MatrixMut::new(&mut sums, block.len(), channels.len(), width);
                    multiply(cpu, a, b.of_pairs(pairs).fetching(ahead), start, sums);
                }
                for image in block.start / positions..block.end.div_ceil(positions) {
                    let (origin, row) = (image * positions, (images.start + image) * groups * outputs);
                    let own = block.start.max(origin) - origin..positions.min(block.end - origin);
                    let sums = &sums[(origin + own.start - block.start) * width..];
                    // A few channels at a time are as many streams as the hardware follows.
                    for part in pieces(0..channels.len(), MAX_LANES) {
                        let rows = row + channels.start + part.start..row + channels.start + part.end;
                        // SAFETY: no other task has these positions of these channels.
                        unsafe { sink.write(cpu, &sums[part.start..], width, true, (rows, own.clone()))? };
                    }
                }
            }
            Ok(())
        })
    })
}

impl<'a> Cut<'a> {
    fn new<T>(cpu: &Cpu, layer: &'a Layer, pairs: bool) -> Self {
        let words = layer.inputs.div_ceil(1 + usize::from(pairs));
        let chunk = words.div_ceil(words.div_ceil((DEPTH / layer.window.taps()).max(1)));
        let width = panel_width::<T>(cpu).min(layer.outputs.next_multiple_of(lanes::<T>(cpu)));
        Self { layer, pairs, words, chunk, chunks: words.div_ceil(chunk), width, panels: layer.outputs.div_ceil(width) }
    }

    /// Writes `[word][tap][filter]` for one chunk of one panel of one group.
    fn pack_filters<T: Real>(&self, cpu: &Cpu, filters: Matrix, index: usize, piece: &mut [T]) -> Result<()> {
        let Self { layer: &Layer { inputs, outputs, window, .. }, pairs, chunks, width, panels, .. } = *self;
        let (group, first) = (index / chunks / panels, index / chunks % panels * width);
        let (taps, chunk) = (window.taps(), self.chunk * (1 + usize::from(pairs)));
        let channels = index % chunks * chunk..inputs.min((index % chunks + 1) * chunk);
        let own = group * outputs + first..group * outputs + outputs.min(first + width);
        let (from, depth) = (filters.block(own, channels.start * taps..channels.end * taps), channels.len() * taps);
        if !pairs {
            pack(cpu, from.transposed(), MatrixMut::new(piece, depth, width, width));
            return Ok(());
        }
        let mut wide = cpu.scratch::<T>(channels.len().next_multiple_of(2) * taps * width)?;
        pack(cpu, from.transposed(), MatrixMut::new(&mut wide, depth, width, width));
        wide[depth * width..].fill(T::ZERO);
        let (wide, words) = (bytemuck::cast_slice::<T, u32>(&wide), bytemuck::cast_slice_mut::<T, u32>(piece));
        vectorize!(
            cpu,
            for (words, wide) in words.chunks_exact_mut(taps * width).zip(wide.chunks_exact(2 * taps * width)) {
                let (low, high) = wide.split_at(taps * width);
                words.iter_mut().zip(low.iter().zip(high)).for_each(|(word, (low, high))| *word = low >> 16 | high);
            }
        );
        Ok(())
    }
}

/// The bfloat16 images `x`, with a word for each pixel of each pair of channels of a group.
fn paired<T: Real>(cpu: &Cpu, layer: &Layer, x: AnyView) -> Result<Scratch<T>> {
    let (inputs, words, len) = (layer.inputs, layer.inputs.div_ceil(2), layer.window.input_len());
    let (x, count) = (packed::<bf16>(cpu, x)?, layer.batch * layer.groups * words);
    let mut paired = cpu.scratch::<T>(count * len)?;
    cpu.for_rows(count, 2 * len, &mut paired[..], |own, mut to| {
        for group in own.start / words..own.end.div_ceil(words) {
            let pairs = own.start.max(group * words) - group * words..words.min(own.end - group * words);
            let from = Matrix::of_rows(&x[group * inputs * len..], inputs, len, len);
            pack_pairs(
                cpu,
                from.rows(2 * pairs.start..inputs.min(2 * pairs.end)),
                MatrixMut::new(to, pairs.len(), len, len),
            );
            to = &mut to[pairs.len() * len..];
        }
        Ok(())
    })?;
    Ok(paired)
}
