//! View kernels: each finds where the elements of an output of the shape `out` lie in its input.
//!
//! `None` asks for the input in row-major order. The [shape rules](crate::infer) have checked every attribute.

use opsmith_core::layout;

use crate::{infer::Window, prelude::*};

/// What a view kernel returns.
pub type Viewed = Result<Option<Placement>>;

fn at_start(strides: Strides) -> Viewed {
    Ok(Some(Placement::new(strides)))
}

/// `x` itself, if it is row-major.
pub fn contiguous(x: Geometry, out: &[usize]) -> Viewed {
    Ok(layout::is_row_major(x.shape, x.strides).then(|| Placement::new(layout::row_major(out))))
}

/// The same elements in the same order, if each new axis lies within a run of old axes that walk as one.
pub fn reshape_like(x: Geometry, out: &[usize]) -> Viewed {
    let mut strides = layout::row_major(out);
    if layout::is_row_major(x.shape, x.strides) {
        return at_start(strides);
    }
    let (mut runs, mut run_strides) = (Extents::from_slice(x.shape), [Strides::from_slice(x.strides)]);
    layout::merge_axes(&mut runs, &mut run_strides);
    let mut runs = runs.iter().copied().zip(run_strides[0].iter().copied());
    let (mut left, mut step) = (1, 1);
    for (stride, &extent) in strides.iter_mut().zip(out).rev() {
        if left == 1 {
            (left, step) = runs.next_back().unwrap_or((1, 1));
        }
        if extent == 0 || left % extent != 0 {
            return Ok(None);
        }
        *stride = step;
        (left, step) = (left / extent, step.wrapping_mul(extent as isize));
    }
    at_start(strides)
}

/// [`reshape_like`] for an op with a list of extents or axes: `reshape`, `squeeze` and `unsqueeze`.
pub fn reshape(x: Geometry, _list: &[i64], out: &[usize]) -> Viewed {
    reshape_like(x, out)
}

/// [`reshape_like`] for `flatten`.
pub fn flatten(x: Geometry, _start_axis: i64, _stop_axis: i64, out: &[usize]) -> Viewed {
    reshape_like(x, out)
}

/// Axis `i` is axis `perm[i]` of `x`.
pub fn transpose(x: Geometry, perm: &[i64], _out: &[usize]) -> Viewed {
    at_start(crate::infer::permuted(x.strides, perm, false)?)
}

/// Axis `perm[i]` is axis `i` of `x`.
pub fn untranspose(x: Geometry, perm: &[i64], _out: &[usize]) -> Viewed {
    at_start(crate::infer::permuted(x.strides, perm, true)?)
}

/// Two axes trade places.
pub fn swap_axes(x: Geometry, axis1: i64, axis2: i64, _out: &[usize]) -> Viewed {
    at_start(crate::infer::swapped(x.strides, axis1, axis2)?)
}

/// `x` broadcast.
pub fn expand_like(x: Geometry, out: &[usize]) -> Viewed {
    at_start(layout::broadcast_strides(x.shape, x.strides, out)?)
}

/// [`expand_like`] for `expand`.
pub fn expand(x: Geometry, _shape: &[i64], out: &[usize]) -> Viewed {
    expand_like(x, out)
}

/// `x` broadcast along the axes that a reduction took away.
pub fn unreduce(x: Geometry, axis: &[i64], keepdim: bool, out: &[usize]) -> Viewed {
    if keepdim || axis.is_empty() {
        return expand_like(x, out);
    }
    let (reduced, mut kept) = (resolve_axes("axis", axis, out.len())?, x.strides.iter().copied());
    at_start((0..out.len()).map(|i| if reduced >> i & 1 == 1 { 0 } else { kept.next().unwrap_or(0) }).collect())
}

/// `x` reversed along the listed axes.
pub fn flip(x: Geometry, axis: &[i64], _out: &[usize]) -> Viewed {
    let flipped = resolve_axes("axis", axis, x.shape.len())?;
    let mut placement = Placement::new(Strides::from_slice(x.strides));
    for (i, &extent) in x.shape.iter().enumerate().filter(|&(i, &extent)| flipped >> i & 1 == 1 && extent > 1) {
        narrow(&mut placement, i, Window { start: extent - 1, step: -1, len: extent });
    }
    Ok(Some(placement))
}

/// Python's slices along the listed axes.
pub fn slice(x: Geometry, axes: &[i64], starts: &[i64], ends: &[i64], steps: &[i64], _out: &[usize]) -> Viewed {
    let mut placement = Placement::new(Strides::from_slice(x.strides));
    for (axis, range) in crate::infer::slices(x.shape.len(), axes, starts, ends, steps)? {
        narrow(&mut placement, axis, range.within(x.shape[axis]));
    }
    Ok(Some(placement))
}

/// The strides of an empty tensor are arbitrary and its offset is never used, so this wraps.
fn narrow(placement: &mut Placement, axis: usize, window: Window) {
    if let Some(stride) = placement.strides.get_mut(axis) {
        placement.offset = placement.offset.wrapping_add(stride.wrapping_mul(window.start as isize));
        *stride = stride.wrapping_mul(window.step);
    }
}

/// The part of `x` from `start` on along `axis`.
fn from_position(x: Geometry, axis: usize, start: usize) -> Placement {
    let mut placement = Placement::new(Strides::from_slice(x.strides));
    narrow(&mut placement, axis, Window { start, step: 1, len: 0 });
    placement
}

/// One of the consecutive pieces of `x` along `axis`.
pub fn split(x: Geometry, sections: &[i64], axis: i64, piece: usize, _out: &[usize]) -> Viewed {
    let start = sections.iter().take(piece).map(|&section| section as usize).sum();
    Ok(Some(from_position(x, resolve_axis("axis", axis, x.shape.len())?, start)))
}

/// One position along `axis`, without that axis.
pub fn unstack(x: Geometry, axis: i64, piece: usize, _out: &[usize]) -> Viewed {
    let axis = resolve_axis("axis", axis, x.shape.len())?;
    let mut placement = from_position(x, axis, piece);
    placement.strides.remove(axis);
    Ok(Some(placement))
}

/// An axis over the tiles for each axis of `x`, and then the axes of one tile.
pub fn split_tiles(x: Geometry, out: &[usize]) -> Viewed {
    at_start(tile_strides(x.strides, &out[x.shape.len()..]).collect())
}

/// The strides between the tiles of a tensor, and then those within one.
pub(crate) fn tile_strides(strides: &[isize], tile: &[usize]) -> impl Iterator<Item = isize> {
    let (added, own) = strides.split_at(strides.len() - tile.len());
    let between = own.iter().zip(tile).map(|(stride, &extent)| stride.wrapping_mul(extent as isize));
    added.iter().copied().chain(between).chain(own.iter().copied())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::driver::copy::tests::{layouts, seeded};

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_reshaped_view_keeps_the_order(x in layouts(1..5), merged in 0usize..3, factor in 1usize..4) {
            let (strides, merged) = (&x.placement.strides, merged.min(x.shape.len()));
            let (head, tail) = x.shape.split_at(merged);
            let head: usize = head.iter().product();
            let factor = if head.is_multiple_of(factor) { factor } else { 1 };
            let out: Extents = [factor, head / factor].iter().chain(tail).copied().collect();
            match reshape_like(Geometry { shape: &x.shape, strides }, &out)? {
                Some(view) => for i in (0..out.iter().product()).step_by(7) {
                    prop_assert_eq!(layout::offset_of(&out, &view.strides, i), layout::offset_of(&x.shape, strides, i));
                },
                None => prop_assert_eq!(merged, 2),
            }
        }
    }
}
