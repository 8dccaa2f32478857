//! Kernels that lay data out anew, or make it from nothing. Data moves as ints of its size, whatever its dtype.

use opsmith::{
    kernels::views,
    runtime::{
        bail,
        layout::{Geometry, Placement},
        match_dtype,
    },
};

use super::prelude::*;

pub fn concat(on: On, pieces: &[Tensor], axis: i64, out: Tensor) -> Result<()> {
    let (stream, out) = (Stream::of(on)?, View::from(out));
    let (axis, mut start) = (resolve_axis("axis", axis, out.shape.len())?, 0);
    for &piece in pieces {
        stream.copy(&piece.into(), &out.narrowed(axis, start, piece.shape()[axis]))?;
        start += piece.shape()[axis];
    }
    Ok(())
}

pub fn stack(on: On, pieces: &[Tensor], axis: i64, out: Tensor) -> Result<()> {
    let (stream, out) = (Stream::of(on)?, View::from(out));
    let axis = resolve_axis("axis", axis, out.shape.len())?;
    let others: Extents = (0..out.shape.len()).filter(|&other| other != axis).collect();
    let slot = |number| out.narrowed(axis, number, 1).permuted(&others);
    pieces.iter().enumerate().try_for_each(|(number, &piece)| stream.copy(&piece.into(), &slot(number)))
}

pub fn split_like(on: On, x: Tensor, axis: i64, pieces: &[Tensor]) -> Result<()> {
    let (stream, x) = (Stream::of(on)?, View::from(x));
    let (axis, mut start) = (resolve_axis("axis", axis, x.shape.len())?, 0);
    for &piece in pieces {
        stream.copy(&x.narrowed(axis, start, piece.shape()[axis]), &piece.into())?;
        start += piece.shape()[axis];
    }
    Ok(())
}

pub fn tile(on: On, x: Tensor, _repeat_times: &[i64], out: Tensor) -> Result<()> {
    let rank = out.shape().len();
    lay_tiles(on, &View::from(x).raised(rank).raised(2 * rank), out)
}

pub fn join_tiles(on: On, x: Tensor, out: Tensor) -> Result<()> {
    let (x, rank) = (View::from(x), out.shape().len());
    let places: Extents = (0..rank).chain(3 * rank - x.shape.len()..2 * rank).collect();
    lay_tiles(on, &x.spread(&places, 2 * rank), out)
}

/// The first half of the axes of `tiles` choose a tile, and the second half an element of it.
fn lay_tiles(on: On, tiles: &View, out: Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let rank = out.shape().len();
    let sides = out.shape().iter().zip(&tiles.shape[rank..]);
    let shape: Extents = sides.flat_map(|(&extent, &side)| [extent / side, side]).collect();
    let order: Extents = (0..rank).flat_map(|axis| [axis, rank + axis]).collect();
    Stream::of(on)?.copy(&tiles.permuted(&order), &View::from(out).reshaped(&shape))
}

/// `value` as `dtype`, in the ints of [`View::bits`].
fn bits_of(value: Scalar, dtype: DType) -> Result<i64> {
    let bytes = match_dtype!(dtype, T => {
        let element = [value.to::<T>().map_err(|error| error.context("`value`"))?];
        opsmith::runtime::View::new(&element, &[])?.erase().as_bytes().unwrap_or_default().to_vec()
    });
    Ok(match bytes[..] {
        [byte] => byte.into(),
        [a, b] => i16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
        ref long if let Ok(long) = long.try_into() => i64::from_ne_bytes(long),
        _ => bail!(Declined, "the GPU's kernels do not move {dtype}"),
    })
}

pub fn full(on: On, _shape: &[i64], value: Scalar, dtype: DType, out: Tensor) -> Result<()> {
    Stream::of(on)?.fill(&View::from(out).bits(), bits_of(value, dtype)?)
}

/// In ints. The CPU counts by a fraction in float64, which the device may lack.
pub fn arange(on: On, start: Scalar, _end: Scalar, step: Scalar, _dtype: DType, out: Tensor) -> Result<()> {
    let last =
        |(start, step): (i64, i64)| step.checked_mul(out.len() as i64)?.checked_add(start).map(|_| (start, step));
    let Some((start, step)) = start.to().ok().zip(step.to().ok()).and_then(last) else {
        bail!(Declined, "the GPU counts only in whole steps")
    };
    Stream::of(on)?.map(out.shape(), &|f| f.store(out, f.coordinate(0).cast(DType::Int64) * step + start))
}

pub fn pad(on: On, x: Tensor, paddings: &[i64], value: Scalar, out: Tensor) -> Result<()> {
    shift(on, x, paddings.iter().step_by(2).map(|before| before.saturating_neg()).collect(), value, out)
}

pub fn unpad(on: On, x: Tensor, paddings: &[i64], out: Tensor) -> Result<()> {
    shift(on, x, paddings.iter().step_by(2).copied().collect(), Scalar::Int(0), out)
}

/// Each element of `out` is that of `x` at its coordinates plus `shifts`, or `value` if there is none.
fn shift(on: On, x: Tensor, shifts: Vec<i64>, value: Scalar, out: Tensor) -> Result<()> {
    let (value, x, out) = (bits_of(value, x.dtype())?, View::from(x).bits(), View::from(out).bits());
    Stream::of(on)?.map(&out.shape, &|f| {
        let (mut place, mut is_inside) = (f.broadcasting(x.shape.len()), f.constant(true, DType::Bool));
        for (axis, &shift) in
            shifts.iter().enumerate().filter(|&(axis, &shift)| shift != 0 || x.shape[axis] != out.shape[axis])
        {
            let index = f.coordinate(axis) + shift;
            (place[axis], is_inside) = (At::Index(index), is_inside & index.is_within(x.shape[axis]));
        }
        f.store(&out, is_inside.select(f.read(&x, &place), value));
    })
}

pub fn unslice(
    on: On,
    x: Tensor,
    axes: &[i64],
    starts: &[i64],
    ends: &[i64],
    steps: &[i64],
    out: Tensor,
) -> Result<()> {
    let (stream, whole) = (Stream::of(on)?, Geometry { shape: out.shape(), strides: &out.placement().strides });
    stream.fill(&View::from(out).bits(), 0)?;
    let slice: Option<Placement> = views::slice(whole, axes, starts, ends, steps, x.shape())?;
    slice.map_or(Ok(()), |slice| {
        stream.copy(&x.into(), &View::new(View::from(out).memory, x.dtype(), x.shape(), &slice))
    })
}

pub fn tril(on: On, x: Tensor, diagonal: i64, out: Tensor) -> Result<()> {
    triangle(on, x, diagonal.saturating_add(1), true, out)
}

pub fn triu(on: On, x: Tensor, diagonal: i64, out: Tensor) -> Result<()> {
    triangle(on, x, diagonal, false, out)
}

/// Cuts row `i` before column `i + first_cut`, and keeps one side.
fn triangle(on: On, x: Tensor, first_cut: i64, keeps_left: bool, out: Tensor) -> Result<()> {
    let (x, out, first_cut) =
        (View::from(x).bits(), View::from(out).bits(), first_cut.clamp(i32::MIN.into(), i32::MAX.into()));
    Stream::of(on)?.map(&out.shape, &|f| {
        let rank = out.shape.len();
        let is_left = (f.coordinate(rank - 1) - f.coordinate(rank - 2)).below(first_cut);
        f.store(&out, if keeps_left { is_left } else { !is_left }.select(f.load(&x), 0));
    })
}

pub fn shape(on: On, x: Tensor, out: Tensor) -> Result<()> {
    Stream::of(on)?.map(out.shape(), &|f| {
        let (axis, extents) =
            (f.coordinate(0), x.shape().iter().map(|&extent| f.constant(extent as i64, DType::Int64)));
        let chosen = extents.enumerate().map(|(own, extent)| axis.equals(own).select(extent, 0));
        chosen.reduce(|a, b| a | b).into_iter().for_each(|extent| f.store(out, extent));
    })
}
