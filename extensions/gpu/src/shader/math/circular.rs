//! The circular functions, which count quarter turns in ints, exactly for an angle of any size, and their inverses.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use cubecl::prelude::*;
use opsmith::kernels::math::tables;

use super::*;

const SIN: Table = Table(&tables::SIN.0);
const COS: Table = Table(&tables::COS.0);
const COT: Table = Table(&tables::COT.0);
const ASIN: Table = Table(&tables::ASIN.0);
const ATAN: Table = Table(&tables::ATAN.0);

/// Word `index` of the bits of `2 / pi`, where word 0 comes before the point.
#[cube]
fn two_over_pi(index: u32) -> u32 {
    let first =
        select(index < 2, select(index == 0, 0, 0xa2f9_836eu32), select(index == 2, 0x4e44_1529u32, 0xfc27_57d1u32));
    let later = select(
        index < 6,
        select(index == 4, 0xf534_ddc0u32, 0xdb62_9599u32),
        select(index == 6, 0x3c43_9041u32, 0xfe51_63abu32),
    );
    select(index < 4, first, later)
}

/// The 32 bits that start `shift` bits into `high`.
#[cube]
fn window(high: u32, low: u32, shift: u32) -> u32 {
    (high << shift) | ((low >> 1) >> (31 - shift))
}

/// What is left of `|x|` after the nearest number of quarter turns, and that number in the low two bits.
#[cube]
fn reduce(x: f32) -> (f32, u32) {
    // Earlier bits of `2 / pi` give whole turns. 96 from here give 2 bits before the point, and enough after it.
    let start = max(size_bits(x) >> 23, 120) - 120;
    let (word, shift) = (start >> 5, start & 31);
    let (second, third) = (two_over_pi(word + 1), two_over_pi(word + 2));
    let (high, middle) = (window(two_over_pi(word), second, shift), window(second, third, shift));
    let significand = (bits(x) & 0x7f_ffff) | 0x80_0000;
    let carried = u32::mul_hi(significand, window(third, two_over_pi(word + 3), shift));
    let below = significand * middle + carried;
    let above = significand * high + u32::mul_hi(significand, middle) + u32::cast_from(below < carried);

    // The fraction of a quarter turn, from -1/2 to 1/2, as a sign and 64 bits.
    let flip = u32::cast_from(i32::cast_from(above << 2) >> 31);
    let (upper, lower) = (window(above, below, 2) ^ flip, (below << 2) ^ flip);
    let zeros = min(u32::leading_zeros(upper), 31);
    let angle = f32::cast_from(u32::mul_hi(window(upper, lower, zeros), 0xc90f_daa2u32));
    let left = f32::reinterpret(bits(angle * power_of_two(-31 - i32::cast_from(zeros))) | (flip & SIGN));

    let is_small = size_bits(x) < comptime!(FRAC_PI_4.to_bits());
    (select(is_small, magnitude(x), left), select(is_small, 0, (above + 0x2000_0000) >> 30))
}

/// `value` with its sign flipped by the top bit of `flip`, or NaN if `x` is not finite.
#[cube]
fn finish(x: f32, value: f32, flip: u32) -> f32 {
    opaque(select(size_bits(x) < INFINITY, bits(value) ^ (flip & SIGN), NAN))
}

/// The sine of `r` and that many quarter turns, but for its sign.
#[cube]
fn turned_sin(r: f32, turns: u32) -> f32 {
    let z = kept(r * r);
    select((turns & 1) == 0, r + kept(z * r * polynomial(SIN, z)), 1.0f32 + z * polynomial(COS, z))
}

#[cube]
pub fn sin(x: f32) -> f32 {
    let (r, turns) = reduce(x);
    unless_tiny(x, finish(x, turned_sin(r, turns), (turns << 30) ^ bits(x)))
}

#[cube]
pub fn cos(x: f32) -> f32 {
    let (r, turns) = reduce(x);
    finish(x, turned_sin(r, turns + 1), (turns + 1) << 30)
}

#[cube]
pub fn tan(x: f32) -> f32 {
    let (r, turns) = reduce(x);
    let r_cot = 1.0f32 + r * r * polynomial(COT, r * r);
    let is_even = (turns & 1) == 0;
    unless_tiny(x, finish(x, select(is_even, r, r_cot) / select(is_even, r_cot, r), (turns << 31) ^ bits(x)))
}

/// `asin|x|` for `|x|` up to a half, `acos|x| / 2` above that, and NaN beyond 1.
#[cube]
fn reduced_asin(x: f32) -> f32 {
    let a = magnitude(x);
    let z = kept(select(a > 0.5f32, 0.5f32 - 0.5f32 * a, a * a));
    let s = select(a > 0.5f32, sqrt(z), a);
    kept(s + kept(z * s * polynomial(ASIN, z)))
}

#[cube]
pub fn asin(x: f32) -> f32 {
    let angle = reduced_asin(x);
    unless_tiny(x, with_sign(select(magnitude(x) > 0.5f32, FRAC_PI_2 - 2.0f32 * angle, angle), x))
}

#[cube]
pub fn acos(x: f32) -> f32 {
    let angle = with_sign(reduced_asin(x), x);
    unless_nan(x, select(magnitude(x) > 0.5f32, 2.0f32 * angle + select(is_signed(x), PI, 0.0f32), FRAC_PI_2 - angle))
}

/// `atan(t)` for `t` from 0 to 1, or `atan(1 / t)` if the slope `is_steep`.
#[cube]
fn reduced_atan(t: f32, is_steep: bool) -> f32 {
    let angle = kept(t + kept(t * t * t * polynomial(ATAN, t * t)));
    kept(select(is_steep, FRAC_PI_2 - angle, angle))
}

#[cube]
pub fn atan(x: f32) -> f32 {
    let a = size_up_to(x, 1e30f32);
    unless_tiny(x, with_sign(reduced_atan(select(a > 1.0f32, 1.0f32 / a, a), a > 1.0f32), x))
}

/// The angle of the point `(x, y)`.
#[cube]
pub fn atan2(y: f32, x: f32) -> f32 {
    let (rise, run) = (size_bits(y), size_bits(x));
    // Two zeros and two infinities have an angle but no quotient.
    let quotient = f32::reinterpret(min(rise, run)) / f32::reinterpret(max(rise, run));
    let angle = reduced_atan(select(min(rise, run) == 0, 0.0f32, select(rise == run, 1.0f32, quotient)), rise > run);
    unless_nan(x, unless_nan(y, with_sign(select(is_signed(x), PI - angle, angle), y)))
}
