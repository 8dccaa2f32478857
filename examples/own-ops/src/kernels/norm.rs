use opsmith::kernels::prelude::*;

pub fn add_rms_norm<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    residual: View<T>,
    scale: View<T>,
    epsilon: f64,
    mut out: Out<T>,
    mut total: Out<T>,
    mut inverse_rms: Out<T::Wide>,
) -> Result<()> {
    let (x, residual, scale) = (packed::<T>(cpu, x)?, packed::<T>(cpu, residual)?, packed::<T::Wide>(cpu, scale)?);
    let (count, width) = (inverse_rms.len(), scale.len());
    cpu.for_rows(count, 4 * width, (&mut *out, &mut *total, &mut *inverse_rms), |rows, (out, total, inverse_rms)| {
        let (mut a, mut b, mut target) = (cpu.scratch(width)?, cpu.scratch(width)?, cpu.scratch(width)?);
        for (n, row) in rows.enumerate() {
            let (from, to) = (row * width..(row + 1) * width, n * width..(n + 1) * width);
            let (x, residual) = (widened(cpu, &x[from.clone()], &mut a), widened(cpu, &residual[from], &mut b));
            narrowed(cpu, &mut total[to.clone()], &mut target, |total| {
                vectorize!(cpu, combine(x, residual, total, |x, residual| x + residual))
            });
            // Read back once rounded, since that is the value that the gradient will see.
            let total = widened(cpu, &total[to.clone()], &mut a);
            let inverse = T::Wide::of((vectorize!(cpu, dot(total, total)) / width as f64 + epsilon).sqrt().recip());
            narrowed(cpu, &mut out[to], &mut target, |out| {
                vectorize!(cpu, combine(total, &scale, out, |total, scale| total * inverse * scale))
            });
            inverse_rms[n] = inverse;
        }
        Ok(())
    })
}

/// Each gradient that nobody asked for is `None`.
pub fn add_rms_norm_grad<T: Float>(
    cpu: &Cpu,
    scale: View<T>,
    total: View<T>,
    inverse_rms: View<T::Wide>,
    out_grad: View<T>,
    total_grad: View<T>,
    _epsilon: f64,
    x_grad: Option<Out<T>>,
    residual_grad: Option<Out<T>>,
    scale_grad: Option<Out<T>>,
) -> Result<()> {
    let wide = |x| packed::<T::Wide>(cpu, x);
    let (scale, total, out_grad, total_grad) = (wide(scale)?, wide(total)?, wide(out_grad)?, wide(total_grad)?);
    let inverse_rms = packed::<T::Wide>(cpu, inverse_rms)?;
    let (count, width) = (inverse_rms.len(), scale.len());
    let span = |row: usize| row * width..(row + 1) * width;

    let mut wanted = x_grad.into_iter().chain(residual_grad);
    if let Some(mut first) = wanted.next() {
        cpu.for_rows(count, 4 * width, &mut *first, |rows, gradient| {
            let (mut scaled, mut target) = (cpu.scratch(width)?, cpu.scratch(width)?);
            for (row, gradient) in rows.zip(gradient.chunks_exact_mut(width)) {
                let (total, inverse) = (&total[span(row)], inverse_rms[row]);
                vectorize!(cpu, combine(&out_grad[span(row)], &scale, &mut scaled, |grad, scale| grad * scale));
                let slope = inverse * inverse * T::Wide::of(vectorize!(cpu, dot(&scaled, total)) / width as f64);
                narrowed(cpu, gradient, &mut target, |gradient| {
                    let terms = scaled.iter().zip(total).zip(&total_grad[span(row)]);
                    for (gradient, ((&scaled, &total), &direct)) in gradient.iter_mut().zip(terms) {
                        *gradient = (scaled - total * slope) * inverse + direct;
                    }
                });
            }
            Ok(())
        })?;
        wanted.for_each(|mut second| second.copy_from_slice(&first));
    }
    // Threads share out the columns, so the order of each sum does not depend on how many there are.
    let Some(scale_grad) = scale_grad else { return Ok(()) };
    with_wide_output(cpu, scale_grad, |mut sums| {
        cpu.for_rows(width, count, &mut *sums, |columns, sums| {
            sums.fill(Number::ZERO);
            for (row, &inverse) in inverse_rms.iter().enumerate() {
                let start = row * width + columns.start;
                for (sum, (&grad, &total)) in sums.iter_mut().zip(out_grad[start..].iter().zip(&total[start..])) {
                    *sum += grad * total * inverse;
                }
            }
            Ok(())
        })
    })
}

#[inline(always)]
fn combine<W: Real>(a: &[W], b: &[W], out: &mut [W], formula: impl Fn(W, W) -> W) {
    for (out, (&a, &b)) in out.iter_mut().zip(a.iter().zip(b)) {
        *out = formula(a, b);
    }
}

/// Keeps many sums apart, since the compiler may not reorder one in order to vectorise it.
#[inline(always)]
fn dot<W: Real>(a: &[W], b: &[W]) -> f64 {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    let mut sums = [W::ZERO; 32];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_tail.iter().zip(b_tail).map(|(&a, &b)| a * b)).map(Into::<f64>::into).sum()
}
