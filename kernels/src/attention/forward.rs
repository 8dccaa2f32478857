//! The forward pass: each block of queries walks the keys once, and rescales its sums when a maximum grows.

use super::*;
use crate::matmul::{gemm, tile::panel_width};

pub(super) fn run(cpu: &Cpu, heads: &Heads, out: AnyOut, log_sum: AnyOut) -> Result<()> {
    match out.dtype() {
        DType::Float32 => run_in::<f32>(cpu, heads, &mut out.typed()?, &mut log_sum.typed()?),
        _ => run_in::<f64>(cpu, heads, &mut out.typed()?, &mut log_sum.typed()?),
    }
}

fn run_in<T: Real>(cpu: &Cpu, heads: &Heads, out: &mut [T], log_sum: &mut [T]) -> Result<()> {
    if out.is_empty() || heads.keys == 0 {
        out.fill(T::ZERO);
        log_sum.fill(T::ZERO);
        return Ok(());
    }
    if 4 * heads.queries <= lanes::<T>(cpu) && !heads.causal {
        return few_queries(cpu, heads, out, log_sum);
    }
    let Heads { queries, depth, width, .. } = *heads;
    let size = panel_width::<T>(cpu).min(queries.next_multiple_of(lanes::<T>(cpu)));
    let (blocks, keys) = (queries.div_ceil(size), KEYS.min(heads.keys));
    let (out, log_sum) = (SharedSlice::new(out), SharedSlice::new(log_sum));
    let lens =
        [depth.saturating_mul(size), width.saturating_mul(size), keys * size, keys * depth.max(width), size, size];
    cpu.for_each(heads.count() * blocks, heads.work(size), |tasks| {
        let mut memory = memory_for::<T>(cpu, &lens)?;
        let [query, sums, scores, spare, maxima, totals] = carve(&mut memory, lens);
        for task in tasks {
            // Early causal blocks are short and late ones long, so they alternate.
            let (head, turn) = (task / blocks, task % blocks);
            let first = size * if turn % 2 == 0 { turn / 2 } else { blocks - 1 - turn / 2 };
            let own = first..queries.min(first + size);
            let pitch = own.len().next_multiple_of(lanes::<T>(cpu));
            let query = scaled(cpu, heads.query.at(head).rows(own.clone()).transposed(), heads.scale(), query, pitch);
            let (key, value, sums) = (heads.key.at(head), heads.value.at(head), &mut sums[..width * pitch]);
            maxima.fill(T::LOWEST);
            totals.fill(T::ZERO);
            for keys in pieces(heads.visible(&own), KEYS) {
                let scores = &mut scores[..keys.len() * pitch];
                let key = nearby(cpu, key.rows(keys.clone()), spare);
                heads.scores(cpu, head, (keys.clone(), key), (own.clone(), query), scores, pitch);
                let stale = if keys.start == 0 { &mut [] } else { &mut *sums };
                vectorize!(cpu, simd => absorb(simd, scores, maxima, totals, stale, pitch));
                let value = nearby(cpu, value.rows(keys.clone()), spare).transposed();
                let weights = Panels::of_rows(cpu, scores, keys.len(), pitch, pitch);
                multiply(
                    cpu,
                    value,
                    weights,
                    Start::zero_if(keys.start == 0),
                    MatrixMut::new(sums, width, pitch, pitch),
                );
            }
            let rows = head * queries + own.start..head * queries + own.end;
            // SAFETY: each query of each head belongs to one task.
            let (out, log_sum) =
                unsafe { (out.part(rows.start * width..rows.end * width), log_sum.part(2 * rows.start..2 * rows.end)) };
            pack(
                cpu,
                Matrix::of_rows(sums, width, own.len(), pitch).transposed(),
                MatrixMut::new(out, own.len(), width, width),
            );
            finish(cpu, maxima, totals, out, log_sum);
        }
        Ok(())
    })
}

/// Turns a block of scores into weights relative to the running `maxima`, and brings `totals` and `sums` up to date.
#[inline(always)]
fn absorb<T: Real, S: Simd>(
    simd: S,
    scores: &mut [T],
    maxima: &mut [T],
    totals: &mut [T],
    sums: &mut [T],
    pitch: usize,
) {
    let zero = splat(simd, T::ZERO);
    for col in pieces(0..pitch, lanes_of::<T, S>(simd)).map(|lanes| lanes.start) {
        let before = get(simd, maxima, col);
        // A NaN that the maximum drops comes back through its own weight.
        let most = scores.chunks_exact(pitch).fold(
            before,
            #[inline(always)]
            |most, row| get(simd, row, col).max(most),
        );
        let (shift, mut total) = (most.simd_eq(T::LOWEST).select(zero, most), zero);
        for row in scores.chunks_exact_mut(pitch) {
            let weight = exp::<T, S>(simd, get(simd, row, col) - shift);
            set(simd, row, col, weight);
            total += weight;
        }
        let factor = exp::<T, S>(simd, before - shift);
        set(simd, maxima, col, most);
        set(simd, totals, col, get(simd, totals, col).mul_add(factor, total));
        for row in sums.chunks_exact_mut(pitch) {
            set(simd, row, col, get(simd, row, col) * factor);
        }
    }
}

/// Divides each row of `out` by its total weight, and records the terms of its log-sum-exp.
fn finish<T: Real>(cpu: &Cpu, maxima: &[T], totals: &[T], out: &mut [T], log_sum: &mut [T]) {
    let width = out.len() / (log_sum.len() / 2);
    vectorize!(cpu, simd => for (i, (row, terms)) in out.chunks_exact_mut(width).zip(log_sum.chunks_exact_mut(2)).enumerate() {
        if totals[i] == T::ZERO {
            row.fill(T::ZERO);
            terms.fill(T::ZERO);
            continue;
        }
        let factor = totals[i].recip();
        for part in pieces(0..width, lanes_of::<T, _>(simd)) {
            let values = get_part(simd, &row[part.clone()]) * factor;
            set_part(simd, &mut row[part], values);
        }
        terms.copy_from_slice(&[maxima[i], totals[i].ln()]);
    });
}

/// With too few queries to fill a vector, as in decoding, each gets a whole row of scores.
fn few_queries<T: Real>(cpu: &Cpu, heads: &Heads, out: &mut [T], log_sum: &mut [T]) -> Result<()> {
    let Heads { queries, keys, depth, width, .. } = *heads;
    let inner = if heads.count() > 1 { cpu.clone().with_threads(1) } else { cpu.clone() };
    let all = keys.saturating_mul(queries);
    let lens = [depth.saturating_mul(queries), all, if heads.mask.is_some() { all } else { 0 }, queries, queries];
    cpu.for_rows(heads.count(), heads.work(1), (out, log_sum), |own, (out, log_sum)| {
        let mut memory = memory_for::<T>(cpu, &lens)?;
        let [query, scores, mask, maxima, totals] = carve(&mut memory, lens);
        let scores = &mut scores[..all];
        for ((head, out), log_sum) in
            own.zip(out.chunks_exact_mut(queries * width)).zip(log_sum.chunks_exact_mut(2 * queries))
        {
            let query =
                Matrix::of_rows(scaled(cpu, heads.query.at(head), heads.scale(), query, depth), queries, depth, depth);
            gemm(&inner, query, heads.key.at(head).transposed(), None, Out::new(scores, &[all])?.erase())?;
            if let Some(added) = &heads.mask {
                repacked(cpu, added.at(head), mask, keys);
                scores.iter_mut().zip(&*mask).for_each(|(score, added)| *score += *added);
            }
            vectorize!(cpu, simd => for (i, row) in scores.chunks_exact_mut(keys).enumerate() {
                (maxima[i], totals[i]) = weigh_row(simd, row);
            });
            let weights = Matrix::of_rows(scores, queries, keys, keys);
            gemm(&inner, weights, heads.value.at(head), None, Out::new(out, &[queries, width])?.erase())?;
            finish(cpu, maxima, totals, out, log_sum);
        }
        Ok(())
    })
}

/// Turns scores into weights relative to their maximum, and returns that and the total weight.
#[inline(always)]
fn weigh_row<T: Real, S: Simd>(simd: S, row: &mut [T]) -> (T, T) {
    let (lanes, mut most) = (lanes_of::<T, S>(simd), splat(simd, T::LOWEST));
    let whole = row.chunks_exact(lanes);
    let rest = whole.remainder().iter().fold(T::LOWEST, |most, &score| if score > most { score } else { most });
    for part in whole {
        most = get(simd, part, 0).max(most);
    }
    let most = most.max(rest).reduce_max();
    let (shift, mut total) = (if most == T::LOWEST { T::ZERO } else { most }, T::ZERO);
    for block in row.chunks_mut(64 * lanes) {
        let mut sums = splat(simd, T::ZERO);
        for part in block.chunks_mut(lanes) {
            set_part(simd, part, exp::<T, S>(simd, get_part(simd, part) - shift));
            sums += get_part(simd, part);
        }
        total += sums.reduce_sum();
    }
    (most, total)
}
