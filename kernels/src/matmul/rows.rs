//! The inner loop of a few rows times a matrix that streams in from memory: weighted sums of that matrix's rows.

use super::{Bias, lanes::*, matrix::*, tile::Start};
use crate::{prelude::*, simd::*};

/// The rows that are read side by side. More would crowd one set of the cache when their pitch is a power of two.
const TOGETHER: usize = 4;

/// `out = start + a * b`, where `b` has dense rows and may hold a half type.
pub(super) fn weighted_rows<T: Real>(cpu: &Cpu, a: Matrix, b: Matrix, start: Start<T>, mut out: MatrixMut<T>) {
    let fits = b.has_dense_rows() && [a.dtype, b.dtype.wide()] == [T::DTYPE; 2];
    assert!(fits && [a.rows, a.cols, b.cols] == [out.rows, b.rows, out.cols], "the blocks differ");
    for (row, out) in out.rows(0..a.rows).into_rows().enumerate() {
        match start {
            Start::Zero => out.fill(T::ZERO),
            Start::Output => {}
            Start::Bias(Bias::Rows(bias)) => out.fill(bias[row]),
            Start::Bias(Bias::Columns(bias)) => out.copy_from_slice(&bias[..out.len()]),
        }
    }
    // SAFETY: the layouts and dtypes were checked above.
    vectorize!(cpu, simd => unsafe {
        match b.dtype {
            DType::Float16 if const { size_of::<T>() == 4 } => add_all::<f16, T, _>(simd, a, b, &out),
            DType::BFloat16 if const { size_of::<T>() == 4 } => add_all::<bf16, T, _>(simd, a, b, &out),
            _ => add_all::<T, T, _>(simd, a, b, &out),
        }
    });
}

#[inline(always)]
unsafe fn add_all<E: Element, T: Real, S: Simd>(simd: S, a: Matrix, b: Matrix, out: &MatrixMut<T>) {
    let whole = b.rows / TOGETHER * TOGETHER;
    // SAFETY: each call's rows exist, and the caller's promise carries over.
    unsafe {
        for first in (0..whole).step_by(TOGETHER) {
            let mut row = 0;
            while row < a.rows {
                row += match a.rows - row {
                    4.. if const { size_of::<Vector<T, S>>() == 64 } => {
                        add::<E, T, S, 4, TOGETHER>(simd, a, b, [row, first], out)
                    }
                    2.. => add::<E, T, S, 2, TOGETHER>(simd, a, b, [row, first], out),
                    _ => add::<E, T, S, 1, TOGETHER>(simd, a, b, [row, first], out),
                };
            }
        }
        for first in whole..b.rows {
            for row in 0..a.rows {
                add::<E, T, S, 1, 1>(simd, a, b, [row, first], out);
            }
        }
    }
}

/// Adds `K` rows of `b`, which holds `E`, from `first` on, to `M` rows of `out` from `row` on, and returns `M`. Each row
/// has a load instruction of its own, which is what lets the processor foresee its addresses.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "counted loops over registers unroll most reliably")]
unsafe fn add<E: Element, T: Real, S: Simd, const M: usize, const K: usize>(
    simd: S,
    a: Matrix,
    b: Matrix,
    [row, first]: [usize; 2],
    out: &MatrixMut<T>,
) -> usize {
    let (lanes, zero) = (lanes_of::<T, S>(simd), splat(simd, T::ZERO));
    let (len, pitch, out) = (out.cols, out.pitch, out.first);
    let mut weights = [[zero; K]; M];
    for m in 0..M {
        for k in 0..K {
            // SAFETY: `a` has an element for each row of `out` and each row of `b`.
            weights[m][k] = splat(simd, unsafe { a.address(row + m, first + k).cast::<T>().read_unaligned() });
        }
    }
    let add_vector = {
        #[inline(always)]
        |at: usize, count: usize| {
            let mut sums = [zero; M];
            // SAFETY: `at + count` is within the rows of `b` and of `out`.
            unsafe {
                for k in 0..K {
                    let values = load_widened::<E, T, S>(simd, b.address(first + k, 0).cast::<E>().add(at), count);
                    for m in 0..M {
                        sums[m] = weights[m][k].mul_add(values, sums[m]);
                    }
                }
                for m in 0..M {
                    sums[m] += load_first(simd, out.add((row + m) * pitch + at), count);
                }
                for m in 0..M {
                    store_first(simd, out.add((row + m) * pitch + at), count, sums[m]);
                }
            }
        }
    };
    for vector in 0..len / lanes {
        add_vector(vector * lanes, lanes);
    }
    if !len.is_multiple_of(lanes) {
        add_vector(len / lanes * lanes, len % lanes);
    }
    M
}
