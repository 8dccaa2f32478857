//! Stable sorting and selection.
//!
//! Each element becomes an unsigned key that orders as the element should, packed above its position in one word. The
//! words of a row all differ, so every way of sorting them gives the same, stable order.

mod counting;
mod key;
mod rows;
mod select;
#[cfg(test)]
mod tests;
mod words;

use bytemuck::{cast_slice, cast_slice_mut};

use self::key::{Bits, Order};
use crate::{
    prelude::*,
    reduce::{copy_unpermuted, permuted},
};

/// The shape of both outputs of [`topk`].
pub fn topk_shape(x: &Meta, k: i64, axis: i64, _largest: bool) -> Result<Shape> {
    ensure!(k >= 0, Argument, "`k` is {k}; expected 0 or more");
    let (axis, extent) = x.axis("axis", axis)?;
    let fits = extent.get().is_none_or(|extent| k as u64 <= extent as u64);
    ensure!(fits, Argument, "`k` is {k}; expected at most {extent}, the extent of axis {axis} of `x`");
    Ok(x.shape.with(axis, Dim::from_attr("k", k)?))
}

/// Sorts along `axis`. Equal elements keep their order, NaN is the largest, and -0 equals +0.
pub fn argsort<T: Ordered>(
    cpu: &Cpu,
    x: View<T>,
    axis: i64,
    descending: bool,
    mut out: Out<T>,
    mut indices: Out<i64>,
) -> Result<()> {
    let axis = resolve_axis("axis", axis, x.rank())?;
    if out.is_empty() {
        return Ok(());
    }
    let (_, k, inner) = around_axis(out.shape(), axis);
    let job = Job { order: Order::new(T::DTYPE, descending), len: around_axis(x.shape(), axis).1, k };
    let sort = |x: AnyView, out: &mut [T], indices: &mut [i64]| {
        sort_bytes(cpu, job, T::DTYPE, cast_slice(&packed::<T>(cpu, x)?), cast_slice_mut(out), indices)
    };
    if inner == 1 {
        return sort(x.erase(), &mut out, &mut indices);
    }
    let order: Extents = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let (mut shape, placement) = permuted(x.shape(), &x.strides(), &order);
    let (mut values, mut positions) = (cpu.scratch(out.len())?, cpu.scratch(out.len())?);
    sort(x.place(&shape, &placement)?, &mut values, &mut positions)?;
    shape[x.rank() - 1] = k;
    copy_unpermuted(cpu, View::new(&values, &shape)?.erase(), &order, out.erase())?;
    copy_unpermuted(cpu, View::new(&positions, &shape)?.erase(), &order, indices.erase())
}

/// The first `k` results of [`argsort`] along `axis`.
pub fn topk<T: Ordered>(
    cpu: &Cpu,
    x: View<T>,
    _k: i64,
    axis: i64,
    largest: bool,
    out: Out<T>,
    indices: Out<i64>,
) -> Result<()> {
    // It sorts only as far as its outputs reach.
    argsort(cpu, x, axis, largest, out, indices)
}

/// Asks for the first `k` elements in `order` of each row of `len`, where `0 < k <= len`.
#[derive(Clone, Copy)]
struct Job {
    order: Order,
    len: usize,
    k: usize,
}

fn sort_bytes(cpu: &Cpu, job: Job, dtype: DType, x: &[u8], out: &mut [u8], indices: &mut [i64]) -> Result<()> {
    match dtype.size() {
        1 => sort_rows::<u8>(cpu, job, x, out, indices),
        2 => sort_rows::<u16>(cpu, job, cast_slice(x), cast_slice_mut(out), indices),
        4 => sort_rows::<u32>(cpu, job, cast_slice(x), cast_slice_mut(out), indices),
        _ => sort_rows::<u64>(cpu, job, cast_slice(x), cast_slice_mut(out), indices),
    }
}

fn sort_rows<B: Bits>(cpu: &Cpu, job: Job, x: &[B], out: &mut [B], indices: &mut [i64]) -> Result<()> {
    if select::pays::<B>(job) {
        select::run(cpu, job, x, out, indices)
    } else if counting::pays::<B>(job) {
        counting::run(cpu, job, x, out, indices)
    } else {
        rows::run(cpu, job, x, out, indices)
    }
}

/// Whether to share each of `rows` rows among the threads, because whole rows would leave some idle.
fn splits_rows(cpu: &Cpu, rows: usize, len: usize) -> bool {
    len >= 4096 && rows < 4 * cpu.threads() && !rows.is_multiple_of(cpu.threads())
}
