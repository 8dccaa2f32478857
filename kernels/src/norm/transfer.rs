//! Moves a tile between a row-major tensor and the layout of its sweeps.

use std::{array::from_fn, mem::MaybeUninit, ptr};

use super::sweep::{GROUP, Layout, Tile};
use crate::prelude::*;

/// Copies `tile` from a tensor of shape `[_, tile.len, inner]` to `staged` if `GATHER`, and otherwise back.
///
/// # Safety
/// Each pointer must have all its elements, and those that are written must be exclusive.
#[inline]
pub unsafe fn transfer<T: Float, const GATHER: bool>(
    cpu: &Cpu,
    tile: Tile,
    inner: usize,
    tensor: *mut T,
    staged: *mut T,
) {
    // SAFETY: the caller's promise, for plain data of the same size.
    unsafe {
        match const { size_of::<T>() } {
            2 => Ends::<u16, GATHER> { tensor: tensor.cast(), staged: staged.cast() }.run(cpu, tile, inner),
            4 => Ends::<u32, GATHER> { tensor: tensor.cast(), staged: staged.cast() }.run(cpu, tile, inner),
            _ => Ends::<u64, GATHER> { tensor: tensor.cast(), staged: staged.cast() }.run(cpu, tile, inner),
        }
    }
}

/// Where a transfer starts, on both sides. Each method has the safety conditions of [`transfer`].
#[derive(Clone, Copy)]
struct Ends<T, const GATHER: bool> {
    tensor: *mut T,
    staged: *mut T,
}

impl<T: Copy, const GATHER: bool> Ends<T, GATHER> {
    #[inline(never)]
    unsafe fn run(self, cpu: &Cpu, tile: Tile, inner: usize) {
        // SAFETY: the caller's promise.
        vectorize!(cpu, unsafe { self.move_tile(tile, inner) });
    }

    #[inline(always)]
    fn at(self, in_tensor: usize, in_tile: usize) -> Self {
        Self { tensor: self.tensor.wrapping_add(in_tensor), staged: self.staged.wrapping_add(in_tile) }
    }

    #[inline(always)]
    unsafe fn copy(self, count: usize) {
        let (from, to) = if GATHER { (self.tensor, self.staged) } else { (self.staged, self.tensor) };
        // SAFETY: the caller keeps `count` elements in bounds, and a tensor is not its own stage.
        unsafe { ptr::copy_nonoverlapping(from, to, count) }
    }

    /// Cuts the tile into runs of lines that lie side by side in both layouts.
    #[inline(always)]
    unsafe fn move_tile(self, tile: Tile, inner: usize) {
        let (len, step, mut line) = (tile.len, tile.abreast(), 0);
        if tile.layout == Layout::Columns && inner == 1 && len < GROUP {
            line = tile.lines / GROUP * GROUP;
            // SAFETY: these are the tile's whole groups.
            unsafe { self.at(tile.first * len, 0).transpose(line / GROUP, len) };
        }
        let mut column = (tile.first + line) % inner;
        let mut offset = (tile.first + line - column) * len + column;
        while line < tile.lines {
            let (ends, together) = (self.at(offset, tile.index(line, 0)), (inner - column).min(tile.lines - line));
            let mut lines = if step == 1 { 1 } else { together.min(GROUP - line % GROUP) };
            // Two copies of a fixed width, which may overlap, move a run of any width up to twice that.
            macro_rules! in_pairs {
                ($width:literal) => {
                    for position in 0..len {
                        let ends = ends.at(position * inner, position * GROUP);
                        ends.copy($width);
                        ends.at(lines - $width, lines - $width).copy($width);
                    }
                };
            }
            // SAFETY: each arm moves exactly the elements of `lines` lines.
            unsafe {
                match lines {
                    GROUP => {
                        lines = together / GROUP * GROUP;
                        for position in 0..len {
                            for first in (0..lines).step_by(GROUP) {
                                ends.at(position * inner + first, first * len + position * GROUP).copy(GROUP);
                            }
                        }
                    }
                    8.. => in_pairs!(8),
                    4.. => in_pairs!(4),
                    2.. => in_pairs!(2),
                    _ => {
                        for position in 0..len {
                            ends.at(position * inner, position * step).copy(1);
                        }
                    }
                }
            }
            (line, column, offset) = (line + lines, column + lines, offset + lines);
            if column == inner {
                (column, offset) = (0, offset + (len - 1) * inner);
            }
        }
    }

    /// Moves `groups` of consecutive rows that are shorter than a group. Interleaving the quarters of a group twice
    /// transposes it, whatever the length of its rows.
    #[inline(always)]
    unsafe fn transpose(self, groups: usize, len: usize) {
        // Several groups at a time, so that the second pass does not wait for the stores of the first.
        const BATCH: usize = 8;
        let mut halfway = [MaybeUninit::<T>::uninit(); BATCH * GROUP * GROUP];
        for first in (0..groups).step_by(BATCH) {
            let (ends, halfway) = (self.at(first * GROUP * len, first * GROUP * len), halfway.as_mut_ptr().cast());
            let (outer, inner) = (Self { staged: halfway, ..ends }, Self { tensor: halfway, ..ends });
            for pass in if GATHER { [outer, inner] } else { [inner, outer] } {
                for group in 0..BATCH.min(groups - first) {
                    // SAFETY: both ends have this group, and the first pass writes what the second reads.
                    unsafe { pass.at(group * GROUP * len, group * GROUP * len).interleave_quarters(len) };
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn interleave_quarters(self, len: usize) {
        for position in 0..len {
            let quarter = |number: usize| self.tensor.cast::<[T; 4]>().wrapping_add(number * len + position);
            let mixed = self.staged.cast::<[T; GROUP]>().wrapping_add(position);
            // SAFETY: a group has `4 * len` pieces of 4 elements, or `len` of 16.
            unsafe {
                if GATHER {
                    let pieces = [quarter(0).read(), quarter(1).read(), quarter(2).read(), quarter(3).read()];
                    mixed.write(from_fn(|i| pieces[i % 4][i / 4]));
                } else {
                    let mixed = mixed.read();
                    (0..4).for_each(|number| quarter(number).write(from_fn(|i| mixed[4 * i + number])));
                }
            }
        }
    }
}
