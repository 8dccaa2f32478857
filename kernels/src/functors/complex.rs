//! The complex forms of the functors. Each vectorises the textbook formula, and leaves the operands on which that
//! would overflow or underflow to a careful one. Errors are a few ULP of the result's magnitude.

use opsmith_core::program::{Part, Step};

use super::{Abs, Cos, Divide, Exp, Log, Reciprocal, Sign, Sin, Sqrt, Tanh};
use crate::{
    driver::functor::compile,
    math::{at_least, at_most, by_width, power_of_two},
    prelude::*,
};

/// The complex conjugate. A real number is its own.
#[derive(Clone, Copy, Debug)]
pub struct Conj;

formula!(Conj<T: super::OrderedNumber>, |x: T| -> T { x });

/// The real part.
#[derive(Clone, Copy, Debug)]
pub struct RealPart;

/// The imaginary part.
#[derive(Clone, Copy, Debug)]
pub struct ImagPart;

/// The complex number with these real and imaginary parts.
#[derive(Clone, Copy, Debug)]
pub struct FromParts;

macro_rules! part {
    ($Name:ident, $C:ty, $T:ty, $field:ident, $part:ident) => {
        impl Functor<$C> for $Name {
            type Out = $T;

            #[inline(always)]
            fn apply(&self, z: $C) -> $T {
                z.$field
            }

            #[inline]
            fn lower(self, cpu: &Cpu) -> Step {
                compile::<$C, _>(self, cpu).selecting(Part::$part)
            }
        }
    };
}

macro_rules! complex_formulas {
    ($($T:ty: $C:ty),*) => {$(
        formula!(Conj, |z: $C| -> $C { Complex::new(z.re, -z.im) });
        part!(RealPart, $C, $T, re, Real);
        part!(ImagPart, $C, $T, im, Imaginary);
        formula!(FromParts, |(re, im): ($T, $T)| -> $C { Complex::new(re, im) });
        formula!(
            Divide, cost 3, |(x, y): ($C, $C)| -> $C { product(x, inverse(y)) },
            special if !is_moderate(y) => Ok(careful_quotient(x, y))
        );
        formula!(
            Reciprocal, cost 2, |z: $C| -> $C { inverse(z) },
            special if !is_moderate(z) => Ok(careful_quotient(Complex::new(1.0, 0.0), z))
        );
        formula!(Abs, cost 2, |z: $C| -> $T { norm(z).sqrt() }, special if is_extreme(z) => Ok(z.re.hypot(z.im)));
        formula!(Sign, cost 4, |z: $C| -> $C { direction(z) }, special if is_extreme(z) => Ok(direction(moderated(z).0)));
        formula!(Sqrt, cost 6, |z: $C| -> $C { sqrt(z) }, special if is_extreme(z) => Ok(careful_sqrt(z)));
        formula!(Log, cost 8, |z: $C| -> $C { ln(z) }, special if !is_moderate(z) => Ok(careful_ln(z)));
        formula!(
            Exp, cost 6, |z: $C| -> $C { turned(z.im, (math::exp(z.re), math::exp(z.re))) },
            special if is_far(z.re, z.im) => Ok(careful_exp(z))
        );
        formula!(
            Sin, cost 7, |z: $C| -> $C { swapped(turned(z.re, math::sinh_cosh(z.im))) },
            special if is_far(z.im, z.re) => Ok(swapped(careful_turned(z.re, z.im, false)))
        );
        formula!(
            Cos, cost 7, |z: $C| -> $C { let (sinh, cosh) = math::sinh_cosh(-z.im); turned(z.re, (cosh, sinh)) },
            special if is_far(z.im, z.re) => Ok(careful_turned(z.re, -z.im, true))
        );
        formula!(
            Tanh, cost 9, |z: $C| -> $C { tanh(math::sinh_cosh(z.re), math::sin_cos(z.im)) },
            special if is_far(z.re + z.re, z.im) => Ok(careful_tanh(z))
        );
    )*};
}

complex_formulas!(f32: C64, f64: C128);

#[inline(always)]
fn norm<T: Real>(z: Complex<T>) -> T {
    z.re.mul_add(z.re, z.im * z.im)
}

/// Whether the square of `|z|` is well within the normal range.
#[inline(always)]
fn is_moderate<T: Real>(z: Complex<T>) -> bool {
    let limit = T::EXPONENT_BIAS - T::FRACTION_BITS as i32 - 3;
    (norm(z) > power_of_two(-limit)) & (norm(z) < power_of_two(limit))
}

/// Whether `z` is neither moderate nor 0.
#[inline(always)]
fn is_extreme<T: Real>(z: Complex<T>) -> bool {
    !is_moderate(z) & ((z.re != T::ZERO) | (z.im != T::ZERO))
}

/// `z / 2^k`, which is moderate if `z` is finite and not 0, and `k`, which is even.
fn moderated<T: Real>(z: Complex<T>) -> (Complex<T>, i32) {
    let k = libm::frexp(z.re.abs().max(z.im.abs()).into()).1 & !1;
    (shifted(z, -k), k)
}

/// `z * 2^k`
fn shifted<T: Real>(z: Complex<T>, k: i32) -> Complex<T> {
    Complex::new(T::of(libm::scalbn(z.re.into(), k)), T::of(libm::scalbn(z.im.into(), k)))
}

#[inline(always)]
fn product<T: Real>(x: Complex<T>, y: Complex<T>) -> Complex<T> {
    Complex::new(x.re.mul_add(y.re, -(x.im * y.im)), x.re.mul_add(y.im, x.im * y.re))
}

#[inline(always)]
fn inverse<T: Real>(z: Complex<T>) -> Complex<T> {
    let factor = T::ONE / norm(z);
    Complex::new(z.re * factor, -z.im * factor)
}

fn careful_quotient<T: Real>(x: Complex<T>, y: Complex<T>) -> Complex<T> {
    if y.re == T::ZERO && y.im == T::ZERO {
        return Complex::new(x.re / T::ZERO, x.im / T::ZERO);
    }
    if y.re.is_infinite() || y.im.is_infinite() {
        let zero_for = |part: T| T::ZERO.copysign(part);
        return product(x, Complex::new(zero_for(y.re), zero_for(-y.im)));
    }
    let ((x, up), (y, down)) = (moderated(x), moderated(y));
    shifted(product(x, inverse(y)), up - down)
}

#[inline(always)]
fn direction<T: Real>(z: Complex<T>) -> Complex<T> {
    let size = at_least(norm(z).sqrt(), T::min_positive_value());
    Complex::new(z.re / size, z.im / size)
}

#[inline(always)]
fn sqrt<T: Real>(z: Complex<T>) -> Complex<T> {
    let larger = ((z.re.abs() + norm(z).sqrt()) * T::of(0.5)).sqrt();
    let smaller = z.im.abs() / at_least(larger + larger, T::min_positive_value());
    let (re, im) = if z.re < T::ZERO { (smaller, larger) } else { (larger, smaller) };
    Complex::new(re, im.copysign(z.im))
}

fn careful_sqrt<T: Real>(z: Complex<T>) -> Complex<T> {
    if z.im.is_infinite() {
        return Complex::new(T::infinity(), z.im);
    }
    let (z, k) = moderated(z);
    shifted(sqrt(z), k / 2)
}

/// Near the unit circle the real part is tiny, so the squares are summed with their rounding errors.
#[inline(always)]
fn ln<T: Real>(z: Complex<T>) -> Complex<T> {
    let (more, less) = (at_least(z.re.abs(), z.im.abs()), at_most(z.re.abs(), z.im.abs()));
    let (first, second) = (more * more, less * less);
    let sum = first + second;
    let error = (first - sum + second) + (more.mul_add(more, -first) + less.mul_add(less, -second));
    Complex::new(math::ln_of_sum(sum, error) * T::of(0.5), math::atan2(z.im, z.re))
}

fn careful_ln<T: Real>(z: Complex<T>) -> Complex<T> {
    let (moderate, k) = moderated(z);
    let re = moderate.re.hypot(moderate.im).ln() + T::of(f64::from(k) * std::f64::consts::LN_2);
    Complex::new(re, z.im.atan2(z.re))
}

/// Whether `e^|growth|` is near overflow, or `angle` is huge, or either is NaN.
#[inline(always)]
fn is_far<T: Real>(growth: T, angle: T) -> bool {
    let is_near = growth.abs() < by_width(80.0, 700.0);
    !is_near | math::is_huge_angle(angle) | angle.is_nan()
}

#[inline(always)]
fn swapped<T: Real>(z: Complex<T>) -> Complex<T> {
    Complex::new(z.im, z.re)
}

/// `a cos(angle) + b sin(angle) i`
#[inline(always)]
fn turned<T: Real>(angle: T, (a, b): (T, T)) -> Complex<T> {
    let (sin, cos) = math::sin_cos(angle);
    Complex::new(a * cos, b * sin)
}

/// `factor * e^growth`, where the exponential alone may overflow. An exact zero in either stays zero.
fn grown<T: Real>(factor: T, growth: T) -> T {
    let root = (growth * T::of(0.25)).exp();
    if factor == T::ZERO || root == T::ZERO { T::ZERO.copysign(factor) } else { factor * root * root * root * root }
}

fn careful_exp<T: Real>(z: Complex<T>) -> Complex<T> {
    Complex::new(grown(z.im.cos(), z.re), grown(z.im.sin(), z.re))
}

/// [`turned`] by the `sinh` and `cosh` of `growth`, in the other order if `cosh_first`.
fn careful_turned<T: Real>(angle: T, growth: T, cosh_first: bool) -> Complex<T> {
    let times_cosh = |factor: T| match growth.abs() < T::of(40.0) {
        true => factor * growth.cosh(),
        false => grown(factor * T::of(0.5), growth.abs()),
    };
    let times_sinh = |factor: T| if growth == T::ZERO { growth } else { times_cosh(factor) * growth.tanh() };
    let (sin, cos) = angle.sin_cos();
    if cosh_first {
        Complex::new(times_cosh(cos), times_sinh(sin))
    } else {
        Complex::new(times_sinh(cos), times_cosh(sin))
    }
}

#[inline(always)]
fn tanh<T: Real>((sinh, cosh): (T, T), (sin, cos): (T, T)) -> Complex<T> {
    let below = sinh.mul_add(sinh, cos * cos);
    Complex::new(sinh * cosh / below, sin * cos / below)
}

fn careful_tanh<T: Real>(z: Complex<T>) -> Complex<T> {
    let (sin, cos) = z.im.sin_cos();
    if z.re.abs() > T::of(30.0) {
        return Complex::new(T::ONE.copysign(z.re), grown(T::of(4.0) * sin * cos, T::of(-2.0) * z.re.abs()));
    }
    tanh((z.re.sinh(), z.re.cosh()), (sin, cos))
}
