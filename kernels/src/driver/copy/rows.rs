//! Copies that put an output together from the rows of contiguous inputs, in one pass over it.

use std::ops::Range;

use opsmith_core::{Cpu, Result, SharedSlice};
use smallvec::SmallVec;

use super::{
    block::{Axis, Block, match_size, match_width, move_bytes},
    plan::{BLOCK_BYTES, STREAMED_BYTES},
};
use crate::{
    driver::stream::{self, Stream},
    vectorize,
};

/// The bytes in each row of an input, and its rows. The place of an input without rows is left alone.
pub(crate) type Piece<'a> = (usize, Option<&'a [u8]>);

/// Rows are joined one by one if their pieces are so long on average, and so few.
const ORDERED_BYTES: usize = 128;
const ORDERED_PIECES: usize = 64;

/// Makes each of the `rows` rows of `out`, which is not empty, from that row of each of `count` pieces in turn.
pub(crate) fn join_rows<'a>(
    cpu: &Cpu,
    count: usize,
    piece: &(dyn Fn(usize) -> Piece<'a> + Sync),
    rows: usize,
    out: &mut [u8],
) -> Result<()> {
    let (len, width, streams) = (out.len(), out.len() / rows, stream::pays(out.len().saturating_mul(2)));
    let shared = SharedSlice::new(out);
    let copy = |rows: Range<usize>, columns: Range<usize>, stream: Option<&Stream>| {
        let mut end = 0;
        for (own_width, bytes) in (0..count).map(piece) {
            let start = end;
            end += own_width;
            let (first, last) = (start.max(columns.start), end.min(columns.end));
            let Some(bytes) = bytes.filter(|_| first < last) else { continue };
            let from = bytes[rows.start * own_width..rows.end * own_width][first - start..].as_ptr();
            let to = shared.as_mut_ptr().wrapping_add(rows.start * width + first);
            let columns = Axis { extent: rows.len(), from: own_width as isize, to: width as isize };
            let block = Block { from, to, size: last - first, planes: Axis::NONE, rows: Axis::NONE, columns };
            // SAFETY: the source was sliced above, and the target is within this call's rows and columns.
            unsafe {
                match stream.filter(|_| block.size >= STREAMED_BYTES) {
                    Some(stream) => (0..rows.len()).map(|row| block.at(0, 0, row)).for_each(|(from, to)| {
                        stream.write(from, to, block.size);
                    }),
                    None => block.run(cpu),
                }
            }
        }
    };
    if len <= BLOCK_BYTES {
        copy(0..rows, 0..width, None);
        return Ok(());
    }
    // Each piece of a band has enough bytes to repay the call for it.
    let size = width / count;
    let band = (BLOCK_BYTES / width).max(1024 / size.max(64)).max(1);
    if matches!(size, 1 | 2 | 4 | 8) && (0..count).map(piece).all(|(own, bytes)| own == size && bytes.is_some()) {
        // One element of each piece makes a row, so this is a transpose once the pieces lie side by side.
        return cpu.for_each(rows, width.div_ceil(2), |rows| {
            let band = (2 * band).max(64);
            let mut stage = cpu.plain_scratch::<u8>(band * width)?;
            for first in rows.clone().step_by(band) {
                let len = band.min(rows.end - first);
                for (to, from) in stage.chunks_exact_mut(band * size).zip((0..count).filter_map(|i| piece(i).1)) {
                    to[..len * size].copy_from_slice(&from[first * size..][..len * size]);
                }
                let rows = Axis { extent: len, from: size as isize, to: width as isize };
                let columns = Axis { extent: count, from: (band * size) as isize, to: size as isize };
                let (from, to) = (stage.as_ptr(), shared.as_mut_ptr().wrapping_add(first * width));
                // SAFETY: the source is within the stage, and the target is within this task's rows.
                unsafe { Block { from, to, size, planes: Axis::NONE, rows, columns }.run(cpu) };
            }
            Ok(())
        });
    }
    // Stores that skip back and forth defeat the prefetchers, so long pieces go in the order of the output.
    let in_order = !streams && size >= ORDERED_BYTES && count <= ORDERED_PIECES;
    cpu.for_each(len.div_ceil(64), 16, |lines| {
        let stream = streams.then(|| Stream::new(cpu));
        let (mut at, end) = (lines.start * 64, len.min(lines.end * 64));
        while at < end {
            let (row, column) = (at / width, at % width);
            let columns = column..width.min(column + end - at);
            if in_order && columns.len() == width {
                let height = (end - at) / width;
                // SAFETY: these bytes are within this task's lines.
                join_in_order(cpu, count, piece, row..row + height, unsafe { shared.part(at..at + height * width) });
                at += height * width;
                continue;
            }
            let height = if columns.len() == width { band.min((end - at) / width) } else { 1 };
            at += height * columns.len();
            copy(row..row + height, columns, stream.as_ref());
        }
        Ok(())
    })
}

/// Fills `out` with these `rows` of a join, from its first byte to its last.
fn join_in_order<'a>(
    cpu: &Cpu,
    count: usize,
    piece: &dyn Fn(usize) -> Piece<'a>,
    rows: Range<usize>,
    mut out: &mut [u8],
) {
    let pieces: SmallVec<[Piece; ORDERED_PIECES]> = (0..count).map(piece).collect();
    vectorize!(
        cpu,
        for row in rows {
            for &(width, bytes) in &pieces {
                let to;
                (to, out) = std::mem::take(&mut out).split_at_mut(width);
                match bytes.map(|bytes| &bytes[row * width..][..width]) {
                    // SAFETY: both are slices of `width` bytes.
                    Some(from) if width >= 64 => unsafe { move_bytes::<64>(from.as_ptr(), to.as_mut_ptr(), width) },
                    Some(from) => to.copy_from_slice(from),
                    None => {}
                }
            }
        }
    );
}

/// From each run of `extent` rows in `from`, copies the rows at `positions`. A row has `width` bytes, and `out` is not
/// empty.
pub(crate) fn gather_rows(
    cpu: &Cpu,
    from: &[u8],
    extent: usize,
    width: usize,
    positions: &[usize],
    out: &mut [u8],
) -> Result<()> {
    let streams = width >= STREAMED_BYTES && stream::pays(out.len().saturating_mul(2));
    cpu.for_rows(out.len() / width, width / 4 + 2, out, |rows, mut out| {
        let stream = streams.then(|| Stream::new(cpu));
        let (first, mut skipped) = (rows.start / positions.len(), rows.start % positions.len());
        let mut from = &from[first * extent * width..];
        while !out.is_empty() {
            if skipped == 0 && matches!(width, 1 | 2 | 4 | 8) && out.len() >= 4 * positions.len() * width {
                let runs = match_size!(width, N => pick_in_fours::<[u8; N]>(from.as_chunks().0, extent, positions, out.as_chunks_mut().0));
                (from, out) = (&from[runs * extent * width..], &mut out[runs * positions.len() * width..]);
                continue;
            }
            let (run, positions) = (&from[..extent * width], &positions[std::mem::take(&mut skipped)..]);
            let (part, rest) = out.split_at_mut(out.len().min(positions.len() * width));
            match &stream {
                Some(stream) => part.chunks_exact_mut(width).zip(positions).for_each(|(to, position)| {
                    // SAFETY: both are slices of `width` bytes, and the stream ends with this task.
                    unsafe { stream.write(run[position * width..][..width].as_ptr(), to.as_mut_ptr(), width) }
                }),
                None if width >= 64 => vectorize!(cpu, pick::<64>(run, width, positions, part)),
                None => match_width!(width, N => pick::<N>(run, width, positions, part)),
            }
            (from, out) = (&from[run.len()..], rest);
        }
        Ok(())
    })
}

/// Picks from four runs of `extent` elements at a time, which share the work of each position. Returns how many runs it did.
fn pick_in_fours<E: Copy>(from: &[E], extent: usize, positions: &[usize], out: &mut [E]) -> usize {
    let count = positions.len();
    for (from, out) in from.chunks_exact(4 * extent).zip(out.chunks_exact_mut(4 * count)) {
        let runs: [&[E]; 4] = std::array::from_fn(|run| &from[run * extent..][..extent]);
        let (front, back) = out.split_at_mut(2 * count);
        let ((a, b), (c, d)) = (front.split_at_mut(count), back.split_at_mut(count));
        for ((((&at, a), b), c), d) in positions.iter().zip(a).zip(b).zip(c).zip(d) {
            (*a, *b, *c, *d) = (runs[0][at], runs[1][at], runs[2][at], runs[3][at]);
        }
    }
    out.len() / (4 * count) * 4
}

/// `N` is what [`match_width`] gives for `width`.
#[inline(always)]
fn pick<const N: usize>(from: &[u8], width: usize, positions: &[usize], out: &mut [u8]) {
    if width == N {
        let done = pick_elements(from.as_chunks::<N>().0, positions, |position| position, out.as_chunks_mut().0);
        return assert!(done * N == out.len(), "a position is out of range");
    }
    for (to, position) in out.chunks_exact_mut(width).zip(positions) {
        // SAFETY: both are slices of `width` bytes.
        unsafe { move_bytes::<N>(from[position * width..][..width].as_ptr(), to.as_mut_ptr(), width) };
    }
}

/// Sets each of `out` to the element of `from` at the `position` of its index, up to one that is out of range. Returns
/// how many it set. Unrolled scalar loads measure faster than gather instructions.
#[inline(always)]
pub(crate) fn pick_elements<E: Copy, I: Copy>(
    from: &[E],
    indices: &[I],
    position: impl Fn(I) -> usize,
    out: &mut [E],
) -> usize {
    let pick = |indices: &[I], out: &mut [E]| {
        indices.iter().zip(out).map_while(|(&index, out)| from.get(position(index)).map(|&value| *out = value)).count()
    };
    let mut done = 0;
    for (indices, out) in indices.as_chunks::<8>().0.iter().zip(out.as_chunks_mut::<8>().0) {
        if pick(indices, out) < 8 {
            break;
        }
        done += 8;
    }
    done + pick(&indices[done..], &mut out[done..])
}
