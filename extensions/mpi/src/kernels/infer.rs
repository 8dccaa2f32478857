//! Shape rules. They need the number of ranks, but do not communicate.

use opsmith::kernels::prelude::*;

use super::Reduce;
use crate::world;

/// One rank's part of `x`, cut along the axis that the attribute `name` gives.
fn cut(x: &Meta, name: &str, axis: i64) -> Result<Shape> {
    let ((at, extent), size) = (x.axis(name, axis)?, world()?.size());
    let part = extent.try_map(|extent| {
        ensure!(
            extent.is_multiple_of(size),
            Shape,
            "`x` is {x}; expected the extent of axis {axis} to be a multiple of the {size} ranks"
        );
        Ok(extent / size)
    })?;
    Ok(x.shape.with(at, part))
}

/// Every rank's `x`, joined along the axis that the attribute `name` gives.
fn joined(x: &Meta, name: &str, axis: i64) -> Result<Shape> {
    let ((at, extent), size) = (x.axis(name, axis)?, world()?.size());
    Ok(x.shape.with(at, extent.try_map(|extent| Ok(extent.saturating_mul(size)))?))
}

pub fn reduce_scatter(x: &Meta, _: Reduce, axis: i64) -> Result<Shape> {
    cut(x, "axis", axis)
}

pub fn all_gather(x: &Meta, axis: i64) -> Result<Shape> {
    if x.dims()?.is_empty() { joined(&Meta::new(x.dtype, [1]), "axis", axis) } else { joined(x, "axis", axis) }
}

pub fn alltoall(x: &Meta, split_axis: i64, concat_axis: i64) -> Result<Shape> {
    joined(&Meta::new(x.dtype, cut(x, "split_axis", split_axis)?), "concat_axis", concat_axis)
}

pub fn rooted(x: &Meta, root: i64) -> Result<Shape> {
    let last = world()?.size() as i64 - 1;
    ensure!((0..=last).contains(&root), Argument, "`root` is {root}; expected a rank from 0 to {last}");
    Ok(x.shape.clone())
}

pub fn start_average(x: &[&Meta], _bucket: i64, _label: &str) -> Result<Shape> {
    if world()?.size() > 1 {
        return Ok([0].into());
    }
    let count = x.iter().try_fold(0usize, |count, x| Some(count.saturating_add(x.shape.count().get()?)));
    Ok([count.map_or(Dim::UNKNOWN, Dim::new)].into_iter().collect())
}
