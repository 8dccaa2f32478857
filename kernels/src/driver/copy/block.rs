//! The part of a copy that fits the cache, and the loops that move it. Elements are plain bytes of any alignment.

use std::ptr;

use opsmith_core::Cpu;

use super::transpose;
use crate::vectorize;

/// One axis of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The number of steps.
    pub extent: usize,
    /// The stride of the source.
    pub from: isize,
    /// The stride of the target.
    pub to: isize,
}

impl Axis {
    pub(crate) const NONE: Self = Self { extent: 1, from: 0, to: 0 };
}

/// Evaluates an expression with `$N` as the size of a dtype, so that an element is a `[u8; $N]`.
macro_rules! match_size {
    ($size:expr, $N:ident => $body:expr) => {
        $crate::driver::copy::match_size!(@arms $size, [1, 2, 4, 8], 16, $N => $body)
    };
    (@arms $size:expr, [$($listed:literal),*], $other:literal, $N:ident => $body:expr) => {
        match $size {
            $($listed => {
                const $N: usize = $listed;
                $body
            })*
            _ => {
                const $N: usize = $other;
                $body
            }
        }
    };
}
pub(crate) use match_size;

/// Evaluates an expression with `$N` as the width of the moves that [`move_bytes`] makes for `$len` bytes.
macro_rules! match_width {
    ($len:expr, $N:ident => $body:expr) => {
        $crate::driver::copy::match_size!(@arms 1usize << $len.ilog2(), [1, 2, 4, 8, 16, 32], 64, $N => $body)
    };
}
pub(super) use match_width;

/// `memcpy` without the call or the choice of a width. The last move overlaps the one before it.
///
/// # Safety
/// As for `copy_nonoverlapping`, and `N` must be what [`match_width`] gives for `len`.
#[inline(always)]
pub(crate) unsafe fn move_bytes<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each move ends at or before `len`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, N);
        if N == 64 {
            let mut at = N - to.addr() % N;
            while at + N < len {
                ptr::copy_nonoverlapping(from.add(at), to.add(at), N);
                at += N;
            }
        }
        if N > 1 && len != N {
            ptr::copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
        }
    }
}

/// Three axes of elements of `size` bytes, with strides in bytes. None is empty.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub from: *const u8,
    pub to: *mut u8,
    pub size: usize,
    pub planes: Axis,
    pub rows: Axis,
    pub columns: Axis,
}

impl Block {
    /// The source and target of an element.
    #[inline(always)]
    pub fn at(&self, plane: usize, row: usize, column: usize) -> (*const u8, *mut u8) {
        let (plane, row, column) = (plane as isize, row as isize, column as isize);
        let from = plane * self.planes.from + row * self.rows.from + column * self.columns.from;
        let to = plane * self.planes.to + row * self.rows.to + column * self.columns.to;
        (self.from.wrapping_offset(from), self.to.wrapping_offset(to))
    }

    /// Whether each row is contiguous on both sides.
    pub fn has_plain_rows(&self) -> bool {
        self.columns.from == self.size as isize && self.columns.to == self.size as isize
    }

    /// Copies the block.
    ///
    /// # Safety
    /// Its sources must be readable, and its targets writable and apart from the sources.
    pub unsafe fn run(mut self, cpu: &Cpu) {
        let size = self.size as isize;
        let fills_vectors = self.columns.to == size && self.size.is_power_of_two() && size <= 16;
        // SAFETY: each loop visits exactly the block's elements.
        unsafe {
            if self.has_plain_rows() {
                (self.size, self.columns) = (self.size * self.columns.extent, Axis::NONE);
            } else if fills_vectors && self.rows.from == size && transpose::run(cpu, &self) {
                return;
            } else if fills_vectors && self.columns.extent >= 16 && [0, -size, 2 * size].contains(&self.columns.from) {
                return vectorize!(cpu, match_size!(self.size, N => self.patterned_rows::<N>()));
            }
            // A short innermost loop costs more than the order of accesses within a block does.
            if self.columns.extent < 8 && self.rows.extent > self.columns.extent {
                (self.rows, self.columns) = (self.columns, self.rows);
            }
            if self.columns.extent < 8 && self.planes.extent > self.columns.extent {
                (self.planes, self.columns) = (self.columns, self.planes);
            }
            match self.size {
                64.. => vectorize!(cpu, self.elements::<64>()),
                _ => match_width!(self.size, N => self.elements::<N>()),
            }
        }
    }

    #[inline(always)]
    unsafe fn elements<const N: usize>(self) {
        for plane in 0..self.planes.extent {
            for row in 0..self.rows.extent {
                let (mut from, mut to) = self.at(plane, row, 0);
                for _ in 0..self.columns.extent {
                    // SAFETY: an element of the block.
                    unsafe { move_bytes::<N>(from, to, self.size) };
                    (from, to) = (from.wrapping_offset(self.columns.from), to.wrapping_offset(self.columns.to));
                }
            }
        }
    }

    /// Dense rows from a broadcast, reversed or alternate source, where a constant stride lets the loop vectorise.
    #[inline(always)]
    unsafe fn patterned_rows<const N: usize>(self) {
        for plane in 0..self.planes.extent {
            for row in 0..self.rows.extent {
                let (from, to) = self.at(plane, row, 0);
                let (from, to, len) = (from.cast::<[u8; N]>(), to.cast::<[u8; N]>(), self.columns.extent);
                // SAFETY: the elements of a row of the block.
                unsafe {
                    match self.columns.from {
                        0 => std::slice::from_raw_parts_mut(to, len).fill(from.read()),
                        ..0 => (0..len).for_each(|i| to.add(i).write(from.sub(i).read())),
                        _ => (0..len).for_each(|i| to.add(i).write(from.add(2 * i).read())),
                    }
                }
            }
        }
    }
}
