//! A counting sort, for long rows of 8-bit and 16-bit keys.

use super::{Job, key::Bits, splits_rows};
use crate::prelude::*;

/// Whether rows are long enough to be worth a counter for each key.
pub fn pays<B: Bits>(job: Job) -> bool {
    B::BITS == 8 && job.len >= 1024 || B::BITS == 16 && job.len > 1 << 16
}

pub fn run<B: Bits>(cpu: &Cpu, job: Job, x: &[B], out: &mut [B], indices: &mut [i64]) -> Result<()> {
    let Job { len, k, .. } = job;
    let run = |x: &[B], out: &mut [B], indices: &mut [i64], parts: usize| {
        let mut rows = x.chunks(len).zip(out.chunks_mut(k).zip(indices.chunks_mut(k)));
        rows.try_for_each(|(x, (out, indices))| sort_row(cpu, job, x, out, indices, parts))
    };
    if splits_rows(cpu, x.len() / len, len) {
        return run(x, out, indices, cpu.threads().min(len >> B::BITS.min(16)));
    }
    cpu.for_rows(x.len() / len, 20 * len, (out, indices), |rows, (out, indices)| {
        run(&x[rows.start * len..rows.end * len], out, indices, 1)
    })
}

/// Sorts a row that is cut into `parts`, each with counters of its own.
fn sort_row<B: Bits>(cpu: &Cpu, job: Job, x: &[B], out: &mut [B], indices: &mut [i64], parts: usize) -> Result<()> {
    let (Job { order, len, k }, keys) = (job, 1 << B::BITS.min(16));
    let part = |number: usize| len * number / parts..len * (number + 1) / parts;
    let mut counters = cpu.plain_scratch::<usize>(parts * keys)?;
    cpu.for_rows(parts, 8 * len / parts, &mut counters[..], |numbers, counters| {
        counters.fill(0);
        for (number, counters) in numbers.zip(counters.chunks_exact_mut(keys)) {
            x[part(number)].iter().for_each(|&element| counters[order.key(element).index()] += 1);
        }
        Ok(())
    })?;

    // Each counter becomes the first place of its key and part.
    let mut place = 0;
    for key in 0..keys {
        for counter in counters[key..].iter_mut().step_by(keys) {
            (*counter, place) = (place, place + *counter);
        }
    }

    let (out, indices) = (SharedSlice::new(out), SharedSlice::new(indices));
    cpu.for_rows(parts, 16 * len / parts, &mut counters[..], |numbers, places| {
        for (number, places) in numbers.zip(places.chunks_exact_mut(keys)) {
            for (position, &element) in part(number).zip(&x[part(number)]) {
                let next = &mut places[order.key(element).index()];
                let place = std::mem::replace(next, *next + 1);
                if place < k {
                    // SAFETY: both outputs have `k` elements, and the counts give each element a place of its own.
                    unsafe {
                        out.as_mut_ptr().add(place).write(element);
                        indices.as_mut_ptr().add(place).write(position as i64);
                    }
                }
            }
        }
        Ok(())
    })
}
