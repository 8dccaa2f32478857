//! Powers. A constant exponent picks the cheapest loop that gives its result.

use opsmith_core::program::Step;

use crate::{driver::functor::compile, prelude::*};

functors! {
    /// `x^y`. Ints wrap, and a negative int exponent is an error.
    ElementwisePow { <T: Real>, cost 12, |(x, y): (T, T)| -> T { math::pow(x, y) } }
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
pub struct Pow<T> {
    /// The exponent.
    pub y: T,
}

impl<T: Real> Functor<T> for Pow<T> {
    type Out = T;

    fn apply(&self, x: T) -> T {
        math::pow(x, self.y)
    }

    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        lower_monomial(cpu, T::ONE, self.y)
    }
}

/// A derivative of [`Pow`]: `y (y - 1) .. (y - order + 1) x^(y - order)`. A zero coefficient gives 0 everywhere.
#[derive(Clone, Copy, Debug)]
pub struct PowDerivative<T> {
    /// The exponent before differentiating.
    pub y: T,
    /// How many times to differentiate.
    pub order: i64,
}

impl<T: Real> PowDerivative<T> {
    /// The coefficient and the exponent.
    fn monomial(self) -> (T, T) {
        let (mut factor, mut exponent) = (T::ONE, self.y);
        for _ in 0..self.order {
            if factor == T::ZERO || !factor.is_finite() {
                break;
            }
            (factor, exponent) = (factor * exponent, exponent - T::ONE);
        }
        (factor, if factor == T::ZERO { T::ZERO } else { exponent })
    }
}

impl<T: Real> Functor<T> for PowDerivative<T> {
    type Out = T;

    fn apply(&self, x: T) -> T {
        let (factor, exponent) = self.monomial();
        factor * math::pow(x, exponent)
    }

    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        let (factor, exponent) = self.monomial();
        lower_monomial(cpu, factor, exponent)
    }
}

/// `factor * x^exponent`, where the exponent is `HALVES / 2` unless `HALVES` is [`ANY`].
#[derive(Clone, Copy)]
struct Monomial<T, const HALVES: i32> {
    factor: T,
    exponent: T,
}

const ANY: i32 = i32::MAX;

impl<T: Real, const HALVES: i32> Functor<T> for Monomial<T, HALVES> {
    type Out = T;
    const COST: u16 = if HALVES == ANY { 12 } else { 2 };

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
            _ => math::pow(x, self.exponent),
        };
        self.factor * power
    }
}

fn lower_monomial<T: Real>(cpu: &Cpu, factor: T, exponent: T) -> Step {
    macro_rules! loops {
        ($($halves:literal),*) => {
            match exponent + exponent {
                $(halves if halves == T::of(f64::from($halves)) => compile(Monomial::<T, $halves> { factor, exponent }, cpu),)*
                _ => compile(Monomial::<T, ANY> { factor, exponent }, cpu),
            }
        };
    }
    loops!(0, 1, 2, 4, 6, 8, -1, -2, -4)
}
