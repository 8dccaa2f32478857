use opsmith::kernels::{prelude::*, simd::Token};

pub fn halves<T: Element>(cpu: &Cpu, x: View<T>, out: &mut [Out<T>]) -> Result<()> {
    let x = packed::<T>(cpu, x)?;
    let (first, second) = x.split_at(x.len() / 2);
    out.iter_mut().zip([first, second]).for_each(|(out, half)| out.copy_from_slice(half));
    Ok(())
}

fn cube_into<T: Real>(x: &[T], mut out: Out<T>) {
    out.iter_mut().zip(x).for_each(|(out, &x)| *out = x * x * x);
}

pub fn cube<T: Real>(cpu: &Cpu, x: View<T>, out: Out<T>) -> Result<()> {
    packed(cpu, x).map(|x| cube_into(&x, out))
}

pub fn cube_ignoring_strides<T: Real>(_: &Cpu, x: View<T>, out: Out<T>) -> Result<()> {
    cube_into(x.memory().0, out);
    Ok(())
}

pub fn cube_unless_vectorised<T: Real>(cpu: &Cpu, x: View<T>, mut out: Out<T>) -> Result<()> {
    cube(cpu, x, out.reborrow())?;
    if Token::best(cpu).isa() != Isa::Portable {
        out[0] = T::ZERO;
    }
    Ok(())
}

fn slope<T: Real>(cpu: &Cpu, x: View<T>, out_grad: View<T>, factor: f64, mut x_grad: Out<T>) -> Result<()> {
    let (x, out_grad) = (packed::<T>(cpu, x)?, packed::<T>(cpu, out_grad)?);
    x_grad.iter_mut().zip(x.iter().zip(&*out_grad)).for_each(|(x_grad, (&x, &g))| *x_grad = T::of(factor) * x * x * g);
    Ok(())
}

pub fn cube_grad<T: Real>(cpu: &Cpu, x: View<T>, out_grad: View<T>, x_grad: Out<T>) -> Result<()> {
    slope(cpu, x, out_grad, 3.0, x_grad)
}

pub fn cube_grad_halved<T: Real>(cpu: &Cpu, x: View<T>, out_grad: View<T>, x_grad: Out<T>) -> Result<()> {
    slope(cpu, x, out_grad, 1.5, x_grad)
}

pub fn announce(error: opsmith::Error) -> opsmith::Error {
    error.context("told")
}

pub fn announced<T: Real>(cpu: &Cpu, x: View<T>, _copies: i64, out: Out<T>) -> Result<()> {
    cube(cpu, x, out)
}
