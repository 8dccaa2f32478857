//! Repeats one element of up to 8 bytes with whole vectors, which may reach past the end of a run.

use std::ptr;

use crate::simd::{fearless_simd::Simd, *};

/// The most bytes that [`splat`] writes past the end of a run.
pub const OVERSHOOT: usize = 64;

/// A word of copies of the element at `from`.
///
/// # Safety
/// `size` must be 1, 2, 4 or 8, and so many bytes must be readable.
#[inline(always)]
pub unsafe fn repeated(from: *const u8, size: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match size {
            1 => u64::from(from.read()) * 0x0101_0101_0101_0101,
            2 => u64::from(from.cast::<u16>().read_unaligned()) * 0x0001_0001_0001_0001,
            4 => u64::from(from.cast::<u32>().read_unaligned()) * 0x0000_0001_0000_0001,
            _ => from.cast::<u64>().read_unaligned(),
        }
    }
}

/// Fills `bytes` bytes with copies of `word`, and goes on to a multiple of [`OVERSHOOT`] that is not 0.
///
/// # Safety
/// All those bytes must be writable.
#[inline(always)]
pub unsafe fn splat<S: Simd>(simd: S, word: u64, to: *mut u8, bytes: usize) {
    let (vector, mut at) = (S::u64s::splat(simd, word).to_bytes(), 0);
    loop {
        for within in (0..OVERSHOOT).step_by(S::u8s::LEN) {
            // SAFETY: the caller's promise.
            unsafe { ptr::copy_nonoverlapping(vector.as_slice().as_ptr(), to.add(at + within), S::u8s::LEN) };
        }
        at += OVERSHOOT;
        if at >= bytes {
            return;
        }
    }
}
