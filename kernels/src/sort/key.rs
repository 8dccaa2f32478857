//! Unsigned keys that order as their elements should.

use num_traits::{PrimInt, WrappingAdd, WrappingSub};

use crate::{prelude::*, reduce::lanes::Lane};

/// The bits of an element of this size.
pub trait Bits: Lane + PrimInt + WrappingAdd + WrappingSub + Into<u64> {
    /// What a key is packed into, with its position.
    type Word: Bits;

    /// The low bits of `bits`.
    fn low(bits: u64) -> Self;

    /// The same number as a word.
    #[inline(always)]
    fn widen(self) -> Self::Word {
        Self::Word::low(self.into())
    }

    /// The same number as a position.
    #[inline(always)]
    fn index(self) -> usize {
        self.into() as usize
    }
}

macro_rules! bits {
    ($($T:ty: $Word:ty),*) => {$(
        impl Bits for $T {
            type Word = $Word;

            #[inline(always)]
            fn low(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

bits!(u8: u32, u16: u32, u32: u64, u64: u64);

/// How to turn the bits of a dtype into keys.
#[derive(Clone, Copy)]
pub struct Order {
    /// The bits of infinity, or 0 for ints.
    infinity: u64,
    /// The bits to invert last.
    flip: u64,
}

impl Order {
    /// Bits that are keys already.
    pub const UNSIGNED: Self = Self { infinity: 0, flip: 0 };

    #[inline]
    pub fn new(dtype: DType, descending: bool) -> Self {
        let infinity = match dtype {
            DType::Float16 => f16::INFINITY.to_bits().into(),
            DType::BFloat16 => bf16::INFINITY.to_bits().into(),
            DType::Float32 => f32::INFINITY.to_bits().into(),
            DType::Float64 => f64::INFINITY.to_bits(),
            _ => 0,
        };
        let sign = u64::from(dtype.is_int() && dtype != DType::UInt8) << (8 * dtype.size() - 1);
        Self { infinity, flip: if descending { !sign } else { sign } }
    }

    /// All NaNs share one key, and so do both zeros.
    #[inline(always)]
    pub fn key<B: Bits>(self, bits: B) -> B {
        let sign = B::one() << (B::BITS - 1);
        let magnitude = bits & !sign;
        let number = if bits >= sign { sign.wrapping_sub(&magnitude) } else { sign | magnitude };
        let float = if magnitude > B::low(self.infinity) { B::max_value() } else { number };
        (if B::BITS == 8 || self.infinity == 0 { bits } else { float }) ^ B::low(self.flip)
    }
}
