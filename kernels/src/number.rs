//! Classes of element types, as bounds for kernels and functors.
//!
//! [`Float`] and [`Ordered`] describe what tensors store. [`Number`], [`Int`] and [`Real`] describe what arithmetic
//! runs in, so they leave out the half types, which run as `f32`.

use fearless_simd::{SimdFloatElement, SimdIntElement};
use opsmith_core::{C64, C128, Element, bf16, f16};

use crate::math::Math;

/// An int, `f32`, `f64` or complex number. Ints wrap.
pub trait Number: Element<Wide = Self> + bytemuck::Pod {
    /// 0
    const ZERO: Self;
    /// 1
    const ONE: Self;

    /// `self + other`
    fn plus(self, other: Self) -> Self;
    /// `self - other`
    fn minus(self, other: Self) -> Self;
    /// `self * other`
    fn times(self, other: Self) -> Self;
    /// `-self`
    fn negated(self) -> Self;
}

/// One of the five integer types.
pub trait Int: Number + Ordered + Element<Sum = i64> + SimdIntElement + Into<i64> {}

/// `f32` or `f64`. The transcendental methods of `num_traits::Float` are scalar calls; those of [`math`](crate::math)
/// vectorise.
pub trait Real:
    Number + Ordered + Element<Real = Self, Sum = Self> + SimdFloatElement + num_traits::Float + Math + Into<f64>
{
    /// The nearest value to `value`.
    #[inline(always)]
    fn of(value: f64) -> Self {
        value.cast()
    }
}

/// One of the four real floating-point types.
pub trait Float: Ordered + Element<Wide: Real> {}

/// An int or a real floating-point type.
pub trait Ordered: Element + PartialOrd + bytemuck::Pod {
    /// The least value: minus infinity for floats.
    const LOWEST: Self;
    /// The greatest value: infinity for floats.
    const HIGHEST: Self;
}

macro_rules! number {
    ($T:ty, $zero:expr, $one:expr, $plus:path, $minus:path, $times:path, $negated:path) => {
        impl Number for $T {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn negated(self) -> Self {
                $negated(self)
            }
        }
    };
    ($T:ty, $zero:expr, $one:expr) => {
        number!($T, $zero, $one, std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul, std::ops::Neg::neg);
    };
}

macro_rules! ints {
    ($($T:ty),*) => {$(
        number!($T, 0, 1, Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul, Self::wrapping_neg);

        impl Int for $T {}

        impl Ordered for $T {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
        }
    )*};
}

macro_rules! floats {
    ($($T:ty),*) => {$(
        impl Float for $T {}

        impl Ordered for $T {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;
        }
    )*};
}

ints!(u8, i8, i16, i32, i64);
floats!(f16, bf16, f32, f64);
number!(f32, 0.0, 1.0);
number!(f64, 0.0, 1.0);
number!(C64, C64::new(0.0, 0.0), C64::new(1.0, 0.0));
number!(C128, C128::new(0.0, 0.0), C128::new(1.0, 0.0));

impl Real for f32 {}
impl Real for f64 {}
