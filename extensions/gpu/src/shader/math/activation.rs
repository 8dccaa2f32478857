//! The error function and the smooth activations. All keep their relative accuracy in the tails.

use cubecl::prelude::*;
use opsmith::kernels::math::tables;

use super::{
    exponential::{exp, expm1, times_exp},
    logarithm::ln_1p,
    *,
};

const ERF: Table = Table(&tables::ERF.0);
const NORMAL_ABOVE: Table = Table(&tables::NORMAL_ABOVE.0);
const NORMAL_BELOW: Table = Table(&tables::NORMAL_BELOW.0);
const SQRT_2_PI: f32 = 2.506_628_3;

#[cube]
pub fn erf(x: f32) -> f32 {
    let a = size_up_to(x, 4.0f32);
    unless_nan(x, with_sign(expm1(negated(a + kept(a * polynomial(ERF, a)))), x))
}

#[cube]
pub fn sigmoid(x: f32) -> f32 {
    let e = exp(negated(magnitude(x)));
    select(is_signed(x), e, 1.0f32) / (1.0f32 + e)
}

/// `x sigmoid(u)` for a `u` with the sign of `x`, from `a`, which is `|x|` unless that is huge, and `|u|` in two parts.
#[cube]
fn gated(x: f32, a: f32, u: f32, error: f32) -> f32 {
    let tail = times_exp(a, negated(u), -error);
    unless_nan(x, with_sign(select(is_signed(x), tail, x) / (1.0f32 + times_exp(1.0f32, negated(u), -error)), x))
}

#[cube]
pub fn silu(x: f32) -> f32 {
    let a = size_up_to(x, 150.0f32);
    gated(x, a, a, 0.0f32)
}

#[cube]
pub fn softplus(x: f32) -> f32 {
    unless_nan(x, select(is_signed(x), 0.0f32, x) + ln_1p(exp(negated(magnitude(x)))))
}

/// `factor * e^(-a^2 / 2)`
#[cube]
fn times_bell(factor: f32, a: f32) -> f32 {
    let high = high_part(a);
    times_exp(factor, kept(-0.5f32 * high * high), -0.5f32 * kept(a - high) * (a + high))
}

/// `|x|` up to where the normal density vanishes, and `Phi(-|x|) e^(x^2 / 2)`.
#[cube]
fn normal_ratio(x: f32) -> (f32, f32) {
    let a = size_up_to(x, 16.27f32);
    let below = kept(1.0f32 + a * polynomial(NORMAL_BELOW, a));
    (a, below / (2.0f32 + a * (below * SQRT_2_PI + polynomial(NORMAL_ABOVE, a))))
}

#[cube]
pub fn gelu(x: f32) -> f32 {
    let (a, ratio) = normal_ratio(x);
    let tail = times_bell(a * ratio, a);
    unless_nan(x, select(is_signed(x), negated(tail), x - tail))
}

#[cube]
pub fn gelu_slope(x: f32) -> f32 {
    let (a, ratio) = normal_ratio(x);
    let left = times_bell(ratio - a / SQRT_2_PI, a);
    unless_nan(x, select(is_signed(x), left, 1.0f32 - left))
}

/// The tanh form of `gelu` is `x sigmoid(LINEAR x + CUBIC x^3)`. Each factor has an error to add to it.
const LINEAR: f32 = 1.595_703_1;
const LINEAR_ERROR: f32 = 6.599_66e-5;
const CUBIC: f32 = 0.071_354_814;
const CUBIC_ERROR: f32 = 2.398_832e-9;

/// `LINEAR a + CUBIC a^3` in two parts, since the exponential magnifies an error in it a hundred times.
#[cube]
fn cubic(a: f32) -> (f32, f32) {
    let z = kept(a * a);
    let factor = kept(z * CUBIC + LINEAR);
    let rounding =
        residue(z, opaque(comptime!(CUBIC.to_bits())), kept(LINEAR - factor)) + residue(a, a, negated(z)) * CUBIC;
    let product = kept(a * factor);
    (product, residue(a, factor, negated(product)) + a * (rounding + z * CUBIC_ERROR + LINEAR_ERROR))
}

#[cube]
pub fn gelu_tanh(x: f32) -> f32 {
    let a = size_up_to(x, 11.68f32);
    let (u, error) = cubic(a);
    gated(x, a, u, error)
}

#[cube]
pub fn gelu_tanh_slope(x: f32) -> f32 {
    let a = size_up_to(x, 11.68f32);
    let (u, error) = cubic(a);
    let e = times_exp(1.0f32, negated(u), -error);
    let gate = 1.0f32 / (1.0f32 + e);
    let steepness = comptime!(LINEAR + LINEAR_ERROR) + a * a * comptime!(3.0 * CUBIC);
    let left = (1.0f32 - a * steepness * gate) * e * gate;
    unless_nan(x, select(is_signed(x), left, 1.0f32 - left))
}
