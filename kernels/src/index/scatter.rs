//! Kernels that write at indices. One thread writes each element, in the order of the indices.

use opsmith_core::layout::row_major;

use super::{Bounds, Lanes, Start, padding_row};
use crate::{
    driver::copy::{self, bytes_mut, copy_axes},
    prelude::*,
};

/// What `put_along_axis` does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduce {
    /// Replaces the element. The last of several values wins.
    Assign,
    /// Adds it to the element.
    Add,
}

/// Writes `values` to `x` at `indices` along `axis`, and at the same place along the other axes.
pub fn put_along_axis<T: Element<Wide: Number> + bytemuck::Pod>(
    cpu: &Cpu,
    x: InOut<T>,
    indices: AnyView,
    values: View<T>,
    axis: i64,
    reduce: Reduce,
) -> Result<()> {
    let axis = resolve_axis("axis", axis, indices.rank())?;
    let (shape, (outer, count, inner)) = (x.out.shape(), around_axis(indices.shape(), axis));
    if indices.is_empty() {
        return filled(cpu, x).map(drop);
    }
    let bounds = Bounds::signed("indices", around_axis(shape, axis).1);
    let lanes = Lanes { bounds, outer, count, inner, indices: &packed(cpu, indices)?, shared: false };
    let put = |InOut { source, mut out }: InOut<T>| match reduce {
        Reduce::Add => lanes.add(cpu, InOut { source, out }, values),
        Reduce::Assign => {
            let start = Start::new(cpu, source.map(View::erase), out.reborrow().erase())?;
            lanes.assign(cpu, start, bytemuck::cast_slice(&packed::<T>(cpu, values)?), bytes_mut(out.erase()))
        }
    };
    if bounds.extent == 0 || outer * bounds.extent * inner == x.out.len() {
        return put(x);
    }
    // The indices cover only a corner of the other axes, which is updated in a copy.
    let (mut out, mut corner) = (filled(cpu, x)?, Extents::from_slice(indices.shape()));
    corner[axis] = bounds.extent;
    let (mut updated, placement) = (cpu.scratch(corner.iter().product())?, Placement::new(row_major(shape)));
    put(InOut { source: Some(View::strided(&out, &corner, &placement)?), out: Out::new(&mut updated, &corner)? })?;
    let (updated, from) = (View::new(&updated, &corner)?.erase(), row_major(&corner));
    copy_axes(cpu, updated, 0, bytemuck::cast_slice_mut(&mut out), &mut copy::axes(&corner, &from, &placement.strides))
}

/// Adds the slices of `values` along `axis` to those of `x` at `index`.
pub fn index_add<T: Element<Wide: Number> + bytemuck::Pod>(
    cpu: &Cpu,
    mut x: InOut<T>,
    index: AnyView,
    values: View<T>,
    axis: i64,
) -> Result<()> {
    let (outer, extent, inner) = around_axis(x.out.shape(), resolve_axis("axis", axis, values.rank())?);
    let bounds = Bounds::signed("index", extent);
    if inner < LONG_ROW && !values.is_empty() {
        let lanes = Lanes { bounds, outer, count: index.len(), inner, indices: &packed(cpu, index)?, shared: true };
        return lanes.add(cpu, x, values);
    }
    let positions = bounds.positions(cpu, index)?;
    let start = Start::new(cpu, x.source.map(View::erase), x.out.reborrow().erase())?;
    add_rows(cpu, start, &positions, None, values, (extent, inner), &mut x.out)
}

/// Sums the rows of `x` at `indices` into zeros, but for the row `padding_idx`: the gradient of an embedding's weight.
pub fn embedding_grad<T: Element<Wide: Number> + bytemuck::Pod>(
    cpu: &Cpu,
    x: View<T>,
    indices: AnyView,
    padding_idx: Option<i64>,
    mut out: Out<T>,
) -> Result<()> {
    let (rows, width, _) = around_axis(out.shape(), 1);
    let positions = Bounds::unsigned("indices", rows).positions(cpu, indices)?;
    add_rows(cpu, Start::Zeros, &positions, padding_row(padding_idx, rows)?, x, (rows, width), &mut out)
}

/// From this many elements on, rows are added as vectors.
const LONG_ROW: usize = 16;

/// Each position but `skipped` with its number, ordered by position and then by number.
fn sorted(cpu: &Cpu, positions: &[usize], extent: usize, skipped: Option<usize>) -> Result<Scratch<[usize; 2]>> {
    let kept = || positions.iter().enumerate().filter(|&(_, &at)| Some(at) != skipped).map(|(i, &at)| [at, i]);
    let mut pairs = cpu.plain_scratch::<[usize; 2]>(kept().count())?;
    if pairs.len() < extent / 32 {
        pairs.iter_mut().zip(kept()).for_each(|(slot, pair)| *slot = pair);
        pairs.sort_unstable();
        return Ok(pairs);
    }
    let mut slots = cpu.plain_scratch::<usize>(extent)?;
    slots.fill(0);
    kept().for_each(|[position, _]| slots[position] += 1);
    slots.iter_mut().fold(0, |before, slot| before + std::mem::replace(slot, before));
    for pair in kept() {
        pairs[slots[pair[0]]] = pair;
        slots[pair[0]] += 1;
    }
    Ok(pairs)
}

/// Adds rows of `width` elements at `positions`, within each run of `extent` rows of `out`.
fn add_rows<T: Element<Wide: Number> + bytemuck::Pod>(
    cpu: &Cpu,
    start: Start,
    positions: &[usize],
    skipped: Option<usize>,
    values: View<T>,
    (extent, width): (usize, usize),
    out: &mut [T],
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (pairs, values, rows) =
        (sorted(cpu, positions, extent, skipped)?, packed::<T>(cpu, values)?, out.len() / width);
    let touched = if matches!(start, Start::Ready) { 0 } else { out.len() };
    cpu.for_rows(rows, (touched + 2 * values.len()).div_ceil(rows), out, |rows, out| {
        let mut buffer = cpu.scratch::<T::Wide>(if T::DTYPE.is_half() { 2 * width } else { 0 })?;
        let (sum_buffer, row_buffer) = buffer.split_at_mut(if T::DTYPE.is_half() { width } else { 0 });
        let mut prepared = 0;
        let mut prepare = |out: &mut [T], end: usize| {
            let part = bytemuck::cast_slice_mut(&mut out[prepared..end]);
            start.write((rows.start * width + std::mem::replace(&mut prepared, end)) * size_of::<T>(), part);
        };
        for slab in rows.start / extent..rows.end.div_ceil(extent) {
            let before = |row: usize| pairs.partition_point(|pair| slab * extent + pair[0] < row);
            for group in pairs[before(rows.start)..before(rows.end)].chunk_by(|a, b| a[0] == b[0]) {
                let first = (slab * extent + group[0][0] - rows.start) * width;
                prepare(out, first + width);
                let target = &mut out[first..first + width];
                if T::DTYPE.is_half() {
                    convert(cpu, target, sum_buffer);
                }
                narrowed(cpu, target, sum_buffer, |sum| {
                    for [_, number] in group {
                        let row = &values[(slab * positions.len() + number) * width..][..width];
                        add_row(cpu, sum, widened(cpu, row, row_buffer));
                    }
                });
            }
        }
        prepare(out, out.len());
        Ok(())
    })
}

fn add_row<T: Number>(cpu: &Cpu, sum: &mut [T], row: &[T]) {
    vectorize!(cpu, sum.iter_mut().zip(row).for_each(|(sum, &value)| *sum = sum.plus(value)));
}
