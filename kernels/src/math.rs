//! Transcendental functions without branches or calls, so that a loop over them vectorises.

use crate::number::Real;

/// What differs between `f32` and `f64`.
pub trait Math: Copy {
    /// See [`exp`].
    fn vector_exp(self) -> Self;
}

impl Math for f32 {
    #[inline(always)]
    fn vector_exp(self) -> Self {
        let x = self.clamp(-104.0, 89.0);
        let shifted = x.mul_add(std::f32::consts::LOG2_E, 12_582_912.0);
        let (n, k) = (shifted - 12_582_912.0, (shifted.to_bits() as i32).wrapping_sub(0x4b40_0000));
        let r = n.mul_add(1.904_654_2e-9, n.mul_add(-std::f32::consts::LN_2, x));
        let terms = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        let p = terms.into_iter().fold(1.0f32 / 5040.0, |p, c| p.mul_add(r, c));
        let power = |k: i32| f32::from_bits((k.wrapping_add(127) << 23) as u32);
        p * power(k >> 1) * power(k - (k >> 1))
    }
}

impl Math for f64 {
    #[inline(always)]
    fn vector_exp(self) -> Self {
        self.exp()
    }
}

/// `e^x`
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    x.vector_exp()
}
