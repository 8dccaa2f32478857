//! Stores that bypass the cache, for outputs too large to be found there again.

use opsmith_core::Cpu;

/// Streaming stores run at the speed of memory, so they pay only once a kernel's bytes are well past what a
/// last-level cache holds. Unit tests reach them with less.
const TRAFFIC: usize = if cfg!(test) { 8 << 20 } else { 56 << 20 };

/// Whether a kernel that reads and writes `bytes` in all should write through a [`Stream`].
#[inline]
pub fn pays(bytes: usize) -> bool {
    cfg!(target_arch = "x86_64") && bytes > TRAFFIC
}

/// Writes blocks past the cache. They are ordered with other accesses only once it is dropped.
pub struct Stream {
    lines: unsafe fn(*const u8, *mut u8, usize),
}

impl Stream {
    /// A stream for the calling thread.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn new(cpu: &Cpu) -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self { lines: x86::best(cpu) };
        #[cfg(not(target_arch = "x86_64"))]
        Self { lines: std::ptr::copy_nonoverlapping }
    }

    /// Copies `bytes` bytes.
    ///
    /// # Safety
    /// As for `copy_nonoverlapping`; and nothing may touch the bytes at `to` until the stream is dropped.
    #[inline]
    pub unsafe fn write(&self, from: *const u8, to: *mut u8, bytes: usize) {
        let head = (to.addr().wrapping_neg() % 64).min(bytes);
        let body = (bytes - head) / 64 * 64;
        // SAFETY: the three parts cover the range, and the middle one is whole, aligned lines.
        unsafe {
            if head != 0 {
                std::ptr::copy_nonoverlapping(from, to, head);
            }
            (self.lines)(from.add(head), to.add(head), body);
            if head + body != bytes {
                std::ptr::copy_nonoverlapping(from.add(head + body), to.add(head + body), bytes - head - body);
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use opsmith_core::Cpu;

    use crate::simd::Token;

    macro_rules! lines {
        ($name:ident, $features:literal, $V:ty, $store:ident) => {
            #[target_feature(enable = $features)]
            unsafe fn $name(from: *const u8, to: *mut u8, bytes: usize) {
                for i in 0..bytes / size_of::<$V>() {
                    // SAFETY: within the range, whose target is aligned to a line.
                    unsafe { $store(to.cast::<$V>().add(i), from.cast::<$V>().add(i).read_unaligned()) };
                }
            }
        };
    }

    lines!(sse2, "sse2", __m128i, _mm_stream_si128);
    lines!(avx2, "avx2", __m256i, _mm256_stream_si256);
    lines!(avx512, "avx512f", __m512i, _mm512_stream_si512);

    pub(super) fn best(cpu: &Cpu) -> unsafe fn(*const u8, *mut u8, usize) {
        match Token::best(cpu) {
            Token::Portable(_) => sse2,
            Token::Avx2(_) => avx2,
            Token::Avx512(_) => avx512,
        }
    }
}
