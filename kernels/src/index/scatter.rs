//! Kernels that write at indices. One thread writes each element, in the order of the indices.

use std::ops::Range;

use opsmith_core::layout::row_major;

use super::{Bounds, padding_row};
use crate::{
    driver::copy::{self, bytes_mut, copy_axes, match_size},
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

/// What an output holds before the values arrive. Each part is written just before its values, while it is cached.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// It holds its values already.
    Ready,
    Zeros,
    CopyOf(&'a [u8]),
}

impl<'a> Start<'a> {
    /// The start for an in-place input. One of an odd layout or another dtype is copied to `out` now.
    fn new(cpu: &Cpu, source: Option<AnyView<'a>>, out: AnyOut) -> Result<Self> {
        let Some(source) = source else { return Ok(Self::Ready) };
        match (source.as_bytes(), copy::memory(source).0) {
            (Some(bytes), _) if source.dtype() == out.dtype() => Ok(Self::CopyOf(bytes)),
            (_, memory) if memory.len() <= 16 && memory.iter().all(|&byte| byte == 0) => Ok(Self::Zeros),
            _ => copy(cpu, source, out).map(|()| Self::Ready),
        }
    }

    /// Writes `part`, which is `offset` bytes into the output.
    #[inline]
    fn write(self, offset: usize, part: &mut [u8]) {
        match self {
            Self::Ready => {}
            Self::Zeros => part.fill(0),
            Self::CopyOf(bytes) => part.copy_from_slice(&bytes[offset..][..part.len()]),
        }
    }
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

/// Values of shape `[outer, count, inner]` for an output of shape `[outer, extent, inner]`. None of the first three is 0.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<'a> {
    pub bounds: Bounds,
    pub outer: usize,
    pub count: usize,
    pub inner: usize,
    pub indices: &'a [i64],
    /// Whether all lanes share `count` indices. Otherwise each value has its own.
    pub shared: bool,
}

impl Lanes<'_> {
    /// Replaces elements of `out` with `values`, of the same dtype.
    pub fn assign(self, cpu: &Cpu, start: Start, values: &[u8], out: &mut [u8]) -> Result<()> {
        match_size!(values.len() / (self.outer * self.count * self.inner), N => {
            self.update::<[u8; N]>(cpu, start, values.as_chunks().0, out.as_chunks_mut().0, |_, value| value)
        })
    }

    /// Adds `values`, with one rounding for half types.
    fn add<T: Element<Wide: Number>>(self, cpu: &Cpu, InOut { source, out }: InOut<T>, values: View<T>) -> Result<()> {
        let (source, values) = (source.map(View::erase), &packed(cpu, values)?);
        if !T::DTYPE.is_half() {
            return self.add_wide::<T::Wide>(cpu, source, values, out.erase().typed()?);
        }
        let (shape, out) = (out.shape(), out.erase());
        let mut wide = cpu.scratch(out.len())?;
        self.add_wide(cpu, source.or(Some(out.as_view())), values, Out::new(&mut wide, shape)?)?;
        copy(cpu, View::new(&wide, shape)?.erase(), out)
    }

    fn add_wide<T: Number>(self, cpu: &Cpu, source: Option<AnyView>, values: &[T], mut out: Out<T>) -> Result<()> {
        let start = Start::new(cpu, source, out.reborrow().erase())?;
        self.update(cpu, start, values, &mut out, T::plus)
    }

    fn update<E: bytemuck::Pod + Send + Sync>(
        self,
        cpu: &Cpu,
        start: Start,
        values: &[E],
        out: &mut [E],
        combine: impl Fn(E, E) -> E + Sync,
    ) -> Result<()> {
        let Self { bounds, count, inner, .. } = self;
        let (slab, out) = (bounds.extent * inner, SharedSlice::new(out));
        let prepare = |part: Range<usize>| {
            // SAFETY: `schedule` gives each part of the output to one task.
            start.write(part.start * size_of::<E>(), bytemuck::cast_slice_mut(unsafe { out.part(part) }))
        };
        self.schedule(cpu, &prepare, &|slabs, columns| {
            for number in slabs {
                let values = &values[number * count * inner..][..count * inner];
                let indices = if self.shared { self.indices } else { &self.indices[number * count * inner..] };
                if inner == 1 {
                    // SAFETY: this task has the slab.
                    let lane = unsafe { out.part(number * slab..number * slab + bounds.extent) };
                    for (&index, &value) in indices.iter().zip(values) {
                        let target = &mut lane[bounds.position(index)?];
                        *target = combine(*target, value);
                    }
                    continue;
                }
                for (row, values) in values.chunks_exact(inner).enumerate() {
                    for (column, &value) in columns.clone().zip(&values[columns.clone()]) {
                        let index = indices[if self.shared { row } else { row * inner + column }];
                        let at = number * slab + bounds.position(index)? * inner + column;
                        // SAFETY: this task has the column of the slab.
                        let target = unsafe { &mut out.part(at..at + 1)[0] };
                        *target = combine(*target, value);
                    }
                }
            }
            Ok(())
        })
    }

    /// Has each part of the output prepared, and then has `task` update ranges of its slabs and their columns.
    fn schedule(
        self,
        cpu: &Cpu,
        prepare: &(dyn Fn(Range<usize>) + Sync),
        task: &(dyn Fn(Range<usize>, Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        const BAND: usize = 4096;
        const STRIP: usize = 64;
        let Self { bounds, outer, count, inner, .. } = self;
        let (slab, strips) = (bounds.extent * inner, inner.div_ceil(STRIP));
        if slab <= BAND || (strips == 1 && outer > 1) {
            let band = (BAND / slab.max(1)).max(1);
            return cpu.for_each(outer, slab + 4 * count * inner, |slabs| {
                slabs.clone().step_by(band).try_for_each(|first| {
                    let slabs = first..slabs.end.min(first + band);
                    prepare(slabs.start * slab..slabs.end * slab);
                    task(slabs, 0..inner)
                })
            });
        }
        cpu.for_each(outer * slab, 1, |part| {
            prepare(part);
            Ok(())
        })?;
        cpu.for_each(outer * strips, 4 * count * inner.min(STRIP), |mut units| {
            units.try_for_each(|unit| {
                let (number, column) = (unit / strips, unit % strips * STRIP);
                task(number..number + 1, column..inner.min(column + STRIP))
            })
        })
    }
}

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
