//! Transposes rows of a few elements with AVX-512, so that one vector holds the same element of many rows.

use std::{arch::x86_64::*, mem::transmute};

use super::{
    lanes::LINE,
    operand::Memory,
    stage::{Tile, Visit},
};
use crate::{prelude::*, simd::Token};

const MAX_LEN: usize = 16;

/// Proof that rows are worth transposing, and that the processor can.
pub struct Transposer(());

impl Transposer {
    /// The work for a row grows with the square of its length, so longer ones are better off with a vector each.
    #[inline]
    pub fn new(cpu: &Cpu, dtype: DType, rows: usize, len: usize) -> Option<Self> {
        let pays = rows >= 32 && len <= MAX_LEN && len * len * dtype.size() <= 400;
        (pays && Token::best(cpu).isa() == Isa::Avx512).then_some(Self(()))
    }

    /// Hands `visit` a transposed copy of `tile`, whose matrices must be single columns with no gaps between them.
    pub fn visit(&self, cpu: &Cpu, x: Memory, tile: Tile, at: usize, visit: &Visit) -> Result<()> {
        let size = x.dtype.size();
        // An odd number of lines keeps the rows out of each other's cache sets.
        let lines = (tile.count * size).div_ceil(LINE) | 1;
        let mut columns = cpu.plain_scratch::<[u8; LINE]>(tile.height * lines + 1)?;
        // SAFETY: `new` checked the instruction set.
        unsafe { transpose(&x.bytes[..tile.count * tile.height * size], size, tile.height, &mut columns, lines) };
        let transposed = Tile { stride: lines * LINE / size, ..Tile::dense(tile.height, tile.count) };
        visit(Memory { bytes: columns.as_flattened(), ..x }, transposed, at)
    }
}

/// Writes element `i` of every row of `len` elements to the `i`-th run of `lines` lines.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
fn transpose(x: &[u8], size: usize, len: usize, out: &mut [[u8; LINE]], lines: usize) {
    // A line of results draws on `len` lines of `x`. The last group of those may be incomplete.
    let (whole, rest) = x.split_at(x.len() - x.len() % (len * LINE));
    let mut padded = [[0; LINE]; MAX_LEN];
    padded.as_flattened_mut()[..rest.len()].copy_from_slice(rest);
    let last = if rest.is_empty() { &[] } else { &padded[..len] };

    // SAFETY: the two types have one size, and any bits are valid in both.
    let (vector, bytes) = (
        |line| unsafe { transmute::<[u8; LINE], __m512i>(line) },
        |line| unsafe { transmute::<__m512i, [u8; LINE]>(line) },
    );
    let within = size as u16 - 1;
    for (element, out) in out.chunks_mut(lines).take(len).enumerate() {
        let source =
            |byte: usize| (byte as u16 & !within) * len as u16 + (element * size) as u16 + (byte as u16 & within);
        let positions = vector(std::array::from_fn(|byte| source(byte) as u8));
        let pairs = vector(std::array::from_fn(|byte| (source(byte) >> 7) as u8));
        let masks: [u64; MAX_LEN / 2] =
            std::array::from_fn(|i| _mm512_cmpeq_epi8_mask(pairs, _mm512_set1_epi8(i as i8)));
        let gather = |group: &[[u8; LINE]]| -> [u8; LINE] {
            let pick = |i: usize| {
                let (low, high) = (group[2 * i], group[(2 * i + 1).min(len - 1)]);
                _mm512_permutex2var_epi8(vector(low), positions, vector(high))
            };
            let rest = (1..MAX_LEN / 2).take_while(|i| 2 * i < len);
            bytes(rest.fold(pick(0), |line, i| _mm512_mask_blend_epi8(masks[i], line, pick(i))))
        };
        for (out, group) in out.iter_mut().zip(whole.as_chunks().0.chunks_exact(len)) {
            *out = gather(group);
        }
        if !last.is_empty() {
            out[whole.len() / (len * LINE)] = gather(last);
        }
    }
}
