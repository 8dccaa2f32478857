//! Walks a window over one plane, in blocks of a few rows of one vector each.
//!
//! The input is read where it lies, with lanes in the padding masked out, and each vector that is loaded serves all the
//! taps of a column that meet it. Addresses and masks come from tables, since a block has too little arithmetic to
//! hide the cost of working them out.

use std::{ops::Range, ptr};

use super::{Layer, window::Window};
use crate::{
    matmul::{lanes::*, matrix::pieces},
    prelude::*,
    simd::*,
};

/// The rows of a block.
pub(super) const ROWS: usize = 8;
/// The outputs of one sweep, so that threads can share a large plane.
const BAND: usize = 8192;
/// How many bytes ahead the input is fetched. The hardware does not see one stream in a block's short strides.
const AHEAD: usize = 4096;

/// How the lanes of a vector map to the columns of the input: to neighbours, to every other one, or every other lane
/// to neighbours.
const DENSE: u8 = 0;
const SKIP: u8 = 1;
const SPREAD: u8 = 2;

/// Where a block is in the rows that are swept.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub start: usize,
    pub rows: usize,
    pub cols: usize,
    pub pitch: usize,
}

/// What is done with the vectors that each tap reads.
pub(super) trait Task<T: Real> {
    /// A vector for each row of a block.
    fn start_block<S: Simd>(&self, simd: S, place: Place) -> [Vector<T, S>; ROWS];
    /// A vector for a tap.
    fn start_tap<S: Simd>(&self, simd: S, tap: usize) -> Vector<T, S>;
    /// Takes in the `input` that a tap reads for a row.
    fn meet<S: Simd>(input: Vector<T, S>, row: &mut Vector<T, S>, tap: &mut Vector<T, S>);
    #[inline(always)]
    fn finish_tap<S: Simd>(&mut self, _: S, _tap: usize, _: Vector<T, S>) {}
    #[inline(always)]
    fn finish_block<S: Simd>(&mut self, _: S, _: Place, _: [Vector<T, S>; ROWS]) {}
}

/// What the sweeps of all planes share.
pub(super) struct Sweep<T> {
    window: Window,
    inputs: usize,
    columns: u8,
    /// The most rows of one sweep.
    pub band: usize,
    /// What a row in the padding reads, which spares a branch.
    zeros: Scratch<T>,
    /// For each vector of an output row, and in it each column of taps.
    readers: Scratch<Reader>,
}

impl<T: Real> Sweep<T> {
    /// For an input that has `spread - 1` zeros between its elements along each axis. `spread` and the stride along a
    /// row are 1 or 2, and not both 2.
    pub(super) fn new(cpu: &Cpu, layer: &Layer, spread: usize) -> Result<Self> {
        let (window @ Window { rows, cols }, lanes) = (layer.window, lanes::<T>(cpu));
        let columns = if spread == 2 {
            SPREAD
        } else if cols.stride == 2 {
            SKIP
        } else {
            DENSE
        };
        let mut zeros = cpu.scratch(cols.size)?;
        zeros.fill(T::ZERO);
        let mut readers = cpu.plain_scratch(cols.out.div_ceil(lanes).saturating_mul(cols.taps))?;
        for (outputs, readers) in pieces(0..cols.out, lanes).zip(readers.chunks_exact_mut(cols.taps)) {
            for (tap, reader) in readers.iter_mut().enumerate() {
                let position = (outputs.start * cols.stride + tap * cols.dilation) as isize - cols.before;
                *reader = Reader::new(columns, lanes, position, outputs.len(), cols.size);
            }
        }
        let band = (BAND / cols.out).max(1).next_multiple_of(ROWS).min(rows.out);
        Ok(Self { window, inputs: layer.inputs, columns, band, zeros, readers })
    }

    /// Room for the addresses of the input rows of one sweep.
    pub(super) fn line_buffer(&self, cpu: &Cpu) -> Result<Scratch<usize>> {
        cpu.plain_scratch((self.inputs * self.window.rows.taps).saturating_mul(self.band.next_multiple_of(ROWS)))
    }

    /// Runs `task` on at most `band` output `rows`. `input` holds the channels of their group.
    pub(super) fn run<K: Task<T>>(
        &self,
        cpu: &Cpu,
        input: &[T],
        rows: Range<usize>,
        lines: &mut [usize],
        task: &mut K,
    ) {
        macro_rules! run {
            ($taps:literal, $stride:literal, $columns:ident) => {{
                let lines = self.find_lines(input, &rows, [$taps, $stride], lines);
                // SAFETY: the lines were found for these taps, and `input` outlives their use.
                return vectorize!(cpu, simd => unsafe { self.blocks::<_, K, $taps, $stride, $columns>(simd, rows.len(), lines, task) });
            }};
        }
        let down = self.window.rows;
        // Only `f32` gets the unrolled columns of taps, which take long to compile.
        if const { size_of::<T>() == 4 } && down.dilation == 1 {
            match (down.taps, down.stride, self.columns) {
                (3, 1, DENSE) => run!(3, 1, DENSE),
                (5, 1, DENSE) => run!(5, 1, DENSE),
                (7, 1, DENSE) => run!(7, 1, DENSE),
                (3, 2, SKIP) => run!(3, 2, SKIP),
                (3, 1, SPREAD) => run!(3, 1, SPREAD),
                _ => {}
            }
        }
        match self.columns {
            DENSE => run!(1, 1, DENSE),
            SKIP => run!(1, 1, SKIP),
            _ => run!(1, 1, SPREAD),
        }
    }

    /// Lists the addresses of the input rows that `rows` read, in a pass for each channel and each `taps` taps of a
    /// column. Row `r` and tap `t` of a pass read line `r * stride + t`. A row that spreading skips is 0.
    fn find_lines<'a>(
        &self,
        input: &[T],
        rows: &Range<usize>,
        [taps, stride]: [usize; 2],
        lines: &'a mut [usize],
    ) -> &'a [usize] {
        let (Window { rows: down, cols: across }, shift) = (self.window, usize::from(self.columns == SPREAD));
        let (len, used) = ((rows.len().next_multiple_of(ROWS) - 1) * stride + taps, (rows.len() - 1) * stride + taps);
        let (step, padding) =
            (down.stride / stride, if shift == 1 { 0 } else { self.zeros.as_ptr().expose_provenance() });
        let mut filled = 0;
        for plane in input[..self.inputs * down.size * across.size].chunks_exact(down.size * across.size) {
            for tap in (0..down.taps).step_by(taps) {
                let (first, lines) = (plane.as_ptr().expose_provenance(), &mut lines[filled..filled + len]);
                let mut row = (rows.start * down.stride + tap * down.dilation).wrapping_sub(down.before as usize);
                for line in &mut lines[..used] {
                    let inside = row >> shift < down.size && row & shift == 0;
                    *line = if inside { first + (row >> shift) * across.size * size_of::<T>() } else { padding };
                    row = row.wrapping_add(step);
                }
                lines[used..].fill(padding);
                filled += len;
            }
        }
        &lines[..filled]
    }

    /// # Safety
    /// `lines` must come from [`find_lines`](Self::find_lines) for `height` rows, `TAPS` and `STRIDE`, and `S` must be
    /// the instruction set that this sweep was made for.
    #[inline(always)]
    unsafe fn blocks<S: Simd, K: Task<T>, const TAPS: usize, const STRIDE: usize, const COLUMNS: u8>(
        &self,
        simd: S,
        height: usize,
        lines: &[usize],
        task: &mut K,
    ) {
        let (width, columns, lanes) = (self.window.cols.out, self.window.cols.taps, lanes_of::<T, S>(simd));
        let (readers, len) = (&self.readers[..], (height.next_multiple_of(ROWS) - 1) * STRIDE + TAPS);
        for top in (0..height.div_ceil(ROWS)).map(|block| block * ROWS) {
            for vector in 0..width.div_ceil(lanes) {
                let (rows, cols) = (ROWS.min(height - top), lanes.min(width - vector * lanes));
                let place = Place { start: top * width + vector * lanes, rows, cols, pitch: width };
                let (mut block, mut tap, mut pass) = (task.start_block(simd, place), 0, top * STRIDE);
                for line in &lines[pass..][..ROWS * STRIDE] {
                    for part in 0..STRIDE {
                        let column = (vector * STRIDE + part) * lanes * size_of::<T>();
                        prefetch(ptr::without_provenance::<T>(line + column + AHEAD));
                    }
                }
                while pass < lines.len() {
                    let lines = &lines[pass..][..(ROWS - 1) * STRIDE + TAPS];
                    for reader in &readers[vector * columns..][..columns] {
                        let mut taps = [splat(simd, T::ZERO); TAPS];
                        for (t, vector) in taps.iter_mut().enumerate() {
                            *vector = task.start_tap(simd, tap + t * columns);
                        }
                        // SAFETY: each line is 0 or a row as wide as the reader was told.
                        unsafe {
                            meet_all::<T, S, K, TAPS, STRIDE, COLUMNS>(simd, lines, *reader, &mut block, &mut taps)
                        };
                        for (t, vector) in taps.into_iter().enumerate() {
                            task.finish_tap(simd, tap + t * columns, vector);
                        }
                        tap += 1;
                    }
                    (tap, pass) = (tap + (TAPS - 1) * columns, pass + len);
                }
                task.finish_block(simd, place, block);
            }
        }
    }
}

/// Reads each line once, and hands it to every pair of a row and a tap that it is the input of.
#[inline(always)]
unsafe fn meet_all<T: Real, S: Simd, K: Task<T>, const TAPS: usize, const STRIDE: usize, const COLUMNS: u8>(
    simd: S,
    lines: &[usize],
    reader: Reader,
    block: &mut [Vector<T, S>; ROWS],
    taps: &mut [Vector<T, S>; TAPS],
) {
    // Spelled out, since the compiler will not unroll so large a loop, and the block must stay in registers.
    macro_rules! each_line {
        ($($i:literal)*) => {$(
            if const { $i < (ROWS - 1) * STRIDE + TAPS } && (COLUMNS != SPREAD || lines[$i] != 0) {
                // SAFETY: the caller's promise carries over.
                let input = unsafe { reader.read::<T, S, COLUMNS>(simd, ptr::with_exposed_provenance(lines[$i])) };
                for (t, tap) in taps.iter_mut().enumerate() {
                    if let Some(offset) = usize::checked_sub($i, t) && offset % STRIDE == 0 && offset / STRIDE < ROWS {
                        K::meet::<S>(input, &mut block[offset / STRIDE], tap);
                    }
                }
            }
        )*};
    }
    each_line!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
}

/// Loads the vector that one tap reads from any row.
#[derive(Clone, Copy)]
#[repr(C)]
struct Reader {
    /// The column of the first lane that is loaded, which may be in the padding.
    start: i64,
    /// The lanes of up to two vectors from there that are inside the row.
    inside: [LaneSet; 2],
    /// When spreading, the first lane that is not a zero.
    phase: u32,
}

// SAFETY: a reader is plain integers with no padding.
unsafe impl bytemuck::Zeroable for Reader {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Reader {}

impl Reader {
    /// For `count` outputs, the first of which reads `position` of a row of `width`.
    fn new(columns: u8, lanes: usize, position: isize, count: usize, width: usize) -> Self {
        let (start, count) = match columns {
            DENSE => (position, count),
            SKIP => (position, 2 * count - 1),
            _ => ((position + 1) >> 1, count.div_ceil(2)),
        };
        let clamp = |column: isize| column.saturating_sub(start).clamp(0, count as isize) as usize;
        let (low, high) = (clamp(0), clamp(width as isize));
        let inside = [0, lanes]
            .map(|skip| LaneSet::new(low.saturating_sub(skip).min(lanes)..high.saturating_sub(skip).min(lanes)));
        Self { start: start as i64, inside, phase: (position & 1) as u32 }
    }

    /// # Safety
    /// `line` must be a row of the width that this was made for.
    #[inline(always)]
    unsafe fn read<T: Real, S: Simd, const COLUMNS: u8>(self, simd: S, line: *const T) -> Vector<T, S> {
        let (first, zero) = (line.wrapping_offset(self.start as isize), splat(simd, T::ZERO));
        // SAFETY: only lanes inside the row are read.
        unsafe {
            let low = load_some(simd, first, self.inside[0]);
            match COLUMNS {
                DENSE => low,
                SKIP => low.unzip_low(load_some(simd, first.wrapping_add(lanes_of::<T, S>(simd)), self.inside[1])),
                _ if self.phase == 1 => zero.zip_low(low),
                _ => low.zip_low(zero),
            }
        }
    }
}
