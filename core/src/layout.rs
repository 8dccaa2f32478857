//! Strides: making them, merging axes, and walking them. Strides and offsets count elements, not bytes.

use std::{mem::MaybeUninit, ops::Range};

use smallvec::{SmallVec, smallvec};

use crate::{DType, MAX_RANK, Result, ensure, error};

/// Known extents, inline up to rank 5.
pub type Extents = SmallVec<[usize; 5]>;
/// A step per axis, inline up to rank 5.
pub type Strides = SmallVec<[isize; 5]>;

/// `SmallVec::from_slice` without its call to `memcpy`, which shows in the cost of a small op.
#[inline]
pub(crate) fn copy_small<T: Copy>(items: &[T], filler: T) -> SmallVec<[T; 5]> {
    if items.len() > 5 {
        return SmallVec::from_slice(items);
    }
    SmallVec::from_buf_and_len(std::array::from_fn(|i| items.get(i).copied().unwrap_or(filler)), items.len())
}

/// Writes a clone of `items`, as one copy of fixed size while they are inline.
///
/// # Safety
/// `to` must be valid for a write.
#[inline(always)]
pub(crate) unsafe fn clone_small_to<T: Copy>(items: &SmallVec<[T; 5]>, to: *mut SmallVec<[T; 5]>) {
    // SAFETY: the caller's promise. Inline, the vector owns no memory, and its items are `Copy`.
    unsafe {
        if items.spilled() { to.write(SmallVec::from_slice(items)) } else { to.copy_from_nonoverlapping(items, 1) }
    }
}

/// The number of elements, once the rank and the size in bytes are known to be within limits.
/// Even for an empty shape, no product of its extents overflows after this.
#[inline]
pub fn checked_count(shape: &[usize], dtype: DType) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, Shape, "a rank of {} is over the limit of {MAX_RANK}", shape.len());
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    match bytes {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(shape.iter().product()),
        _ => Err(error!(Memory, "the size of a {dtype} tensor of shape {shape:?} overflows")),
    }
}

/// The strides of a row-major tensor.
#[inline]
pub fn row_major(shape: &[usize]) -> Strides {
    let mut strides = MaybeUninit::uninit();
    // SAFETY: the strides are written in full.
    unsafe {
        row_major_to(shape, strides.as_mut_ptr());
        strides.assume_init()
    }
}

/// Writes [`row_major`] in place.
///
/// # Safety
/// `to` must be valid for a write.
#[inline(always)]
pub(crate) unsafe fn row_major_to(shape: &[usize], to: *mut Strides) {
    // SAFETY: the caller's promise.
    let strides = unsafe {
        match shape.len() {
            rank @ 0..=5 => to.write(SmallVec::from_buf_and_len([0; 5], rank)),
            rank => to.write(smallvec![0; rank]),
        }
        &mut *to
    };
    let mut step = 1isize;
    for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
        *stride = step;
        step = step.wrapping_mul(extent as isize);
    }
}

/// Whether the elements lie in row-major order with no gaps.
#[inline]
pub fn is_row_major(shape: &[usize], strides: &[isize]) -> bool {
    let mut step = 1isize;
    let packed = shape.iter().zip(strides).rev().all(|(&extent, &stride)| {
        let expected = step;
        step = step.wrapping_mul(extent as isize);
        extent == 1 || stride == expected
    });
    packed || shape.contains(&0)
}

/// The lowest offset reached and one past the highest, or `None` on overflow. An empty tensor reaches `0..0`.
#[inline]
pub fn reach(shape: &[usize], strides: &[isize]) -> Option<Range<isize>> {
    if shape.contains(&0) {
        return Some(0..0);
    }
    shape.iter().zip(strides).try_fold(0..1, |Range { start, end }: Range<isize>, (&extent, &stride)| {
        let last = isize::try_from(extent - 1).ok()?.checked_mul(stride)?;
        Some(start.checked_add(last.min(0))?..end.checked_add(last.max(0))?)
    })
}

/// The strides that show a tensor as the shape `to`, which it must broadcast to.
pub fn broadcast_strides(shape: &[usize], strides: &[isize], to: &[usize]) -> Result<Strides> {
    let fits = shape.len() <= to.len() && shape.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == b || a == 1);
    ensure!(fits, Shape, "shape {shape:?} does not broadcast to {to:?}");
    let own = shape.iter().zip(strides).map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
    Ok(std::iter::repeat_n(0, to.len() - shape.len()).chain(own).collect())
}

/// Drops axes of extent 1 and merges neighbours that every operand walks as one. At least one axis is left.
pub fn merge_axes(shape: &mut Extents, operands: &mut [Strides]) {
    let mut kept = 0;
    for axis in 0..shape.len() {
        let extent = shape[axis];
        if extent == 1 {
            continue;
        }
        if kept > 0 && operands.iter().all(|strides| strides[kept - 1] == strides[axis].wrapping_mul(extent as isize)) {
            shape[kept - 1] *= extent;
        } else {
            shape[kept] = extent;
            kept += 1;
        }
        for strides in operands.iter_mut() {
            strides[kept - 1] = strides[axis];
        }
    }
    shape.truncate(kept);
    shape.resize(kept.max(1), 1);
    for strides in operands {
        strides.truncate(kept);
        strides.resize(kept.max(1), 1);
    }
}

/// The numbers of elements before, along and after `axis`. A 0-d shape gives ones.
#[inline]
pub fn around_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    match shape.split_at_checked(axis) {
        Some((before, [along, after @ ..])) => (before.iter().product(), *along, after.iter().product()),
        _ => (1, 1, 1),
    }
}

/// The offset of the element that comes at `position` in row-major order.
#[inline]
pub fn offset_of(shape: &[usize], strides: &[isize], mut position: usize) -> isize {
    let mut offset = 0;
    for (&extent, &stride) in shape.iter().zip(strides).skip(1).rev() {
        offset += (position % extent) as isize * stride;
        position /= extent;
    }
    offset + position as isize * strides.first().unwrap_or(&0)
}

/// The offsets of a range of elements, in row-major order, without a division for each.
#[derive(Clone, Debug)]
pub struct Offsets<'a> {
    shape: &'a [usize],
    strides: &'a [isize],
    index: Extents,
    offset: isize,
    left: usize,
}

impl<'a> Offsets<'a> {
    /// Walks `positions`, which must lie within the shape's number of elements.
    #[inline]
    pub fn new(shape: &'a [usize], strides: &'a [isize], positions: Range<usize>) -> Self {
        let (mut index, mut offset, mut rest): (Extents, _, _) = (smallvec![0; shape.len()], 0, positions.start);
        for axis in (0..shape.len()).rev() {
            if rest == 0 || positions.is_empty() {
                break;
            }
            (index[axis], rest) = (rest % shape[axis], rest / shape[axis]);
            offset += index[axis] as isize * strides[axis];
        }
        Self { shape, strides, index, offset, left: positions.len() }
    }
}

impl Iterator for Offsets<'_> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.offset;
        for ((index, &extent), &stride) in self.index.iter_mut().zip(self.shape).zip(self.strides).rev() {
            if *index + 1 < extent {
                *index += 1;
                self.offset += stride;
                break;
            }
            self.offset -= *index as isize * stride;
            *index = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets<'_> {}

/// The shape and strides of a tensor, which is all that a view kernel sees of its input.
#[derive(Clone, Copy, Debug)]
pub struct Geometry<'a> {
    /// The extent of each axis.
    pub shape: &'a [usize],
    /// The step along each axis.
    pub strides: &'a [isize],
}

/// Where a view's elements lie, relative to the first element of the tensor that it views.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The step along each axis of the view.
    pub strides: Strides,
    /// The offset of the view's first element.
    pub offset: isize,
}

impl Placement {
    /// A view that starts where its input does.
    #[inline]
    pub fn new(strides: Strides) -> Self {
        Self { strides, offset: 0 }
    }

    /// Checks that a view of `shape` placed so stays within the offsets `bounds`.
    #[inline]
    pub fn check(&self, shape: &[usize], bounds: Range<isize>) -> Result<()> {
        let Self { strides, offset } = self;
        let inside = |Range { start, end }: Range<isize>| {
            let shifted = start.checked_add(*offset).zip(end.checked_add(*offset));
            start == end || shifted.is_some_and(|(start, end)| bounds.start <= start && end <= bounds.end)
        };
        ensure!(
            shape.len() == strides.len() && reach(shape, strides).is_some_and(inside),
            Shape,
            "shape {shape:?} with strides {strides:?} from offset {offset} leaves the memory at {bounds:?}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn merging_and_walking_visit_the_same_offsets(
            axes in prop::collection::vec((1usize..4, prop::sample::select(vec![-3isize, 0, 1, 2, 3, 4, 6])), 0..7),
            skip in 0usize..5,
        ) {
            let (shape, strides): (Extents, Strides) = axes.into_iter().unzip();
            let count = shape.iter().product();
            let positions = skip.min(count)..count;
            let expected: Vec<_> = positions.clone().map(|i| offset_of(&shape, &strides, i)).collect();
            let bounds = reach(&shape, &strides).unwrap();
            prop_assert!(expected.iter().all(|offset| bounds.contains(offset)));
            let (mut merged, mut operands) = (shape, [strides]);
            merge_axes(&mut merged, &mut operands);
            prop_assert_eq!(Offsets::new(&merged, &operands[0], positions).collect::<Vec<_>>(), expected);
        }
    }
}
