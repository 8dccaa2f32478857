//! Loads and stores of vectors that convert on the way, and that may reach past the end of a slice.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{
    driver::convert::bf16_to_f32,
    prelude::*,
    simd::{fearless_simd::SimdElement, *},
};

/// The size in bytes of the widest vector.
pub const LINE: usize = 64;

/// A number that fills the lanes of a vector.
pub trait Lane: Pod + SimdElement + Send + Sync {
    /// The widest vector of them in the instruction set `S`.
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
}

macro_rules! lanes {
    ($($T:ty: $Vector:ident),*) => {$(
        impl Lane for $T {
            type Vector<S: Simd> = S::$Vector;
        }
    )*};
}

lanes!(u8: u8s, i8: i8s, u16: u16s, i16: i16s, u32: u32s, i32: i32s, u64: u64s, i64: i64s, f32: f32s, f64: f64s);

/// A number in memory that becomes a lane of `A` exactly.
pub trait Load<A: Lane>: Pod {
    /// A vector of the first elements of `x`, which must fill it.
    fn load<S: Simd>(simd: S, x: &[Self]) -> A::Vector<S>;
}

/// A number in memory that a lane of `A` rounds to.
pub trait Store<A: Lane>: Pod {
    /// Writes `vector` to the first elements of `out`, which must hold it.
    fn store<S: Simd>(vector: A::Vector<S>, out: &mut [Self]);

    /// Writes two vectors, one after the other.
    #[inline(always)]
    fn store_pair<S: Simd>(first: A::Vector<S>, second: A::Vector<S>, out: &mut [Self]) {
        Self::store(first, out);
        Self::store(second, &mut out[A::Vector::<S>::LEN..]);
    }
}

impl<A: Lane> Load<A> for A {
    #[inline(always)]
    fn load<S: Simd>(simd: S, x: &[A]) -> A::Vector<S> {
        A::Vector::from_slice(simd, &x[..A::Vector::<S>::LEN])
    }
}

impl<A: Lane> Store<A> for A {
    #[inline(always)]
    fn store<S: Simd>(vector: A::Vector<S>, out: &mut [A]) {
        vector.store_slice(&mut out[..A::Vector::<S>::LEN]);
    }
}

/// Conversions that AVX-512 and AVX2 have an instruction for, with a lane-by-lane form for the rest.
macro_rules! widening_loads {
    ($($T:ty => $A:ty: $scalar:expr, $avx512:ident, $avx2:ident;)*) => {$(
        impl Load<$A> for $T {
            #[inline(always)]
            fn load<S: Simd>(simd: S, x: &[$T]) -> <$A as Lane>::Vector<S> {
                let x = &x[..<$A as Lane>::Vector::<S>::LEN];
                #[cfg(target_arch = "x86_64")]
                {
                    // SAFETY: the token proves the instruction set, and any bits are valid in registers and lanes.
                    unsafe {
                        if simd.level().as_avx512().is_some() && x.len() * size_of::<$A>() == 64 {
                            return x86::recast(&[x86::$avx512(x86::recast(x))]);
                        } else if simd.level().as_avx2().is_some() && x.len() * size_of::<$A>() == 32 {
                            return x86::recast(&[x86::$avx2(x86::recast(x))]);
                        }
                    }
                }
                <$A as Lane>::Vector::<S>::from_fn(simd, #[inline(always)] |lane| $scalar(x[lane]))
            }
        }
    )*};
}

widening_loads! {
    u8 => i64: i64::from, _mm512_cvtepu8_epi64, _mm256_cvtepu8_epi64;
    i8 => i64: i64::from, _mm512_cvtepi8_epi64, _mm256_cvtepi8_epi64;
    i16 => i64: i64::from, _mm512_cvtepi16_epi64, _mm256_cvtepi16_epi64;
    i32 => i64: i64::from, _mm512_cvtepi32_epi64, _mm256_cvtepi32_epi64;
    f16 => f32: f16::to_f32, _mm512_cvtph_ps, _mm256_cvtph_ps;
    bf16 => f32: bf16_to_f32, widen_bf16x16, widen_bf16x8;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    pub use std::arch::x86_64::*;
    use std::{mem::MaybeUninit, ptr};

    /// An `R` that starts with the bytes of `x`, and goes on with zeros.
    ///
    /// # Safety
    /// Any bits must be a valid `R`.
    #[inline(always)]
    pub unsafe fn recast<T: Copy, R>(x: &[T]) -> R {
        let mut result = MaybeUninit::<R>::zeroed();
        let len = size_of_val(x).min(size_of::<R>());
        // SAFETY: both sides have `len` bytes.
        unsafe {
            ptr::copy_nonoverlapping(x.as_ptr().cast::<u8>(), result.as_mut_ptr().cast(), len);
            result.assume_init()
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn widen_bf16x16(bits: __m256i) -> __m512i {
        _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn widen_bf16x8(bits: __m128i) -> __m256i {
        _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits))
    }
}

/// `f32_to_bf16` on a whole vector, into the upper half of each lane. The compiler does not vectorise it over the lanes.
#[inline(always)]
fn round_to_bf16<S: Simd>(vector: S::f32s) -> S::u32s {
    let bits = vector.to_bits();
    vector.is_nan().select(bits | 0x40_0000, bits + (bits >> 16 & 1) + 0x7fff)
}

impl Store<f32> for bf16 {
    #[inline(always)]
    fn store<S: Simd>(vector: S::f32s, out: &mut [bf16]) {
        let rounded = round_to_bf16::<S>(vector) >> 16;
        let (halves, lanes) = (rounded.narrow(rounded), S::f32s::LEN);
        out[..lanes].copy_from_slice(cast_slice(&halves.as_slice()[..lanes]));
    }

    #[inline(always)]
    fn store_pair<S: Simd>(first: S::f32s, second: S::f32s, out: &mut [bf16]) {
        let [first, second] = [round_to_bf16::<S>(first).to_bytes(), round_to_bf16::<S>(second).to_bytes()];
        let (even, odd) = S::u16s::from_bytes(first).deinterleave(S::u16s::from_bytes(second));
        let upper = if cfg!(target_endian = "little") { odd } else { even };
        upper.store_slice(cast_slice_mut(&mut out[..S::u16s::LEN]));
    }
}

impl Store<f32> for f16 {
    #[inline(always)]
    fn store<S: Simd>(vector: S::f32s, out: &mut [f16]) {
        let (lanes, out) = (vector.as_slice(), &mut out[..S::f32s::LEN]);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT as NEAREST, _mm256_cvtps_ph, _mm512_cvtps_ph};
            let level = vector.token().level();
            // SAFETY: the token proves the instruction set.
            unsafe {
                if level.as_avx512().is_some() && lanes.len() == 16 {
                    return out.copy_from_slice(&x86::recast::<_, [f16; 16]>(&[_mm512_cvtps_ph::<NEAREST>(
                        x86::recast(lanes),
                    )]));
                } else if level.as_avx2().is_some() && lanes.len() == 8 {
                    return out.copy_from_slice(&x86::recast::<_, [f16; 8]>(&[_mm256_cvtps_ph::<NEAREST>(
                        x86::recast(lanes),
                    )]));
                }
            }
        }
        out.iter_mut().zip(lanes).for_each(|(out, &lane)| *out = f16::from_f32(lane));
    }
}

/// Copies fewer than [`LINE`] bytes.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn copy_short<S: Simd>(simd: S, from: &[u8], to: &mut [u8]) {
    let len = from.len().min(to.len());
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_some() {
        use std::arch::x86_64::{_mm512_mask_storeu_epi8, _mm512_maskz_loadu_epi8, _mm512_storeu_epi8};
        let mask = (1 << (len % LINE)) - 1;
        // SAFETY: the token proves the instruction set, and each access is masked unless it has a whole line.
        return unsafe {
            if to.len() == LINE {
                _mm512_storeu_epi8(to.as_mut_ptr().cast(), _mm512_maskz_loadu_epi8(mask, from.as_ptr().cast()));
            } else {
                _mm512_mask_storeu_epi8(to.as_mut_ptr().cast(), mask, x86::recast(&from[..LINE]));
            }
        };
    }
    to[..len].copy_from_slice(&from[..len]);
}

/// A vector of the first elements of `x`, with zeros where it runs out.
#[inline(always)]
pub fn load_some<S: Simd, A: Lane, T: Load<A>>(simd: S, x: &[T]) -> A::Vector<S> {
    if x.len() >= A::Vector::<S>::LEN {
        return T::load(simd, x);
    }
    let mut line = [0u64; LINE / 8];
    copy_short(simd, cast_slice(x), cast_slice_mut(&mut line));
    T::load(simd, cast_slice(&line))
}

/// Writes as much of `vector` as `out` has room for.
#[inline(always)]
pub fn store_some<S: Simd, A: Lane, T: Store<A>>(simd: S, vector: A::Vector<S>, out: &mut [T]) {
    if out.len() >= A::Vector::<S>::LEN {
        return T::store(vector, out);
    }
    let mut line = [0u64; LINE / 8];
    T::store(vector, cast_slice_mut(&mut line));
    copy_short(simd, cast_slice(&line), cast_slice_mut(out));
}

/// The mask of the first `count` lanes.
#[inline(always)]
pub fn first_lanes<S: Simd, V: SimdBase<S>>(simd: S, count: usize) -> V::Mask {
    V::Mask::from_bitmask(simd, !u64::MAX.unbounded_shl(count as u32))
}
