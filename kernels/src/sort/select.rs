//! Selects a few elements of a long row.
//!
//! The row is dealt out to at least `2 * k` groups. Of their least keys, the `k`-th bounds the keys that are wanted,
//! and few others pass that bound. Only those that do are sorted.

use super::{
    Job,
    key::{Bits, Order},
    rows, sort_rows, words,
};
use crate::{
    prelude::*,
    reduce::lanes::{LINE, Load, load_some},
    simd::*,
};

/// Longer rows are cut into segments that stay in the cache, and that threads can share.
const SEGMENT: usize = 8 << 10;

fn group_count<B>(k: usize) -> usize {
    (2 * k).max(16).next_multiple_of(LINE / size_of::<B>())
}

/// Whether `k` is a small enough part of a row, or of a segment of it.
pub fn pays<B>(job: Job) -> bool {
    job.k <= SEGMENT / 4 && job.len >= 2 * group_count::<B>(job.k).max(32)
}

pub fn run<B: Bits>(cpu: &Cpu, job: Job, x: &[B], out: &mut [B], indices: &mut [i64]) -> Result<()> {
    let Job { len, k, .. } = job;
    // A segment's positions must fit a word beside a 16-bit key.
    let segments = (len / (64 * k).clamp(SEGMENT, 1 << 15)).max(1);
    if segments == 1 {
        return select_segments(cpu, job, 1, x, out, indices);
    }
    // Winners are in the order of their segments, so choosing among them keeps ties in order.
    let (mut winners, mut positions) = (cpu.plain_scratch(out.len() * segments)?, cpu.scratch(out.len() * segments)?);
    select_segments(cpu, job, segments, x, &mut winners, &mut positions)?;
    sort_rows(cpu, Job { len: segments * k, ..job }, &winners, out, indices)?;
    for (indices, positions) in indices.chunks_mut(k).zip(positions.chunks(segments * k)) {
        indices.iter_mut().for_each(|index| *index = positions[*index as usize]);
    }
    Ok(())
}

/// Selects `k` elements from each of the `segments` parts of every row.
fn select_segments<B: Bits>(
    cpu: &Cpu,
    Job { order, len, k }: Job,
    segments: usize,
    x: &[B],
    out: &mut [B],
    indices: &mut [i64],
) -> Result<()> {
    let (longest, groups) = (len.div_ceil(segments).next_multiple_of(LINE), group_count::<B>(k));
    cpu.for_rows(out.len() / k, 3 * longest + 2000, (out, indices), |numbers, (out, indices)| {
        let mut keys = cpu.plain_scratch::<B>(longest)?;
        let mut scratch = cpu.plain_scratch::<B::Word>(2 * longest)?;
        let mut positions = cpu.plain_scratch::<u32>(longest + LINE)?;
        for (number, (out, indices)) in numbers.zip(out.chunks_mut(k).zip(indices.chunks_mut(k))) {
            let (row, segment) = (number / segments, number % segments);
            let start = len * segment / segments;
            let x = &x[row * len + start..row * len + len * (segment + 1) / segments];

            let (least, spare) = scratch[..2 * groups].split_at_mut(groups);
            vectorize!(cpu, simd => least_keys(simd, order, x, &mut keys[..x.len()], least));
            words::sort(cpu, least, spare, k);
            let bound = B::low(least[k - 1].into());
            let count = vectorize!(cpu, simd => filter(simd, &keys[..x.len()], bound, k, &mut positions));

            // Compacting in place is sound, since positions ascend.
            for i in 0..count {
                keys[i] = keys[positions[i] as usize];
            }
            rows::sort_one(cpu, Order::UNSIGNED, &keys[..count], &mut scratch, out, indices);
            for (out, index) in out.iter_mut().zip(indices) {
                let position = positions[*index as usize] as usize;
                (*out, *index) = (x[position], (start + position) as i64);
            }
        }
        Ok(())
    })
}

/// Writes every element's key, and the least key of each group. The last few elements join no group.
#[inline(always)]
fn least_keys<S: Simd, B: Bits>(simd: S, order: Order, x: &[B], keys: &mut [B], least: &mut [B::Word]) {
    for (key, &element) in keys.iter_mut().zip(x) {
        *key = order.key(element);
    }
    let (lanes, groups) = (B::Vector::<S>::LEN, least.len());
    for (i, least) in least.chunks_exact_mut(lanes).enumerate() {
        let (mut lowest, mut at) = (B::Vector::<S>::splat(simd, B::max_value()), i * lanes);
        while let Some(keys) = keys.get(at..at + lanes) {
            lowest = lowest.min(B::load(simd, keys));
            at += groups;
        }
        least.iter_mut().zip(lowest.as_slice()).for_each(|(least, key)| *least = key.widen());
    }
}

/// Lists the positions of the keys up to `bound`, and counts them. Once over `k` are listed, later ties with it cannot win.
#[inline(always)]
fn filter<S: Simd, B: Bits>(simd: S, keys: &[B], mut bound: B, k: usize, positions: &mut [u32]) -> usize {
    let lanes = B::Vector::<S>::LEN;
    let (mut count, mut tightened) = (0, false);
    for start in (0..keys.len()).step_by(64) {
        let mut passed = 0;
        if let Some(keys) = keys.get(start..start + 64) {
            for i in 0..64 / lanes {
                passed |= B::load(simd, &keys[i * lanes..]).simd_le(bound).to_bitmask() << (i * lanes);
            }
        } else {
            for i in (start..keys.len()).step_by(lanes) {
                passed |= load_some::<S, B, B>(simd, &keys[i..]).simd_le(bound).to_bitmask() << (i - start);
            }
            passed &= (1 << (keys.len() - start)) - 1;
        }
        // Writing a fixed number at a time, wanted or not, keeps the branch predictable.
        let mut next = count;
        count += passed.count_ones() as usize;
        loop {
            for position in &mut positions[next..next + 4] {
                *position = start as u32 + passed.trailing_zeros();
                passed &= passed.wrapping_sub(1);
            }
            next += 4;
            if passed == 0 {
                break;
            }
        }
        if count >= 4 * k && !tightened {
            let Some(below) = bound.checked_sub(&B::one()) else { break };
            (bound, tightened) = (below, true);
        }
    }
    count
}
