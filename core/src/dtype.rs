//! The twelve dtypes, sets of them, and promotion.

use std::{fmt, str::FromStr};

use crate::{Error, error};

/// The type of a tensor's elements.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    /// `bool`
    Bool,
    /// `u8`
    UInt8,
    /// `i8`
    Int8,
    /// `i16`
    Int16,
    /// `i32`
    Int32,
    /// `i64`
    Int64,
    /// [`f16`](crate::f16)
    Float16,
    /// [`bf16`](crate::bf16)
    BFloat16,
    /// `f32`
    Float32,
    /// `f64`
    Float64,
    /// [`C64`](crate::C64), a pair of `f32`
    Complex64,
    /// [`C128`](crate::C128), a pair of `f64`
    Complex128,
}

use DType::*;

impl DType {
    /// Every dtype, in order of promotion.
    pub const ALL: [Self; 12] =
        [Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64, Complex64, Complex128];

    /// The name used in specs and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            UInt8 => "uint8",
            Int8 => "int8",
            Int16 => "int16",
            Int32 => "int32",
            Int64 => "int64",
            Float16 => "float16",
            BFloat16 => "bfloat16",
            Float32 => "float32",
            Float64 => "float64",
            Complex64 => "complex64",
            Complex128 => "complex128",
        }
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Bool | UInt8 | Int8 => 1,
            Int16 | Float16 | BFloat16 => 2,
            Int32 | Float32 => 4,
            Int64 | Float64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Whether this is one of the five integer types.
    #[inline]
    pub const fn is_int(self) -> bool {
        DTypeSet::INT.contains(self)
    }

    /// Whether this is one of the four real floating-point types.
    #[inline]
    pub const fn is_float(self) -> bool {
        DTypeSet::FLOAT.contains(self)
    }

    /// Whether this is `float16` or `bfloat16`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Float16 | BFloat16)
    }

    /// Whether this is `complex64` or `complex128`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        DTypeSet::COMPLEX.contains(self)
    }

    /// Whether a tensor of this dtype can have a gradient: it is float or complex.
    #[inline]
    pub const fn is_differentiable(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The dtype that arithmetic runs in: `float32` for the half types, otherwise this one.
    #[inline]
    pub const fn wide(self) -> Self {
        if self.is_half() { Float32 } else { self }
    }

    /// The dtype of the real part.
    pub const fn real(self) -> Self {
        match self {
            Complex64 => Float32,
            Complex128 => Float64,
            other => other,
        }
    }

    /// The smallest complex dtype that this one promotes to.
    pub const fn complex(self) -> Self {
        if matches!(self, Float64 | Complex128) { Complex128 } else { Complex64 }
    }

    /// The dtype of a sum: `int64` for ints and bool, otherwise this one.
    pub const fn sum(self) -> Self {
        if self.is_differentiable() { self } else { Int64 }
    }

    /// The dtype that holds both, as `torch.promote_types` has it.
    #[inline]
    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (UInt8, Int8) => Int16,
            (Float16, BFloat16) => Float32,
            (Float64, Complex64) => Complex128,
            (_, higher) => higher,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| error!(DType, "`{name}` is not a dtype; expected one of {}", DTypeSet::ALL))
    }
}

/// A set of dtypes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct DTypeSet(u16);

impl DTypeSet {
    /// `uint8`, `int8`, `int16`, `int32` and `int64`.
    pub const INT: Self = Self::of(&[UInt8, Int8, Int16, Int32, Int64]);
    /// `float16`, `bfloat16`, `float32` and `float64`.
    pub const FLOAT: Self = Self::of(&[Float16, BFloat16, Float32, Float64]);
    /// `complex64` and `complex128`.
    pub const COMPLEX: Self = Self::of(&[Complex64, Complex128]);
    /// The dtypes of indices: `int32` and `int64`.
    pub const INDEX: Self = Self::of(&[Int32, Int64]);
    /// Every dtype.
    pub const ALL: Self = Self::of(&DType::ALL);

    /// The set of these dtypes.
    pub const fn of(mut dtypes: &[DType]) -> Self {
        let mut bits = 0;
        while let [first, rest @ ..] = dtypes {
            bits |= 1 << *first as u16;
            dtypes = rest;
        }
        Self(bits)
    }

    /// The dtypes in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `dtype` is in the set.
    #[inline]
    pub const fn contains(self, dtype: DType) -> bool {
        self.0 & (1 << dtype as u16) != 0
    }

    /// Whether the set has no dtype.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, in order of promotion.
    pub fn iter(self) -> impl Iterator<Item = DType> + Clone {
        DType::ALL.into_iter().filter(move |&dtype| self.contains(dtype))
    }
}

impl FromIterator<DType> for DTypeSet {
    fn from_iter<I: IntoIterator<Item = DType>>(dtypes: I) -> Self {
        dtypes.into_iter().fold(Self::default(), |set, dtype| set.union(Self::of(&[dtype])))
    }
}

impl fmt::Display for DTypeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(DType::name).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for DTypeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

/// Runs `$body` with `$T` as the element type of `$dtype`, for every dtype or for those listed.
///
/// ```
/// # use opsmith_core::{DType, match_dtype};
/// assert_eq!(match_dtype!(DType::Int16, T => size_of::<T>()), 2);
/// assert_eq!(match_dtype!(DType::Int16, [Float32, Float64], T => size_of::<T>(), else 0), 0);
/// ```
#[macro_export]
macro_rules! match_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::match_dtype!(@arms $dtype, [
            Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64, Complex64, Complex128
        ], $T => $body,)
    };
    ($dtype:expr, [$($variant:ident),*], $T:ident => $body:expr, else $otherwise:expr) => {
        $crate::match_dtype!(@arms $dtype, [$($variant),*], $T => $body, _ => $otherwise)
    };
    (@arms $dtype:expr, [$($variant:ident),*], $T:ident => $body:expr, $($rest:tt)*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $crate::match_dtype!(@type $variant);
                $body
            })*
            $($rest)*
        }
    };
    (@type Bool) => { bool };
    (@type UInt8) => { u8 };
    (@type Int8) => { i8 };
    (@type Int16) => { i16 };
    (@type Int32) => { i32 };
    (@type Int64) => { i64 };
    (@type Float16) => { $crate::f16 };
    (@type BFloat16) => { $crate::bf16 };
    (@type Float32) => { f32 };
    (@type Float64) => { f64 };
    (@type Complex64) => { $crate::C64 };
    (@type Complex128) => { $crate::C128 };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promotion_is_a_lattice_with_torchs_special_cases() {
        assert_eq!(Int8.promote(UInt8), Int16);
        assert_eq!(BFloat16.promote(Float16), Float32);
        assert_eq!(Int64.promote(Float16), Float16);
        assert_eq!(Complex64.promote(Float64), Complex128);
        for a in DType::ALL {
            for b in DType::ALL {
                for c in DType::ALL {
                    assert_eq!(a.promote(b).promote(c), a.promote(b.promote(c)), "{a} {b} {c}");
                }
            }
        }
    }
}
