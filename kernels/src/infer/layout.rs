//! The shapes of ops that lay data out anew.

use std::iter;

use crate::prelude::*;

/// The shape that all of `x` share, but for the axis `free`.
fn common(x: &[&Meta], free: Option<usize>) -> Result<Shape> {
    let [first, rest @ ..] = x else { bail!(Argument, "`x` is an empty list; expected at least one tensor") };
    let masked = |piece: &Meta| free.map_or_else(|| piece.shape.clone(), |axis| piece.shape.with(axis, Dim::UNKNOWN));
    rest.iter().enumerate().try_fold(masked(first), |shared, (i, piece)| {
        shared.unify(&masked(piece)).ok_or_else(|| {
            let (position, own) = (i + 1, &piece.shape);
            let except = free.map_or(String::new(), |axis| format!(", but for axis {axis}"));
            error!(Shape, "`x[{position}]` has shape {own}; expected that of `x[0]`, {}{except}", first.shape)
        })
    })
}

/// The shared shape of `x`, with the extents along `axis` added up.
pub fn concat(x: &[&Meta], axis: i64) -> Result<Shape> {
    let Some(rank) = x.iter().find_map(|piece| piece.shape.rank()) else { return common(x, None) };
    ensure!(rank > 0, Shape, "`x` holds a tensor of shape []; expected at least 1 axis");
    let axis = resolve_axis("axis", axis, rank)?;
    let extent = |piece: &Meta| piece.dims().ok().and_then(|dims| dims.get(axis).copied()).unwrap_or(Dim::UNKNOWN);
    Ok(common(x, Some(axis))?.with(axis, x.iter().fold(Dim::new(0), |sum, piece| sum + extent(piece))))
}

/// The shared shape of `x`, with their number as a new axis.
pub fn stack(x: &[&Meta], axis: i64) -> Result<Shape> {
    let shared = common(x, None)?;
    let dims = shared.dims()?;
    let (before, after) = dims.split_at(resolve_axis("axis", axis, dims.len() + 1)?);
    Ok(before.iter().chain([&Dim::new(x.len())]).chain(after).copied().collect())
}

/// Each extent times its repeat count, with the two lists aligned at their ends.
pub fn tile(x: &Meta, repeat_times: &[i64]) -> Result<Shape> {
    let dims = x.dims()?;
    let rank = dims.len().max(repeat_times.len());
    let repeats = iter::repeat_n(&1, rank - repeat_times.len()).chain(repeat_times);
    let dims = iter::repeat_n(Dim::new(1), rank - dims.len()).chain(dims.iter().copied());
    dims.zip(repeats).map(|(dim, &times)| Ok(dim * Dim::from_attr("repeat_times", times)?)).collect()
}

/// Each extent plus `sign` times its two paddings.
fn padded(x: &Meta, paddings: &[i64], sign: i128) -> Result<Shape> {
    let (dims, shape) = (x.dims()?, &x.shape);
    let count = 2 * dims.len();
    ensure!(paddings.len() == count, Argument, "`paddings` is {paddings:?}; expected {count} values for shape {shape}");
    let grown = |extent: usize, pair: &[i64]| {
        let extent = extent as i128 + sign * (i128::from(pair[0]) + i128::from(pair[1]));
        ensure!(extent >= 0, Shape, "`paddings` is {paddings:?}; expected to remove no more than shape {shape} has");
        Ok(usize::try_from(extent).unwrap_or(usize::MAX))
    };
    dims.iter().zip(paddings.chunks(2)).map(|(dim, pair)| dim.try_map(|extent| grown(extent, pair))).collect()
}

/// Each extent plus its two paddings.
pub fn pad(x: &Meta, paddings: &[i64], _value: Scalar) -> Result<Shape> {
    padded(x, paddings, 1)
}

/// Each extent less its two paddings.
pub fn unpad(x: &Meta, paddings: &[i64]) -> Result<Shape> {
    padded(x, paddings, -1)
}

/// `shape` itself.
pub fn full(shape: &[i64], _value: Scalar, _dtype: DType) -> Result<Shape> {
    Shape::from_attr("shape", shape)
}

/// The number of values from `start` up to `end`, counted exactly if all three are ints.
pub fn arange(start: Scalar, end: Scalar, step: Scalar, dtype: DType) -> Result<Shape> {
    for (name, value) in [("start", start), ("end", end), ("step", step)] {
        let is_finite = value.to_f64().is_finite() && value.imaginary() == 0.0;
        ensure!(is_finite, Argument, "`{name}` is {value}; expected a finite, real number");
        let fits = name == "end" || !dtype.is_int() || value.to::<i64>().is_ok();
        ensure!(fits, Argument, "`{name}` is {value}; expected a whole number for {dtype}");
    }
    let rises = step > Scalar::Int(0);
    ensure!(
        step.is_nonzero() && (start == end || rises == (start < end)),
        Argument,
        "`step` is {step}; expected one that is not 0 and leads from {start} to {end}"
    );
    let count = match (start.to::<i64>(), end.to::<i64>(), step.to::<i64>()) {
        (Ok(start), Ok(end), Ok(step)) => end.abs_diff(start).div_ceil(step.unsigned_abs()) as usize,
        _ => ((end.to_f64() - start.to_f64()) / step.to_f64()).ceil() as usize,
    };
    Ok([count].into())
}
