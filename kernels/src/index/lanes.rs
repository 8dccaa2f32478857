//! Reads and writes single elements at indices along the middle one of three axes.

use std::{cell::Cell, ops::Range};

use super::{Bounds, unsigned};
use crate::{
    driver::{
        copy::{self, match_size},
        prefetch::{Cache, prefetch},
    },
    prelude::*,
};

/// The number of columns in a strip.
const STRIP: usize = 64;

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
    pub(super) fn new(cpu: &Cpu, source: Option<AnyView<'a>>, out: AnyOut) -> Result<Self> {
        let Some(source) = source else { return Ok(Self::Ready) };
        match (source.as_bytes(), copy::memory(source).0) {
            (Some(bytes), _) if source.dtype() == out.dtype() => Ok(Self::CopyOf(bytes)),
            (_, memory) if memory.len() <= 16 && memory.iter().all(|&byte| byte == 0) => Ok(Self::Zeros),
            _ => copy(cpu, source, out).map(|()| Self::Ready),
        }
    }

    /// Writes `part`, which is `offset` bytes into the output.
    #[inline]
    pub(super) fn write(self, offset: usize, part: &mut [u8]) {
        match self {
            Self::Ready => {}
            Self::Zeros => part.fill(0),
            Self::CopyOf(bytes) => part.copy_from_slice(&bytes[offset..][..part.len()]),
        }
    }
}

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
    pub(super) fn add<T: Element<Wide: Number>>(
        self,
        cpu: &Cpu,
        InOut { source, out }: InOut<T>,
        values: View<T>,
    ) -> Result<()> {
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
        let slab = bounds.extent * inner;
        if !self.pays_to_cut() {
            return self.update_slabs(cpu, start, bytemuck::cast_slice_mut(out), &|number, slab| {
                let (slab, values): (&mut [E], _) =
                    (bytemuck::cast_slice_mut(slab), &values[number * count * inner..][..count * inner]);
                let indices = if self.shared { self.indices } else { &self.indices[number * count * inner..] };
                if inner == 1 {
                    return visit(bounds, &indices[..count], values, |at, _, &value| {
                        slab.get_mut(at).map(|old| *old = combine(*old, value))
                    });
                }
                for (row, values) in values.chunks_exact(inner).enumerate() {
                    for (column, &value) in values.iter().enumerate() {
                        let index = indices[if self.shared { row } else { row * inner + column }];
                        let target = &mut slab[bounds.position(index)? * inner + column];
                        *target = combine(*target, value);
                    }
                }
                Ok(())
            });
        }
        let out = SharedSlice::new(out);
        self.for_strips(cpu, size_of::<E>(), &|number, columns, strip| {
            let (strip, width) = (bytemuck::cast_slice_mut::<u8, E>(strip).as_chunks_mut::<STRIP>().0, columns.len());
            let first = |row: usize| number * slab + row * inner + columns.start;
            // SAFETY: this task has these columns of the slab, and holds one row of them at a time.
            let own = |row: usize| unsafe { out.part(first(row)..first(row) + width) };
            for (row, copy) in strip.iter_mut().enumerate() {
                match start {
                    Start::Ready => copy[..width].copy_from_slice(own(row)),
                    _ => start.write(first(row) * size_of::<E>(), bytemuck::cast_slice_mut(&mut copy[..width])),
                }
            }
            for first in (number * count..(number + 1) * count).map(|row| row * inner + columns.start) {
                prefetch_row(self.indices.as_ptr(), first, inner);
                prefetch_row(values.as_ptr(), first, inner);
                visit(
                    bounds,
                    &self.indices[first..first + width],
                    &values[first..first + width],
                    |at, column, &value| {
                        strip.get_mut(at).map(|row| row[column % STRIP] = combine(row[column % STRIP], value))
                    },
                )?;
            }
            strip.iter().enumerate().for_each(|(row, copy)| own(row).copy_from_slice(&copy[..width]));
            Ok(())
        })
    }

    /// Reads `x` where [`assign`](Self::assign) would write, a strip at a time.
    pub(super) fn take<E: bytemuck::Pod + Send + Sync>(self, cpu: &Cpu, x: &[E], out: &mut [E]) -> Result<()> {
        let (Self { bounds, count, inner, .. }, out) = (self, SharedSlice::new(out));
        self.for_strips(cpu, size_of::<E>(), &|number, columns, strip| {
            let (strip, width) = (bytemuck::cast_slice_mut::<u8, E>(strip).as_chunks_mut::<STRIP>().0, columns.len());
            for (copy, row) in strip.iter_mut().zip(x[number * bounds.extent * inner..].chunks(inner)) {
                prefetch_row(row.as_ptr(), columns.start, inner);
                copy[..width].copy_from_slice(&row[columns.clone()]);
            }
            for first in (number * count..(number + 1) * count).map(|row| row * inner + columns.start) {
                prefetch_row(self.indices.as_ptr(), first, inner);
                prefetch_row(out.as_mut_ptr(), first, inner);
                // SAFETY: this task has these columns of the slab.
                let targets = Cell::from_mut(unsafe { out.part(first..first + width) }).as_slice_of_cells();
                visit(bounds, &self.indices[first..first + width], targets, |at, column, target| {
                    strip.get(at).map(|row| target.set(row[column % STRIP]))
                })?;
            }
            Ok(())
        })
    }

    /// Whether to work on a packed copy of each strip of columns, which stays in the cache where a slab would not.
    pub(super) fn pays_to_cut(self) -> bool {
        !self.shared && self.inner > STRIP && self.bounds.extent >= 64 && self.count >= self.bounds.extent / 4
    }

    /// Calls `task` with a slab's number, some columns, and room for a copy of those, whose elements have `size` bytes.
    fn for_strips(self, cpu: &Cpu, size: usize, task: &StripTask) -> Result<()> {
        let (extent, strips) = (self.bounds.extent, self.inner.div_ceil(STRIP));
        cpu.for_each(self.outer * strips, (extent + 4 * self.count) * STRIP, |mut units| {
            let mut strip = cpu.plain_scratch::<u8>(extent * STRIP * size)?;
            units.try_for_each(|unit| {
                let first = unit % strips * STRIP;
                let columns = first..self.inner.min(first + STRIP);
                task(unit / strips, columns, &mut strip)
            })
        })
    }

    /// Starts each slab of `out`, and then calls `task` with its number and its bytes.
    fn update_slabs(self, cpu: &Cpu, mut start: Start, out: &mut [u8], task: &SlabTask) -> Result<()> {
        const BAND_BYTES: usize = 16 << 10;
        let slab = out.len() / self.outer;
        if slab == 0 {
            return task(0, out);
        }
        if slab > 16 * BAND_BYTES {
            // There may be fewer slabs than threads.
            cpu.for_rows(out.len(), 1, &mut *out, |bytes, part| {
                start.write(bytes.start, part);
                Ok(())
            })?;
            start = Start::Ready;
        }
        let band = (BAND_BYTES / slab).max(1);
        cpu.for_rows(self.outer, slab / 4 + 4 * self.count * self.inner, out, |numbers, out| {
            numbers.step_by(band).zip(out.chunks_mut(band * slab)).try_for_each(|(first, slabs)| {
                start.write(first * slab, slabs);
                (first..).zip(slabs.chunks_exact_mut(slab)).try_for_each(|(number, slab)| task(number, slab))
            })
        })
    }
}

type SlabTask<'a> = dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a;
type StripTask<'a> = dyn Fn(usize, Range<usize>, &mut [u8]) -> Result<()> + Sync + 'a;

/// Calls `f` with the position of each of `indices`, its number and its item. `f` must give `None` for a position that
/// is out of range, which saves a check for as long as no index is negative.
#[inline(always)]
fn visit<V>(
    bounds: Bounds,
    indices: &[i64],
    items: &[V],
    mut f: impl FnMut(usize, usize, &V) -> Option<()>,
) -> Result<()> {
    let mut done = 0;
    'unrolled: for (indices, items) in indices.as_chunks::<8>().0.iter().zip(items.as_chunks::<8>().0) {
        for (i, (&index, item)) in indices.iter().zip(items).enumerate() {
            if f(unsigned(index), done + i, item).is_none() {
                done += i;
                break 'unrolled;
            }
        }
        done += 8;
    }
    for (number, (&index, item)) in indices.iter().zip(items).enumerate().skip(done) {
        f(bounds.position(index)?, number, item);
    }
    Ok(())
}

/// Starts to load a strip's row a few rows after the one at `first`. The processor does not follow such long strides.
#[inline(always)]
fn prefetch_row<E>(elements: *const E, first: usize, stride: usize) {
    prefetch(elements.wrapping_add(first + 4 * stride), STRIP, Cache::First);
}
