//! The Rust type behind each dtype, and how one value converts to another.

use std::fmt::Debug;

use bytemuck::{NoUninit, Zeroable};

use crate::{C64, C128, DType, Scalar, bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors hold. There is one for each [`DType`].
pub trait Element:
    Copy + Default + PartialEq + Debug + Send + Sync + NoUninit + Zeroable + sealed::Sealed + 'static
{
    /// The dtype of this type.
    const DTYPE: DType;
    /// The type of [`DType::wide`].
    type Wide: Element;
    /// The type of [`DType::real`].
    type Real: Element;
    /// The type of [`DType::complex`].
    type Complex: Element;
    /// The type of [`DType::sum`].
    type Sum: Element;

    /// The same number, exactly.
    fn to_scalar(self) -> Scalar;

    /// Converts as the `cast` op does: floats round once, to nearest even; a float becomes an int by truncating and
    /// saturating, with 0 for NaN; ints wrap; an imaginary part is dropped.
    fn from_scalar(value: Scalar) -> Self;

    /// Converts to another element type as [`from_scalar`](Self::from_scalar) does.
    #[inline(always)]
    fn cast<U: Element>(self) -> U {
        U::from_scalar(self.to_scalar())
    }
}

macro_rules! elements {
    ($($T:ty: $dtype:ident, $Wide:ty, $Real:ty, $Complex:ty, $Sum:ty, $to:expr, $from:expr;)*) => {$(
        impl sealed::Sealed for $T {}

        impl Element for $T {
            const DTYPE: DType = DType::$dtype;
            type Wide = $Wide;
            type Real = $Real;
            type Complex = $Complex;
            type Sum = $Sum;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                $to(self)
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                $from(value)
            }
        }
    )*};
}

macro_rules! primitive {
    ($T:ty) => {
        |value| match value {
            Scalar::Bool(value) => u8::from(value) as $T,
            Scalar::Int(value) => value as $T,
            Scalar::Float(value) | Scalar::Complex(C128 { re: value, .. }) => value as $T,
        }
    };
}

elements! {
    bool: Bool, bool, bool, C64, i64, Scalar::Bool, Scalar::is_nonzero;
    u8: UInt8, u8, u8, C64, i64, int, primitive!(u8);
    i8: Int8, i8, i8, C64, i64, int, primitive!(i8);
    i16: Int16, i16, i16, C64, i64, int, primitive!(i16);
    i32: Int32, i32, i32, C64, i64, int, primitive!(i32);
    i64: Int64, i64, i64, C64, i64, int, primitive!(i64);
    f16: Float16, f32, f16, C64, f16, float, |value| f16::from_f32(round_to_odd(value));
    bf16: BFloat16, f32, bf16, C64, bf16, float, |value| bf16::from_f32(round_to_odd(value));
    f32: Float32, f32, f32, C64, f32, float, primitive!(f32);
    f64: Float64, f64, f64, C128, f64, float, primitive!(f64);
    C64: Complex64, C64, f32, C64, C64, |z: C64| Scalar::Complex(C128::new(z.re.into(), z.im.into())),
        |value: Scalar| C64::new(f32::from_scalar(value), value.imaginary() as f32);
    C128: Complex128, C128, f64, C128, C128, Scalar::Complex,
        |value: Scalar| C128::new(f64::from_scalar(value), value.imaginary());
}

#[inline(always)]
fn int(value: impl Into<i64>) -> Scalar {
    Scalar::Int(value.into())
}

#[inline(always)]
fn float(value: impl Into<f64>) -> Scalar {
    Scalar::Float(value.into())
}

/// Truncates to 13 significant bits and sets the last if anything was lost. Rounding that to a half type gives what
/// rounding the exact value would, where rounding to nearest twice may not. So few bits fit a subnormal `f32` too,
/// down to where `bfloat16` gives 0.
#[inline(always)]
pub fn round_to_odd(value: Scalar) -> f32 {
    let exact = match value {
        // Fold the bits that `f64` would round away into one that it keeps.
        Scalar::Int(int) if int.unsigned_abs() >> 53 != 0 => (int & !0xfff | i64::from(int & 0xfff != 0) << 11) as f64,
        other => f64::from_scalar(other),
    };
    const LOST: u64 = (1 << 40) - 1;
    let bits = exact.to_bits();
    f64::from_bits((bits | ((bits & LOST) + LOST)) & !LOST) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_types_round_once() {
        assert_eq!(2049.000000001f64.cast::<f16>(), f16::from_f32(2050.0));
        assert_eq!(2049.0f64.cast::<f16>(), f16::from_f32(2048.0));
        let just_past_a_tie = (1i64 << 60) + (1 << 52) + 1;
        for sign in [1, -1] {
            assert_eq!((sign * just_past_a_tie).cast::<bf16>().cast::<i64>(), sign * ((1 << 60) + (1 << 53)));
            assert_eq!((sign * (just_past_a_tie - 1)).cast::<bf16>().cast::<i64>(), sign << 60);
        }
        // Just either side of each tie, from the subnormals to the threshold of overflow.
        fn check_ties<H: Element>(from_bits: fn(u16) -> H, infinity: u16) {
            let value = |bits: u16| from_bits(bits).cast::<f64>();
            for bits in 0..infinity {
                let gap =
                    if bits + 1 == infinity { value(bits) - value(bits - 1) } else { value(bits + 1) - value(bits) };
                let tie = value(bits) + gap / 2.0;
                let rounded = [tie.next_down(), tie, tie.next_up()].map(Element::cast::<H>);
                assert_eq!(rounded, [bits, bits + bits % 2, bits + 1].map(from_bits));
            }
        }
        check_ties(f16::from_bits, f16::INFINITY.to_bits());
        check_ties(bf16::from_bits, bf16::INFINITY.to_bits());
        assert!(f64::from_bits(f64::INFINITY.to_bits() + 1).cast::<f16>().is_nan());
        assert_eq!(1e300f64.cast::<bf16>(), bf16::INFINITY);
        assert_eq!((-1e-300f64).cast::<bf16>().to_bits(), bf16::NEG_ZERO.to_bits());
    }

    #[test]
    fn floats_saturate_and_ints_wrap() {
        assert_eq!([f32::NAN, 3e9, -2.9].map(Element::cast::<i32>), [0, i32::MAX, -2]);
        assert_eq!(300i32.cast::<u8>(), 44);
    }
}
