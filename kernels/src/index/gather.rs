//! Kernels that read at indices.

use opsmith_core::layout::{Offsets, merge_axes, row_major};

use super::{Bounds, Lanes, padding_row, unsigned};
use crate::{
    driver::copy::{self, bytes_mut, copy_axes, match_size, pick_elements},
    prelude::*,
};

/// The slices of `x` at `index` along `axis`.
pub fn index_select<T: Element>(cpu: &Cpu, x: View<T>, index: AnyView, axis: i64, out: Out<T>) -> Result<()> {
    let axis = resolve_axis("axis", axis, x.rank())?;
    let positions = Bounds::signed("index", around_axis(x.shape(), axis).1).positions(cpu, index)?;
    select(cpu, x.erase(), axis, &positions, bytes_mut(out.erase()))
}

/// The row of `weight` for each of `x`.
pub fn embedding<T: Element>(
    cpu: &Cpu,
    x: AnyView,
    weight: View<T>,
    _padding_idx: Option<i64>,
    _sparse: bool,
    out: Out<T>,
) -> Result<()> {
    unpadded_embedding(cpu, x, weight, None, out)
}

/// [`embedding`] with zeros for the row `padding_idx`: the adjoint of [`embedding_grad`](super::embedding_grad).
pub fn unpadded_embedding<T: Element>(
    cpu: &Cpu,
    x: AnyView,
    weight: View<T>,
    padding_idx: Option<i64>,
    out: Out<T>,
) -> Result<()> {
    let (rows, width, _) = around_axis(weight.shape(), 1);
    let (positions, out) = (Bounds::unsigned("x", rows).positions(cpu, x)?, bytes_mut(out.erase()));
    select(cpu, weight.erase(), 0, &positions, out)?;
    if let Some(padding) = padding_row(padding_idx, rows)?.filter(|_| width > 0) {
        let rows = out.chunks_exact_mut(width * size_of::<T>()).zip(&*positions);
        rows.filter(|&(_, &position)| position == padding).for_each(|(row, _)| row.fill(0));
    }
    Ok(())
}

fn select(cpu: &Cpu, x: AnyView, axis: usize, positions: &[usize], out: &mut [u8]) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (_, extent, inner) = around_axis(x.shape(), axis);
    let width = inner * x.dtype().size();
    if let Some(bytes) = x.as_bytes() {
        return copy::gather_rows(cpu, bytes, extent, width, positions, out);
    }
    // Copying one slice costs about as much as packing this many bytes.
    const SLICE_COST: usize = 2048;
    let all_bytes = x.len() * x.dtype().size();
    if all_bytes / 4 <= out.len().saturating_add(positions.len().saturating_mul(SLICE_COST / 4)) {
        let mut all = cpu.plain_scratch::<u8>(all_bytes)?;
        let (from, to) = (x.strides(), row_major(x.shape()));
        copy_axes(cpu, x, 0, &mut all, &mut copy::axes(x.shape(), &from, &to))?;
        return copy::gather_rows(cpu, &all, extent, width, positions, out);
    }
    let (mut shape, from) = (Extents::from_slice(x.shape()), x.strides());
    shape[axis] = positions.len();
    let to = row_major(&shape);
    shape[axis] = 1;
    positions.iter().enumerate().try_for_each(|(i, &position)| {
        copy_axes(cpu, x, position as isize * from[axis], &mut out[i * width..], &mut copy::axes(&shape, &from, &to))
    })
}

/// For each of `indices`, the element of `x` at that index along `axis` and at the same place along the other axes.
pub fn take_along_axis<T: Element>(cpu: &Cpu, x: View<T>, indices: AnyView, axis: i64, out: Out<T>) -> Result<()> {
    take(cpu, x.erase(), indices, axis, bytes_mut(out.erase()))
}

fn take(cpu: &Cpu, x: AnyView, indices: AnyView, axis: i64, out: &mut [u8]) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let axis = resolve_axis("axis", axis, x.rank())?;
    let bounds = Bounds::signed("indices", around_axis(x.shape(), axis).1);
    let ((outer, count, inner), size) = (around_axis(indices.shape(), axis), x.dtype().size());
    if let Some(x) = x.as_bytes().filter(|x| x.len() == outer * bounds.extent * inner * size) {
        let lanes = Lanes { bounds, outer, count, inner, indices: &[], shared: false };
        if lanes.pays_to_cut() {
            let lanes = Lanes { indices: &packed(cpu, indices)?, ..lanes };
            return match_size!(size, N => lanes.take::<[u8; N]>(cpu, x.as_chunks().0, out.as_chunks_mut().0));
        }
    }
    let (mut shape, mut strides) = (Extents::from_slice(indices.shape()), [x.strides()]);
    let along = strides[0].get_mut(axis).map_or(0, std::mem::take);
    merge_axes(&mut shape, &mut strides);
    let ((memory, first), indices) = (copy::memory(x), packed::<i64>(cpu, indices)?);
    let (last, [strides]) = (shape.len() - 1, &strides);
    let (width, across) = (shape[last], strides[last]);
    cpu.for_rows(indices.len(), 3, out, |range, out| {
        let mut rows = Offsets::new(&shape[..last], &strides[..last], range.start / width..range.end.div_ceil(width));
        let (column, indices) = (range.start % width, &indices[range]);
        let walk = Walk { bounds, first, along, across, width, column };
        match_size!(size, N => walk.take::<N>(memory.as_chunks().0, &mut rows, indices, out.as_chunks_mut().0))
    })
}

/// Where in memory the rows of the indices point.
#[derive(Clone, Copy)]
struct Walk {
    bounds: Bounds,
    first: usize,
    /// The stride of the indexed axis.
    along: isize,
    /// The stride between the neighbours in a row.
    across: isize,
    width: usize,
    /// Where the first row starts.
    column: usize,
}

impl Walk {
    fn take<const N: usize>(
        self,
        memory: &[[u8; N]],
        rows: &mut Offsets,
        mut indices: &[i64],
        mut out: &mut [[u8; N]],
    ) -> Result<()> {
        let Self { bounds, along, across, mut column, .. } = self;
        for row in rows {
            let len = indices.len().min(self.width - column);
            let start = self.first.wrapping_add_signed(row.wrapping_add(across.wrapping_mul(column as isize)));
            let (own, targets);
            ((own, indices), (targets, out), column) = (indices.split_at(len), out.split_at_mut(len), 0);
            if (along, across) == (1, 0) && bounds.extent > 0 {
                let lane = &memory[start..][..bounds.extent];
                let done = pick_elements(lane, own, unsigned, targets);
                for (target, &index) in targets[done..].iter_mut().zip(&own[done..]) {
                    *target = lane[bounds.position(index)?];
                }
                continue;
            }
            for (i, (target, &index)) in targets.iter_mut().zip(own).enumerate() {
                let position = bounds.position(index)?;
                *target = memory[start.wrapping_add_signed(i as isize * across + position as isize * along)];
            }
        }
        Ok(())
    }
}

/// A row for each of `x`, with 1 at that index and 0 elsewhere.
pub fn one_hot<T: Element>(cpu: &Cpu, x: AnyView, _num_classes: i64, mut out: Out<T>) -> Result<()> {
    let classes = out.shape().last().copied().unwrap_or(0);
    let positions = Bounds::unsigned("x", classes).positions(cpu, x)?;
    cpu.for_rows(positions.len(), classes / 2 + 2, &mut *out, |rows, out| {
        let band = (4096 / classes).max(1);
        for (out, positions) in out.chunks_mut(band * classes).zip(positions[rows].chunks(band)) {
            out.fill(T::zeroed());
            out.chunks_exact_mut(classes).zip(positions).for_each(|(row, &position)| row[position] = 1i64.cast());
        }
        Ok(())
    })
}
