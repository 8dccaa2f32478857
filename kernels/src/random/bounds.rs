//! Limits that hold after rounding to the output's dtype.

use crate::prelude::*;

/// Values of the output's dtype. Rounding cannot take what lies between them outside them.
#[derive(Clone, Copy)]
pub struct Bounds<A> {
    least: A,
    greatest: A,
}

impl<A: Real> Bounds<A> {
    /// The values of `T` from `low` to `high`, or the nearest one if there is none.
    pub fn closed<T: Float<Wide = A>>(low: f64, high: f64) -> Self {
        let (least, greatest) = (-at_most::<T>(-low), at_most::<T>(high));
        let nearest = (low / 2.0 + high / 2.0).cast::<T>().cast();
        if least <= greatest { Self::between(least, greatest) } else { Self::between(nearest, nearest) }
    }

    /// The values of `T` from `low` that are less than `high`, or the greatest such if none reaches `low`.
    pub fn half_open<T: Float<Wide = A>>(low: f64, high: f64) -> Self {
        if low == high {
            return Self::closed::<T>(low, high);
        }
        Self::between(-at_most::<T>(-low), at_most::<T>(high.next_down()))
    }

    fn between(least: f64, greatest: f64) -> Self {
        Self { least: A::of(least), greatest: A::of(greatest) }
    }

    #[inline(always)]
    pub fn clamp(self, value: A) -> A {
        math::at_most(math::at_least(value, self.least), self.greatest)
    }
}

/// The greatest `T` that does not exceed `limit`.
fn at_most<T: Float>(limit: f64) -> f64 {
    let mut value: T = limit.cast();
    if value.cast::<f64>() > limit {
        // Rounding keeps the sign, and the bits below it count away from zero.
        let (bytes, mut bits) = (bytemuck::bytes_of_mut(&mut value), [0; 8]);
        bits[..bytes.len()].copy_from_slice(bytes);
        let lower = u64::from_le_bytes(bits).wrapping_add_signed(if limit < 0.0 { 1 } else { -1 });
        bytes.copy_from_slice(&lower.to_le_bytes()[..size_of::<T>()]);
    }
    value.cast()
}
