//! Logarithms and powers. All write their argument as `2^k (1 + f)`, and use `ln(1 + f) = 2 atanh(f / (2 + f))`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{
    exponential::{HEADROOM, exp_range, ln_2_parts, nearest_power, reduced_exp, times_power},
    power_of_two,
    tables::{ATANH, ATANH_FINE},
};
use crate::number::Real;

/// For a positive normal `x`: `k + offset`, `1 + f` from `sqrt(1/2)` to `sqrt(2)`, and `2^(1 - k)`.
#[inline(always)]
fn split_normal<T: Real>(x: T, offset: T) -> (T, T, T) {
    let one = T::ONE.to_raw();
    let field = (x.to_raw() + (one - T::of(FRAC_1_SQRT_2).to_raw())) >> T::FRACTION_BITS;
    // A conversion by way of the bits, since AVX2 has none from 64-bit integers.
    let unit: T = power_of_two(T::FRACTION_BITS as i32);
    let k = T::from_raw(field | unit.to_raw()) - (unit + T::of(T::EXPONENT_BIAS.into()) - offset);
    let down = one - (field << T::FRACTION_BITS);
    (k, T::from_raw(x.to_raw() + down), T::from_raw(T::of(2.0).to_raw() + down))
}

/// `k` and `1 + f` of a positive finite `x`.
#[inline(always)]
fn split<T: Real>(x: T) -> (T, T) {
    let is_subnormal = x < T::min_positive_value();
    let normal = if is_subnormal { x * power_of_two::<T>(HEADROOM) } else { x };
    let (k, mantissa, _) = split_normal(normal, if is_subnormal { T::of((-HEADROOM).into()) } else { T::ZERO });
    (k, mantissa)
}

/// `ln(1 + f)` from `s = f / (2 + f)` and `atanh(s) = s + s^3 rest / 2`. Using `2 s = f - s f` keeps the rounding of
/// `s` out of the leading term.
#[inline(always)]
pub(super) fn ln_from_series<T: Real>(f: T, s: T, rest: T) -> T {
    s.mul_add((s * s).mul_add(rest, -f), f)
}

#[inline(always)]
fn reduced_ln<T: Real>(f: T) -> T {
    let s = f / (f + T::of(2.0));
    ln_from_series(f, s, ATANH.scaled_at(T::of(2.0), s * s))
}

/// `value` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
fn in_domain<T: Real>(x: T, value: T) -> T {
    let value = if x < T::infinity() { value } else { x };
    let outside = if x == T::ZERO { T::neg_infinity() } else { T::nan() };
    if x > T::ZERO { value } else { outside }
}

/// The natural logarithm, within 1.5 ULP.
#[inline(always)]
pub fn ln<T: Real>(x: T) -> T {
    let (k, mantissa) = split(x);
    in_domain(x, k.mul_add(T::of(LN_2), reduced_ln(mantissa - T::ONE)))
}

/// The logarithm to base 2, within 2.5 ULP, and exact for powers of two.
#[inline(always)]
pub fn log2<T: Real>(x: T) -> T {
    let (k, mantissa) = split(x);
    in_domain(x, reduced_ln(mantissa - T::ONE).mul_add(T::of(LOG2_E), k))
}

/// `ln(sum + error)` for a positive normal `sum` and its rounding `error`, which matters near 1.
#[inline(always)]
pub fn ln_of_sum<T: Real>(sum: T, error: T) -> T {
    let (k, mantissa, twice_inverse) = split_normal(sum, T::ZERO);
    k.mul_add(T::of(LN_2), reduced_ln((error * twice_inverse).mul_add(T::of(0.5), mantissa - T::ONE)))
}

/// `ln(1 + x)`, within 2 ULP.
#[inline(always)]
pub fn ln_1p<T: Real>(x: T) -> T {
    let sum = x + T::ONE;
    in_domain(sum, ln_of_sum(sum, x - (sum - T::ONE)).copysign(x))
}

/// `1.5 ln(x)` from the `k` and `1 + f` of `x`, as a sum of two with about 10 more bits than one has. The factor makes the
/// first two coefficients of the series exact: `3 s + s^3`.
#[inline(always)]
fn precise_ln<T: Real>((k, mantissa): (T, T)) -> (T, T) {
    let three = T::of(3.0);
    let (f, inverse) = (mantissa - T::ONE, T::ONE / (mantissa + T::ONE));
    let s = f * inverse;
    let s_error = s.mul_add(-f, s.mul_add(T::of(-2.0), f)) * inverse;
    let z = s * s;
    let rest = z * z * ATANH_FINE.at(z);
    let factor = (z + three) + rest;
    let factor_error = s.mul_add(s, three - factor) + rest;
    let series = s * factor;
    let slope = z.mul_add(three, three).mul_add(z, three);
    let series_error = s_error.mul_add(slope, s.mul_add(factor_error, s.mul_add(factor, -series)));
    let (high, low) = ln_2_parts::<T>();
    let (high, low) = (high * T::of(1.5), low * T::of(1.5));
    let sum = k.mul_add(high, series);
    (sum, (k.mul_add(high, -sum) + series) + k.mul_add(low, series_error))
}

/// `e^(y log / 1.5)` for the `log` of [`precise_ln`], as a factor and a power of two whose exponent may have wrapped.
#[inline(always)]
fn precise_exp<T: Real>(y: T, (log, log_error): (T, T)) -> (T, T) {
    let ((n, power), (high, low)) = (nearest_power(y * log, LOG2_E / 1.5, 0), ln_2_parts::<T>());
    let r = y.mul_add(log, n * (high * T::of(-1.5))) + y.mul_add(log_error, n * (low * T::of(-1.5)));
    (reduced_exp(r * T::of(1.0 / 1.5), 0), power)
}

/// The first half of [`pow`], and whether it holds: it does for a positive normal `x`.
#[inline(always)]
pub(crate) fn begin_plain_pow<T: Real>(x: T) -> ((T, T), bool) {
    let ((k, mantissa, _), least) = (split_normal(x, T::ZERO), T::min_positive_value().to_raw());
    (precise_ln((k, mantissa)), x.to_raw() - least < T::infinity().to_raw() - least)
}

/// The second half of [`pow`], and whether it holds: it does for a normal result.
#[inline(always)]
pub(crate) fn finish_plain_pow<T: Real>(log: (T, T), y: T) -> (T, bool) {
    let (factor, power) = precise_exp(y, log);
    (factor * power, (y * log.0).abs() < T::of(1.5 * LN_2 * f64::from(T::EXPONENT_BIAS - 2)))
}

/// `x^y`, as `exp(y ln|x|)` with the exponent in extended precision, within 2.5 ULP.
#[inline(always)]
pub fn pow<T: Real>(x: T, y: T) -> T {
    let a = x.abs();
    let (log, log_error) = precise_ln(split(a));
    let log = if a < T::infinity() { log } else { a };
    let log = if a == T::ZERO { T::neg_infinity() } else { log };

    let (unit, rough, (factor, power)) = (T::of(1.5), y * log, precise_exp(y, (log, log_error)));
    let size = times_power(factor, power, rough < T::ZERO);
    let (lowest, highest) = exp_range::<T>();
    let size = if rough < (lowest + T::ONE) * unit { T::ZERO } else { size };
    let size = if rough > highest * unit { T::infinity() } else { size };
    let size = if (y == T::ZERO) | (a == T::ONE) { T::ONE } else { size };

    let (is_whole, half) = (y.trunc() == y, y * T::of(0.5));
    let signed = if is_whole & (half.trunc() != half) { size.copysign(x) } else { size };
    if !is_whole & (x < T::ZERO) & ((x > T::neg_infinity()) | y.is_nan()) { T::nan() } else { signed }
}
