//! The shapes of views.

use smallvec::SmallVec;

use super::expect_shape;
use crate::prelude::*;

const ONE: Dim = Dim::new(1);

/// `shape`, with one -1 inferred.
pub fn reshape(x: &Meta, shape: &[i64]) -> Result<Shape> {
    let open = shape.iter().position(|&extent| extent == -1);
    ensure!(
        shape.iter().enumerate().all(|(i, &extent)| extent >= 0 || Some(i) == open),
        Argument,
        "`shape` is {shape:?}; expected extents of 0 or more, and at most one -1"
    );
    let dims = |open: Dim| shape.iter().map(move |&extent| usize::try_from(extent).map_or(open, Dim::new));
    let (count, given) = (x.shape.count(), dims(ONE).product());
    let misfit = || error!(Shape, "`shape` is {shape:?}; expected one that holds the {count} elements of {}", x.shape);
    if open.is_none() {
        return count.unify(given).map(|_| dims(ONE).collect()).ok_or_else(misfit);
    }
    let given = given.known()?;
    ensure!(given != 0, Shape, "`shape` is {shape:?}, where -1 could be any extent; expected no 0 beside it");
    Ok(dims(count.try_map(|count| (count % given == 0).then_some(count / given).ok_or_else(misfit))?).collect())
}

/// The shape of `like`, which must have as many elements as `x`.
pub fn reshape_like(x: &Meta, like: &Meta) -> Result<Shape> {
    let fits = x.shape.count().unify(like.shape.count()).is_some();
    ensure!(fits, Shape, "`x` has shape {}; expected as many elements as {} has", x.shape, like.shape);
    Ok(like.shape.clone())
}

/// The shape without those listed axes, or those of all its axes, whose extent is 1.
pub fn squeeze(x: &Meta, axis: &[i64]) -> Result<Shape> {
    let dims = x.dims()?;
    let listed = if axis.is_empty() { u64::MAX } else { resolve_axes("axis", axis, dims.len())? };
    let kept = |(i, &dim): (usize, &Dim)| match listed.checked_shr(i as u32).unwrap_or(0) & 1 {
        0 => Some(Ok(dim)),
        _ => (dim != ONE).then(|| dim.known().map(Dim::new)),
    };
    dims.iter().enumerate().filter_map(kept).collect()
}

/// The shape with an extent of 1 at each listed axis of the output.
pub fn unsqueeze(x: &Meta, axis: &[i64]) -> Result<Shape> {
    let mut dims = x.dims()?.iter().copied();
    let rank = dims.len() + axis.len();
    let added = resolve_axes("axis", axis, rank)?;
    Ok((0..rank).filter_map(|i| if added >> i & 1 == 1 { Some(ONE) } else { dims.next() }).collect())
}

/// The shape with the axes from `start_axis` through `stop_axis` as one.
pub fn flatten(x: &Meta, start_axis: i64, stop_axis: i64) -> Result<Shape> {
    let ((start, _), (stop, _)) = (x.axis("start_axis", start_axis)?, x.axis("stop_axis", stop_axis)?);
    ensure!(start <= stop, Argument, "`start_axis` is {start_axis}; expected no axis after `stop_axis`, {stop_axis}");
    let dims = Some(x.dims()?).filter(|dims| !dims.is_empty()).unwrap_or(&[ONE]);
    let merged: Dim = dims[start..=stop].iter().copied().product();
    Ok(dims[..start].iter().chain([&merged]).chain(&dims[stop + 1..]).copied().collect())
}

/// `items` in the order `perm`, or in the order that undoes it.
pub(crate) fn permuted<T: Copy>(items: &[T], perm: &[i64], inverse: bool) -> Result<SmallVec<[T; 5]>> {
    let rank = items.len();
    ensure!(perm.len() == rank, Argument, "`perm` is {perm:?}; expected each of the {rank} axes once");
    resolve_axes("perm", perm, rank)?;
    let mut out = SmallVec::from_slice(items);
    for (i, &axis) in perm.iter().enumerate() {
        let axis = resolve_axis("perm", axis, rank)?;
        if inverse { out[axis] = items[i] } else { out[i] = items[axis] }
    }
    Ok(out)
}

/// Extent `i` is extent `perm[i]` of `x`.
pub fn transpose(x: &Meta, perm: &[i64]) -> Result<Shape> {
    Ok(permuted(x.dims()?, perm, false)?.into_iter().collect())
}

/// Extent `perm[i]` is extent `i` of `x`.
pub fn untranspose(x: &Meta, perm: &[i64]) -> Result<Shape> {
    Ok(permuted(x.dims()?, perm, true)?.into_iter().collect())
}

/// `items` after two of them trade places.
pub(crate) fn swapped<T: Copy>(items: &[T], axis1: i64, axis2: i64) -> Result<SmallVec<[T; 5]>> {
    let (first, second) = (resolve_axis("axis1", axis1, items.len())?, resolve_axis("axis2", axis2, items.len())?);
    let mut out = SmallVec::from_slice(items);
    if first != second {
        out.swap(first, second);
    }
    Ok(out)
}

/// The shape after two axes trade places.
pub fn swap_axes(x: &Meta, axis1: i64, axis2: i64) -> Result<Shape> {
    Ok(swapped(x.dims()?, axis1, axis2)?.into_iter().collect())
}

/// `shape`, where -1 keeps an extent of `x`.
pub fn expand(x: &Meta, shape: &[i64]) -> Result<Shape> {
    let dims = x.dims()?;
    let misfit = || error!(Shape, "`shape` is {shape:?}; expected one that {} broadcasts to", x.shape);
    let added = shape.len().checked_sub(dims.len()).ok_or_else(misfit)?;
    let extent = |(i, &extent): (usize, &i64)| match i.checked_sub(added).map(|i| dims[i]) {
        Some(own) if extent == -1 => Ok(own),
        None | Some(ONE) => Dim::from_attr("shape", extent),
        Some(own) => own.unify(Dim::from_attr("shape", extent)?).ok_or_else(misfit),
    };
    shape.iter().enumerate().map(extent).collect()
}

/// The shape of `like`, of which `x` must be a reduction over `axis`.
pub fn unreduce(x: &Meta, like: &Meta, axis: &[i64], keepdim: bool) -> Result<Shape> {
    let dims = like.dims()?;
    let reduced = if axis.is_empty() { u64::MAX } else { resolve_axes("axis", axis, dims.len())? };
    let kept = |(i, &dim): (usize, &Dim)| match reduced.checked_shr(i as u32).unwrap_or(0) & 1 {
        0 => Some(dim),
        _ => keepdim.then_some(ONE),
    };
    expect_shape("x", x, &dims.iter().enumerate().filter_map(kept).collect())?;
    Ok(like.shape.clone())
}

/// `len` positions along an axis, `step` apart from `start` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

/// A slice as Python writes it, with a step that is not 0.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

impl Slice {
    /// The positions that it selects from `extent`. Fewer than two have the step 1, and none start at 0.
    pub fn within(self, extent: usize) -> Window {
        let (extent, low) = (extent as i128, -i128::from(self.step < 0));
        let bound = |at: i64| (i128::from(at) + if at < 0 { extent } else { 0 }).clamp(low, extent + low);
        let distance = (bound(self.end) - bound(self.start)) * i128::from(self.step.signum());
        let len = (distance.max(0) as u64).div_ceil(self.step.unsigned_abs()) as usize;
        let start = if len == 0 { 0 } else { bound(self.start) as usize };
        Window { start, step: if len > 1 { self.step as isize } else { 1 }, len }
    }
}

/// Checks the attributes of `slice`, and pairs each listed axis with its slice.
pub(crate) fn slices(
    rank: usize,
    axes: &[i64],
    starts: &[i64],
    ends: &[i64],
    steps: &[i64],
) -> Result<impl Iterator<Item = (usize, Slice)>> {
    let count = axes.len();
    for (name, list) in [("starts", starts), ("ends", ends), ("steps", if steps.is_empty() { axes } else { steps })] {
        ensure!(
            list.len() == count,
            Argument,
            "`{name}` is {list:?}; expected a value for each of the `axes` {axes:?}"
        );
    }
    ensure!(!steps.contains(&0), Argument, "`steps` is {steps:?}; expected no step of 0");
    ensure!(rank > 0 || count == 0, Argument, "`axes` is {axes:?}; expected none for a 0-d tensor");
    resolve_axes("axes", axes, rank)?;
    Ok((0..count).map(move |i| {
        let slice = Slice { start: starts[i], end: ends[i], step: steps.get(i).copied().unwrap_or(1) };
        (axes[i].rem_euclid(rank as i64) as usize, slice)
    }))
}

/// The shape of Python's slices along the listed axes.
pub fn slice(x: &Meta, axes: &[i64], starts: &[i64], ends: &[i64], steps: &[i64]) -> Result<Shape> {
    let dims = x.dims()?;
    slices(dims.len(), axes, starts, ends, steps)?.try_fold(x.shape.clone(), |shape, (axis, slice)| {
        Ok(shape.with(axis, dims[axis].try_map(|extent| Ok(slice.within(extent).len))?))
    })
}

/// The shape of `like`, of which `x` must be this slice.
pub fn unslice(x: &Meta, like: &Meta, axes: &[i64], starts: &[i64], ends: &[i64], steps: &[i64]) -> Result<Shape> {
    expect_shape("x", x, &slice(like, axes, starts, ends, steps)?)?;
    Ok(like.shape.clone())
}

/// A shape for each of `sections`, which must add up to the extent along `axis`.
pub fn split(x: &Meta, sections: &[i64], axis: i64) -> Result<Vec<Shape>> {
    let total =
        sections.iter().try_fold(Dim::new(0), |sum, &len| Dim::from_attr("sections", len).map(|len| sum + len))?;
    if x.shape.rank().is_none() {
        return Ok(vec![Shape::unknown(); sections.len()]);
    }
    ensure!(x.shape.rank() != Some(0), Shape, "`x` has shape []; expected at least 1 axis");
    let (axis, extent) = x.axis("axis", axis)?;
    let fits = total.unify(extent).is_some();
    ensure!(
        fits,
        Shape,
        "`sections` is {sections:?}; expected sizes that add up to {extent}, the extent of axis {axis}"
    );
    Ok(sections.iter().map(|&len| x.shape.with(axis, Dim::new(len as usize))).collect())
}

/// The shapes of `like`, of which `x` must be the `joined` one.
fn pieces(x: &Meta, like: &[&Meta], joined: Result<Shape>) -> Result<Vec<Shape>> {
    match joined {
        Err(error) if error.kind() == opsmith_core::ErrorKind::Undecided => {}
        joined => drop(expect_shape("x", x, &joined?)?),
    }
    Ok(like.iter().map(|piece| piece.shape.clone()).collect())
}

/// The shapes of `like`, whose concatenation along `axis` must have the shape of `x`.
pub fn split_like(x: &Meta, like: &[&Meta], axis: i64) -> Result<Vec<Shape>> {
    pieces(x, like, super::concat(like, axis))
}

/// The shapes of `like`, whose stack along `axis` must have the shape of `x`.
pub fn unstack(x: &Meta, like: &[&Meta], axis: i64) -> Result<Vec<Shape>> {
    pieces(x, like, super::stack(like, axis))
}

/// The number of tiles along each axis of `x`, and then the shape of `like`, which is one tile.
pub fn split_tiles(x: &Meta, like: &Meta) -> Result<Shape> {
    let (dims, tile) = (x.dims()?, like.dims()?);
    let misfit = || error!(Shape, "`x` has shape {}; expected whole tiles of {}", x.shape, like.shape);
    let added = dims.len().checked_sub(tile.len()).ok_or_else(misfit)?;
    let counts = dims[added..].iter().zip(tile).map(|(dim, tile)| match (dim.get(), tile.get()) {
        (Some(extent), Some(tile)) if !extent.is_multiple_of(tile) => Err(misfit()),
        (Some(extent), Some(tile)) => Ok(Dim::new(extent / tile.max(1))),
        _ => Ok(Dim::UNKNOWN),
    });
    dims[..added].iter().copied().map(Ok).chain(counts).chain(tile.iter().copied().map(Ok)).collect()
}

/// The shape of `like`, of which `x` must be the tiles as [`split_tiles`] lays them out.
pub fn join_tiles(x: &Meta, like: &Meta, tile: &Meta) -> Result<Shape> {
    expect_shape("x", x, &split_tiles(like, tile)?)?;
    Ok(like.shape.clone())
}
