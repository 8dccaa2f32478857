//! Complex products as real ones, with the same number of multiplications.
//!
//! The larger operand is read where it lies, as rows of real numbers that alternate between the two parts.

use std::ops::Range;

use opsmith_core::layout;

use super::{
    Factor, batch_shape, batched, fold,
    lanes::*,
    matrix::*,
    product::{Operand, Product, Source},
};
use crate::{driver::copy::Packed, prelude::*, simd::*};

pub(super) fn matmul(cpu: &Cpu, x: AnyView, y: AnyView, out: AnyOut) -> Result<()> {
    match out.dtype() {
        DType::Complex64 => product::<f32>(cpu, x, y, out.typed()?),
        _ => product::<f64>(cpu, x, y, out.typed()?),
    }
}

fn product<T: Real>(cpu: &Cpu, x: AnyView, y: AnyView, out: Out<Complex<T>>) -> Result<()>
where
    Complex<T>: Number,
{
    let batch = batch_shape(x, y, out.shape());
    let out = out.into_slice();
    if x.is_empty() {
        out.fill(Complex::new(T::ZERO, T::ZERO));
        return Ok(());
    }
    let real_shape = [2 * out.len()];
    let (x_rows, y_rows): (Packed<Complex<T>>, Packed<Complex<T>>) = (packed(cpu, x)?, packed(cpu, y)?);
    let mut left = Factor::left(View::new(&x_rows, x.shape())?.erase(), batch)?.counted_in_parts();
    let mut right = Factor::right(View::new(&y_rows, y.shape())?.erase(), batch)?.counted_in_parts();
    let [k, n] = right.shape;
    (right.shape[1], right.strides[1]) = (2 * n, 1);

    if left.shape[0] >= 8 || 2 * left.shape[0] >= k.min(n) {
        (left.shape[1], left.strides[1]) = (2 * k, 1);
        let (batches, a, b) = fold(batch, &left, &right);
        let (extents, a, b) = ([a.first.rows, 2 * k, 2 * n], Operand::Stored(&a), Operand::Made(&Doubled(b)));
        let out = Out::<T>::new(bytemuck::cast_slice_mut(out), &real_shape)?;
        return Product::<T> { batches, extents, a, b, bias: None }.run(cpu, out.erase());
    }

    // With few rows, their real and imaginary parts become rows of their own, and the results are joined.
    let mut parts = cpu.scratch::<T>(x_rows.len().saturating_mul(2))?;
    for (from, to) in x_rows.chunks_exact(k).zip(parts.chunks_exact_mut(2 * k)) {
        from.iter().enumerate().for_each(|(i, z)| (to[i], to[k + i]) = (z.re, z.im));
    }
    let (parts_shape, split_shape) = ([parts.len()], [2, real_shape[0]]);
    let view = View::new(&parts, &parts_shape)?.erase();
    let left = Factor { view, shape: [2 * left.shape[0], k], strides: [k as isize, 1], ..left };
    let mut split = cpu.scratch::<Complex<T>>(layout::checked_count(&split_shape, T::DTYPE)? / 2)?;
    batched(
        cpu,
        batch,
        &left,
        &right,
        Default::default(),
        Out::<T>::new(bytemuck::cast_slice_mut(&mut split), &split_shape)?.erase(),
    )?;
    for (from, to) in split.chunks_exact(2 * n).zip(out.chunks_exact_mut(n)) {
        for ((real, imaginary), to) in from[..n].iter().zip(&from[n..]).zip(to) {
            *to = Complex::new(real.re - imaginary.im, real.im + imaginary.re);
        }
    }
    Ok(())
}

/// Each row of complex matrices, followed by `i` times itself, since `(a + bi) * y` is `a * y + b * (i * y)`.
struct Doubled<'a>(Matrices<'a>);

impl<T: Real> Source<T> for Doubled<'_> {
    fn pack(&self, cpu: &Cpu, batch: usize, rows: Range<usize>, cols: Range<usize>, mut to: MatrixMut<T>) {
        // Blocks are cut at whole vectors, so never within a number.
        let from = self.0.at(batch).block(rows.start / 2..rows.end / 2, cols);
        assert!(from.dtype == T::DTYPE && from.has_dense_rows(), "the parts of each number must be neighbours");
        vectorize!(cpu, simd => for row in 0..from.rows {
            // SAFETY: the row is dense, and holds `T`.
            let values = unsafe { std::slice::from_raw_parts(from.address(row, 0).cast::<T>(), from.cols) };
            for part in pieces(0..values.len(), lanes_of::<T, _>(simd)) {
                let same = get_part(simd, &values[part.clone()]);
                prefetch(from.address(row + 8, part.start));
                set_part(simd, &mut to.row(2 * row)[part.clone()], same);
                set_part(simd, &mut to.row(2 * row + 1)[part], (-same.unzip_high(same)).zip_low(same.unzip_low(same)));
            }
        });
    }
}

impl Factor<'_> {
    /// The real parts of a row-major complex operand.
    fn counted_in_parts(mut self) -> Self {
        self.dtype = self.dtype.real();
        self.batch_strides.iter_mut().chain(&mut self.strides).for_each(|stride| *stride *= 2);
        self
    }
}
