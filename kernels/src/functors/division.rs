//! Quotients and remainders. No processor divides integer vectors, so ints go through floats wherever that is exact.

use crate::{math::power_of_two, prelude::*};

functors! {
    /// `x / y`
    Divide { <T: Real>, cost 2, |(x, y): (T, T)| -> T { x / y } }
    /// `1 / x`
    Reciprocal { <T: Real>, cost 2, |x: T| -> T { T::ONE / x } }
    /// The exact quotient, rounded toward minus infinity.
    FloorDivide {
        <T: DivMod>, cost 5, |(x, y): (T, T)| -> T { x.div_mod(y).0 },
        special if x.is_hard(y) => Ok(x.slow_div_mod(y)?.0)
    }
    /// What [`FloorDivide`] leaves, which has the divisor's sign.
    Remainder {
        <T: DivMod>, cost 5, |(x, y): (T, T)| -> T { x.div_mod(y).1 },
        special if x.is_hard(y) => Ok(x.slow_div_mod(y)?.1)
    }
}

/// A number with a floored quotient and a remainder.
pub trait DivMod: Number {
    /// Both, in a form that vectorises, unless the division [is hard](Self::is_hard).
    fn div_mod(self, y: Self) -> (Self, Self);
    /// Whether the division needs [`slow_div_mod`](Self::slow_div_mod).
    fn is_hard(self, y: Self) -> bool;
    /// Both, for any operands.
    fn slow_div_mod(self, y: Self) -> Result<(Self, Self)>;
}

/// `$F` must hold each operand with two bits to spare. A quotient that is not whole is then too far from any integer
/// to round to it.
macro_rules! int_div_mod {
    ($($T:ty: $F:ty),*) => {$(
        impl DivMod for $T {
            #[inline(always)]
            fn div_mod(self, y: Self) -> (Self, Self) {
                // Adding this leaves an integer in the low bits, wrapped, where `as` would saturate and not vectorise.
                const SHIFT: $F = 1.5 / <$F>::EPSILON;
                let shifted = (self as $F / y as $F).floor() + SHIFT;
                let quotient = shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as Self;
                (quotient, self.wrapping_sub(quotient.wrapping_mul(y)))
            }

            #[inline(always)]
            fn is_hard(self, y: Self) -> bool {
                let is_huge = |value: Self| i64::from(value).unsigned_abs() >= 1 << 51;
                (y == 0) | is_huge(self) | is_huge(y)
            }

            fn slow_div_mod(self, y: Self) -> Result<(Self, Self)> {
                let (quotient, remainder) = slow_int_div_mod(self.into(), y.into())?;
                Ok((quotient as Self, remainder as Self))
            }
        }
    )*};
}

int_div_mod!(u8: f32, i8: f32, i16: f32, i32: f64, i64: f64);

#[inline]
fn slow_int_div_mod(x: i64, y: i64) -> Result<(i64, i64)> {
    ensure!(y != 0, Arithmetic, "`y` holds 0; expected divisors other than zero for an integer division");
    let (quotient, remainder) = (x.wrapping_div(y), x.wrapping_rem(y));
    let is_over = remainder != 0 && (remainder < 0) != (y < 0);
    Ok(if is_over { (quotient - 1, remainder + y) } else { (quotient, remainder) })
}

/// Whether a `remainder` shows that its quotient is one too high.
#[inline(always)]
fn is_over<T: Real>(remainder: T, y: T) -> bool {
    (if y < T::ZERO { -remainder } else { remainder }) < T::ZERO
}

impl<T: Real> DivMod for T {
    #[inline(always)]
    fn div_mod(self, y: T) -> (T, T) {
        // The division may round up to an integer, but never down past one.
        let guess = (self / y).floor();
        let quotient = if is_over(guess.mul_add(-y, self), y) { guess - T::ONE } else { guess };
        (quotient, quotient.mul_add(-y, self).copysign(y))
    }

    #[inline(always)]
    fn is_hard(self, y: T) -> bool {
        ((self / y).abs() >= power_of_two(T::FRACTION_BITS as i32)) | y.is_infinite()
    }

    fn slow_div_mod(self, y: T) -> Result<(T, T)> {
        let (truncated, plain) = (self % y, self / y);
        let is_over = is_over(truncated, y);
        let whole = ((self - truncated) / y).round().copysign(plain);
        let quotient = if is_over { whole - T::ONE } else { whole };
        Ok((if y == T::ZERO { plain } else { quotient }, (if is_over { truncated + y } else { truncated }).copysign(y)))
    }
}
