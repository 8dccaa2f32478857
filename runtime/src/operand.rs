//! What may stand where an op takes a tensor.

use opsmith_core::{C64, C128, Error, Result, Scalar, bf16, error, f16};

use crate::Value;

/// A tensor argument: borrowed, given up, a plain number, or the error of the call that should have made it.
#[derive(Debug)]
pub enum Operand<'a> {
    /// A tensor that the caller keeps.
    Borrowed(&'a Value),
    /// A tensor that the caller gives up. If nothing else holds its buffer, the op may write there.
    Owned(Value),
    /// A number, which takes the dtype of the other operands.
    Number(Scalar),
    /// The op returns this error.
    Failed(Error),
}

impl Operand<'_> {
    /// The tensor, if this is one.
    #[inline]
    pub fn value(&self) -> Option<&Value> {
        match self {
            Self::Borrowed(value) => Some(value),
            Self::Owned(value) => Some(value),
            Self::Number(_) | Self::Failed(_) => None,
        }
    }

    #[inline]
    pub(crate) fn tensor(&self) -> Result<&Value> {
        self.value().ok_or_else(|| error!(Argument, "expected a tensor, but got {self:?}"))
    }

    /// Moves the operand out, and leaves a number behind.
    #[inline]
    pub(crate) fn detach(&mut self) -> Self {
        std::mem::replace(self, Self::Number(Scalar::Int(0)))
    }

    /// The tensor: moved out if it was given up, and otherwise cloned.
    #[inline]
    pub(crate) fn take(&mut self) -> Result<Value> {
        match self.detach() {
            Self::Owned(value) => Ok(value),
            other => other.tensor().cloned(),
        }
    }
}

impl<'a> From<&'a Value> for Operand<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        Self::Borrowed(value)
    }
}

impl From<Value> for Operand<'_> {
    #[inline]
    fn from(value: Value) -> Self {
        Self::Owned(value)
    }
}

impl<'a, T: Into<Operand<'a>>> From<Result<T>> for Operand<'a> {
    #[inline]
    fn from(result: Result<T>) -> Self {
        result.map_or_else(Self::Failed, Into::into)
    }
}

macro_rules! numbers {
    ($($T:ty),*) => {$(
        impl From<$T> for Operand<'_> {
            #[inline]
            fn from(number: $T) -> Self {
                Self::Number(number.into())
            }
        }
    )*};
}

numbers!(Scalar, bool, u8, i8, i16, i32, i64, f16, bf16, f32, f64, C64, C128);
