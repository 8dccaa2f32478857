//! Kernels that lay data out anew, or make it from nothing. Data moves by its size, whatever its dtype.

mod embed;

use std::iter;

use opsmith_core::layout::row_major;

pub use self::embed::{pad, unpad, unslice};
use crate::{
    driver::copy::{self, Axis, bytes_mut, copy_axes},
    prelude::*,
    views::tile_strides,
};

/// Joins `x` along an axis that they have.
pub fn concat<T: Element>(cpu: &Cpu, x: &[View<T>], axis: i64, out: Out<T>) -> Result<()> {
    join(cpu, x.len(), &|i| x[i].erase(), axis, out.erase())
}

/// Joins `x` along a new axis.
pub fn stack<T: Element>(cpu: &Cpu, x: &[View<T>], axis: i64, out: Out<T>) -> Result<()> {
    concat(cpu, x, axis, out)
}

/// Both ways of joining put the pieces' axes from `axis` on side by side, for each index of the axes before it.
fn join<'a>(
    cpu: &Cpu,
    count: usize,
    piece: &(dyn Fn(usize) -> AnyView<'a> + Sync),
    axis: i64,
    out: AnyOut,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (shape, size) = (out.shape(), out.dtype().size());
    let (axis, out) = (resolve_axis("axis", axis, shape.len())?, bytes_mut(out));
    let width = |piece: AnyView| piece.shape()[axis..].iter().product::<usize>() * size;
    let rows = |i: usize| {
        let piece = piece(i);
        (width(piece), piece.as_bytes())
    };
    copy::join_rows(cpu, count, &rows, shape[..axis].iter().product(), out)?;
    let mut start = 0;
    for piece in (0..count).map(piece) {
        if !piece.is_contiguous() {
            let (from, mut to) = (piece.strides(), row_major(piece.shape()));
            to[..axis].copy_from_slice(&row_major(shape)[..axis]);
            copy_axes(cpu, piece, 0, &mut out[start..], &mut copy::axes(piece.shape(), &from, &to))?;
        }
        start += width(piece);
    }
    Ok(())
}

/// Copies consecutive pieces of `x` along `axis`: the adjoint of [`concat()`].
pub fn split_like<T: Element>(cpu: &Cpu, x: View<T>, axis: i64, out: &mut [Out<T>]) -> Result<()> {
    let axis = resolve_axis("axis", axis, x.rank())?;
    let mut placement = Placement::new(x.strides());
    for piece in out.iter_mut() {
        copy(cpu, x.place(piece.shape(), &placement)?, piece.reborrow().erase())?;
        let length = placement.strides[axis].wrapping_mul(piece.shape()[axis] as isize);
        placement.offset = placement.offset.wrapping_add(length);
    }
    Ok(())
}

/// Repeats `x` along each axis.
pub fn tile<T: Element>(cpu: &Cpu, x: View<T>, _repeat_times: &[i64], out: Out<T>) -> Result<()> {
    lay_tiles(cpu, x.erase(), 0, out.erase())
}

/// Undoes [`split_tiles`](crate::views::split_tiles).
pub fn join_tiles<T: Element>(cpu: &Cpu, x: View<T>, out: Out<T>) -> Result<()> {
    lay_tiles(cpu, x.erase(), out.shape().len(), out.erase())
}

/// Fills `out` with tiles. The first `across` axes of `x` choose a tile; without any, each tile is `x`.
fn lay_tiles(cpu: &Cpu, x: AnyView, across: usize, out: AnyOut) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (shape, tile, from, to) = (out.shape(), &x.shape()[across..], x.strides(), row_major(out.shape()));
    let sides = iter::repeat_n(&1, shape.len() - tile.len()).chain(tile);
    let extents = shape.iter().zip(sides).map(|(extent, side)| extent / side).chain(tile.iter().copied());
    let from = iter::repeat_n(&0, shape.len() - across).chain(&from);
    let mut axes =
        extents.zip(from).zip(tile_strides(&to, tile)).map(|((extent, &from), to)| Axis { extent, from, to });
    copy_axes(cpu, x, 0, bytes_mut(out), &mut axes)
}

/// Keeps the elements of each matrix on and below `diagonal`.
pub fn tril<T: Element>(cpu: &Cpu, x: View<T>, diagonal: i64, out: Out<T>) -> Result<()> {
    triangle(cpu, x.erase(), diagonal.saturating_add(1), true, out.erase())
}

/// Keeps the elements of each matrix on and above `diagonal`.
pub fn triu<T: Element>(cpu: &Cpu, x: View<T>, diagonal: i64, out: Out<T>) -> Result<()> {
    triangle(cpu, x.erase(), diagonal, false, out.erase())
}

/// Cuts row `i` before column `i + first_cut`, and keeps one side.
fn triangle(cpu: &Cpu, x: AnyView, first_cut: i64, keeps_left: bool, mut out: AnyOut) -> Result<()> {
    let (&[.., height, width], false) = (x.shape(), x.is_empty()) else { return Ok(()) };
    let (size, source) = (x.dtype().size(), x.as_bytes());
    if source.is_none() {
        copy(cpu, x, out.reborrow())?;
    }
    let row_bytes = width * size;
    // Short rows are copied in bands, which saves a call for each.
    let band = (4096 / row_bytes).max(1);
    cpu.for_rows(x.len() / width, row_bytes / 4 + 16, bytes_mut(out), |rows, out| {
        let mut numbers = (rows.start % height..height).chain((0..height).cycle());
        for (first, out) in rows.step_by(band).zip(out.chunks_mut(band * row_bytes)) {
            let source = source.map(|source| &source[first * row_bytes..][..out.len()]);
            if let Some(source) = source.filter(|_| band > 1) {
                out.copy_from_slice(source);
            }
            for (row, i) in out.chunks_exact_mut(row_bytes).zip(&mut numbers) {
                let cut = first_cut.saturating_add(i as i64).clamp(0, width as i64) as usize * size;
                let (kept, zeroed) = if keeps_left { (0..cut, cut..row_bytes) } else { (cut..row_bytes, 0..cut) };
                if let Some(source) = source.filter(|_| band == 1) {
                    row[kept.clone()].copy_from_slice(&source[kept]);
                }
                row[zeroed].fill(0);
            }
        }
        Ok(())
    })
}

/// The extents of `x`.
pub fn shape<T: Element>(_cpu: &Cpu, x: View<T>, mut out: Out<i64>) -> Result<()> {
    out.iter_mut().zip(x.shape()).for_each(|(out, &extent)| *out = extent as i64);
    Ok(())
}

/// `value` everywhere.
pub fn full<T: Element>(cpu: &Cpu, _shape: &[i64], value: Scalar, _dtype: DType, mut out: Out<T>) -> Result<()> {
    copy::fill(cpu, value.to().map_err(|error| error.context("`value`"))?, &mut out)
}

/// `start + i * step`, in `i64` if both are whole and otherwise in `f64`, and then rounded once.
pub fn arange<T: Element>(
    cpu: &Cpu,
    start: Scalar,
    _end: Scalar,
    step: Scalar,
    _dtype: DType,
    mut out: Out<T>,
) -> Result<()> {
    const BLOCK: usize = 512;
    let whole = start.to::<i64>().ok().zip(step.to::<i64>().ok());
    let last = |(start, step): (i64, i64)| i128::from(start) + i128::from(step) * (out.len() as i128 - 1);
    let whole = whole.filter(|&terms| T::DTYPE.is_int() || i64::try_from(last(terms)).is_ok());
    // Only AVX-512 has vector casts from `i64`.
    let is_narrow = whole.is_some_and(|terms| i32::try_from(terms.0).is_ok() && i32::try_from(last(terms)).is_ok());
    cpu.for_rows(out.len(), 1, &mut *out, |positions, out| {
        let mut block = cpu.scratch::<i64>(BLOCK.min(out.len()))?;
        for (first, out) in positions.step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
            let block = &mut block[..out.len()];
            match whole {
                Some((start, step)) if is_narrow => convert(cpu, int_steps::<i32>(cpu, start, step, first, block), out),
                Some((start, step)) => convert(cpu, int_steps::<i64>(cpu, start, step, first, block), out),
                None => convert(cpu, float_steps(cpu, start.to_f64(), step.to_f64(), first, block), out),
            }
        }
        Ok(())
    })
}

fn int_steps<'a, I: Int>(cpu: &Cpu, start: i64, step: i64, first: usize, block: &'a mut [i64]) -> &'a [I] {
    let (len, block): (_, &mut [I]) = (block.len(), bytemuck::cast_slice_mut(block));
    let (start, step): (I, I) = (start.wrapping_add(step.wrapping_mul(first as i64)).cast(), step.cast());
    vectorize!(
        cpu,
        block[..len].iter_mut().fold(start, |value, out| {
            *out = value;
            value.plus(step)
        })
    );
    &block[..len]
}

fn float_steps<'a>(cpu: &Cpu, start: f64, step: f64, first: usize, block: &'a mut [i64]) -> &'a [f64] {
    let (block, first): (&mut [f64], _) = (bytemuck::cast_slice_mut(block), first as f64);
    vectorize!(cpu, block.iter_mut().zip(0i32..).for_each(|(out, i)| *out = start + (first + f64::from(i)) * step));
    block
}

#[cfg(test)]
mod tests;
