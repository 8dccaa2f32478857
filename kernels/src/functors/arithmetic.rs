//! Sums, products, signs, rounding and bounds. Ints wrap.

use crate::{
    math::{at_least, at_most},
    prelude::*,
};

functors! {
    /// `x + y`
    Add { <T: Number>, |(x, y): (T, T)| -> T { x.plus(y) } }
    /// `x - y`
    Subtract { <T: Number>, |(x, y): (T, T)| -> T { x.minus(y) } }
    /// `x * y`
    Multiply { <T: Number>, |(x, y): (T, T)| -> T { x.times(y) } }
    /// `-x`
    Negative { <T: Number>, |x: T| -> T { x.negated() } }
    /// `x * x`
    Square { <T: Number>, |x: T| -> T { x.times(x) } }
    /// The magnitude.
    Abs { <T: OrderedNumber>, |x: T| -> T {
        match T::DTYPE {
            DType::Float32 => x.cast::<f32>().abs().cast(),
            DType::Float64 => x.cast::<f64>().abs().cast(),
            _ if x < T::ZERO => x.negated(),
            _ => x,
        }
    } }
    /// `x / abs(x)`, and 0 at 0. NaN stays NaN.
    Sign { <T: OrderedNumber>, |x: T| -> T {
        let otherwise = if is_nan(x) { x } else { T::ZERO };
        if x > T::ZERO { T::ONE } else if x < T::ZERO { T::ONE.negated() } else { otherwise }
    } }
    /// The greater of the two, or NaN if either is.
    Maximum { <T: OrderedNumber>, |(x, y): (T, T)| -> T { if is_nan(y) { y } else { at_least(x, y) } } }
    /// The lesser of the two, or NaN if either is.
    Minimum { <T: OrderedNumber>, |(x, y): (T, T)| -> T { if is_nan(y) { y } else { at_most(x, y) } } }
    /// Rounds toward minus infinity.
    Floor { <T: Real>, |x: T| -> T { x.floor() } }
    /// Rounds toward infinity.
    Ceil { <T: Real>, |x: T| -> T { x.ceil() } }
    /// Rounds toward zero.
    Trunc { <T: Real>, |x: T| -> T { x.trunc() } }
    /// Rounds to the nearest integer, and halves to the even one.
    Round { , |x: f32| -> f32 { x.round_ties_even() } }
}

formula!(Round, |x: f64| -> f64 { x.round_ties_even() });

/// An int, `f32` or `f64`.
pub trait OrderedNumber: Number + Ordered {}

macro_rules! ordered_numbers {
    ($($T:ty),*) => {$(impl OrderedNumber for $T {})*};
}

ordered_numbers!(u8, i8, i16, i32, i64, f32, f64);

#[inline(always)]
fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// `x * scale + bias`
#[derive(Clone, Copy, Debug)]
pub struct Scale<T> {
    /// The factor.
    pub scale: T,
    /// What is added to the product.
    pub bias: T,
}

impl<T: Number> Functor<T> for Scale<T> {
    type Out = T;

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        // Adding minus zero keeps the sign of a zero product.
        x.times(self.scale).plus(if self.bias == T::ZERO { T::ZERO.negated() } else { self.bias })
    }
}

/// Keeps `x` within bounds. NaN in `x` or in a bound gives NaN.
#[derive(Clone, Copy, Debug)]
pub struct Clip<T> {
    /// The least result.
    pub min: Option<T>,
    /// The greatest result.
    pub max: Option<T>,
}

impl<T: OrderedNumber> Functor<T> for Clip<T> {
    type Out = T;

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        Minimum.apply((Maximum.apply((x, self.min.unwrap_or(T::LOWEST))), self.max.unwrap_or(T::HIGHEST)))
    }
}
