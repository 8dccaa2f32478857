//! The circular functions, which reduce by quarter turns with `pi / 2` in three parts, and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::{
    by_width, power_of_two, rounder,
    tables::{ASIN, ATAN, COS, COT, SIN},
};
use crate::number::Real;

/// Whether `x` is beyond what [`sin`], [`cos`] and [`tan`] reduce accurately: `2^17` for `f32` and `2^40` for `f64`.
#[inline(always)]
pub fn is_huge_angle<T: Real>(x: T) -> bool {
    x.abs() > power_of_two(if size_of::<T>() == 4 { 17 } else { 40 })
}

/// What is left of `a` after the nearest number of quarter turns, and that number in the low bits.
#[inline(always)]
fn reduce<T: Real>(a: T) -> (T, T::Raw) {
    let sum = a.mul_add(T::of(FRAC_2_PI), rounder(0));
    let n = sum - rounder::<T>(0);
    let r = n.mul_add(T::of(-FRAC_PI_2), a);
    let r = n.mul_add(by_width(4.371138828673793e-8, -6.123233995736766e-17), r);
    (n.mul_add(by_width(1.7151245100058819e-15, 1.4973849048591698e-33), r), sum.to_raw())
}

#[inline(always)]
fn is_odd<T: Real>(turns: T::Raw) -> bool {
    turns & T::raw_of(1) != T::raw_of(0)
}

/// `value`, negated if the top bit of `bits` is set.
#[inline(always)]
fn flipped<T: Real>(value: T, bits: T::Raw) -> T {
    T::from_raw(value.to_raw() ^ (bits & T::neg_zero().to_raw()))
}

/// `sin(x)` and `cos(x)` for little more than the price of one.
#[inline(always)]
pub fn sin_cos<T: Real>(x: T) -> (T, T) {
    let (r, turns) = reduce(x.abs());
    let z = r * r;
    let (sin, cos) = (SIN.at(z).mul_add(z * r, r), COS.at(z).mul_add(z, T::ONE));
    let (sin, cos) = if is_odd::<T>(turns) { (cos, sin) } else { (sin, cos) };
    let half_turn_to_top = 8 * size_of::<T>() - 2;
    (flipped(sin, (turns << half_turn_to_top) ^ x.to_raw()), flipped(cos, (turns + T::raw_of(1)) << half_turn_to_top))
}

/// The sine, within 2 ULP unless the angle [is huge](is_huge_angle).
#[inline(always)]
pub fn sin<T: Real>(x: T) -> T {
    sin_cos(x).0
}

/// The cosine, within 2 ULP unless the angle [is huge](is_huge_angle).
#[inline(always)]
pub fn cos<T: Real>(x: T) -> T {
    sin_cos(x).1
}

/// The tangent, from a polynomial for `r cot(r)`, within 3.5 ULP unless the angle [is huge](is_huge_angle).
#[inline(always)]
pub fn tan<T: Real>(x: T) -> T {
    let (r, turns) = reduce(x.abs());
    let z = r * r;
    let r_cot = COT.at(z).mul_add(z, T::ONE);
    let (above, below) = if is_odd::<T>(turns) { (-r_cot, r) } else { (r, r_cot) };
    flipped(above / below, x.to_raw())
}

/// `asin(a)` for `a` up to a half, and `acos(a) / 2` above that.
#[inline(always)]
fn reduced_asin<T: Real>(a: T) -> T {
    let half = T::of(0.5);
    let z = if a > half { a.mul_add(-half, half) } else { a * a };
    let s = if a > half { z.sqrt() } else { a };
    ASIN.at(z).mul_add(z * s, s)
}

/// The inverse sine, within 3 ULP.
#[inline(always)]
pub fn asin<T: Real>(x: T) -> T {
    let angle = reduced_asin(x.abs());
    (if x.abs() > T::of(0.5) { angle.mul_add(T::of(-2.0), T::of(FRAC_PI_2)) } else { angle }).copysign(x)
}

/// The inverse cosine, within 2 ULP.
#[inline(always)]
pub fn acos<T: Real>(x: T) -> T {
    let angle = reduced_asin(x.abs()).copysign(x);
    let end = if x < T::ZERO { T::of(PI) } else { T::ZERO };
    if x.abs() > T::of(0.5) { angle.mul_add(T::of(2.0), end) } else { T::of(FRAC_PI_2) - angle }
}

/// `atan(t)` for `t` from 0 to 1, or `atan(1 / t)` if the slope `is_steep`.
#[inline(always)]
fn reduced_atan<T: Real>(t: T, is_steep: bool) -> T {
    let z = t * t;
    let angle = ATAN.at(z).mul_add(z * t, t);
    if is_steep { T::of(FRAC_PI_2) - angle } else { angle }
}

/// The inverse tangent, within 2.5 ULP.
#[inline(always)]
pub fn atan<T: Real>(x: T) -> T {
    let (a, is_steep) = (x.abs(), x.abs() > T::ONE);
    reduced_atan(if is_steep { T::ONE / a } else { a }, is_steep).copysign(x)
}

/// The angle of the point `(x, y)`, from `-pi` to `pi`, within 3 ULP.
#[inline(always)]
pub fn atan2<T: Real>(y: T, x: T) -> T {
    let (rise, run) = (y.abs(), x.abs());
    let (less, more) = if rise > run { (run, rise) } else { (rise, run) };
    // Two zeros and two infinities have an angle but no quotient.
    let diagonal = if more == T::ZERO { T::ZERO } else { T::ONE };
    let angle = reduced_atan(if less == more { diagonal } else { less / more }, rise > run);
    (if x.is_sign_negative() { T::of(PI) - angle } else { angle }).copysign(y)
}
