//! Powers. A constant exponent picks the cheapest loop that gives its result.

use std::{mem::MaybeUninit, slice};

use opsmith_core::program::{Lanes, Params, Pointers, Step};

use crate::{driver::functor::compile, prelude::*};

/// `x^y`. Ints wrap, and a negative int exponent is an error.
#[derive(Clone, Copy, Debug)]
pub struct ElementwisePow;

impl<T: Real> Functor<(T, T)> for ElementwisePow {
    type Out = T;

    #[inline(always)]
    fn apply(&self, (x, y): (T, T)) -> T {
        math::pow(x, y)
    }

    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        General::<T> { isa: cpu.isa_limit(), monomial: None, keeps_sign: false }.step()
    }
}

/// The loop for any real power. The whole formula is too long a chain for the processor to overlap its iterations, so
/// a block runs as two shorter loops without the special cases, and runs again in full only if it has one.
#[derive(Clone, Copy)]
struct General<T> {
    isa: Isa,
    /// A constant factor and exponent. Without them the second input has the exponents.
    monomial: Option<(T, T)>,
    /// Whether the constant exponent is odd, though it has been rounded to an even number.
    keeps_sign: bool,
}

const BLOCK: usize = 256;

impl<T: Real> General<T> {
    fn step(self) -> Step {
        let inputs = if self.monomial.is_some() { T::DTYPES } else { <(T, T)>::DTYPES };
        // SAFETY: `run` reads these inputs, and picks its own instruction set.
        unsafe { Step::new(Self::run, Params::new(self), inputs, T::DTYPE, 10) }
    }

    /// # Safety
    /// As for [`Step::run`] on what [`step`](Self::step) gives.
    unsafe fn run(step: &Step, inputs: &Pointers, out: *mut u8, count: usize) -> Result<()> {
        // SAFETY: the caller's promise. The second input is read only where there is one.
        let (Self { isa, monomial, keeps_sign }, input, out) = unsafe {
            let input = |number: usize| slice::from_raw_parts(inputs[number].cast::<T>(), count);
            (step.params().get(), input, slice::from_raw_parts_mut(out.cast::<MaybeUninit<T>>(), count))
        };
        let (cpu, (factor, exponent)) = (&Cpu::current().with_isa(isa), monomial.unwrap_or((T::ONE, T::ONE)));
        let (constant, mut logs) = ([exponent; BLOCK], [[T::ZERO; BLOCK]; 2]);
        for (start, out) in (0..count).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
            let (x, y) = (&input(0)[start..], if monomial.is_some() { &constant } else { &input(1)[start..] });
            vectorize!(cpu, pow_block(factor, x, y, &mut logs, out));
            if keeps_sign {
                // SAFETY: the block has just been written.
                let powers = unsafe { out.assume_init_mut() }.iter_mut();
                powers.zip(x).filter(|(_, x)| x.is_sign_negative()).for_each(|(power, _)| *power = -*power);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn pow_block<T: Real>(factor: T, x: &[T], y: &[T], [logs, errors]: &mut [[T; BLOCK]; 2], out: &mut [MaybeUninit<T>]) {
    let (x, mut is_plain) = (&x[..out.len()], true);
    for ((&x, log), error) in x.iter().zip(&mut *logs).zip(&mut *errors) {
        let holds;
        ((*log, *error), holds) = math::begin_plain_pow(x);
        is_plain &= holds;
    }
    if is_plain {
        for (((out, &y), &log), &error) in out.iter_mut().zip(y).zip(&*logs).zip(&*errors) {
            let (power, holds) = math::finish_plain_pow((log, error), y);
            out.write(factor * power);
            is_plain &= holds;
        }
    }
    if !is_plain {
        for ((out, &x), &y) in out.iter_mut().zip(x).zip(y) {
            out.write(factor * math::pow(x, y));
        }
    }
}

/// `x^y` by squaring, for `y` of at most `bits` bits.
#[inline(always)]
fn int_pow<T: Int>(mut x: T, y: T, bits: u32) -> T {
    let mut power = T::ONE;
    for bit in 0..bits {
        power = if y.into() >> bit & 1 == 1 { power.times(x) } else { power };
        x = x.times(x);
    }
    power
}

fn slow_int_pow<T: Int>(x: T, y: T) -> Result<T> {
    ensure!(y >= T::ZERO, Arithmetic, "`y` holds the negative exponent {y}; expected 0 or more for an integer power");
    Ok(int_pow(x, y, i64::BITS - y.into().leading_zeros()))
}

macro_rules! int_powers {
    ($($T:ty),*) => {$(
        formula!(
            ElementwisePow, cost 6, |(x, y): ($T, $T)| -> $T { int_pow(x, y, 6) },
            special if y >> 6 != 0 => slow_int_pow(x, y)
        );
    )*};
}

int_powers!(u8, i8, i16, i32, i64);

/// `x^y` for a constant `y`. The exponents 0.5 and -0.5 are `sqrt` and `rsqrt`, at minus infinity and minus zero too.
#[derive(Clone, Copy, Debug)]
pub struct Pow {
    /// The exponent, before it is rounded: that can make an odd number even.
    pub y: Scalar,
}

impl<T: Real> Functor<T> for Pow {
    type Out = T;

    fn apply(&self, x: T) -> T {
        PowDerivative { y: self.y, order: 0 }.apply(x)
    }

    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        Functor::<T>::lower(PowDerivative { y: self.y, order: 0 }, cpu)
    }
}

/// A derivative of [`Pow`]: `y (y - 1) .. (y - order + 1) x^(y - order)`. A zero coefficient gives 0 everywhere.
#[derive(Clone, Copy, Debug)]
pub struct PowDerivative {
    /// The exponent before differentiating.
    pub y: Scalar,
    /// How many times to differentiate.
    pub order: i64,
}

impl PowDerivative {
    /// The coefficient, the exponent, and whether that is odd and too large for `T` to show it.
    fn monomial<T: Real>(self) -> (T, T, bool) {
        let (mut factor, mut exponent) = (T::ONE, T::from_scalar(self.y));
        for _ in 0..self.order {
            if factor == T::ZERO || !factor.is_finite() {
                break;
            }
            (factor, exponent) = (factor * exponent, exponent - T::ONE);
        }
        if factor == T::ZERO {
            return (factor, T::ZERO, false);
        }
        let is_huge = |exponent: T| exponent.abs() >= math::power_of_two(T::FRACTION_BITS as i32 + 1);
        if !is_huge(exponent) && !is_huge(T::from_scalar(self.y)) {
            return (factor, exponent, false);
        }
        let (exponent, is_odd) = match (self.y, self.y.to_f64()) {
            (Scalar::Int(y), _) => (y.saturating_sub(self.order).cast(), (y ^ self.order) & 1 == 1),
            (_, y) => (T::of(y - self.order as f64), (y % 2.0).abs() == if self.order % 2 == 0 { 1.0 } else { 0.0 }),
        };
        (factor, exponent, is_odd && is_huge(exponent))
    }
}

impl<T: Real> Functor<T> for PowDerivative {
    type Out = T;

    fn apply(&self, x: T) -> T {
        let (factor, exponent, keeps_sign) = self.monomial();
        (if keeps_sign && x.is_sign_negative() { T::negated(factor) } else { factor }) * math::pow(x, exponent)
    }

    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        lower_monomial::<T>(cpu, self.monomial())
    }
}

/// A factor times `x^(HALVES / 2)`.
#[derive(Clone, Copy)]
struct Monomial<T, const HALVES: i32>(T);

impl<T: Real, const HALVES: i32> Functor<T> for Monomial<T, HALVES> {
    type Out = T;
    const COST: u16 = if HALVES < 0 || HALVES == 1 { 3 } else { 1 };

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        let power = match HALVES {
            0 => T::ONE,
            1 => x.sqrt(),
            2 => x,
            4 => x * x,
            6 => x * x * x,
            8 => (x * x) * (x * x),
            -1 => T::ONE / x.sqrt(),
            -2 => T::ONE / x,
            -4 => (T::ONE / x) * (T::ONE / x),
            _ => math::pow(x, T::of(f64::from(HALVES) / 2.0)),
        };
        self.0 * power
    }
}

fn lower_monomial<T: Real>(cpu: &Cpu, (factor, exponent, keeps_sign): (T, T, bool)) -> Step {
    macro_rules! loops {
        ($($halves:literal),*) => {
            match exponent + exponent {
                $(halves if halves == T::of(f64::from($halves)) => compile(Monomial::<T, $halves>(factor), cpu),)*
                _ => General { isa: cpu.isa_limit(), monomial: Some((factor, exponent)), keeps_sign }.step(),
            }
        };
    }
    loops!(0, 1, 2, 4, 6, 8, -1, -2, -4)
}
