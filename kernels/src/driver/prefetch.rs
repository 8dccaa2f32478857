//! Hints for the loops whose next reads the processor cannot foresee.

/// A larger input is taken to lie beyond the L2 cache.
pub const CACHED_BYTES: usize = 1 << 20;

/// How near to bring the data.
#[derive(Clone, Copy)]
pub enum Cache {
    /// For data that is about to be read.
    First,
    /// For data that would push what is in use out of the first level.
    Second,
}

/// Starts to load `len` elements from `first` on. They need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch<T>(first: *const T, len: usize, cache: Cache) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..len * size_of::<T>()).step_by(64).map(|byte| first.cast::<i8>().wrapping_add(byte)) {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch reads nothing, and is ignored at an address that is not mapped.
        unsafe {
            match cache {
                Cache::First => _mm_prefetch::<_MM_HINT_T0>(line),
                Cache::Second => _mm_prefetch::<_MM_HINT_T1>(line),
            }
        }
    }
}
