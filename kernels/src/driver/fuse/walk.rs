//! Cuts a shape into blocks, and presents each strided or broadcast input as a contiguous block.

use std::ops::Range;

use opsmith_core::{
    Cpu,
    layout::{Extents, Strides, offset_of},
};

use crate::{
    driver::{
        copy::{self, Axis},
        splat::{repeated, splat},
    },
    simd::fearless_simd::Simd,
    vectorize,
};

/// Consecutive elements of the output: a part of one row, or several whole rows.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub start: usize,
    pub len: usize,
    pub row: usize,
    pub column: usize,
    pub rows: usize,
}

/// How an input's elements lie along the walk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// As the output's do.
    Contiguous,
    /// Each block is contiguous.
    Rows,
    /// Each block is one element, over and over.
    Uniform,
    /// Each block is gathered into a slot.
    Gathered,
}

pub(super) struct Input {
    pub node: usize,
    /// Its number among the sources.
    pub source: usize,
    pub size: usize,
    /// Along the walk's merged axes.
    pub strides: Strides,
    pub access: Access,
    pub slot: usize,
}

/// The order in which blocks are visited. A unit is what threads share out, and has at most one block's elements.
pub(super) struct Walk {
    shape: Extents,
    rows: usize,
    width: usize,
    rows_per_unit: usize,
    unit_width: usize,
    units_per_row: usize,
    /// The rows that one thread must take together, if sums down columns call for that.
    stripe: Option<usize>,
    /// Whether neighbouring units of a row are run as one block, since no slot limits its length.
    unbounded: bool,
}

impl Walk {
    /// `shape` has merged axes and is not empty; a block gets about `limit` elements at most.
    pub fn new(shape: Extents, limit: usize) -> Self {
        let width = shape[shape.len() - 1];
        let rows = shape[..shape.len() - 1].iter().product();
        // Even parts, since a short last one would cost nearly as much as the others.
        let parts = (width + limit * 3 / 4) / limit;
        let unit_width = if parts <= 1 { width } else { width.div_ceil(parts).next_multiple_of(64) };
        let rows_per_unit = (limit / width).clamp(1, rows);
        let units_per_row = width.div_ceil(unit_width);
        Self { shape, rows, width, rows_per_unit, unit_width, units_per_row, stripe: None, unbounded: false }
    }

    pub fn lift_block_limit(&mut self) {
        self.unbounded = self.rows_per_unit == 1;
    }

    /// Groups the rows into stripes, and returns how many there are.
    pub fn cut_stripes(&mut self) -> usize {
        // Short enough for a running sum to stay accurate, and for several threads to have some.
        let rows = self.stripe.insert((self.rows / 8).clamp(1, 64).next_multiple_of(self.rows_per_unit));
        self.rows.div_ceil(*rows)
    }

    /// The stripe that `row` is in, and whether it is the first row there.
    pub fn stripe_of(&self, row: usize) -> (usize, bool) {
        self.stripe.map_or((0, false), |rows| (row / rows, row.is_multiple_of(rows)))
    }

    pub fn units_per_stripe(&self) -> usize {
        self.stripe.map_or(1, |rows| rows / self.rows_per_unit * self.units_per_row)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn unit_width(&self) -> usize {
        self.unit_width
    }

    pub fn units_per_row(&self) -> usize {
        self.units_per_row
    }

    pub fn len(&self) -> usize {
        self.rows * self.width
    }

    pub fn units(&self) -> usize {
        self.rows.div_ceil(self.rows_per_unit) * self.units_per_row
    }

    pub fn block_len(&self) -> usize {
        self.rows_per_unit * self.unit_width
    }

    pub fn access(&self, strides: &[isize]) -> Access {
        if opsmith_core::layout::is_row_major(&self.shape, strides) {
            Access::Contiguous
        } else if self.rows_per_unit == 1 && strides.last() == Some(&1) {
            Access::Rows
        } else if self.rows_per_unit == 1 && strides.last() == Some(&0) {
            Access::Uniform
        } else {
            Access::Gathered
        }
    }

    /// The row and column where `unit` starts.
    fn position(&self, unit: usize) -> (usize, usize) {
        (unit / self.units_per_row * self.rows_per_unit, unit % self.units_per_row * self.unit_width)
    }

    pub fn blocks(&self, units: Range<usize>) -> impl Iterator<Item = Block> {
        let ((mut row, mut column), (last_row, last_column)) = (self.position(units.start), self.position(units.end));
        let end = (last_row * self.width + last_column).min(self.len());
        std::iter::from_fn(move || {
            let start = row * self.width + column;
            let left = end.checked_sub(start).filter(|&left| left > 0)?;
            let rows = self.rows_per_unit.min(self.rows - row);
            let columns = (self.width - column).min(if self.unbounded { left } else { self.unit_width });
            let block = Block { start, len: rows * columns, row, column, rows };
            (row, column) = if column + columns == self.width { (row + rows, 0) } else { (row, column + columns) };
            Some(block)
        })
    }

    pub fn reader<'a>(&'a self, input: &'a Input, first: *const u8) -> Reader<'a> {
        Reader { input, first, shape: &self.shape, held: (0, 0) }
    }
}

/// One thread's view of one input.
pub(super) struct Reader<'a> {
    input: &'a Input,
    first: *const u8,
    shape: &'a [usize],
    /// The offset and length of what the slot holds, so that a broadcast is gathered once.
    held: (isize, usize),
}

impl Reader<'_> {
    /// The input's values for `block`: contiguous, in place or in `slot`, or the one value of a uniform input.
    ///
    /// # Safety
    /// The block must be one of the walk's, and a gathered input's `slot` must be the plan's and be left alone.
    #[inline]
    pub unsafe fn read(&mut self, cpu: &Cpu, block: Block, slot: *mut u8) -> *const u8 {
        match self.input.access {
            Access::Contiguous => self.first.wrapping_add(block.start * self.input.size),
            Access::Rows | Access::Uniform => self.first.wrapping_offset(self.offset(block.row, block.column)),
            Access::Gathered => {
                // SAFETY: the caller's promise.
                unsafe { self.fill(cpu, block, slot) };
                slot
            }
        }
    }

    /// In bytes.
    #[inline]
    fn offset(&self, row: usize, column: usize) -> isize {
        let (strides, last) = (&self.input.strides, self.shape.len() - 1);
        (offset_of(&self.shape[..last], &strides[..last], row) + column as isize * strides[last])
            * self.input.size as isize
    }

    /// Gathers as many rows at a time as two strides describe, since a short row takes less time than finding it.
    unsafe fn fill(&mut self, cpu: &Cpu, block: Block, slot: *mut u8) {
        let (size, offset) = (self.input.size, self.offset(block.row, block.column));
        let [(_, column_step), (height, row_step), (depth, plane_step)] = [1, 2, 3].map(|from_end| {
            let axis = self.shape.len().checked_sub(from_end);
            axis.map_or((1, 0), |axis| (self.shape[axis], self.input.strides[axis] * size as isize))
        });
        let is_in_one_plane = block.rows == 1 || block.row % height + block.rows <= height;
        if is_in_one_plane && self.held.0 == offset && self.held.1 >= block.len {
            return;
        }
        self.held = (offset, if is_in_one_plane { block.len } else { 0 });
        let columns = Axis { extent: block.len / block.rows, from: column_step, to: size as isize };
        let (mut row, end, row_bytes) = (block.row, block.row + block.rows, columns.extent * size);
        while row < end {
            let rows = Axis { extent: (height - row % height).min(end - row), from: row_step, to: row_bytes as isize };
            let whole =
                if rows.extent == height { ((end - row) / height).min(depth - row / height % depth) } else { 1 };
            let planes = Axis { extent: whole, from: plane_step, to: (rows.extent * row_bytes) as isize };
            let from = self.first.wrapping_offset(self.offset(row, block.column));
            let to = slot.wrapping_add((row - block.row) * row_bytes);
            // SAFETY: these are the next rows of the block, and the slot holds a block.
            unsafe { gather(cpu, copy::Block { from, to, size, planes, rows, columns }) };
            row += planes.extent * rows.extent;
        }
    }
}

/// Runs a copy into a slot. It may write anything after its last row.
///
/// # Safety
/// The sources must be readable, and the targets must be dense and lie within one block of a slot.
pub(super) unsafe fn gather(cpu: &Cpu, copy: copy::Block) {
    // SAFETY: the caller's promise, and a slot has room for the overshoot.
    unsafe {
        match (copy.columns.from, copy.size) {
            (0, 1) => vectorize!(cpu, simd => spread::<_, 1>(simd, copy)),
            (0, 2) => vectorize!(cpu, simd => spread::<_, 2>(simd, copy)),
            (0, 4) => vectorize!(cpu, simd => spread::<_, 4>(simd, copy)),
            (0, 8) => vectorize!(cpu, simd => spread::<_, 8>(simd, copy)),
            _ => copy.run(cpu),
        }
    }
}

/// Fills each row with its first element, of `N` bytes. What a row writes past its end, the next one overwrites.
#[inline(always)]
unsafe fn spread<S: Simd, const N: usize>(simd: S, copy: copy::Block) {
    let bytes = copy.columns.extent * N;
    for plane in 0..copy.planes.extent {
        let rows = (0..copy.rows.extent).map(|row| copy.at(plane, row, 0));
        // SAFETY: as for `gather`.
        unsafe {
            if bytes <= 16 {
                rows.for_each(|(from, to)| to.cast::<[u64; 2]>().write_unaligned([repeated(from, N); 2]));
            } else {
                for (from, to) in rows {
                    // After the first line, no store spans two.
                    let (word, head) = (repeated(from, N), 64 - to.addr() % 64);
                    splat(simd, word, to, 0);
                    if bytes > 64 {
                        splat(simd, word, to.add(head), bytes - head);
                    }
                }
            }
        }
    }
}
