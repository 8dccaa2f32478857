//! Transcendental functions without branches or calls, so that a loop over them vectorises.
//!
//! Each is written once for `f32` and `f64`, and is within 4 ULP over its whole range, subnormal results included.
//! Infinities, NaN and signed zeros give what they do in C. The one exception is that the circular functions leave
//! [huge angles](is_huge_angle) to the caller. Each function states its own bound, which the tests check.

mod activation;
mod circular;
mod exponential;
mod logarithm;
pub mod tables;

use std::{
    num::Wrapping,
    ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub},
};

pub use self::{activation::*, circular::*, exponential::*, logarithm::*};
use crate::number::Real;

/// The binary format of `f32` or `f64`.
pub trait Math: Copy {
    /// The unsigned integer of the same size, with wrapping arithmetic.
    type Raw: Copy
        + PartialOrd
        + Add<Output = Self::Raw>
        + Sub<Output = Self::Raw>
        + BitAnd<Output = Self::Raw>
        + BitOr<Output = Self::Raw>
        + BitXor<Output = Self::Raw>
        + Shl<usize, Output = Self::Raw>
        + Shr<usize, Output = Self::Raw>;
    /// The number of bits after the binary point.
    const FRACTION_BITS: usize;
    /// What the exponent field holds for 1.
    const EXPONENT_BIAS: i32;

    /// The bits of this number.
    fn to_raw(self) -> Self::Raw;
    /// The number with these bits.
    fn from_raw(raw: Self::Raw) -> Self;
    /// The low bits of `value`.
    fn raw_of(value: u64) -> Self::Raw;
}

macro_rules! format_of {
    ($T:ty, $U:ty) => {
        impl Math for $T {
            type Raw = Wrapping<$U>;
            const FRACTION_BITS: usize = Self::MANTISSA_DIGITS as usize - 1;
            const EXPONENT_BIAS: i32 = Self::MAX_EXP - 1;

            #[inline(always)]
            fn to_raw(self) -> Self::Raw {
                Wrapping(self.to_bits())
            }

            #[inline(always)]
            fn from_raw(raw: Self::Raw) -> Self {
                Self::from_bits(raw.0)
            }

            #[inline(always)]
            fn raw_of(value: u64) -> Self::Raw {
                Wrapping(value as $U)
            }
        }
    };
}

format_of!(f32, u32);
format_of!(f64, u64);

/// A constant that differs between `f32` and `f64`.
#[inline(always)]
pub(crate) fn by_width<T: Real>(single: f64, double: f64) -> T {
    T::of(if size_of::<T>() == 4 { single } else { double })
}

/// `2^exponent`, which must be a normal number.
#[inline(always)]
pub(crate) fn power_of_two<T: Real>(exponent: i32) -> T {
    T::from_raw(T::raw_of((exponent + T::EXPONENT_BIAS) as u64) << T::FRACTION_BITS)
}

/// Adding this to a small number rounds it to an integer, and leaves that plus `offset` in the low bits of the sum.
#[inline(always)]
fn rounder<T: Real>(offset: i32) -> T {
    T::of((3i64 << (T::FRACTION_BITS - 1)) as f64 + f64::from(offset))
}

/// `x`, or `limit` if that is less, in one instruction. NaN in `x` stays.
#[inline(always)]
pub fn at_most<T: PartialOrd>(x: T, limit: T) -> T {
    if limit < x { limit } else { x }
}

/// `x`, or `limit` if that is greater, in one instruction. NaN in `x` stays.
#[inline(always)]
pub fn at_least<T: PartialOrd>(x: T, limit: T) -> T {
    if limit > x { limit } else { x }
}

/// The coefficients for `f32` and for `f64`, lowest power first.
pub struct Polynomial<const SINGLE: usize, const DOUBLE: usize>(pub [f32; SINGLE], pub [f64; DOUBLE]);

impl<const SINGLE: usize, const DOUBLE: usize> Polynomial<SINGLE, DOUBLE> {
    #[inline(always)]
    fn at<T: Real>(&self, x: T) -> T {
        self.scaled_at(T::ONE, x)
    }

    /// The value times `factor`, which costs nothing if that is a constant.
    #[inline(always)]
    fn scaled_at<T: Real>(&self, factor: T, x: T) -> T {
        let mut power = self.degree::<T>();
        let mut sum = self.coefficient::<T>(power) * factor;
        if power >= 8 {
            // Two chains in the square halve the latency. The terms that decide the error stay with Horner's rule.
            power -= 1;
            let mut lower = self.coefficient::<T>(power) * factor;
            while power > 2 {
                power -= 2;
                sum = sum.mul_add(x * x, self.coefficient::<T>(power + 1) * factor);
                lower = lower.mul_add(x * x, self.coefficient::<T>(power) * factor);
            }
            sum = sum.mul_add(x, lower);
        }
        while power > 0 {
            power -= 1;
            sum = sum.mul_add(x, self.coefficient::<T>(power) * factor);
        }
        sum
    }

    #[inline(always)]
    fn degree<T: Real>(&self) -> usize {
        if size_of::<T>() == 4 { SINGLE - 1 } else { DOUBLE - 1 }
    }

    #[inline(always)]
    fn coefficient<T: Real>(&self, power: usize) -> T {
        T::of(if size_of::<T>() == 4 { self.0[power].into() } else { self.1[power] })
    }
}

#[cfg(test)]
mod tests;
