//! Cuts a tensor into tiles of whole lines along an axis, and presents each in its arithmetic type and in a layout
//! that fills vectors. The cuts depend on the shape alone.

use std::{array::from_fn, ops::Range};

use super::{
    sweep::{GROUP, Layout, Sink, Tile},
    transfer::transfer,
};
use crate::{
    driver::stream::{self, Stream},
    prelude::*,
};

/// The elements in a tile, unless its lines are too long for that. A few tiles fit the L1 cache.
const TILE: usize = 4096;

/// What a kernel gets with each tile.
pub struct Work<'a, 'b, T, const N: usize> {
    pub inputs: [&'a [T]; N],
    /// The tile of the output, or scratch memory if there is none.
    pub out: &'a mut [T],
    /// Where `out` is bound for, if it can be streamed there. The last sweep may take it, and save a copy.
    pub sink: &'a mut Sink<'b, T>,
    /// Scratch memory, each with a value for each slot of the tile.
    pub stats: [&'a mut [T]; 4],
    /// Where results other than the output go: see [`Lines::per_line`] and [`Lines::per_position`].
    pub notes: &'a mut [T],
}

type Body<'a, T, const N: usize> = &'a (dyn Fn(Tile, Work<T, N>) -> Result<()> + Sync);

/// The lines of a row-major tensor of shape `[outer, len, inner]` along its middle axis, numbered in row-major order.
#[derive(Clone, Copy)]
pub struct Lines {
    count: usize,
    inner: usize,
    /// The first tile. No other is larger.
    tile: Tile,
    /// The work per element.
    cost: usize,
}

impl Lines {
    /// No extent may be 0. `cost` is the work per element, in the units of [`Cpu::for_each`].
    pub fn new((outer, len, inner): (usize, usize, usize), cost: usize) -> Self {
        let count = outer * inner;
        let (layout, lines) = match len >= GROUP && inner < GROUP {
            true => (Layout::Rows, (TILE / len).max(1)),
            false => {
                // Each position is far from the last, so take several cache lines from it, but leave tiles for threads.
                let least = (count / GROUP / 4).clamp(1, if count * len > 1 << 20 { 8 } else { 4 });
                (Layout::Columns, (TILE / GROUP / len).max(least) * GROUP)
            }
        };
        Self { count, inner, tile: Tile { first: 0, lines: lines.min(count), len, layout, ahead: 0 }, cost }
    }

    /// The lines of `shape`, which must not be empty, along `axis`.
    pub fn along(shape: &[usize], axis: i64, cost: usize) -> Result<Self> {
        Ok(Self::new(around_axis(shape, resolve_axis("axis", axis, shape.len())?), cost))
    }

    fn tiles(&self) -> usize {
        self.count.div_ceil(self.tile.lines)
    }

    /// Has `body` fill each tile of `out`.
    pub fn map<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        out: &mut [T],
        body: Body<T::Wide, N>,
    ) -> Result<()> {
        self.run(cpu, inputs, Some(out), 1, &mut [], body)
    }

    /// Has `body` write `width` notes for each line, one line after another, and returns them with some padding.
    pub fn per_line<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        width: usize,
        body: Body<T::Wide, N>,
    ) -> Result<Scratch<T::Wide>> {
        let mut notes = cpu.scratch(self.tiles() * self.tile.lines * width)?;
        self.run(cpu, inputs, None, 1, &mut notes, body)?;
        Ok(notes)
    }

    /// Has `body` add to `width` totals of a sweep, which are equal parts of its notes, and returns their sums over all
    /// lines as `[width, len]`.
    pub fn per_position<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        out: Option<&mut [T]>,
        width: usize,
        body: Body<T::Wide, N>,
    ) -> Result<Scratch<f64>> {
        let (abreast, totals) = (self.tile.abreast(), width * self.tile.len);
        // Enough chunks for the threads, and sums that are short enough to be accurate.
        let per_chunk = ((self.count / 8 / abreast).clamp(16, 256) * abreast).div_ceil(self.tile.lines);
        let mut notes = cpu.scratch(self.tiles().div_ceil(per_chunk).saturating_mul(totals * abreast))?;
        self.run(cpu, inputs, out, per_chunk, &mut notes, &|tile, work| {
            if tile.first.is_multiple_of(per_chunk * self.tile.lines) {
                work.notes.fill(T::Wide::ZERO);
            }
            body(tile, work)
        })?;
        sum_chunks(cpu, &notes, totals, abreast)
    }

    /// A chunk is `per_chunk` tiles, which one thread runs in order with an equal share of `notes`.
    fn run<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        out: Option<&mut [T]>,
        per_chunk: usize,
        notes: &mut [T::Wide],
        body: Body<T::Wide, N>,
    ) -> Result<()> {
        let (tiles, total) = (self.tiles(), self.count * self.tile.len);
        let lengths = inputs.iter().map(|input| input.len()).chain(out.as_ref().map(|out| out.len()));
        ensure!({ lengths }.all(|len| len == total), Shape, "the tensors do not all have {total} elements");
        let (chunks, out) = (tiles.div_ceil(per_chunk), out.map(SharedSlice::new));
        let (share, cost) =
            (notes.len() / chunks, per_chunk.saturating_mul(self.tile.size()).saturating_mul(self.cost));
        cpu.for_rows(chunks, cost, notes, |chunks, notes| {
            let mut stage = Stage::new(cpu, self, N, out.is_some())?;
            for (number, chunk) in chunks.enumerate() {
                for tile in chunk * per_chunk..tiles.min((chunk + 1) * per_chunk) {
                    let first = tile * self.tile.lines;
                    let tile = Tile { first, lines: self.tile.lines.min(self.count - first), ..self.tile };
                    // SAFETY: the lengths were checked above, and no other thread has this chunk.
                    unsafe { stage.run(tile, inputs, out.as_ref(), &mut notes[number * share..][..share], body)? };
                }
            }
            Ok(())
        })
    }

    /// Whether a tile is a range of the tensor as it lies.
    fn is_direct(&self) -> bool {
        self.inner == 1 && self.tile.layout == Layout::Rows
    }
}

fn sum_chunks<T: Real>(cpu: &Cpu, notes: &[T], totals: usize, abreast: usize) -> Result<Scratch<f64>> {
    let mut sums = cpu.scratch::<f64>(totals)?;
    sums.fill(0.0);
    for chunk in notes.chunks_exact(totals * abreast) {
        if abreast == 1 {
            vectorize!(
                cpu,
                for (sum, &part) in sums.iter_mut().zip(chunk) {
                    *sum += part.into()
                }
            );
        } else {
            for (sum, parts) in sums.iter_mut().zip(chunk.as_chunks::<GROUP>().0) {
                *sum += parts.iter().map(|&part| part.into()).sum::<f64>();
            }
        }
    }
    Ok(sums)
}

/// One thread's buffers, for tiles that cannot be used where they lie.
struct Stage<'a, T: Float> {
    cpu: &'a Cpu,
    lines: &'a Lines,
    /// The stats, then a tile for the output and for each input, if they need one.
    wide: Scratch<T::Wide>,
    /// A tile of a half type, between its conversion and its transfer.
    narrow: Option<Scratch<T>>,
    stream: Option<Stream>,
}

impl<'a, T: Float> Stage<'a, T> {
    fn new(cpu: &'a Cpu, lines: &'a Lines, inputs: usize, has_out: bool) -> Result<Self> {
        let (tile, is_half) = (lines.tile, T::DTYPE.is_half());
        let in_place = lines.is_direct() && !is_half;
        let traffic = (lines.count * tile.len * size_of::<T>()).saturating_mul(inputs + 1);
        let streams = in_place && has_out && stream::pays(traffic) && tile.len <= 1 << 16;
        let buffers = if in_place { usize::from(streams || !has_out) } else { inputs + 1 };
        let room = |elements: usize| elements.next_multiple_of(GROUP);
        Ok(Self {
            cpu,
            lines,
            wide: cpu.scratch(room(tile.size()).saturating_mul(buffers).saturating_add(4 * room(tile.slots())))?,
            narrow: (is_half && !lines.is_direct()).then(|| cpu.scratch(tile.size())).transpose()?,
            stream: streams.then(|| Stream::new(cpu)),
        })
    }

    /// # Safety
    /// The inputs and `out` must have all the lines, and nothing else may use this tile of `out`.
    unsafe fn run<const N: usize>(
        &mut self,
        mut tile: Tile,
        inputs: [&[T]; N],
        out: Option<&SharedSlice<T>>,
        notes: &mut [T::Wide],
        body: Body<T::Wide, N>,
    ) -> Result<()> {
        let Self { cpu, lines, wide, narrow, stream } = self;
        let mut memory = &mut wide[..];
        let mut take = |len: usize| {
            let part = memory.split_off_mut(..len.next_multiple_of(GROUP).min(memory.len())).unwrap_or_default();
            part.get_mut(..len).unwrap_or_default()
        };
        let (stats, staged) = (from_fn(|_| take(tile.slots())), take(tile.size()));
        if lines.is_direct() {
            let range: Range<usize> = tile.first * tile.len..tile.first * tile.len + tile.size();
            tile.ahead = if T::DTYPE.is_half() { 0 } else { tile.size() };
            let inputs = inputs.map(|input| widened(cpu, &input[range.clone()], take(tile.size())));
            let fill =
                |out: &mut [T::Wide], sink: &mut Sink<T::Wide>| body(tile, Work { inputs, out, sink, stats, notes });
            // SAFETY: the tile is ours.
            return match (out.map(|out| unsafe { out.part(range) }), stream) {
                (None, _) => fill(staged, &mut None),
                (Some(out), None) => narrowed(cpu, out, staged, |out| fill(out, &mut None)),
                (Some(out), Some(stream)) => {
                    let mut sink = Some(bytemuck::cast_slice_mut(out));
                    fill(staged, &mut sink)?;
                    if let Some(out) = sink {
                        // SAFETY: both are a tile of one type, and this one of the output is not touched again.
                        unsafe { stream.write(staged.as_ptr().cast(), out.as_mut_ptr().cast(), size_of_val(out)) };
                    }
                    Ok(())
                }
            };
        }
        let inputs = inputs.map(|input| {
            let wide = take(tile.size());
            let gather = |to: &mut [T]| {
                to[tile.lines / tile.abreast() * tile.abreast() * tile.len..].fill(T::default());
                // SAFETY: `to` holds a tile, and the input is only read.
                unsafe { transfer::<T, true>(cpu, tile, lines.inner, input.as_ptr().cast_mut(), to.as_mut_ptr()) }
            };
            match narrow {
                Some(narrow) => {
                    gather(&mut narrow[..tile.size()]);
                    convert(cpu, &narrow[..tile.size()], wide);
                }
                None => gather(bytemuck::cast_slice_mut(wide)),
            }
            &*wide
        });
        body(tile, Work { inputs, out: staged, sink: &mut None, stats, notes })?;
        if let Some(out) = out {
            let from = match narrow {
                Some(narrow) => {
                    convert(cpu, staged, &mut narrow[..tile.size()]);
                    narrow.as_mut_ptr()
                }
                None => staged.as_mut_ptr().cast(),
            };
            // SAFETY: `from` holds a tile of `T`, and this tile of the output is ours.
            unsafe { transfer::<T, false>(cpu, tile, lines.inner, out.as_mut_ptr(), from) };
        }
        Ok(())
    }
}
