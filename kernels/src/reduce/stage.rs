//! Cuts the reduction of one axis into tiles, and shares them among threads.

use std::ops::Range;

use super::{
    fold::Reducer,
    operand::{Axes, Axis, Memory},
};
use crate::prelude::*;

/// The elements in a tile that is read more than once, and the fewest that are worth cutting off.
pub const SMALL_TILE: usize = 8 << 10;
/// Columns are cut into blocks of less than twice this, which bounds the rounding error of a sum.
pub const MAX_HEIGHT: usize = 512;
/// Shorter blocks would have too many results to write.
const MIN_HEIGHT: usize = 32;
/// Results this many stay in the L1 cache while rows are added to them.
const MAX_WIDTH: usize = 2048;

/// `count` matrices, `step` apart, of `height` rows that are `stride` apart and have `width` adjacent elements.
/// Each column has one result.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub count: usize,
    pub step: usize,
    pub height: usize,
    pub stride: usize,
    pub width: usize,
}

impl Tile {
    /// One matrix with no gaps.
    #[inline]
    pub fn dense(height: usize, width: usize) -> Self {
        Self { count: 1, step: height * width, height, stride: width, width }
    }

    /// Whether the elements of a result are adjacent, so that vectors run along the axis and not across it.
    #[inline(always)]
    pub fn is_along(self) -> bool {
        self.stride == 1 && self.width == 1
    }

    #[inline(always)]
    pub fn results(self) -> usize {
        self.count * self.width
    }
}

/// Gets the memory from a tile's first element on, the tile, and the position of its first result.
pub type Visit<'a> = dyn Fn(Memory, Tile, usize) -> Result<()> + Sync + 'a;

/// The reduction of one axis to one result for each of its blocks. Results are laid out as `[outer, blocks, width]`.
pub struct Stage<'a> {
    axes: &'a [Axis],
    /// The position of `along` among the axes, or their number if none is reduced.
    chosen: usize,
    /// The axes from here on make up the width, and all others but the chosen one are outer.
    inner: usize,
    along: Axis,
    outer: usize,
    pub blocks: usize,
    pub height: usize,
    pub width: usize,
    chunk: usize,
    tile: usize,
}

impl<'a> Stage<'a> {
    /// Plans tiles of about `max_tile` elements at most, and columns shorter than about twice `max_height`.
    #[inline]
    pub fn new(Axes(axes): &'a Axes, max_tile: usize, max_height: usize) -> Self {
        // Adjacent elements are the cheapest to read, unless there are too few to fill vectors.
        let merit = |&i: &usize| if axes[i].stride == 1 && axes[i].extent >= 128 { usize::MAX } else { axes[i].extent };
        let chosen = (0..axes.len()).filter(|&i| axes[i].reduced).max_by_key(merit).unwrap_or(axes.len());
        let along = axes.get(chosen).copied().unwrap_or(Axis { extent: 1, stride: 0, reduced: true });
        let (mut inner, mut width) = (axes.len(), 1);
        while inner > 0 && inner - 1 != chosen && axes[inner - 1].stride == width {
            inner -= 1;
            width *= axes[inner].extent;
        }
        let outer: usize = (0..inner).filter(|&i| i != chosen).map(|i| axes[i].extent).product();

        let tile = (outer * along.extent * width / 32).clamp(SMALL_TILE, max_tile);
        let chunk = if width <= MAX_WIDTH { width } else { even_part(width, width.div_ceil(MAX_WIDTH), 64) };
        let (target, unit) = match (along.stride, width) {
            (1, 1) => (tile, 128),
            _ if along.extent < 2 * MIN_HEIGHT => (MIN_HEIGHT, 8),
            _ => ((tile / chunk).clamp(MIN_HEIGHT, max_height), 8),
        };
        let (mut height, mut blocks) = (along.extent, 1);
        if along.extent >= 2 * target {
            height = even_part(along.extent, along.extent / target, unit);
            blocks = along.extent.div_ceil(height);
        }
        Self { axes, chosen, inner, along, outer, blocks, height, width, chunk, tile }
    }

    #[inline]
    pub fn results(&self) -> usize {
        self.outer * self.blocks * self.width
    }

    /// The axes of the results, in which the blocks take the place of the chosen axis.
    pub fn result_axes(&self) -> Axes {
        let describe = |axis: &Axis| (axis.extent, axis.reduced);
        let inner = self.axes[self.inner..].iter().map(describe);
        Axes::dense(self.outer_axes().map(describe).chain([(self.blocks, true)]).chain(inner))
    }

    #[inline]
    fn outer_axes(&self) -> impl DoubleEndedIterator<Item = &Axis> {
        self.axes[..self.inner].iter().enumerate().filter(|&(i, _)| i != self.chosen).map(|(_, axis)| axis)
    }

    /// Reduces every tile to its part of `out`.
    pub fn reduce(&self, cpu: &Cpu, reducer: &Reducer, x: Memory, out: &mut [u8]) -> Result<()> {
        let (out, size) = (SharedSlice::new(out), (reducer.lane)(x.dtype).size());
        self.run(cpu, x, reducer.cost, &|x, tile, at| {
            // SAFETY: each tile has results of its own.
            (reducer.tile)(cpu, x, tile, unsafe { out.part(at * size..(at + tile.results()) * size) })
        })
    }

    /// Visits every tile. Very short rows are transposed first, so that vectors run across them.
    #[inline]
    pub fn run(&self, cpu: &Cpu, x: Memory, cost: usize, visit: &Visit) -> Result<()> {
        #[cfg(target_arch = "x86_64")]
        if self.along.stride == 1
            && self.width == 1
            && let Some(rows) = self.outer_axes().next_back()
            && rows.stride == self.along.extent
            && let Some(transposer) = super::short::Transposer::new(cpu, x.dtype, rows.extent, self.along.extent)
        {
            return self.run_in_place(cpu, x, cost, &|x, tile, at| transposer.visit(cpu, x, tile, at, visit));
        }
        self.run_in_place(cpu, x, cost, visit)
    }

    /// Visits every tile where it lies. How many matrices come in one visit depends on the thread count.
    pub fn run_in_place(&self, cpu: &Cpu, x: Memory, cost: usize, visit: &Visit) -> Result<()> {
        let chunks = if self.chunk == self.width { 1 } else { self.width.div_ceil(self.chunk) };
        let units = self.outer * self.blocks * chunks;
        // Even the shortest row takes a whole vector.
        let work = if self.along.stride == 1 { self.height.max(32) } else { self.height * self.chunk.max(16) };
        cpu.for_each(units, work * cost, |units| {
            if self.blocks * chunks == 1 { self.batches(x, units, visit) } else { self.pieces(x, units, chunks, visit) }
        })
    }

    /// Visits whole matrices, several at a time.
    fn batches(&self, x: Memory, mut matrices: Range<usize>, visit: &Visit) -> Result<()> {
        let (run, step) = self.outer_axes().next_back().map_or((1, 0), |axis| (axis.extent, axis.stride));
        let Self { height, width, .. } = *self;
        let most = (self.tile / (height * width)).max(1);
        while !matrices.is_empty() {
            let count = most.min(matrices.len()).min(run - matrices.start % run);
            let tile = Tile { count, step, height, stride: self.along.stride, width };
            visit(x.skip(self.offset(matrices.start)), tile, matrices.start * width)?;
            matrices.start += count;
        }
        Ok(())
    }

    /// Visits parts of matrices, one at a time.
    fn pieces(&self, x: Memory, pieces: Range<usize>, chunks: usize, visit: &Visit) -> Result<()> {
        for piece in pieces {
            let (block, column) = (piece / chunks, piece % chunks * self.chunk);
            let columns = column..self.width.min(column + self.chunk);
            let (x, tile) = self.piece(x, block / self.blocks, block % self.blocks, columns);
            visit(x, tile, block * self.width + column)?;
        }
        Ok(())
    }

    /// Some columns of one block, and the memory from their first element on.
    #[inline]
    pub fn piece<'m>(&self, x: Memory<'m>, matrix: usize, block: usize, columns: Range<usize>) -> (Memory<'m>, Tile) {
        let (Axis { extent, stride, .. }, row) = (self.along, block * self.height);
        let tile = Tile { count: 1, step: 0, height: self.height.min(extent - row), stride, width: columns.len() };
        (x.skip(self.offset(matrix) + row * stride + columns.start), tile)
    }

    #[inline]
    fn offset(&self, mut matrix: usize) -> usize {
        let mut offset = 0;
        for axis in self.outer_axes().rev() {
            if matrix < axis.extent {
                return offset + matrix * axis.stride;
            }
            offset += matrix % axis.extent * axis.stride;
            matrix /= axis.extent;
        }
        offset
    }
}

/// The length, a multiple of `unit`, that cuts `len` into about `parts` equal parts.
fn even_part(len: usize, parts: usize, unit: usize) -> usize {
    len.div_ceil(parts).next_multiple_of(unit)
}
