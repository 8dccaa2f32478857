//! Floored quotients and remainders, by long division of the significands, so that they are exact.

use cubecl::prelude::*;

use super::*;

/// The low 32 bits of the whole part of `|x / y|`, and the size of what that leaves. `x` is finite, and `y` not 0.
#[cube]
fn long_division(x: f32, y: f32) -> (u32, f32) {
    let (dividend, x_exponent) = unpack(x);
    let (significand, y_exponent) = unpack(y);
    let divisor = max(significand, 1);
    let mut quotient = dividend / divisor;
    let mut rest = dividend % divisor;
    let mut places = x_exponent - y_exponent;
    while places > 0 {
        let shift = u32::cast_from(min(places, 8));
        quotient = (quotient << shift) + (rest << shift) / divisor;
        rest = (rest << shift) % divisor;
        places -= 8;
    }
    let is_less = size_bits(x) < size_bits(y);
    (select(is_less, 0, quotient), select(is_less, magnitude(x), scaled(f32::cast_from(rest), y_exponent - 150)))
}

#[cube]
fn is_undefined(x: f32, y: f32) -> bool {
    size_bits(x) >= INFINITY || is_nan(y) || size_bits(y) == 0
}

/// Whether rounding toward zero, which leaves `rest`, gives a quotient that is one too high.
#[cube]
fn is_over(x: f32, y: f32, rest: f32) -> bool {
    is_signed(x) != is_signed(y) && size_bits(rest) != 0
}

#[cube]
pub fn remainder(x: f32, y: f32) -> f32 {
    let (_quotient, rest) = long_division(x, y);
    select(is_undefined(x, y), opaque(NAN), with_sign(select(is_over(x, y, rest), magnitude(y) - rest, rest), y))
}

#[cube]
pub fn floor_divide(x: f32, y: f32) -> f32 {
    let (quotient, rest) = long_division(x, y);
    let plain = x / y;
    let whole = f32::cast_from(quotient + u32::cast_from(is_over(x, y, rest)));
    let signed = f32::reinterpret(bits(whole) | ((bits(x) ^ bits(y)) & SIGN));
    let defined = select(size_bits(plain) < comptime!(1e9f32.to_bits()), signed, plain);
    select(size_bits(y) == 0, plain, select(is_undefined(x, y), opaque(NAN), defined))
}
