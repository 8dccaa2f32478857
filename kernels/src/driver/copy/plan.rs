//! Orders the axes of a copy, and cuts it into blocks for the cache and for threads.

use std::{cmp::Reverse, ops::Range};

use opsmith_core::{
    Cpu, Result, ensure,
    program::{MAX_ARITY, Step},
};
use smallvec::SmallVec;

use super::block::{Axis, Block};
use crate::driver::stream::{self, Stream};

/// The size of a block.
pub(super) const BLOCK_BYTES: usize = 16 << 10;
/// The size of a transposed block and of its rows. A tile moves whole cache lines, so the block may fill the L2 cache,
/// and long rows let the prefetchers work.
const TRANSPOSED_BYTES: [usize; 2] = [256 << 10, 1024];
/// The same for one that passes through the L1 cache on its way.
const STAGED_BYTES: [usize; 2] = [32 << 10, 512];
/// A contiguous run up to this long moves as one element, so that the axes around it are blocked.
const ELEMENT_BYTES: usize = 128;
/// Shorter spans have too many partial cache lines to be streamed.
pub(super) const STREAMED_BYTES: usize = 256;

pub(super) struct Plan {
    /// The three innermost axes, in full.
    whole: Block,
    outer: SmallVec<[Axis; 8]>,
    /// Whether the source is denser down the rows than along them.
    transposed: bool,
    cast: Option<Step>,
}

// SAFETY: the source is only read, and each block of the target is written by one thread.
unsafe impl Sync for Plan {}

/// How a block reaches its target.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Direct,
    /// By way of a packed copy.
    Staged,
    /// Past the cache, and staged unless its rows are plain.
    Streamed,
}

/// How an axis is cut. The last part takes the remainder, so that none is too thin for vectors.
#[derive(Clone, Copy)]
struct Cut {
    len: usize,
    parts: usize,
    extent: usize,
}

impl Cut {
    fn new(axis: Axis, len: usize) -> Self {
        let len = len.clamp(1, axis.extent);
        Self { len, parts: (axis.extent + len / 2) / len, extent: axis.extent }
    }

    fn longest(self) -> usize {
        self.len.max(self.part(self.parts - 1).len())
    }

    fn part(self, number: usize) -> Range<usize> {
        number * self.len..if number + 1 == self.parts { self.extent } else { (number + 1) * self.len }
    }
}

impl Plan {
    /// A copy of elements of `size` bytes along `axes`, whose strides count elements. A target stride must be positive,
    /// and with a `cast` the target must be dense.
    pub fn new(
        from: *const u8,
        to: *mut u8,
        mut size: usize,
        axes: &mut dyn Iterator<Item = Axis>,
        cast: Option<Step>,
    ) -> Result<Self> {
        let to_size = cast.as_ref().map_or(size, |cast| cast.output().size());
        let mut outer: SmallVec<[Axis; 8]> = SmallVec::new();
        for Axis { extent, from, to } in axes.filter(|axis| axis.extent != 1) {
            ensure!(extent > 0 && to > 0, Shape, "a strided copy has an axis of extent {extent} and stride {to}");
            outer.push(Axis { extent, from: from * size as isize, to: to * to_size as isize });
        }
        outer.sort_unstable_by_key(|axis| Reverse(axis.to));
        outer.dedup_by(|inner, outer| {
            let span = |stride: isize| stride.wrapping_mul(inner.extent as isize);
            let merges = outer.from == span(inner.from) && outer.to == span(inner.to);
            if merges {
                *outer = Axis { extent: outer.extent * inner.extent, ..*inner };
            }
            merges
        });
        if let [_, .., run] = outer[..]
            && cast.is_none()
            && [run.from, run.to] == [size as isize; 2]
            && run.extent * size <= ELEMENT_BYTES
        {
            size *= run.extent;
            outer.pop();
        }
        let columns = outer.pop().unwrap_or(Axis { extent: 1, from: size as isize, to: to_size as isize });
        let densest = (0..outer.len()).filter(|&i| outer[i].from != 0).min_by_key(|&i| outer[i].from.abs());
        let across = densest.filter(|&i| outer[i].from.abs() < columns.from.abs());
        let rows = across.map(|i| outer.remove(i)).or_else(|| outer.pop()).unwrap_or(Axis::NONE);
        let mut whole = Block { from, to, size, planes: outer.pop().unwrap_or(Axis::NONE), rows, columns };
        if across.is_some() && rows.from < 0 {
            (whole.from, whole.to) = whole.at(0, rows.extent - 1, 0);
            whole.rows = Axis { from: -rows.from, to: -rows.to, ..rows };
        }
        Ok(Self { whole, outer, transposed: across.is_some(), cast })
    }

    fn axes(&self) -> impl Iterator<Item = Axis> {
        let Block { planes, rows, columns, .. } = self.whole;
        self.outer.iter().copied().chain([planes, rows, columns]).filter(|axis| axis.extent > 1)
    }

    /// Whether every source is in `from`, and every target is in `to` and is reached once.
    pub fn stays_within(&self, from: &[u8], to: &[u8]) -> bool {
        let (size, axes) = (self.whole.size, || self.axes());
        let span = |stride: isize, axis: Axis| stride as i128 * (axis.extent - 1) as i128;
        let inside = |first: *const u8, stride: fn(Axis) -> isize, memory: &[u8]| {
            let first = first.addr() as i128 - memory.as_ptr().addr() as i128;
            let spans = axes().map(|axis| span(stride(axis), axis));
            let (low, high) = spans.fold((first, first), |(low, high), span| (low + span.min(0), high + span.max(0)));
            low >= 0 && high + size as i128 <= memory.len() as i128
        };
        // The spans of the finer axes fit within each step. This sum counts the axis itself, and any that equal it.
        let nests = |axis: Axis| {
            let finer = axes().filter(|other| other.to.abs() <= axis.to.abs()).map(|other| span(other.to.abs(), other));
            finer.sum::<i128>() + size as i128 <= span(axis.to.abs(), axis) + axis.to.abs() as i128
        };
        inside(self.whole.from, |axis| axis.from, from)
            && inside(self.whole.to, |axis| axis.to, to)
            && axes().all(nests)
    }

    /// Runs the copy.
    ///
    /// # Safety
    /// As for [`Block::run`], over all the axes.
    pub unsafe fn run(&self, cpu: &Cpu) -> Result<()> {
        let Block { planes, rows, columns, size, .. } = self.whole;
        let repeats: usize = self.outer.iter().map(|axis| axis.extent).product();
        let bytes = repeats * planes.extent * rows.extent * columns.extent * size;
        if bytes <= BLOCK_BYTES && repeats == 1 && self.cast.is_none() {
            // SAFETY: the caller's promise.
            unsafe { self.whole.run(cpu) };
            return Ok(());
        }
        let read = self.axes().filter(|axis| axis.from != 0).map(|axis| axis.extent).product::<usize>() * size;
        let route = self.route(bytes, read);
        let [block_bytes, row_bytes] = match (self.transposed, route) {
            (false, _) => [BLOCK_BYTES; 2],
            // Threads that share the rows of a cached target take lines from each other.
            (true, Route::Direct) if bytes <= 4 * TRANSPOSED_BYTES[0] => {
                [(bytes / cpu.threads()).max(BLOCK_BYTES), 4096]
            }
            (true, Route::Direct) => TRANSPOSED_BYTES,
            (true, _) => STAGED_BYTES,
        };
        let (budget, whole_vectors) = (block_bytes / size, |len: usize| if len > 64 { len & !63 } else { len });
        let columns = Cut::new(columns, whole_vectors((row_bytes / size).max(budget / rows.extent).max(16)));
        let rows =
            Cut::new(rows, whole_vectors((budget / columns.len).max(if self.transposed { 64 / size } else { 1 })));
        let cuts = [columns, rows, Cut::new(planes, budget / (columns.len * rows.len))];
        let blocks = repeats * cuts.iter().map(|cut| cut.parts).product::<usize>();
        let cost = bytes / blocks / if self.transposed || self.whole.has_plain_rows() { 4 } else { 2 };
        // SAFETY: the caller's promise, and each block goes to one thread.
        cpu.for_each(blocks, cost, |blocks| unsafe { self.run_blocks(cpu, cuts, blocks, route) })
    }

    /// The best way to write `bytes` after reading `read`.
    fn route(&self, bytes: usize, read: usize) -> Route {
        let Block { rows, columns, size, .. } = self.whole;
        let row = columns.extent * size;
        let span = if rows.to == row as isize { row * rows.extent } else { row };
        // A transpose has to be staged to be streamed, which pays only far beyond the cache.
        let traffic = (bytes + read) / if self.transposed { 4 } else { 1 };
        // A tile of small elements stores parts of lines, and at such strides those lines evict each other.
        let conflicts = self.transposed && size < 4 && rows.to % 512 == 0 && bytes > TRANSPOSED_BYTES[0];
        let has_spans = columns.to == size as isize && span >= STREAMED_BYTES;
        if self.cast.is_none() && has_spans && stream::pays(traffic) {
            Route::Streamed
        } else if self.cast.is_some() || (has_spans && conflicts) {
            Route::Staged
        } else {
            Route::Direct
        }
    }

    fn block(&self, cuts: [Cut; 3], mut number: usize) -> Block {
        let mut digit = |base: usize| {
            let digit = number % base;
            number /= base;
            digit
        };
        let [columns, rows, planes] = cuts.map(|cut| cut.part(digit(cut.parts)));
        let mut block = self.whole;
        (block.from, block.to) = block.at(planes.start, rows.start, columns.start);
        (block.planes.extent, block.rows.extent, block.columns.extent) = (planes.len(), rows.len(), columns.len());
        for axis in self.outer.iter().rev() {
            let index = digit(axis.extent) as isize;
            block.from = block.from.wrapping_offset(index * axis.from);
            block.to = block.to.wrapping_offset(index * axis.to);
        }
        block
    }

    unsafe fn run_blocks(&self, cpu: &Cpu, cuts: [Cut; 3], numbers: Range<usize>, route: Route) -> Result<()> {
        let blocks = numbers.map(|number| self.block(cuts, number));
        if route == Route::Direct {
            // SAFETY: a part of the copy.
            blocks.for_each(|block| unsafe { block.run(cpu) });
            return Ok(());
        }
        let size = self.whole.size;
        let mut stage = cpu.plain_scratch::<u8>(cuts.iter().map(|cut| cut.longest()).product::<usize>() * size)?;
        let stream = Stream::new(cpu);
        for mut block in blocks {
            // SAFETY: the stage holds any block, and each span is a part of the copy in the dtypes of the cast.
            unsafe {
                if self.cast.is_some() || !block.has_plain_rows() || block.columns.extent * size < STREAMED_BYTES {
                    block = staged(cpu, block, stage.as_mut_ptr());
                }
                for plane in 0..block.planes.extent {
                    for row in 0..block.rows.extent {
                        let (from, to) = block.at(plane, row, 0);
                        match &self.cast {
                            Some(cast) => cast.run(&[from; MAX_ARITY], to, block.columns.extent)?,
                            None if route == Route::Streamed => stream.write(from, to, block.columns.extent * size),
                            None => std::ptr::copy_nonoverlapping(from, to, block.columns.extent * size),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Packs the source of `block` into `stage`, and returns the copy that is left, with rows as long as can be.
///
/// # Safety
/// The source must be readable, and `stage` must have room for it.
unsafe fn staged(cpu: &Cpu, block: Block, stage: *mut u8) -> Block {
    let (mut there, mut back) = (Block { to: stage, ..block }, Block { from: stage, ..block });
    let row = (block.columns.extent * block.size) as isize;
    [there.planes.to, there.rows.to, there.columns.to] = [block.rows.extent as isize * row, row, block.size as isize];
    [back.planes.from, back.rows.from, back.columns.from] = [there.planes.to, there.rows.to, there.columns.to];
    // SAFETY: the caller's promise.
    unsafe { there.run(cpu) };
    if back.rows.to == back.columns.extent as isize * back.columns.to {
        (back.columns.extent, back.rows) = (back.columns.extent * back.rows.extent, Axis::NONE);
    }
    back
}
