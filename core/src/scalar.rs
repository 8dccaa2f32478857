//! A number that keeps its kind.

use std::{cmp::Ordering, fmt};

use crate::{C128, DType, Element, Result, ensure};

/// A number of any kind, so that an `int64` never passes through a float.
#[derive(Clone, Copy)]
pub enum Scalar {
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(C128),
}

impl Scalar {
    /// The number as a `T`. Floats round; anything else that `T` cannot hold is an error.
    #[inline]
    pub fn to<T: Element>(self) -> Result<T> {
        let value = T::from_scalar(self);
        let fits = match T::DTYPE {
            dtype if dtype.is_complex() => true,
            dtype if dtype.is_float() => self.imaginary() == 0.0,
            _ => value.to_scalar() == self,
        };
        ensure!(fits, DType, "the number {self} is not a value of {}; cast the tensor first", T::DTYPE);
        Ok(value)
    }

    /// The number as the field of a functor that computes in `T`, with the checks of [`to`](Self::to).
    #[inline]
    pub fn to_field<T: Element, F: ScalarField<T>>(self) -> Result<F> {
        Ok(F::choose(self, self.to()?))
    }

    /// The nearest value of `dtype`, with the checks of [`to`](Self::to).
    pub fn to_dtype(self, dtype: DType) -> Result<Self> {
        crate::match_dtype!(dtype, T => Ok(self.to::<T>()?.to_scalar()))
    }

    /// The real part, rounded to `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The imaginary part, which is 0 for all but complex numbers.
    #[inline(always)]
    pub fn imaginary(self) -> f64 {
        if let Self::Complex(z) = self { z.im } else { 0.0 }
    }

    /// Whether this is anything but zero or false. NaN is nonzero.
    #[inline(always)]
    pub fn is_nonzero(self) -> bool {
        match self {
            Self::Bool(value) => value,
            Self::Int(value) => value != 0,
            Self::Float(value) => value != 0.0,
            Self::Complex(z) => z.re != 0.0 || z.im != 0.0,
        }
    }
}

/// What a functor that computes in `T` may keep a `Scalar` attribute as: a `T`, or the [`Scalar`] before it is rounded.
pub trait ScalarField<T> {
    /// One of the two.
    fn choose(given: Scalar, rounded: T) -> Self;
}

impl<T: Element> ScalarField<T> for T {
    #[inline]
    fn choose(_: Scalar, rounded: T) -> T {
        rounded
    }
}

impl<T: Element> ScalarField<T> for Scalar {
    #[inline]
    fn choose(given: Scalar, _: T) -> Self {
        given
    }
}

/// Compares values, whatever their kinds.
impl PartialEq for Scalar {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

/// Orders real parts exactly; numbers whose imaginary parts differ are unordered.
impl PartialOrd for Scalar {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let whole = |value: Self| match value {
            Self::Int(int) => i128::from(int),
            other => other.to_f64() as i128,
        };
        // Rounding keeps order, so only a tie needs the integers' low bits.
        let rounded = self.to_f64().partial_cmp(&other.to_f64())?;
        (self.imaginary() == other.imaginary()).then(|| rounded.then_with(|| whole(*self).cmp(&whole(*other))))
    }
}

impl<T: Element> From<T> for Scalar {
    #[inline(always)]
    fn from(value: T) -> Self {
        value.to_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex(z) => write!(f, "{:?}{:+?}i", z.re, z.im),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ints_take_only_what_they_hold() {
        assert_eq!(Scalar::Float(2.0).to::<u8>(), Ok(2));
        assert_eq!(Scalar::Int(i64::MAX).to::<i64>(), Ok(i64::MAX));
        for bad in [Scalar::Float(0.5), Scalar::Int(256), Scalar::Int(-1), Scalar::Float(f64::NAN)] {
            assert!(bad.to::<u8>().is_err(), "{bad}");
        }
        assert!(Scalar::Float(2f64.powi(63)).to::<i64>().is_err());
    }

    #[test]
    fn large_ints_compare_exactly() {
        assert!(Scalar::Int((1 << 53) + 1) > Scalar::Float(2f64.powi(53)));
        assert!(Scalar::Int(i64::MAX - 1) < Scalar::Int(i64::MAX));
    }
}
