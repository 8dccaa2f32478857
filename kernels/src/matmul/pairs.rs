//! bfloat16 products by AVX-512 BF16, which multiplies and adds two neighbours along the inner axis in each `f32` lane.
//!
//! Such a pair travels as one `f32` word, so that packing and tiling see an ordinary product of half the depth.

use super::{matrix::*, pack::pack};
use crate::prelude::*;

/// Whether `cpu` has the instruction.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn available(cpu: &Cpu) -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::simd::Token::best(cpu).isa() == Isa::Avx512 && is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The words that pair up the columns of `from` where it lies, if its layout allows.
#[inline]
pub(super) fn in_place(from: Matrix) -> Option<Matrix> {
    let mut words = from;
    (words.dtype, words.cols, words.col_step) = (DType::Float32, from.cols / 2, 4);
    (from.dtype == DType::BFloat16 && from.has_dense_rows() && from.cols.is_multiple_of(2)).then_some(words)
}

/// [`pack`] of the words that pair up the rows of `from`. An odd last row is paired with zeros.
pub(crate) fn pack_pairs<T: Real>(cpu: &Cpu, from: Matrix, mut to: MatrixMut<T>) {
    let fits = from.rows.div_ceil(2) == to.rows && from.cols <= to.cols;
    assert!(fits && from.dtype == DType::BFloat16 && T::DTYPE == DType::Float32, "the blocks differ");
    let (mut done, room) = (from.rows / 2, to.cols);
    let paired = from.rows(0..2 * done);
    match in_place(paired.transposed()) {
        Some(words) => pack(cpu, words.transposed(), to.block(0..done, 0..room)),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has the instructions, and the dtypes, layout and extents were checked.
        None if from.has_dense_rows() && available(cpu) => unsafe {
            interleave(paired, to.first.cast(), room, to.pitch)
        },
        None => done = 0,
    }
    for pair in done..to.rows {
        // SAFETY: the element is within `from`.
        let read = |row, col| if row < from.rows { unsafe { *from.address(row, col).cast::<u16>() } } else { 0 };
        for (col, word) in bytemuck::cast_slice_mut::<T, [u16; 2]>(to.row(pair))[..from.cols].iter_mut().enumerate() {
            *word = [read(2 * pair, col), read(2 * pair + 1, col)];
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vl")]
unsafe fn interleave(from: Matrix, to: *mut f32, room: usize, pitch: usize) {
    use std::arch::x86_64::*;

    use super::lanes::{bits, prefetch};

    // SAFETY: a vector is any 64 bytes.
    let halves = unsafe {
        const ORDER: [[u16; 32]; 2] = {
            let (mut order, mut i) = ([[0; 32]; 2], 0);
            while i < 64 {
                order[i / 32][i % 32] = (i / 2 + i % 2 * 32) as u16;
                i += 1;
            }
            order
        };
        std::mem::transmute::<[[u16; 32]; 2], [__m512i; 2]>(ORDER)
    };
    for pair in 0..from.rows / 2 {
        for cols in pieces(0..from.cols, 32) {
            let [even, odd] = [0, 1].map(|row| from.address(2 * pair + row, cols.start));
            prefetch(even.wrapping_offset(from.row_step.wrapping_mul(16)));
            prefetch(odd.wrapping_offset(from.row_step.wrapping_mul(16)));
            // SAFETY: the masks keep reads within `from` and writes within `room`.
            unsafe {
                let mask = u32::MAX >> (32 - cols.len());
                let (even, odd) =
                    (_mm512_maskz_loadu_epi16(mask, even.cast()), _mm512_maskz_loadu_epi16(mask, odd.cast()));
                for (half, col) in halves.into_iter().zip([cols.start, cols.start + 16]) {
                    if col < cols.end {
                        let words = _mm512_permutex2var_epi16(even, half, odd);
                        _mm512_mask_storeu_epi32(to.add(pair * pitch + col).cast(), bits(16.min(room - col)), words);
                    }
                }
            }
        }
    }
}

/// `sum` plus the dot product of the pairs in each lane.
///
/// # Safety
/// The instruction must be [`available`].
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx512f")]
pub(super) unsafe fn dot_add(
    a: std::arch::x86_64::__m512,
    b: std::arch::x86_64::__m512,
    mut sum: std::arch::x86_64::__m512,
) -> std::arch::x86_64::__m512 {
    // SAFETY: the caller's promise. The intrinsic would not inline into code compiled for plain AVX-512.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
