//! `exp` and the functions made of it. All write their argument as `n ln(2) + r`, and take a polynomial in `r`.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;
use opsmith::kernels::math::tables;

use super::*;

const EXP: Table = Table(&tables::EXP.0);
/// `ln(2)` as a sum whose first term is so short that its product with any exponent is exact.
pub const LN_2_HIGH: f32 = 0.693_115_23;
pub const LN_2_LOW: f32 = 3.194_618_3e-5;

/// `e^r - 1`, for an `r` within `ln(2) / 2` of 0.
#[cube]
pub fn reduced_expm1(r: f32) -> f32 {
    kept(r + kept(r * r) * polynomial(EXP, r))
}

/// `e^r - 1` and `n` for the argument `x + error`, which is within 170 of 0.
#[cube]
fn reduce(x: f32, error: f32) -> (f32, i32) {
    let n = kept(f32::round((x + error) * LOG2_E));
    (reduced_expm1(kept(kept(x - n * LN_2_HIGH) + kept(error - n * LN_2_LOW))), i32::cast_from(n))
}

/// `factor * e^(x + error)`, for an argument within 170 of 0. It may be normal where the exponential alone is not.
#[cube]
pub fn times_exp(factor: f32, x: f32, error: f32) -> f32 {
    let (less, n) = reduce(x, error);
    scaled(kept(factor + factor * less), n)
}

#[cube]
pub fn exp(x: f32) -> f32 {
    unless_nan(x, times_exp(1.0f32, with_sign(size_up_to(x, 150.0f32), x), 0.0f32))
}

#[cube]
pub fn expm1(x: f32) -> f32 {
    let (less, n) = reduce(with_sign(size_up_to(x, 150.0f32), x), 0.0f32);
    let power = power_of_two(clamp(n, -40, 30));
    unless_tiny(x, select(n > 30, scaled(1.0f32 + less, n), less * power + kept(power - 1.0f32)))
}

#[cube]
pub fn sinh(x: f32) -> f32 {
    let a = size_up_to(x, 150.0f32);
    let less = expm1(min(a, 10.0f32));
    let size = select(a > 10.0f32, times_exp(0.5f32, a, 0.0f32), 0.5f32 * (less + less / (less + 1.0f32)));
    unless_tiny(x, with_sign(size, x))
}

#[cube]
pub fn cosh(x: f32) -> f32 {
    let half = times_exp(0.5f32, size_up_to(x, 150.0f32), 0.0f32);
    unless_nan(x, half + 0.25f32 / min(half, 1e30f32))
}

#[cube]
pub fn tanh(x: f32) -> f32 {
    let less = expm1(2.0f32 * size_up_to(x, 10.0f32));
    unless_tiny(x, with_sign(less / (less + 2.0f32), x))
}
