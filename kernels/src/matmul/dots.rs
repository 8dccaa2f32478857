//! The inner loop of a product with too few columns to fill a tile: its vectors run along the inner axis.

use super::{Bias, lanes::*, matrix::*, tile::Start};
use crate::{prelude::*, simd::*};

/// `out = start + a * transpose(b)`, where both have dense rows and `b` has few. `a` may hold a half type.
///
/// `single` says that the whole product, not just this block of it, is one element, which is summed in another order.
pub(super) fn dots<T: Real>(cpu: &Cpu, a: Matrix, b: Matrix, single: bool, start: Start<T>, mut out: MatrixMut<T>) {
    let dense = a.has_dense_rows() && b.has_dense_rows() && [a.dtype.wide(), b.dtype] == [T::DTYPE; 2];
    assert!(dense && [a.rows, a.cols, b.rows] == [out.rows, b.cols, out.cols], "the blocks differ");
    // Rows that are read for several pairs of columns must stay in the first-level cache.
    let height = if b.rows > 2 && a.cols > 512 { 4 } else { MAX_LANES };
    vectorize!(cpu, simd => {
        let (a, b, mut sums) = (a, b, [[splat(simd, T::ZERO); MAX_LANES]; 2]);
        for rows in pieces(0..a.rows, height) { for cols in pieces(0..b.rows, 2) {
            let (a, b) = (a.rows(rows.clone()), b.rows(cols.clone()));
            // SAFETY: both have dense rows of one length, and these dtypes.
            unsafe {
                match a.dtype {
                    DType::Float16 if const { size_of::<T>() == 4 } => partial_sums::<f16, T, _>(simd, a, b, &mut sums),
                    DType::BFloat16 if const { size_of::<T>() == 4 } => partial_sums::<bf16, T, _>(simd, a, b, &mut sums),
                    _ if single => sums[0][0] = one_dot::<T, _>(simd, a, b),
                    _ => partial_sums::<T, T, _>(simd, a, b, &mut sums),
                }
            }
            for (col, sums) in cols.zip(&sums) {
                let (totals, mut out) = (lane_totals::<T, _>(simd, *sums), out.block(rows.clone(), col..col + 1));
                if let (Start::Zero, 1, MAX_LANES) = (start, out.pitch, out.rows) {
                    // SAFETY: these rows of one element each are neighbours.
                    unsafe { out.first.cast::<[T; MAX_LANES]>().write(totals) };
                    continue;
                }
                for ((row, out), total) in rows.clone().zip(out.rows(0..rows.len()).into_rows()).zip(totals) {
                    out[0] = match start {
                        Start::Zero => total,
                        Start::Output => total + out[0],
                        Start::Bias(Bias::Rows(bias)) => total + bias[row],
                        Start::Bias(Bias::Columns(bias)) => total + bias[col],
                    };
                }
            }
        }
    }});
}

/// Sets a vector of partial sums for each of up to two rows of `b` and [`MAX_LANES`] rows of `a`, which holds `E`.
#[inline(always)]
unsafe fn partial_sums<E: Element, T: Real, S: Simd>(
    simd: S,
    a: Matrix,
    b: Matrix,
    to: &mut [[Vector<T, S>; MAX_LANES]; 2],
) {
    for row in pieces(0..a.rows, 4).map(|rows| rows.start) {
        // SAFETY: the caller's promise carries over.
        unsafe {
            if b.rows == 1 {
                four_dots::<E, T, S, 1>(simd, a, row, b, to)
            } else {
                four_dots::<E, T, S, 2>(simd, a, row, b, to)
            }
        }
    }
}

/// Sets the partial sums of the dot products of the `N` rows of `b` with four of `a` from `row` on. Rows past the end
/// repeat the last.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "counted loops over registers unroll most reliably")]
unsafe fn four_dots<E: Element, T: Real, S: Simd, const N: usize>(
    simd: S,
    a: Matrix,
    row: usize,
    b: Matrix,
    to: &mut [[Vector<T, S>; MAX_LANES]; 2],
) {
    let lanes = lanes_of::<T, S>(simd);
    let mut sums = [[splat(simd, T::ZERO); 4]; N];
    let mut add = {
        #[inline(always)]
        |at: usize, count: usize| {
            for r in 0..4 {
                // SAFETY: the rows are clamped to those that exist, and `at + count` is within them.
                unsafe {
                    let from = a.address((row + r).min(a.rows - 1), 0).cast::<E>().add(at);
                    prefetch(from.wrapping_byte_offset(a.row_step.wrapping_mul(4)));
                    let left = load_widened::<E, T, S>(simd, from, count);
                    for n in 0..N {
                        sums[n][r] =
                            left.mul_add(load_first(simd, b.address(n, 0).cast::<T>().add(at), count), sums[n][r]);
                    }
                }
            }
        }
    };
    for vector in 0..a.cols / lanes {
        add(vector * lanes, lanes);
    }
    if !a.cols.is_multiple_of(lanes) {
        add(a.cols / lanes * lanes, a.cols % lanes);
    }
    for n in 0..N {
        to[n][row..row + 4].copy_from_slice(&sums[n]);
    }
}

/// The partial sums of the dot product of two single rows, in four chains that are far apart, so that more of memory is
/// being fetched at once.
#[inline(always)]
unsafe fn one_dot<T: Real, S: Simd>(simd: S, a: Matrix, b: Matrix) -> Vector<T, S> {
    let (lanes, len, a, b) = (lanes_of::<T, S>(simd), a.cols, a.first.cast::<T>(), b.first.cast::<T>());
    let (quarter, mut sums) = (len / (4 * lanes), [splat(simd, T::ZERO); 4]);
    // SAFETY: every read ends within the rows.
    unsafe {
        for vector in 0..quarter {
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, a.add((i * quarter + vector) * lanes))
                    .mul_add(load(simd, b.add((i * quarter + vector) * lanes)), *sum);
            }
        }
        for rest in pieces(len - len % (4 * lanes)..len, lanes) {
            let (a, b) =
                (load_first(simd, a.add(rest.start), rest.len()), load_first(simd, b.add(rest.start), rest.len()));
            sums[0] = a.mul_add(b, sums[0]);
        }
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

/// The sum of the lanes of each vector, by halving steps that serve them all at once.
#[inline(always)]
fn lane_totals<T: Real, S: Simd>(simd: S, mut sums: [Vector<T, S>; MAX_LANES]) -> [T; MAX_LANES] {
    let lanes = lanes_of::<T, S>(simd);
    for step in 1..lanes.ilog2() + 1 {
        for i in 0..MAX_LANES / 2 {
            if i < MAX_LANES >> step {
                sums[i] = sums[2 * i].unzip_low(sums[2 * i + 1]) + sums[2 * i].unzip_high(sums[2 * i + 1]);
            }
        }
    }
    let mut totals = [T::ZERO; MAX_LANES];
    for (i, &sums) in sums.iter().enumerate().take(MAX_LANES / lanes) {
        set(simd, &mut totals, i * lanes, sums);
    }
    totals
}
