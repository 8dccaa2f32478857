//! Complex products as real ones, with the same number of multiplications.
//!
//! The larger operand is read where it lies, as rows of real numbers that alternate between the two parts.

use opsmith_core::layout;

use super::{Factor, batch_shape, batched};
use crate::{driver::copy::Packed, prelude::*};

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

    if 2 * left.shape[0] >= k.min(n) {
        // `(a + bi) * y` is `a * y + b * (i * y)`, so each row of `y` is followed by `i` times itself.
        let mut doubled = cpu.scratch::<Complex<T>>(y_rows.len().saturating_mul(2))?;
        cpu.for_rows(y_rows.len() / n, 4 * n, &mut doubled[..], |rows, doubled| {
            for (from, to) in y_rows[rows.start * n..].chunks_exact(n).zip(doubled.chunks_exact_mut(2 * n)) {
                let (same, turned) = to.split_at_mut(n);
                for ((&z, same), turned) in from.iter().zip(same).zip(turned) {
                    (*same, *turned) = (z, Complex::new(-z.im, z.re));
                }
            }
            Ok(())
        })?;
        let doubled_shape = [doubled.len()];
        (left.shape[1], left.strides[1]) = (2 * k, 1);
        let right = Factor {
            view: View::new(&doubled, &doubled_shape)?.erase(),
            dtype: T::DTYPE,
            batch_strides: right.batch_strides.iter().map(|stride| 2 * stride).collect(),
            shape: [2 * k, 2 * n],
            strides: [2 * n as isize, 1],
        };
        return batched(cpu, batch, &left, &right, Out::<T>::new(bytemuck::cast_slice_mut(out), &real_shape)?.erase());
    }

    // With few rows, their real and imaginary parts become rows of their own, and the results are joined.
    let mut parts = cpu.scratch::<T>(x_rows.len().saturating_mul(2))?;
    for (from, to) in x_rows.chunks_exact(k).zip(parts.chunks_exact_mut(2 * k)) {
        from.iter().enumerate().for_each(|(i, z)| (to[i], to[k + i]) = (z.re, z.im));
    }
    let (parts_shape, split_shape) = ([parts.len()], [2, real_shape[0]]);
    let view = View::new(&parts, &parts_shape)?.erase();
    let left = Factor { view, shape: [2 * left.shape[0], k], strides: [k as isize, 1], ..left };
    (right.shape[1], right.strides[1]) = (2 * n, 1);
    let mut split = cpu.scratch::<Complex<T>>(layout::checked_count(&split_shape, T::DTYPE)? / 2)?;
    batched(cpu, batch, &left, &right, Out::<T>::new(bytemuck::cast_slice_mut(&mut split), &split_shape)?.erase())?;
    for (from, to) in split.chunks_exact(2 * n).zip(out.chunks_exact_mut(n)) {
        for ((real, imaginary), to) in from[..n].iter().zip(&from[n..]).zip(to) {
            *to = Complex::new(real.re - imaginary.im, real.im + imaginary.re);
        }
    }
    Ok(())
}

impl Factor<'_> {
    /// The real parts of a row-major complex operand.
    fn counted_in_parts(mut self) -> Self {
        self.dtype = self.dtype.real();
        self.batch_strides.iter_mut().chain(&mut self.strides).for_each(|stride| *stride *= 2);
        self
    }
}
