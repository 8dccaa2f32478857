//! A linear recurrence. Its adjoint is the same recurrence run backwards, which lets `prod` differentiate to any order
//! without dividing.

use super::{copy_unpermuted, has, listed, permuted};
use crate::prelude::*;

/// So many rows advance together, since each step of one waits for the step before.
const ABREAST: usize = 4;

/// Starts from `y[0] = first` and steps by `y[i + 1] = x[i] * y[i] + addend[i]`, where `i` counts over the axes `axis`
/// in row-major order, or against it if `reverse` is set.
pub fn linear_recurrence<T: Real>(
    cpu: &Cpu,
    x: View<T>,
    addend: Option<View<T>>,
    first: f64,
    axis: &[i64],
    reverse: bool,
    mut out: Out<T>,
) -> Result<()> {
    let axes = listed(axis, x.rank())?;
    if x.is_empty() {
        return Ok(());
    }
    // The stepped axes move up to the first of them.
    let stepped = (0..x.rank()).filter(|&i| has(axes, i));
    let len: usize = stepped.clone().map(|i| x.shape()[i]).product();
    let start = stepped.clone().next().unwrap_or(0);
    let order: Extents = (0..start).chain(stepped).chain((start..x.rank()).filter(|&i| !has(axes, i))).collect();
    let width = x.len() / len / x.shape()[..start].iter().product::<usize>();

    let (shape, placement) = permuted(x.shape(), &x.strides(), &order);
    let factors = packed::<T>(cpu, x.place(&shape, &placement)?)?;
    let addend = addend.map(|addend| (addend, permuted(x.shape(), &addend.strides(), &order).1));
    let addends = addend.as_ref().map(|(addend, to)| packed::<T>(cpu, addend.place(&shape, to)?)).transpose()?;
    let run = |out: &mut [T]| {
        cpu.for_rows(x.len() / (len * width), 4 * len * width, out, |matrices, out| {
            let together = if width == 1 { ABREAST } else { 1 };
            for (matrix, out) in matrices.step_by(together).zip(out.chunks_mut(together * len * width)) {
                let (part, first) = (matrix * len * width..matrix * len * width + out.len(), T::of(first));
                let (factors, addends) = (&factors[part.clone()], addends.as_ref().map(|addends| &addends[part]));
                match (width, out.len() / len) {
                    (1, ABREAST) => step_along::<T, ABREAST>(factors, addends, first, len, reverse, out),
                    (1, _) => step_along::<T, 1>(factors, addends, first, len, reverse, out),
                    _ => step_across(factors, addends, first, width, reverse, out),
                }
            }
            Ok(())
        })
    };
    if order.is_sorted() {
        return run(&mut out);
    }
    let mut results = cpu.scratch::<T>(x.len())?;
    run(&mut results)?;
    copy_unpermuted(cpu, View::new(&results, &shape)?.erase(), &order, out.erase())
}

/// Steps along rows of `len` elements, `ROWS` of them at a time.
fn step_along<T: Real, const ROWS: usize>(
    factors: &[T],
    addends: Option<&[T]>,
    first: T,
    len: usize,
    reverse: bool,
    out: &mut [T],
) {
    let factors = &factors[..out.len()];
    for start in (0..out.len()).step_by(ROWS * len) {
        let mut states = [first; ROWS];
        for i in (0..len).map(|i| if reverse { len - 1 - i } else { i }) {
            for (row, state) in states.iter_mut().enumerate() {
                let at = start + row * len + i;
                (out[at], *state) = (*state, advance(factors, addends, *state, at));
            }
        }
    }
}

#[inline(always)]
fn advance<T: Real>(factors: &[T], addends: Option<&[T]>, state: T, at: usize) -> T {
    addends.map_or(factors[at] * state, |addends| factors[at] * state + addends[at])
}

/// Steps from row to row of one matrix.
fn step_across<T: Real>(factors: &[T], addends: Option<&[T]>, first: T, width: usize, reverse: bool, out: &mut [T]) {
    let len = out.len() / width;
    let row = |i: usize| if reverse { len - 1 - i } else { i } * width;
    out[row(0)..][..width].fill(first);
    for i in 1..len {
        for column in 0..width {
            out[row(i) + column] = advance(factors, addends, out[row(i - 1) + column], row(i - 1) + column);
        }
    }
}
