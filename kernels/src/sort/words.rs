//! Sorts unsigned words: quicksort with a vector partition, down to pieces that a network sorts in registers.

use std::{mem, ops::Range};

use smallvec::{SmallVec, smallvec};

use super::key::Bits;
use crate::{
    prelude::*,
    reduce::lanes::{Load, first_lanes, load_some, store_some},
    simd::*,
};

/// The most vectors that a network sorts.
pub const REGISTERS: usize = 16;

/// Brings the `limit` least words to the front of `words`, in order. `spare` must be as long.
#[inline]
pub fn sort<W: Bits>(cpu: &Cpu, words: &mut [W], spare: &mut [W], limit: usize) {
    sort_piece(cpu, words, spare, false, limit, depth_budget(words.len()));
}

/// Partitions this deep have met bad pivots, and what is left goes to a sort that has no bad case.
fn depth_budget(len: usize) -> u32 {
    2 * len.max(1).ilog2()
}

/// [`sort`], on all threads.
pub fn sort_shared<W: Bits>(cpu: &Cpu, words: &mut [W], spare: &mut [W], limit: usize) -> Result<()> {
    let len = words.len();
    let (words, spare) = (SharedSlice::new(words), SharedSlice::new(spare));
    // SAFETY: the pieces of a round do not overlap, and each is taken once.
    let take = |piece: &Range<usize>| unsafe { (words.part(piece.clone()), spare.part(piece.clone())) };

    let mut pieces: SmallVec<[Range<usize>; 64]> = smallvec![0..len];
    let mut in_spare = false;
    while pieces.len() < (8 * cpu.threads()).min(64) && len / pieces.len() >= 1024 {
        let mut halves: SmallVec<[Range<usize>; 64]> = smallvec![0..0; 2 * pieces.len()];
        cpu.for_rows(pieces.len(), 8 * len / pieces.len(), &mut halves[..], |numbers, halves| {
            for (piece, halves) in pieces[numbers].iter().zip(halves.chunks_exact_mut(2)) {
                let (words, spare) = take(piece);
                let middle = piece.start + if in_spare { split(cpu, spare, words) } else { split(cpu, words, spare) };
                (halves[0], halves[1]) = (piece.start..middle, middle..piece.end);
            }
            Ok(())
        })?;
        (pieces, in_spare) = (halves, !in_spare);
    }
    cpu.for_each(pieces.len(), 64 * len / pieces.len(), |numbers| {
        for piece in &pieces[numbers] {
            let (words, spare) = take(piece);
            sort_piece(cpu, words, spare, in_spare, limit.saturating_sub(piece.start), depth_budget(len));
        }
        Ok(())
    })
}

/// Sorts into `words`. Each partition moves the data to the other buffer, so it may start in `spare`.
fn sort_piece<W: Bits>(cpu: &Cpu, words: &mut [W], spare: &mut [W], in_spare: bool, limit: usize, budget: u32) {
    let vector_bytes = match Token::best(cpu).isa() {
        Isa::Portable => 0,
        Isa::Avx2 => 32,
        Isa::Avx512 => 64,
    };
    let fits_network = size_of_val(words) <= REGISTERS * vector_bytes;
    if limit == 0 || fits_network || budget == 0 || vector_bytes == 0 {
        if in_spare {
            words.copy_from_slice(spare);
        }
        if limit == 0 || words.len() < 2 {
        } else if fits_network {
            network(cpu, words);
        } else if limit < words.len() {
            words.select_nth_unstable(limit).0.sort_unstable();
        } else {
            words.sort_unstable();
        }
        return;
    }
    let middle = if in_spare { split(cpu, spare, words) } else { split(cpu, words, spare) };
    let ((low, high), (low_spare, high_spare)) = (words.split_at_mut(middle), spare.split_at_mut(middle));
    sort_piece(cpu, low, low_spare, !in_spare, limit, budget - 1);
    sort_piece(cpu, high, high_spare, !in_spare, limit.saturating_sub(middle), budget - 1);
}

/// Moves the lesser half or so of `from` to the front of `to` and the rest to the back, and says where they meet.
fn split<W: Bits>(cpu: &Cpu, from: &[W], to: &mut [W]) -> usize {
    if from.is_empty() {
        return 0;
    }
    let pivot = pivot(cpu, from);
    vectorize!(cpu, simd => partition(simd, from, pivot, to))
}

fn pivot<W: Bits>(cpu: &Cpu, words: &[W]) -> W {
    // Multiples of the golden ratio are spread evenly, and no period in the data lines up with them.
    let sample =
        |i: usize| words[((words.len() as u128 * u128::from((i as u32).wrapping_mul(0x9e37_79b9))) >> 32) as usize];
    if words.len() < 2048 {
        let median = |[a, b, c]: [W; 3]| a.min(b).max(a.max(b).min(c));
        return median([1, 4, 7].map(|i| median([sample(i), sample(i + 1), sample(i + 2)])));
    }
    let mut samples: [W; 64] = std::array::from_fn(sample);
    sort(cpu, &mut samples, &mut [W::zero(); 64], 64);
    samples[32]
}

#[inline(always)]
fn partition<S: Simd, W: Bits>(simd: S, from: &[W], pivot: W, to: &mut [W]) -> usize {
    let lanes = W::Vector::<S>::LEN;
    let (odd, whole) = from.split_at(if S::u8s::LEN < 32 { from.len() } else { from.len() % lanes });
    // Everything is written at both ends of the gap, and what does not belong is overwritten later.
    let (mut low, mut high) = (0, to.len());
    for &word in odd {
        (to[low], to[high - 1]) = (word, word);
        low += usize::from(word < pivot);
        high -= usize::from(word >= pivot);
    }
    for words in whole.chunks_exact(lanes) {
        let words = W::load(simd, words);
        let less = words.simd_lt(pivot);
        // A compress that zeroes would wait for its register's last value on AMD processors.
        let parted = words.compress_merge(less, words.compress_merge(!less, words).reverse());
        parted.store_slice(&mut to[low..low + lanes]);
        parted.store_slice(&mut to[high - lanes..high]);
        let count = less.to_bitmask().count_ones() as usize;
        (low, high) = (low + count, high + count - lanes);
    }
    low
}

/// Sorts at most [`REGISTERS`] vectors of words.
fn network<W: Bits>(cpu: &Cpu, words: &mut [W]) {
    vectorize!(cpu, simd => network_of_any_size(simd, words));
}

#[inline(always)]
fn network_of_any_size<S: Simd, W: Bits>(simd: S, words: &mut [W]) {
    if const { S::u8s::LEN < 32 } {
        return words.sort_unstable();
    }
    match words.len().div_ceil(W::Vector::<S>::LEN) {
        0..=4 => bitonic::<S, W, 4>(simd, words),
        5..=8 => bitonic::<S, W, 8>(simd, words),
        _ => bitonic::<S, W, REGISTERS>(simd, words),
    }
}

/// Repeats a block for each register, since a loop that is left rolled would keep the vectors in memory.
macro_rules! for_registers {
    ($i:ident < $count:expr => $body:block) => {
        for_registers!(@each $i, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@each $i:ident, $count:expr, $body:block, $($n:literal)*) => {{$(
        if const { $n < $count } {
            let $i: usize = $n % R;
            $body
        }
    )*}};
}

/// Puts each register in order with the one whose number differs by the bits `FLIP`.
#[inline(always)]
fn exchange<S: Simd, V: SimdBase<S>, const R: usize, const FLIP: usize>(v: &mut [V; R]) {
    for_registers!(i < if FLIP < R { R / 2 } else { 0 } => {
        let top = 1 << FLIP.ilog2();
        let low = (i / top * 2 * top + i % top) % R;
        let high = (low ^ FLIP) % R;
        (v[low], v[high]) = (v[low].min(v[high]), v[low].max(v[high]));
    });
}

/// The shuffle that swaps lanes whose numbers differ by the bits `flip`.
#[inline(always)]
fn partners<S: Simd, V: SimdBase<S>>(simd: S, flip: usize) -> V::ByteVector {
    let mut bytes = V::ByteVector::splat(simd, (flip * size_of::<V::Element>()) as u8);
    for (i, byte) in bytes.as_mut_slice().iter_mut().enumerate() {
        *byte ^= i as u8;
    }
    bytes
}

/// The lanes whose numbers lack the bit `distance`.
#[inline(always)]
fn lower<S: Simd, V: SimdBase<S>>(simd: S, distance: usize) -> V::Mask {
    V::Mask::from_bitmask(simd, [0x5555, 0x3333, 0x0f0f, 0x00ff][distance.trailing_zeros() as usize % 4])
}

/// A bitonic sort in which neighbours in the order share a lane, so that most steps need no shuffle.
#[inline(always)]
fn bitonic<S: Simd, W: Bits, const R: usize>(simd: S, words: &mut [W]) {
    let (lanes, len) = (W::Vector::<S>::LEN, words.len());
    let padding = W::Vector::<S>::splat(simd, W::max_value());
    let mut v = [padding; R];
    let tail =
        first_lanes::<S, W::Vector<S>>(simd, len % lanes).select(load_some(simd, &words[len - len % lanes..]), padding);
    for_registers!(i < R => {
        if (i + 1) * lanes <= len {
            v[i] = W::load(simd, &words[i * lanes..]);
        } else if i == len / lanes {
            v[i] = tail;
        }
    });

    // Sort each lane.
    macro_rules! exchanges {
        ($($flip:literal)*) => {{ $(exchange::<S, _, R, $flip>(&mut v);)* }};
    }
    exchanges!(1 3 1);
    if const { R >= 8 } {
        exchanges!(7 2 1);
    }
    if const { R >= 16 } {
        exchanges!(15 4 2 1);
    }

    // Merge runs of `run` lanes in pairs.
    let mut run = 1;
    while run < lanes {
        let (mirror, first) = (partners::<S, W::Vector<S>>(simd, 2 * run - 1), lower::<S, W::Vector<S>>(simd, run));
        for_registers!(i < R / 2 => {
            let (a, b) = (v[i], v[R - 1 - i].swizzle_dyn(mirror));
            v[i] = first.select(a.min(b), a.max(b));
            v[R - 1 - i] = first.select(a.max(b), a.min(b)).swizzle_dyn(mirror);
        });
        let mut distance = run / 2;
        while distance > 0 {
            let (swap, first) = (partners::<S, W::Vector<S>>(simd, distance), lower::<S, W::Vector<S>>(simd, distance));
            for_registers!(i < R => {
                let partner = v[i].swizzle_dyn(swap);
                v[i] = first.select(v[i].min(partner), v[i].max(partner));
            });
            distance /= 2;
        }
        exchanges!(8 4 2 1);
        run *= 2;
    }

    // Transpose, by a perfect shuffle for each bit of a register's number.
    for _ in 0..R.ilog2() {
        let before = mem::replace(&mut v, [padding; R]);
        for_registers!(i < R / 2 => {
            (v[2 * i % R], v[(2 * i + 1) % R]) = before[i].interleave(before[(i + R / 2) % R]);
        });
    }
    let mut tail = padding;
    for_registers!(i < R => {
        if (i + 1) * lanes <= len {
            v[i].store_slice(&mut words[i * lanes..(i + 1) * lanes]);
        } else if i == len / lanes {
            tail = v[i];
        }
    });
    store_some::<S, W, W>(simd, tail, &mut words[len - len % lanes..]);
}
