//! Batches of products so small that setting up a tile would cost more than each.

use super::{lanes::*, matrix::*};
use crate::{prelude::*, simd::*};

/// Whether this is the method for matrices like these.
pub(super) fn suits<T: Real>(cpu: &Cpu, a: Matrix, b: Matrix) -> bool {
    let few = (1..=36).contains(&a.rows.saturating_mul(a.cols));
    few && [a.dtype, b.dtype] == [T::DTYPE; 2] && b.cols <= lanes::<T>(cpu) && b.has_dense_rows()
}

/// Each row of a result is one vector.
pub(super) fn run<T: Real>(cpu: &Cpu, batches: usize, a: &Matrices, b: &Matrices, out: &mut [T]) -> Result<()> {
    let ([m, k], [inner, n]) = (a.first.shape(), b.first.shape());
    assert!(suits::<T>(cpu, a.first, b.first) && k == inner, "the matrices differ");
    cpu.for_rows(batches, 16 * m * k, out, |batches, out| {
        vectorize!(cpu, simd => {
            let mut factors = [a.each(batches.clone()), b.each(batches)];
            for out in out.chunks_exact_mut(m * n) {
                let (Some(a), Some(b)) = (factors[0].next(), factors[1].next()) else { break };
                // SAFETY: the dtypes, the layout and the extents were checked. A constant depth unrolls its loop.
                unsafe {
                    match k {
                        2 => multiply(simd, a, b, 2, out),
                        3 => multiply(simd, a, b, 3, out),
                        4 => multiply(simd, a, b, 4, out),
                        _ => multiply(simd, a, b, k, out),
                    }
                }
            }
        });
        Ok(())
    })
}

/// # Safety
/// The matrices must [suit](suits), `depth` be their inner extent, and `out` have room for their product.
#[inline(always)]
unsafe fn multiply<T: Real, S: Simd>(simd: S, a: Matrix, b: Matrix, depth: usize, out: &mut [T]) {
    for row in 0..a.rows {
        let mut sum = splat(simd, T::ZERO);
        // SAFETY: the caller's promise.
        unsafe {
            for col in 0..depth {
                let right = load_first(simd, b.address(col, 0).cast::<T>(), b.cols);
                sum = splat(simd, *a.address(row, col).cast::<T>()).mul_add(right, sum);
            }
            store_first(simd, out.as_mut_ptr().add(row * b.cols), b.cols, sum);
        }
    }
}
