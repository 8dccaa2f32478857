//! Comparisons, tests, bit operations and selection.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::OrderedNumber;
use crate::prelude::*;

/// An int or `bool`.
pub trait Bits:
    Element + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}

impl<T: Element + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T> + Not<Output = T>> Bits for T {}

/// `==`, without the branch that it has for complex numbers.
#[inline(always)]
fn equal<T: Element>(x: T, y: T) -> bool {
    let (z, w) = (x.cast::<C128>(), y.cast::<C128>());
    if T::DTYPE.is_complex() { (z.re == w.re) & (z.im == w.im) } else { x == y }
}

functors! {
    /// `x == y`
    Equal { <T: Element>, |(x, y): (T, T)| -> bool { equal(x, y) } }
    /// `x != y`
    NotEqual { <T: Element>, |(x, y): (T, T)| -> bool { !equal(x, y) } }
    /// `x < y`
    LessThan { <T: OrderedNumber>, |(x, y): (T, T)| -> bool { x < y } }
    /// `x <= y`
    LessEqual { <T: OrderedNumber>, |(x, y): (T, T)| -> bool { x <= y } }
    /// `x > y`
    GreaterThan { <T: OrderedNumber>, |(x, y): (T, T)| -> bool { x > y } }
    /// `x >= y`
    GreaterEqual { <T: OrderedNumber>, |(x, y): (T, T)| -> bool { x >= y } }
    /// Whether `x` is NaN.
    IsNan { <T: Real>, |x: T| -> bool { x.is_nan() } }
    /// Whether `x` is an infinity.
    IsInf { <T: Real>, |x: T| -> bool { x.is_infinite() } }
    /// Whether `x` is neither an infinity nor NaN.
    IsFinite { <T: Real>, |x: T| -> bool { x.is_finite() } }
    /// `x & y`
    BitwiseAnd { <T: Bits>, |(x, y): (T, T)| -> T { x & y } }
    /// `x | y`
    BitwiseOr { <T: Bits>, |(x, y): (T, T)| -> T { x | y } }
    /// `x ^ y`
    BitwiseXor { <T: Bits>, |(x, y): (T, T)| -> T { x ^ y } }
    /// `!x`
    BitwiseNot { <T: Bits>, |x: T| -> T { !x } }
    /// `x` where the condition holds, and `y` elsewhere.
    Where { <T: Element>, |(condition, x, y): (bool, T, T)| -> T { if condition { x } else { y } } }
}
