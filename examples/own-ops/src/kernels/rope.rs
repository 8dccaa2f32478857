use opsmith::kernels::prelude::*;

pub fn rope<T: Float>(cpu: &Cpu, x: View<T>, cos: View<f32>, sin: View<f32>, mut out: Out<T>) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (positions, half) = (cos.shape()[0], cos.shape()[1]);
    let (x, cos, sin) = (packed::<T>(cpu, x)?, packed::<T::Wide>(cpu, cos)?, packed::<T::Wide>(cpu, sin)?);
    let width = 2 * half;
    cpu.for_rows(out.len() / width, width, &mut *out, |rows, out| {
        // A half type goes through float32 a row at a time, so it never leaves the cache in that form.
        let (mut source, mut target) = (cpu.scratch(width)?, cpu.scratch(width)?);
        for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
            let x = widened(cpu, &x[row * width..][..width], &mut source);
            let table = row % positions * half;
            narrowed(cpu, out, &mut target, |out| vectorize!(cpu, turn(x, &cos[table..], &sin[table..], out)));
        }
        Ok(())
    })
}

#[inline(always)]
fn turn<W: Real>(x: &[W], cos: &[W], sin: &[W], out: &mut [W]) {
    let ((a, b), (first, second)) = (x.split_at(x.len() / 2), out.split_at_mut(x.len() / 2));
    for (((first, second), (&a, &b)), (&cos, &sin)) in
        first.iter_mut().zip(second).zip(a.iter().zip(b)).zip(cos.iter().zip(sin))
    {
        (*first, *second) = (a * cos - b * sin, b * cos + a * sin);
    }
}
