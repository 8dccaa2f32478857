//! Copies a strided block of any float dtype into dense rows of its arithmetic type.

use super::{
    lanes::*,
    matrix::*,
    tile::{panel_width, tile_vectors},
};
use crate::{prelude::*, simd::*};

/// How many rows ahead a copy fetches, since the hardware follows neither long strides nor short runs.
const AHEAD: isize = 8;

/// Copies `from` into `to`, which has as many rows. Columns that `to` has beyond those of `from` get zeros, up to the
/// end of a vector.
#[inline]
pub(crate) fn pack<T: Real>(cpu: &Cpu, from: Matrix, to: MatrixMut<T>) {
    assert!(from.dtype.wide() == T::DTYPE && from.rows == to.rows && from.cols <= to.cols, "the blocks differ");
    let (first, cols, pitch) = (to.first.cast::<u8>(), to.cols, to.pitch);
    // SAFETY: the dtypes and the extents were just checked.
    unsafe {
        match from.dtype {
            DType::Float16 => pack_as::<f16>(cpu, from, first.cast(), cols, pitch),
            DType::BFloat16 => pack_as::<bf16>(cpu, from, first.cast(), cols, pitch),
            DType::Float32 => pack_as::<f32>(cpu, from, first.cast(), cols, pitch),
            _ => pack_as::<f64>(cpu, from, first.cast(), cols, pitch),
        }
    }
}

/// Copies `from` to the front of `buffer` in rows of `pitch`, and gives that copy.
#[inline]
pub(crate) fn repacked<'a, T: Real>(cpu: &Cpu, from: Matrix, buffer: &'a mut [T], pitch: usize) -> Matrix<'a> {
    pack(cpu, from, MatrixMut::new(buffer, from.rows, pitch, pitch));
    Matrix::of_rows(buffer, from.rows, from.cols, pitch)
}

/// Copies `from`, whose rows are dense and a whole number of panels wide, to panels that start `step` apart in `to`.
pub(super) fn pack_panels<T: Real>(cpu: &Cpu, from: Matrix, to: &mut [T], step: usize) {
    let width = panel_width::<T>(cpu);
    let fits = from.cols >= width && (from.cols / width - 1) * step + from.rows * width <= to.len();
    assert!(fits && from.dtype.wide() == T::DTYPE && from.has_dense_rows(), "the blocks differ");
    let to = to.as_mut_ptr().cast::<u8>();
    // SAFETY: the dtypes, the layout and the extents were just checked.
    unsafe {
        match from.dtype {
            DType::Float16 => pack_panels_as::<f16>(cpu, from, to.cast(), step),
            DType::BFloat16 => pack_panels_as::<bf16>(cpu, from, to.cast(), step),
            DType::Float32 => pack_panels_as::<f32>(cpu, from, to.cast(), step),
            _ => pack_panels_as::<f64>(cpu, from, to.cast(), step),
        }
    }
}

#[inline(never)]
unsafe fn pack_panels_as<E: Float>(cpu: &Cpu, from: Matrix, to: *mut E::Wide, step: usize) {
    let ahead = from.row_step.wrapping_mul(AHEAD);
    vectorize!(cpu, simd => {
        let lanes = lanes_of::<E::Wide, _>(simd);
        let (width, from, to, step, ahead) = (lanes * tile_vectors(lanes * size_of::<E::Wide>()), from, to, step, ahead);
        for row in 0..from.rows {
            for panel in 0..from.cols / width {
                for col in (0..width / lanes).map(|vector| vector * lanes) {
                    // SAFETY: the caller checked the extents.
                    unsafe {
                        let source = from.address(row, 0).cast::<E>().add(panel * width + col);
                        prefetch(source.wrapping_byte_offset(ahead));
                        store(simd, to.add(panel * step + row * width + col), load_widened::<E, E::Wide, _>(simd, source, lanes));
                    }
                }
            }
        }
    });
}

/// # Safety
/// `from` must hold `E`, and `to` have its rows, with `room` columns that are at least its own.
#[inline(never)]
unsafe fn pack_as<E: Float>(cpu: &Cpu, from: Matrix, to: *mut E::Wide, room: usize, pitch: usize) {
    // SAFETY: the caller's promise carries over, and each function gets the strides that it needs.
    unsafe {
        if from.has_dense_rows() && (from.cols > 1 || !from.transposed().has_dense_rows()) {
            vectorize!(cpu, simd => copy_rows::<E, _>(simd, from, to, room, pitch));
        } else if from.transposed().has_dense_rows() {
            vectorize!(cpu, simd => transpose::<E, _>(simd, from, to, room, pitch));
        } else {
            let room = room.min(from.cols.next_multiple_of(lanes::<E::Wide>(cpu)));
            for row in 0..from.rows {
                let to = std::slice::from_raw_parts_mut(to.add(row * pitch), room);
                let (values, padding) = to.split_at_mut(from.cols);
                let read = |col| from.address(row, col).cast::<E>().read_unaligned().cast();
                match from.col_step {
                    0 => values.fill(read(0)),
                    _ => values.iter_mut().enumerate().for_each(|(col, value)| *value = read(col)),
                }
                padding.fill(E::Wide::ZERO);
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_rows<E: Float, S: Simd>(simd: S, from: Matrix, to: *mut E::Wide, room: usize, pitch: usize) {
    let lanes = lanes_of::<E::Wide, S>(simd);
    let whole = from.cols / lanes * lanes;
    for row in 0..from.rows {
        // SAFETY: reads stay below `from.cols`, and writes below `room`.
        unsafe {
            let (source, to) = (from.address(row, 0).cast::<E>(), to.add(row * pitch));
            for col in (0..whole / lanes).map(|vector| vector * lanes) {
                prefetch(source.add(col).wrapping_byte_offset(from.row_step.wrapping_mul(AHEAD)));
                // A masked store of all lanes keeps the loop from becoming a call to `memcpy`.
                let count = if const { E::DTYPE.is_half() } { lanes } else { lanes.min(room - col) };
                store_first(simd, to.add(col), count, load_widened::<E, E::Wide, S>(simd, source.add(col), lanes));
            }
            if whole < from.cols {
                let rest = load_widened::<E, E::Wide, S>(simd, source.add(whole), from.cols - whole);
                store_first(simd, to.add(whole), lanes.min(room - whole), rest);
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose<E: Float, S: Simd>(simd: S, from: Matrix, to: *mut E::Wide, room: usize, pitch: usize) {
    let lanes = lanes_of::<E::Wide, S>(simd);
    for cols in pieces(0..from.cols, lanes) {
        for rows in pieces(0..from.rows, lanes) {
            let (source, to) =
                (from.address(rows.start, cols.start).cast::<E>(), to.wrapping_add(rows.start * pitch + cols.start));
            let (source, to) = ((source, from.col_step), (to, pitch));
            // SAFETY: the square is within `from`, and its writes end within `room`. A whole one needs no masks.
            unsafe {
                if rows.len() == lanes && cols.len() == lanes {
                    transpose_square(simd, source, to, [lanes; 3]);
                } else {
                    transpose_square(simd, source, to, [rows.len(), cols.len(), lanes.min(room - cols.start)]);
                }
            }
        }
    }
}

/// Reads `cols` dense columns of `rows`, which are `step` bytes apart, and writes `rows` rows of `count` elements.
#[inline(always)]
unsafe fn transpose_square<E: Float, S: Simd>(
    simd: S,
    (mut from, step): (*const E, isize),
    (mut to, pitch): (*mut E::Wide, usize),
    [rows, cols, count]: [usize; 3],
) {
    let (lanes, mut square) = (lanes_of::<E::Wide, S>(simd), [splat(simd, E::Wide::ZERO); MAX_LANES]);
    for (i, vector) in square.iter_mut().enumerate().take(lanes) {
        if i < cols {
            // SAFETY: the caller's promise.
            *vector = unsafe { load_widened::<E, E::Wide, S>(simd, from, rows) };
            from = from.wrapping_byte_offset(step);
        }
    }
    // As many perfect shuffles as a lane's number has bits swap the row and column of each element.
    for _ in 0..lanes.ilog2() {
        let before = square;
        for i in 0..lanes / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
        }
    }
    for (i, &vector) in square.iter().enumerate().take(lanes) {
        if i < rows {
            // SAFETY: the caller's promise.
            unsafe { store_first(simd, to, count, vector) };
            to = to.wrapping_add(pitch);
        }
    }
}
