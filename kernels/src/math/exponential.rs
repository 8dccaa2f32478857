//! `exp` and the functions made of it. All write their argument as `n ln(2) + r`, and take a polynomial in `r`.

use std::f64::consts::{LN_2, LOG2_E};

use super::{at_least, at_most, by_width, power_of_two, rounder, tables::EXP};
use crate::{number::Real, simd::*};

/// A power of two is raised by this many bits so that it stays normal, and the last product lowers it again.
pub(super) const HEADROOM: i32 = 64;

/// `ln(2)` as a sum whose first term is so short that its product with any exponent is exact.
#[inline(always)]
pub(super) fn ln_2_parts<T: Real>() -> (T, T) {
    (by_width(0.693115234375, 0.6931471805582987), by_width(3.1946184945309415e-5, 1.6465949582897082e-12))
}

/// The integer `n` nearest to `x * factor`, and `2^(n + offset)`. The power is 0 just below the normal range.
#[inline(always)]
pub(super) fn nearest_power<T: Real>(x: T, factor: f64, offset: i32) -> (T, T) {
    let rounder = rounder::<T>(T::EXPONENT_BIAS + offset);
    let sum = x.mul_add(T::of(factor), rounder);
    (sum - rounder, T::from_raw(sum.to_raw() << T::FRACTION_BITS))
}

/// `r` and `2^(n + offset)`.
#[inline(always)]
fn reduce<T: Real>(x: T, offset: i32) -> (T, T) {
    let ((n, power), (high, low)) = (nearest_power(x, LOG2_E, offset), ln_2_parts::<T>());
    (n.mul_add(-low, n.mul_add(-high, x)), power)
}

/// `e^r * 2^exponent` for a reduced `r`.
#[inline(always)]
pub(super) fn reduced_exp<T: Real>(r: T, exponent: i32) -> T {
    let factor = power_of_two(exponent);
    EXP.scaled_at(factor, r).mul_add(r, factor).mul_add(r, factor)
}

/// `value * 2^n`, rounded once, from a `power` of `2^n` whose exponent may have wrapped around.
#[inline(always)]
pub(super) fn times_power<T: Real>(value: T, power: T, is_small: bool) -> T {
    let part: T = power_of_two(if is_small { -HEADROOM } else { HEADROOM });
    value * T::from_raw(power.to_raw() + T::ONE.to_raw() - part.to_raw()) * part
}

/// The arguments beyond which `exp` is 0 and infinity. At the first, a power raised by [`HEADROOM`] is exactly 0.
#[inline(always)]
pub(super) fn exp_range<T: Real>() -> (T, T) {
    (T::of(f64::from(-T::EXPONENT_BIAS - HEADROOM) * LN_2), by_width(89.0, 710.0))
}

/// `e^x`, within 1.5 ULP.
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    let (lowest, highest) = exp_range();
    let (r, power) = reduce(at_most(at_least(x, lowest), highest), 0);
    times_power(reduced_exp(r, 0), power, x < T::ZERO)
}

/// `e^x * 2^(HEADROOM + exponent)` for `x` from the start of [`exp_range`] to 0.
#[inline(always)]
pub(super) fn raised_exp<T: Real>(x: T, exponent: i32) -> T {
    let (r, power) = reduce(x, HEADROOM);
    reduced_exp(r, exponent) * power
}

/// [`exp`] in fewer instructions, for `x` that is at most 0 or NaN, as in a softmax. It holds up to 40.
#[inline(always)]
pub fn exp_nonpositive<T: Real>(x: T) -> T {
    raised_exp(at_least(x, exp_range().0), -HEADROOM)
}

/// [`exp_nonpositive`] on an explicit vector, with `ln(2)` in one part. That adds less error than the rounding of `x`
/// does where `x` is a difference.
#[inline(always)]
pub fn exp_nonpositive_vector<S: Simd, T: Real, V: SimdFloat<S, Element = T>>(x: V) -> V {
    let (lowest, lower) = (exp_range::<T>().0, power_of_two::<T>(-HEADROOM));
    let rounder = rounder::<T>(T::EXPONENT_BIAS + HEADROOM);
    let sum = x.mul_add(T::of(LOG2_E), rounder);
    let r = (sum - rounder).mul_add(T::of(-LN_2), x);
    let mut factor = V::splat(x.token(), EXP.coefficient::<T>(EXP.degree::<T>()) * lower);
    for power in (0..EXP.degree::<T>()).rev() {
        factor = factor.mul_add(r, EXP.coefficient::<T>(power) * lower);
    }
    let value = factor.mul_add(r, lower).mul_add(r, lower) * V::from_bits(sum.to_bits() << T::FRACTION_BITS as u32);
    x.simd_lt(lowest).select(V::splat(x.token(), T::ZERO), value)
}

/// `(e^x - 1) * 2^exponent`, from `r` and a normal `2^(n + exponent)`.
#[inline(always)]
fn scaled_expm1<T: Real>((r, power): (T, T), exponent: i32) -> T {
    EXP.at(r).mul_add(r * r, r).mul_add(power, power - power_of_two::<T>(exponent))
}

/// `e^x - 1` with `ln(2)` in one part, for functions that level off as the error of that grows.
#[inline(always)]
pub(super) fn rough_expm1<T: Real>(x: T) -> T {
    let (n, power) = nearest_power(x, LOG2_E, 0);
    scaled_expm1((n.mul_add(T::of(-LN_2), x), power), 0)
}

/// `(e^x - 1) / 4`, which is finite until `cosh` overflows. It loses bits for tiny `x`.
#[inline(always)]
fn quarter_expm1<T: Real>(x: T) -> T {
    scaled_expm1(reduce(at_most(x, by_width(89.5, 710.6)), -2), -2)
}

/// `x` itself if it is so small that its square cannot show in `value`.
#[inline(always)]
fn unless_tiny<T: Real>(x: T, value: T) -> T {
    if x.abs() < power_of_two(-60) { x } else { value }
}

/// `e^x - 1`, within 2 ULP.
#[inline(always)]
pub fn expm1<T: Real>(x: T) -> T {
    unless_tiny(x, T::of(4.0) * quarter_expm1(at_least(x, T::of(-40.0))))
}

/// `sinh(x)` and `cosh(x)` for the price of one.
#[inline(always)]
pub fn sinh_cosh<T: Real>(x: T) -> (T, T) {
    let less = quarter_expm1(x.abs());
    let whole = less + T::of(0.25);
    let sinh = less.mul_add(T::of(2.0), T::of(0.5) * less / whole);
    (unless_tiny(x, sinh.copysign(x)), whole.mul_add(T::of(2.0), T::of(0.125) / whole))
}

/// The hyperbolic sine, within 3 ULP.
#[inline(always)]
pub fn sinh<T: Real>(x: T) -> T {
    sinh_cosh(x).0
}

/// The hyperbolic cosine, within 2.5 ULP.
#[inline(always)]
pub fn cosh<T: Real>(x: T) -> T {
    sinh_cosh(x).1
}

/// The hyperbolic tangent, as `m / (m + 2)` with `m = e^(2|x|) - 1`, within 3 ULP.
#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    let a = at_most(x.abs(), T::of(20.0));
    let m = rough_expm1(a + a);
    (m / (m + T::of(2.0))).copysign(x)
}
