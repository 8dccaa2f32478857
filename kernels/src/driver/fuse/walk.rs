//! Cuts a shape into blocks, and presents each strided or broadcast input as a contiguous block.

use std::{ops::Range, ptr};

use opsmith_core::layout::{Extents, Offsets, Strides};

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
    /// `shape` has merged axes and is not empty; a block gets at most `limit` elements.
    pub fn new(shape: Extents, limit: usize) -> Self {
        let width = shape[shape.len() - 1];
        let rows = shape[..shape.len() - 1].iter().product();
        let (rows_per_unit, unit_width) = ((limit / width).clamp(1, rows), limit.min(width));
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

    pub fn reader<'a>(&'a self, input: &'a Input, first: *const u8, first_unit: usize) -> Reader<'a> {
        let outer = if input.access == Access::Contiguous { 0 } else { self.shape.len() - 1 };
        let (row, column) = self.position(first_unit);
        let mut rows = Offsets::new(&self.shape[..outer], &input.strides[..outer], row..self.rows);
        let row = if column == 0 { 0 } else { rows.next().unwrap_or(0) };
        let same_rows = input.strides[..outer].iter().all(|&stride| stride == 0);
        Reader { input, first, width: self.width, rows, row, same_rows, held: (0, 0) }
    }
}

/// One thread's position in one input.
pub(super) struct Reader<'a> {
    input: &'a Input,
    first: *const u8,
    width: usize,
    rows: Offsets<'a>,
    /// The offset of the current row.
    row: isize,
    /// Whether every row is the first one again.
    same_rows: bool,
    /// The offset and length of what the slot holds, so that a broadcast is gathered once.
    held: (isize, usize),
}

impl Reader<'_> {
    /// The input's values for `block`, contiguous, in place or in `slot`.
    ///
    /// # Safety
    /// Blocks must come in the walk's order, and a gathered input's `slot` must hold a block and be left alone.
    #[inline]
    pub unsafe fn read(&mut self, block: Block, slot: *mut u8) -> *const u8 {
        let (first, &Input { size, access, ref strides, .. }) = (self.first, self.input);
        if access == Access::Contiguous {
            return first.wrapping_add(block.start * size);
        }
        let at = |offset: isize| first.wrapping_offset(offset * size as isize);
        let stride = strides[strides.len() - 1];
        if block.column == 0 && !self.same_rows {
            self.row = self.rows.next().unwrap_or(0);
        }
        let offset = self.row + block.column as isize * stride;
        if access == Access::Rows {
            return at(offset);
        }
        if self.held.0 == offset && self.held.1 >= block.len && (block.rows == 1 || self.same_rows) {
            return slot;
        }
        let columns = if block.rows == 1 { block.len } else { self.width };
        let others = (1..block.rows).map(|_| if self.same_rows { 0 } else { self.rows.next().unwrap_or(0) });
        let rows = std::iter::once(offset).chain(others).map(at);
        // SAFETY: these are the block's elements of the input, and the slot holds a block.
        unsafe {
            match size {
                1 => gather::<u8>(rows, stride, columns, slot),
                2 => gather::<u16>(rows, stride, columns, slot),
                4 => gather::<u32>(rows, stride, columns, slot),
                8 => gather::<[u32; 2]>(rows, stride, columns, slot),
                _ => gather::<[u64; 2]>(rows, stride, columns, slot),
            }
        }
        self.held = (offset, block.len);
        slot
    }
}

/// Packs `columns` elements, `stride` apart, from each of `rows`.
///
/// # Safety
/// Those elements must be readable, and `to` must have room for them all.
#[inline]
unsafe fn gather<T: Copy>(rows: impl Iterator<Item = *const u8>, stride: isize, columns: usize, to: *mut u8) {
    for (row, from) in rows.enumerate() {
        // SAFETY: the caller's promise. A slot overlaps no input.
        unsafe {
            let (from, to) = (from.cast::<T>(), to.cast::<T>().add(row * columns));
            let copy =
                |stride: isize| (0..columns).for_each(|i| to.add(i).write(from.offset(i as isize * stride).read()));
            // A constant stride lets each arm vectorise.
            match stride {
                0 => std::slice::from_raw_parts_mut(to, columns).fill(from.read()),
                1 if columns >= 8 => ptr::copy_nonoverlapping(from, to, columns),
                -1 => copy(-1),
                2 => copy(2),
                _ => copy(stride),
            }
        }
    }
}
