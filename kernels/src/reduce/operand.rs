//! Puts a reduction's input in memory order, and its results back in the order of the output.

use std::{cmp::Reverse, slice};

use opsmith_core::{layout, match_dtype};
use smallvec::SmallVec;

use super::has;
use crate::prelude::*;

/// A single value that is broadcast along more than this is not written out to form vectors.
const MAX_REPEATED: usize = 1 << 22;

/// Real numbers of a dtype that is known at run time. Bools count as `uint8`.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
}

impl<'a> Memory<'a> {
    /// All that `x` spans, from the lowest address.
    pub fn of(x: AnyView<'a>) -> Result<Self> {
        let bytes = match x.as_bytes() {
            Some(bytes) => bytes,
            None => match_dtype!(x.dtype(), T => bytemuck::cast_slice(x.typed::<T>()?.memory().0)),
        };
        Ok(Self { bytes, dtype: if x.dtype() == DType::Bool { DType::UInt8 } else { x.dtype().real() } })
    }

    /// What is left after `count` elements.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { bytes: &self.bytes[count * self.dtype.size()..], ..self }
    }

    #[inline(always)]
    pub fn elements<T: bytemuck::Pod>(self) -> &'a [T] {
        bytemuck::cast_slice(self.bytes)
    }
}

/// The memory of `out`. If it holds bools, it must be left holding only zeros and ones.
pub(super) fn bytes_of(mut out: AnyOut<'_>) -> &mut [u8] {
    // SAFETY: the output is borrowed exclusively, and nothing reads it as its own dtype meanwhile.
    unsafe { slice::from_raw_parts_mut(out.as_mut_ptr(), out.len() * out.dtype().size()) }
}

/// A row-major copy of `x`.
pub fn pack(cpu: &Cpu, x: AnyView) -> Result<Scratch<u8>> {
    let mut bytes = cpu.plain_scratch::<u8>(x.len() * x.dtype().size())?;
    // SAFETY: scratch memory is aligned for any dtype, this much fits the shape, and `copy` only writes to it.
    copy(cpu, x, unsafe { AnyOut::from_raw(x.dtype(), bytes.as_mut_ptr(), x.shape()) })?;
    Ok(bytes)
}

/// One axis of a [`Memory`].
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub extent: usize,
    pub stride: usize,
    pub reduced: bool,
}

/// Axes from the outermost to the innermost, whose stride is 1. There is at least one.
#[derive(Default)]
pub struct Axes(pub SmallVec<[Axis; 6]>);

impl Axes {
    /// Adds an axis inside the others, or widens the innermost by it.
    #[inline]
    pub fn push(&mut self, axis: Axis) {
        match self.0.last_mut() {
            _ if axis.extent == 1 => {}
            Some(last) if last.reduced == axis.reduced && last.stride == axis.stride * axis.extent => {
                *last = Axis { extent: last.extent * axis.extent, ..axis };
            }
            _ => self.0.push(axis),
        }
    }

    /// Ends the list, with an axis of one element if none has a stride of 1.
    #[inline]
    fn close(&mut self) {
        if self.0.last().is_none_or(|last| last.stride != 1) {
            self.0.push(Axis { extent: 1, stride: 1, reduced: false });
        }
    }

    /// The axes of row-major memory, given each one's extent and whether it is reduced.
    #[inline]
    pub fn dense(axes: impl Iterator<Item = (usize, bool)>) -> Self {
        let mut dense = Self::default();
        axes.for_each(|(extent, reduced)| dense.push(Axis { extent, stride: 0, reduced }));
        let mut step = 1;
        for axis in dense.0.iter_mut().rev() {
            (axis.stride, step) = (step, step * axis.extent);
        }
        dense.close();
        dense
    }
}

/// The input of a reduction, which must not be empty. A complex one gains an axis for its two parts.
pub struct Operand<'a> {
    pub memory: Memory<'a>,
    pub axes: Axes,
    /// The output as a view of results that are in memory order, unless that is its own order.
    reorder: Option<(Extents, Placement)>,
}

impl<'a> Operand<'a> {
    /// Reads `x` where it is if some axis has a stride of 1, and otherwise from a copy that is kept in `packed`.
    #[inline]
    pub fn new(cpu: &Cpu, x: AnyView<'a>, reduced: u64, packed: &'a mut Option<Scratch<u8>>) -> Result<Self> {
        if !x.is_contiguous() {
            return Self::strided(cpu, x, reduced, packed);
        }
        let axes = x.shape().iter().enumerate().map(|(axis, &extent)| (extent, has(reduced, axis)));
        Ok(Self { memory: Memory::of(x)?, axes: Axes::dense(axes.chain([(parts(x), false)])), reorder: None })
    }

    fn strided(cpu: &Cpu, x: AnyView<'a>, reduced: u64, packed: &'a mut Option<Scratch<u8>>) -> Result<Self> {
        let (shape, mut strides, mut memory) = (x.shape(), x.strides(), Memory::of(x)?);
        let mut order: Extents = (0..x.rank()).filter(|&axis| shape[axis] != 1).collect();
        order.sort_unstable_by_key(|&axis| (Reverse(strides[axis].unsigned_abs().wrapping_sub(1)), axis));

        if let Some(&innermost) = order.last()
            && strides[innermost].unsigned_abs() != 1
        {
            let is_stored = |&axis: &usize| strides[axis] != 0 || axis == innermost && shape[axis] <= MAX_REPEATED;
            let stored: Extents = order.iter().copied().filter(is_stored).collect();
            let (extents, placement) = super::permuted(shape, &strides, &stored);
            memory.bytes = packed.insert(pack(cpu, x.place(&extents, &placement)?)?);
            stored.iter().zip(layout::row_major(&extents)).for_each(|(&axis, stride)| strides[axis] = stride);
        }

        let mut axes = Axes::default();
        for &axis in &order {
            let stride = strides[axis].unsigned_abs() * parts(x);
            axes.push(Axis { extent: shape[axis], stride, reduced: has(reduced, axis) });
        }
        axes.push(Axis { extent: parts(x), stride: 1, reduced: false });
        axes.close();

        let mut extents = Extents::from_elem(1, x.rank());
        let (mut placement, mut step) = (Placement::new(Strides::from_elem(0, x.rank())), 1);
        for &axis in order.iter().rev().filter(|&&axis| !has(reduced, axis)) {
            let backwards = strides[axis] < 0;
            extents[axis] = shape[axis];
            placement.strides[axis] = if backwards { -step } else { step };
            placement.offset += if backwards { step * (shape[axis] as isize - 1) } else { 0 };
            step *= shape[axis] as isize;
        }
        let in_order = layout::is_row_major(&extents, &placement.strides);
        Ok(Self { memory, axes, reorder: (!in_order).then_some((extents, placement)) })
    }

    /// Has `fill` write every result as `dtype` and in memory order, and brings them to `out`.
    #[inline]
    pub(super) fn deliver(
        &self,
        cpu: &Cpu,
        dtype: DType,
        out: AnyOut,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.reorder.is_none() && dtype == out.dtype() {
            return fill(bytes_of(out));
        }
        let mut bytes = cpu.plain_scratch::<u8>(out.len().saturating_mul(dtype.size()))?;
        fill(&mut bytes)?;
        // SAFETY: scratch memory is aligned for any dtype, and now holds this many valid elements.
        let results = unsafe { AnyView::from_raw_row_major(dtype, bytes.as_ptr(), out.shape()) };
        match &self.reorder {
            Some((extents, placement)) => copy(cpu, results.place(extents, placement)?, out),
            None => copy(cpu, results, out),
        }
    }
}

/// The number of real numbers in an element.
#[inline]
fn parts(x: AnyView) -> usize {
    1 + usize::from(x.dtype().is_complex())
}
