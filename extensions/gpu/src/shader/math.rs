//! Functions of float32, from the CPU's polynomials.
//!
//! A shader language promises its own `sin` or `pow` only a few bits, need not fuse `fma`, and may regroup a sum. So
//! nothing here needs a fused step, and [`kept`] pins each rounding that matters.

mod activation;
mod circular;
mod division;
mod exponential;
mod logarithm;

use cubecl::prelude::*;

pub use self::{
    circular::atan2,
    division::{floor_divide, remainder},
    logarithm::pow,
};

macro_rules! functions {
    ($($Name:ident: $($path:ident)::+,)*) => {
        /// A function of one float.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($Name,)*
        }

        impl Function {
            pub fn expand(self, scope: &mut Scope, x: NativeExpand<f32>) -> NativeExpand<f32> {
                match self {
                    $(Self::$Name => $($path)::+::expand(scope, x),)*
                }
            }
        }
    };
}

functions! {
    Floor: floor,
    Ceil: ceil,
    Round: round,
    Trunc: trunc,
    Sqrt: sqrt,
    Fraction: fraction,
    Exponent: exponent,
    Exp: exponential::exp,
    Expm1: exponential::expm1,
    Sinh: exponential::sinh,
    Cosh: exponential::cosh,
    Tanh: exponential::tanh,
    Log: logarithm::ln,
    Log1p: logarithm::ln_1p,
    Log2: logarithm::log2,
    Sin: circular::sin,
    Cos: circular::cos,
    Tan: circular::tan,
    Asin: circular::asin,
    Acos: circular::acos,
    Atan: circular::atan,
    Erf: activation::erf,
    Sigmoid: activation::sigmoid,
    Silu: activation::silu,
    Softplus: activation::softplus,
    Gelu: activation::gelu,
    GeluSlope: activation::gelu_slope,
    GeluTanh: activation::gelu_tanh,
    GeluTanhSlope: activation::gelu_tanh_slope,
}

const SIGN: u32 = 0x8000_0000;
const INFINITY: u32 = 0x7f80_0000;
const NAN: u32 = 0x7fc0_0000;

#[cube]
pub fn bits(x: f32) -> u32 {
    u32::reinterpret(x)
}

/// The float with these bits, of which the compiler knows nothing. No grid has a second layer, so `CUBE_POS_Z` is 0.
#[cube]
fn opaque(bits: u32) -> f32 {
    f32::reinterpret(bits ^ CUBE_POS_Z)
}

/// `x` as it was rounded: no step before is regrouped or fused with one after.
#[cube]
fn kept(x: f32) -> f32 {
    opaque(bits(x))
}

/// The bits of `|x|`, which are in the order of its values.
#[cube]
fn size_bits(x: f32) -> u32 {
    bits(x) & 0x7fff_ffff
}

#[cube]
pub fn is_nan(x: f32) -> bool {
    size_bits(x) > INFINITY
}

#[cube]
fn is_signed(x: f32) -> bool {
    bits(x) >= SIGN
}

#[cube]
pub fn magnitude(x: f32) -> f32 {
    f32::reinterpret(size_bits(x))
}

#[cube]
pub fn negated(x: f32) -> f32 {
    f32::reinterpret(bits(x) ^ SIGN)
}

#[cube]
pub fn with_sign(x: f32, sign: f32) -> f32 {
    f32::reinterpret(size_bits(x) | (bits(sign) & SIGN))
}

/// `|x|`, or `limit` if that is less or `x` is NaN.
#[cube]
fn size_up_to(x: f32, #[comptime] limit: f32) -> f32 {
    f32::reinterpret(min(size_bits(x), comptime!(limit.to_bits())))
}

#[cube]
fn unless_nan(x: f32, value: f32) -> f32 {
    select(is_nan(x), x, value)
}

/// `x` itself if it is so small that its square cannot show in `value`, or NaN.
#[cube]
fn unless_tiny(x: f32, value: f32) -> f32 {
    select(size_bits(x) < 0x3080_0000 || is_nan(x), x, value)
}

/// The first 12 bits of `x`. The product of two such parts is exact.
#[cube]
fn high_part(x: f32) -> f32 {
    f32::reinterpret(bits(x) & 0xffff_f000u32)
}

/// `a * b + c` where the two nearly cancel, as a fused step would give it.
#[cube]
fn residue(a: f32, b: f32, c: f32) -> f32 {
    let (a_high, b_high) = (high_part(a), high_part(b));
    let (a_low, b_low) = (kept(a - a_high), kept(b - b_high));
    kept(kept(kept(a_high * b_high + c) + a_high * b_low) + a_low * b_high) + a_low * b_low
}

/// `2^exponent`, which must be a normal number.
#[cube]
fn power_of_two(exponent: i32) -> f32 {
    f32::reinterpret(u32::cast_from(exponent + 127) << 23)
}

/// `x * 2^exponent`, for an exponent from -252 to 254.
#[cube]
fn scaled(x: f32, exponent: i32) -> f32 {
    kept(x * power_of_two(exponent >> 1)) * power_of_two(exponent - (exponent >> 1))
}

/// The significand of a finite `x` as an int from `2^23` to below `2^24`, and its exponent as the bits of a normal
/// number hold it. A subnormal is shifted up, and 0 gives 0.
#[cube]
fn unpack(x: f32) -> (u32, i32) {
    let size = size_bits(x);
    let shift = max(u32::leading_zeros(size), 8) - 8;
    (
        select(shift > 0, size << shift, (size & 0x7f_ffff) | 0x80_0000),
        i32::cast_from(max(size >> 23, 1)) - i32::cast_from(shift),
    )
}

/// A polynomial's coefficients, lowest power first.
#[derive(Clone, Copy)]
struct Table(&'static [f32]);

#[cube]
#[allow(unused_variables, reason = "they are read only in the expansion")]
fn polynomial(#[comptime] table: Table, x: f32) -> f32 {
    intrinsic!(|scope| {
        let coefficients = table.0.iter().rev().map(|&coefficient| NativeExpand::from(coefficient));
        coefficients.reduce(|sum, next| fma::expand(scope, sum, x.clone(), next)).expect("a table is not empty")
    })
}

#[cube]
fn floor(x: f32) -> f32 {
    with_sign(f32::floor(x), x)
}

#[cube]
fn ceil(x: f32) -> f32 {
    with_sign(f32::ceil(x), x)
}

#[cube]
fn round(x: f32) -> f32 {
    with_sign(f32::round(x), x)
}

#[cube]
fn trunc(x: f32) -> f32 {
    with_sign(f32::trunc(x), x)
}

#[cube]
fn sqrt(x: f32) -> f32 {
    select(bits(x) > SIGN, opaque(NAN), f32::sqrt(x))
}

/// Whether `x` is neither 0, nor an infinity, nor NaN.
#[cube]
fn is_ordinary(x: f32) -> bool {
    size_bits(x) - 1 < INFINITY - 1
}

/// `x / 2^exponent(x)`, whose magnitude is from a half to below 1 if `x` is ordinary.
#[cube]
fn fraction(x: f32) -> f32 {
    let (significand, _exponent) = unpack(x);
    select(is_ordinary(x), with_sign(f32::reinterpret((significand & 0x7f_ffff) | 0x3f00_0000), x), x)
}

#[cube]
fn exponent(x: f32) -> f32 {
    let (_significand, exponent) = unpack(x);
    select(is_ordinary(x), f32::cast_from(exponent - 126), 0.0f32)
}

/// `x * 2^exponent`, for any whole exponent.
#[cube]
pub fn times_power_of_two(x: f32, exponent: f32) -> f32 {
    let whole = i32::cast_from(with_sign(size_up_to(exponent, 500.0f32), exponent));
    scaled(kept(scaled(x, whole >> 1)), whole - (whole >> 1))
}
