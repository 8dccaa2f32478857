//! The backward pass.
//!
//! Every block of queries adds to the gradients of the keys, the values and the mask. So that the order of those sums
//! is fixed, one task has all the heads that share any of them. Where that leaves too few tasks, the blocks are dealt
//! among several copies of the gradients, which are summed at the end.

use opsmith_core::layout;

use super::*;
use crate::matmul::{product::sum_copies, tile::panel_width};

/// The tasks that copies make up for. It must not depend on the thread count.
const MIN_TASKS: usize = 4;

/// `saved` is the output, its `log_sum` and its gradient; `grads` those of the query, key, value and mask.
pub(super) fn run(cpu: &Cpu, heads: &Heads, saved: [AnyView; 3], grads: [Option<AnyOut>; 4]) -> Result<()> {
    match saved[1].dtype() {
        DType::Float32 => run_in::<f32>(cpu, heads, saved, grads),
        _ => run_in::<f64>(cpu, heads, saved, grads),
    }
}

fn run_in<T: Real>(
    cpu: &Cpu,
    heads: &Heads,
    [out, log_sum, out_grad]: [AnyView; 3],
    grads: [Option<AnyOut>; 4],
) -> Result<()> {
    let Heads { queries, keys, depth, width, counts: [batch, per_batch], .. } = *heads;
    if out.is_empty() || keys == 0 {
        return grads.into_iter().flatten().try_for_each(|grad| sum_copies::<T>(cpu, &[], grad));
    }
    let mut mask_shape = [batch, per_batch, 0, 0];
    if let Some(grad) = &grads[3] {
        mask_shape = [1; 4];
        mask_shape[4 - grad.shape().len()..].copy_from_slice(grad.shape());
    }
    let (owners, mask_len) = (mask_shape[0] * mask_shape[1], mask_shape[2] * mask_shape[3]);
    let mask_steps = layout::broadcast_strides(&mask_shape[2..], &[mask_shape[3] as isize, 1], &mask_shape[2..])?;
    let size = panel_width::<T>(cpu).min(queries.next_multiple_of(lanes::<T>(cpu)));
    let copies = MIN_TASKS.div_ceil(owners).min(queries.div_ceil(size));

    let count = heads.count();
    let lens = [count * queries * depth, count * keys * depth, count * keys * width, owners * mask_len];
    let copied = |i: usize| cpu.scratch::<T>(lens[i].saturating_mul(if i == 0 { 1 } else { copies }));
    let mut sums = [copied(0)?, copied(1)?, copied(2)?, copied(3)?];
    let shared = sums.each_mut().map(|sums| SharedSlice::new(sums));
    let (out, out_grad) = (Matrices::broadcast(out, out.shape())?, Matrices::broadcast(out_grad, out.shape())?);
    let (log_sum, [deep, wide]) =
        (packed::<T>(cpu, log_sum)?, [depth, width].map(|len| len.next_multiple_of(MAX_LANES)));
    let block = KEYS.min(keys);
    let buffers = [deep, deep, deep, wide, wide, wide, block, block, 3].map(|rows| rows.saturating_mul(size));
    let spare = [block * depth, block * width];

    let cost = heads.work(queries).saturating_mul(3 * count / owners) / copies;
    cpu.for_each(owners * copies, cost, |tasks| {
        let (mut memory, mut more) = (memory_for::<T>(cpu, &buffers)?, memory_for::<T>(cpu, &spare)?);
        let [query, query_rows, query_sums, grad, grad_rows, result, weights, slopes, terms] = carve(&mut memory, buffers);
        let [spare_keys, spare_values] = carve(&mut more, spare);
        for (owner, copy) in tasks.map(|task| (task / copies, task % copies)) {
            let zeroed = |i: usize, index: usize, len: usize| {
                // SAFETY: each copy of a head's gradients, and of its part of the mask's, belongs to one task.
                let part = unsafe { shared[i].part(copy * lens[i] + index * len..copy * lens[i] + (index + 1) * len) };
                part.fill(T::ZERO);
                part
            };
            let mask_sums = zeroed(3, owner, mask_len);
            let along = |extent: usize, index: usize, all: usize| if extent == all { index..index + 1 } else { 0..all };
            let batches = along(mask_shape[0], owner / mask_shape[1], batch);
            for head in batches.flat_map(|b| along(mask_shape[1], owner % mask_shape[1], per_batch).map(move |h| b * per_batch + h)) {
                let (key_sums, value_sums) = (zeroed(1, head, keys * depth), zeroed(2, head, keys * width));
                for own in pieces(0..queries, size).skip(copy).step_by(copies) {
                    let (pitch, first) = (own.len().next_multiple_of(lanes::<T>(cpu)), head * queries + own.start);
                    let (own_query, own_grad) = (heads.query.at(head).rows(own.clone()), out_grad.at(head).rows(own.clone()));
                    let query = scaled(cpu, own_query.transposed(), heads.scale(), query, pitch);
                    let query_rows = scaled(cpu, own_query, heads.scale(), query_rows, deep);
                    repacked(cpu, own_grad.transposed(), grad, pitch);
                    repacked(cpu, own_grad, grad_rows, wide);
                    repacked(cpu, out.at(head).rows(own.clone()).transposed(), result, pitch);
                    let log_sum = &log_sum[2 * first..2 * (first + own.len())];
                    vectorize!(cpu, simd => gather_terms(simd, log_sum, &grad[..width * pitch], result, &mut terms[..3 * pitch]));

                    for keys in pieces(heads.visible(&own), KEYS) {
                        let rows = keys.len();
                        let key = nearby(cpu, heads.key.at(head).rows(keys.clone()), spare_keys);
                        let value = nearby(cpu, heads.value.at(head).rows(keys.clone()), spare_values);
                        heads.scores(cpu, head, (keys.clone(), key), (own.clone(), query), weights, pitch);
                        let to = MatrixMut::new(slopes, rows, pitch, pitch);
                        multiply(cpu, value, Panels::of_rows(cpu, grad, width, pitch, pitch), Start::Zero, to);
                        vectorize!(cpu, simd => differentiate(simd, &terms[..3 * pitch], &mut weights[..rows * pitch], slopes));

                        let add = |factors: &[T], by: &[T], by_pitch: usize, sums: &mut [T], cols: usize| {
                            let (a, b) = (Matrix::of_rows(factors, rows, own.len(), pitch), Panels::of_rows(cpu, by, own.len(), cols, by_pitch));
                            multiply(cpu, a, b, Start::Output, MatrixMut::new(&mut sums[keys.start * cols..], rows, cols, cols));
                        };
                        add(weights, grad_rows, wide, value_sums, width);
                        add(slopes, query_rows, deep, key_sums, depth);
                        let (b, to) = (Panels::of_rows(cpu, slopes, rows, pitch, pitch), MatrixMut::new(query_sums, depth, pitch, pitch));
                        multiply(cpu, key.transposed(), b, Start::zero_if(keys.start == 0), to);
                        for (lane, query) in own.clone().enumerate().filter(|_| mask_len > 0) {
                            let (sums, step) = (&mut mask_sums[query * mask_steps[0] as usize..], mask_steps[1] as usize);
                            keys.clone().enumerate().for_each(|(row, key)| sums[key * step] += slopes[row * pitch + lane]);
                        }
                    }
                    // SAFETY: each query of each head belongs to one task.
                    let to = unsafe { shared[0].part(first * depth..(first + own.len()) * depth) };
                    scaled(cpu, Matrix::of_rows(query_sums, depth, own.len(), pitch).transposed(), heads.scale(), to, depth);
                }
            }
        }
        Ok(())
    })?;
    grads.into_iter().zip(&sums).try_for_each(|(grad, sums)| grad.map_or(Ok(()), |grad| sum_copies(cpu, sums, grad)))
}

/// Fills three rows with a lane for each query: the two terms of its log-sum-exp, and the dot product of its output
/// and that output's gradient, which are both given transposed.
#[inline(always)]
fn gather_terms<T: Real, S: Simd>(simd: S, log_sum: &[T], grad: &[T], out: &[T], terms: &mut [T]) {
    let pitch = terms.len() / 3;
    terms.fill(T::ZERO);
    for (lane, pair) in log_sum.chunks_exact(2).enumerate() {
        (terms[lane], terms[pitch + lane]) = (pair[0], pair[1]);
    }
    for col in pieces(0..pitch, lanes_of::<T, S>(simd)).map(|lanes| lanes.start) {
        let mut dot = splat(simd, T::ZERO);
        for (grad, out) in grad.chunks_exact(pitch).zip(out.chunks_exact(pitch)) {
            dot = get(simd, grad, col).mul_add(get(simd, out, col), dot);
        }
        set(simd, terms, 2 * pitch + col, dot);
    }
}

/// Turns scores into `weights`, and the gradients of the weights into those of the scores.
#[inline(always)]
fn differentiate<T: Real, S: Simd>(simd: S, terms: &[T], weights: &mut [T], slopes: &mut [T]) {
    let pitch = terms.len() / 3;
    for col in pieces(0..pitch, lanes_of::<T, S>(simd)).map(|lanes| lanes.start) {
        let (most, rest, dot) =
            (get(simd, terms, col), get(simd, terms, pitch + col), get(simd, terms, 2 * pitch + col));
        for (weights, slopes) in weights.chunks_exact_mut(pitch).zip(slopes.chunks_exact_mut(pitch)) {
            let weight = exp::<T, S>(simd, get(simd, weights, col) - most - rest);
            set(simd, weights, col, weight);
            set(simd, slopes, col, weight * (get(simd, slopes, col) - dot));
        }
    }
}
