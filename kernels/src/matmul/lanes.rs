//! Loads and stores of whole and partial vectors, which `fearless_simd` has only for slices and not masked.
//!
//! On x86-64 the size of a native vector tells the instruction set, and holding the token proves that it is there.

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy};

use crate::{
    driver::convert::bf16_to_f32,
    prelude::*,
    simd::{fearless_simd::SimdFloatElement, *},
};

/// The native vector of `T`.
pub(crate) type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// The lanes of the vector of `T` that `cpu` uses.
#[inline]
pub(crate) fn lanes<T>(cpu: &Cpu) -> usize {
    let bytes = match Token::best(cpu).isa() {
        Isa::Portable => 16,
        Isa::Avx2 => 32,
        Isa::Avx512 => 64,
    };
    bytes / size_of::<T>()
}

/// The lanes of the vector of `T` in the set that `_simd` stands for.
#[inline(always)]
pub(crate) fn lanes_of<T: Real, S: Simd>(_simd: S) -> usize {
    Vector::<T, S>::LEN
}

/// `value` in every lane.
#[inline(always)]
pub(crate) fn splat<T: Real, S: Simd>(simd: S, value: T) -> Vector<T, S> {
    Vector::<T, S>::splat(simd, value)
}

/// The vector that starts at `from[at]`.
#[inline(always)]
pub(crate) fn get<T: Real, S: Simd>(simd: S, from: &[T], at: usize) -> Vector<T, S> {
    Vector::<T, S>::from_slice(simd, &from[at..at + Vector::<T, S>::LEN])
}

/// Writes the vector that starts at `to[at]`.
#[inline(always)]
pub(crate) fn set<T: Real, S: Simd>(_simd: S, to: &mut [T], at: usize, value: Vector<T, S>) {
    value.store_slice(&mut to[at..at + Vector::<T, S>::LEN]);
}

/// `from`, which is no longer than a vector, and then zeros.
#[inline(always)]
pub(crate) fn get_part<T: Real, S: Simd>(simd: S, from: &[T]) -> Vector<T, S> {
    // SAFETY: no more than the slice is read.
    unsafe { load_first(simd, from.as_ptr(), from.len().min(Vector::<T, S>::LEN)) }
}

/// Fills `to`, which is no longer than a vector, from the first lanes of `value`.
#[inline(always)]
pub(crate) fn set_part<T: Real, S: Simd>(simd: S, to: &mut [T], value: Vector<T, S>) {
    // SAFETY: no more than the slice is written.
    unsafe { store_first(simd, to.as_mut_ptr(), to.len().min(Vector::<T, S>::LEN), value) }
}

/// # Safety
/// A whole vector must be readable at `from`, which need not be aligned.
#[inline(always)]
pub(crate) unsafe fn load<T: Real, S: Simd>(_simd: S, from: *const T) -> Vector<T, S> {
    // SAFETY: a vector is laid out as an array of its lanes.
    unsafe { from.cast::<Vector<T, S>>().read_unaligned() }
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store<T: Real, S: Simd>(_simd: S, to: *mut T, value: Vector<T, S>) {
    // SAFETY: as in `load`.
    unsafe { to.cast::<Vector<T, S>>().write_unaligned(value) }
}

/// `count` elements and then zeros.
///
/// # Safety
/// `count` must be at most the number of lanes, and that many elements readable.
#[inline(always)]
pub(crate) unsafe fn load_first<T: Real, S: Simd>(simd: S, from: *const T, count: usize) -> Vector<T, S> {
    // SAFETY: lanes that are masked out are not read.
    unsafe {
        match size_of::<Vector<T, S>>() {
            #[cfg(target_arch = "x86_64")]
            64 => transmute_copy(&_mm512_maskz_loadu_ps(bits(count * size_of::<T>() / 4), from.cast())),
            _ if count == Vector::<T, S>::LEN => load(simd, from),
            #[cfg(target_arch = "x86_64")]
            32 => transmute_copy(&_mm256_maskload_ps(from.cast(), words(count * size_of::<T>() / 4))),
            _ => load_by_lane(simd, from, LaneSet::new(0..count)),
        }
    }
}

/// Some lanes of a vector, as a bit for each.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LaneSet(u16);

impl LaneSet {
    /// `lanes` must end at [`MAX_LANES`] or before.
    #[inline(always)]
    pub(crate) fn new(lanes: std::ops::Range<usize>) -> Self {
        Self((((1u32 << lanes.end) - 1) & !((1 << lanes.start) - 1)) as u16)
    }
}

/// The given `lanes` of the vector at `from`, and zeros in the others.
///
/// # Safety
/// Those lanes must be readable.
#[inline(always)]
pub(crate) unsafe fn load_some<T: Real, S: Simd>(simd: S, from: *const T, lanes: LaneSet) -> Vector<T, S> {
    // SAFETY: lanes that are masked out are not read.
    unsafe {
        match (size_of::<Vector<T, S>>(), size_of::<T>()) {
            #[cfg(target_arch = "x86_64")]
            (64, 4) => transmute_copy(&_mm512_maskz_loadu_ps(lanes.0, from.cast())),
            #[cfg(target_arch = "x86_64")]
            (64, _) => transmute_copy(&_mm512_maskz_loadu_pd(lanes.0 as u8, from.cast())),
            #[cfg(target_arch = "x86_64")]
            (32, size) => {
                let shifts =
                    if size == 4 { [31, 30, 29, 28, 27, 26, 25, 24] } else { [31, 31, 30, 30, 29, 29, 28, 28] };
                let mask = _mm256_sllv_epi32(_mm256_set1_epi32(lanes.0.into()), transmute_copy::<[i32; 8], _>(&shifts));
                transmute_copy(&_mm256_maskload_ps(from.cast(), mask))
            }
            _ if u32::from(lanes.0) == (1 << Vector::<T, S>::LEN) - 1 => load(simd, from),
            _ => load_by_lane(simd, from, lanes),
        }
    }
}

/// [`load_some`] where there are no masked loads. It is rare, and kept out of the unrolled loops.
#[inline(never)]
unsafe fn load_by_lane<T: Real, S: Simd>(simd: S, from: *const T, lanes: LaneSet) -> Vector<T, S> {
    // SAFETY: the caller's promise carries over.
    let read = |lane: usize| unsafe { from.wrapping_add(lane).read_unaligned() };
    Vector::<T, S>::from_fn(simd, |lane| if lanes.0 >> lane & 1 == 1 { read(lane) } else { T::ZERO })
}

/// Writes the first `count` lanes.
///
/// # Safety
/// `count` must be at most the number of lanes, and that many elements writable.
#[inline(always)]
pub(crate) unsafe fn store_first<T: Real, S: Simd>(simd: S, to: *mut T, count: usize, value: Vector<T, S>) {
    // SAFETY: lanes that are masked out are not written.
    unsafe {
        match size_of::<Vector<T, S>>() {
            #[cfg(target_arch = "x86_64")]
            64 => _mm512_mask_storeu_ps(to.cast(), bits(count * size_of::<T>() / 4), transmute_copy(&value)),
            _ if count == Vector::<T, S>::LEN => store(simd, to, value),
            #[cfg(target_arch = "x86_64")]
            32 => _mm256_maskstore_ps(to.cast(), words(count * size_of::<T>() / 4), transmute_copy(&value)),
            _ => (0..Vector::<T, S>::LEN - 1).filter(|&i| i < count).for_each(|i| to.add(i).write(value[i])),
        }
    }
}

/// [`load_first`] of a stored type, in its arithmetic type, which `T` must be.
///
/// # Safety
/// As for `load_first`.
#[inline(always)]
pub(crate) unsafe fn load_widened<E: Element, T: Real, S: Simd>(simd: S, from: *const E, count: usize) -> Vector<T, S> {
    // SAFETY: only `count` elements are read, and a half type's vector is one of `f32`.
    unsafe {
        if const { !E::DTYPE.is_half() } {
            return load_first(simd, from.cast::<T>(), count);
        }
        let brain = E::DTYPE == DType::BFloat16;
        match size_of::<Vector<T, S>>() {
            #[cfg(target_arch = "x86_64")]
            64 => match _mm256_maskz_loadu_epi16(bits(count), from.cast()) {
                halves if brain => transmute_copy(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))),
                halves => transmute_copy(&_mm512_cvtph_ps(halves)),
            },
            #[cfg(target_arch = "x86_64")]
            32 if count == 8 => match _mm_loadu_si128(from.cast()) {
                halves if brain => transmute_copy(&_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves))),
                halves => transmute_copy(&_mm256_cvtph_ps(halves)),
            },
            _ => {
                let mut wide = splat(simd, T::ZERO);
                for (i, lane) in wide.as_mut_slice().iter_mut().enumerate().take(count) {
                    *lane = if brain { bf16_to_f32(*from.add(i).cast()).cast() } else { (*from.add(i)).cast() };
                }
                wide
            }
        }
    }
}

/// An AVX-512 mask of the first `count` lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn bits(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

/// An AVX2 mask of the first `count` 32-bit lanes.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
fn words(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

/// Hints that the cache line at `address`, which need not be valid, will be read soon.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}
