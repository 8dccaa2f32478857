//! Logarithms and powers. All write their argument as `2^k (1 + f)`, and use `ln(1 + f) = 2 atanh(f / (2 + f))`.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;
use opsmith::kernels::math::tables;

use super::{
    exponential::{LN_2_HIGH, LN_2_LOW, reduced_expm1},
    *,
};

const ATANH: Table = Table(&tables::ATANH.0);
const ATANH_FINE: Table = Table(&tables::ATANH_FINE.0);
const ONE: u32 = 0x3f80_0000;

/// `k` and `f` of a finite `|x|` above 0, with `1 + f` from `sqrt(1/2)` to `sqrt(2)`.
#[cube]
fn split(x: f32) -> (f32, f32) {
    let (significand, exponent) = unpack(x);
    let is_high = u32::cast_from(significand > 0xb5_04f3);
    let mantissa = f32::reinterpret((significand & 0x7f_ffff) | ((127 - is_high) << 23));
    (f32::cast_from(exponent - 127 + i32::cast_from(is_high)), kept(mantissa - 1.0f32))
}

/// Using `2 s = f - s f` keeps the rounding of `s` out of the leading term.
#[cube]
fn reduced_ln(f: f32) -> f32 {
    let s = kept(f / (f + 2.0f32));
    kept(f + s * kept(2.0f32 * s * s * polynomial(ATANH, s * s) - f))
}

/// `value` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[cube]
fn in_domain(x: f32, value: f32) -> f32 {
    let outside = opaque(select(size_bits(x) == 0, SIGN | INFINITY, select(bits(x) == INFINITY, INFINITY, NAN)));
    select(bits(x) - 1 < INFINITY - 1, value, outside)
}

/// `ln(x) + small`, rounded as one sum.
#[cube]
fn ln_plus(x: f32, small: f32) -> f32 {
    let (k, f) = split(x);
    in_domain(x, k * LN_2_HIGH + kept(reduced_ln(f) + kept(k * LN_2_LOW + small)))
}

#[cube]
pub fn ln(x: f32) -> f32 {
    ln_plus(x, 0.0f32)
}

#[cube]
pub fn log2(x: f32) -> f32 {
    let (k, f) = split(x);
    in_domain(x, k + reduced_ln(f) * LOG2_E)
}

#[cube]
pub fn ln_1p(x: f32) -> f32 {
    let sum = kept(x + 1.0f32);
    unless_tiny(x, ln_plus(sum, (x - kept(sum - 1.0f32)) / size_up_to(sum, 1e30f32)))
}

/// `1.5 ln(2)` in two parts. The factor makes the series start with exact terms: `3 s + s^3`.
const UNIT_HIGH: f32 = 1.5 * LN_2_HIGH;
const UNIT_LOW: f32 = 1.5 * LN_2_LOW;

/// `1.5 ln|x|`, as a sum of two with about 10 more bits than one has.
#[cube]
fn precise_ln(x: f32) -> (f32, f32) {
    let (k, f) = split(x);
    let s = kept(f / (f + 2.0f32));
    let s_error = residue(negated(s), f, kept(f - 2.0f32 * s)) / (f + 2.0f32);
    let z = kept(s * s);
    let rest = kept(z * z * polynomial(ATANH_FINE, z));
    let factor = kept(kept(z + 3.0f32) + rest);
    let factor_error = kept(kept(kept(3.0f32 - factor) + z) + rest) + residue(s, s, negated(z));
    let series = kept(s * factor);
    let slope = 3.0f32 * (1.0f32 + z + z * z);
    let series_error = residue(s, factor, negated(series)) + s * factor_error + s_error * slope;
    let sum = kept(k * UNIT_HIGH + series);
    (sum, kept(kept(k * UNIT_HIGH - sum) + series) + kept(k * UNIT_LOW + series_error))
}

/// `x^y`, as `exp(y ln|x|)` with the exponent in extended precision. Special values give what they do in C.
#[cube]
pub fn pow(x: f32, y: f32) -> f32 {
    let (log, log_error) = precise_ln(x);
    let rough = kept(y * log);
    let error = kept(residue(y, log, negated(rough)) + y * log_error);
    let n = kept(f32::round((rough + error) * comptime!(LOG2_E / 1.5)));
    let r = kept(kept(rough - n * UNIT_HIGH) + kept(error - n * UNIT_LOW)) * comptime!(1.0f32 / 1.5);
    let within = scaled(1.0f32 + reduced_expm1(kept(r)), i32::cast_from(n));

    let is_extreme = size_bits(x) == 0 || size_bits(x) == INFINITY || size_bits(rough) > comptime!(200f32.to_bits());
    let extreme = opaque(select((size_bits(x) > ONE) != is_signed(y), INFINITY, 0));
    let size = select(size_bits(x) == ONE, 1.0f32, select(is_extreme, extreme, within));

    let half = 0.5f32 * y;
    let is_whole = f32::trunc(y) == y && size_bits(y) >= ONE;
    let signed = select(is_whole && f32::trunc(half) != half, with_sign(size, x), size);
    let is_undefined = is_nan(x) || is_nan(y) || (!is_whole && bits(x) > SIGN && size_bits(x) < INFINITY);
    select(size_bits(y) == 0 || bits(x) == ONE, 1.0f32, select(is_undefined, opaque(NAN), signed))
}
