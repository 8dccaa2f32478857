//! Copies between layouts and dtypes, and the conveniences that kernels build on that.

mod block;
mod plan;
mod rows;
mod transpose;

use std::{ops::Deref, ptr, slice};

use opsmith_core::{
    AnyOut, AnyView, Cpu, Element, InOut, Out, Result, Scratch, View, ensure, layout,
    program::{Program, Source},
};

pub use self::block::Axis;
use self::plan::Plan;
pub(crate) use self::{
    block::{Block, match_size, move_bytes},
    rows::{gather_rows, join_rows, pick_elements},
};
use super::{convert, fuse};

/// Copies `from` into `to` in row-major order, casting if the dtypes differ. Their element counts must be equal.
pub fn copy(cpu: &Cpu, from: AnyView, mut to: AnyOut) -> Result<()> {
    ensure!(from.len() == to.len(), Shape, "cannot copy {} into {}", from.meta(), to.meta());
    let casts = from.dtype() != to.dtype();
    if from.is_empty() {
        return Ok(());
    }
    if let Some(bytes) = from.as_bytes().filter(|bytes| !casts && cpu.is_small(bytes.len() / 4)) {
        bytes_mut(to).copy_from_slice(bytes);
        return Ok(());
    }
    if casts && !is_transposed(&from) {
        // SAFETY: the same memory and number of elements.
        let to = unsafe { AnyOut::from_raw(to.dtype(), to.as_mut_ptr(), from.shape()) };
        let mut program = Program::default();
        let input = program.input(0, from.dtype());
        let result = program.convert(input, to.dtype());
        return fuse::run(cpu, &program, &[Source::View(from)], &mut [(result, to)]);
    }
    let (strides, dense) = (from.strides(), layout::row_major(from.shape()));
    let cast = casts.then(|| convert::step(cpu, from.dtype(), to.dtype()));
    let axes = &mut axes(from.shape(), &strides, &dense);
    let plan = Plan::new(from.as_ptr(), to.as_mut_ptr(), from.dtype().size(), axes, cast)?;
    // SAFETY: the axes reach the elements of the view, and each element of the output once.
    unsafe { plan.run(cpu) }
}

/// Whether an elementwise op would do better to [pack](packed) this operand first: its rows run across its memory.
pub fn is_transposed(view: &AnyView) -> bool {
    if view.is_contiguous() || view.len() < 256 {
        return false;
    }
    let strides = view.strides();
    let axes = view.shape().iter().zip(&strides).filter(|&(&extent, _)| extent > 1);
    let mut steps = axes.map(|(_, stride)| stride.unsigned_abs());
    steps.next_back().is_some_and(|last| steps.any(|step| step != 0 && step < last))
}

/// The axes of a copy of `shape` between two sets of strides.
pub fn axes<'a>(shape: &'a [usize], from: &'a [isize], to: &'a [isize]) -> impl Iterator<Item = Axis> + Clone + 'a {
    shape.iter().zip(from).zip(to).map(|((&extent, &from), &to)| Axis { extent, from, to })
}

/// Copies the elements that `axes` reach from `offset` in `from` to those that they reach from the start of `to`.
///
/// `to` holds bytes of the dtype of `from`. Leaving either, or reaching a target twice, is an error.
pub(crate) fn copy_axes(
    cpu: &Cpu,
    from: AnyView,
    offset: isize,
    to: &mut [u8],
    axes: &mut dyn Iterator<Item = Axis>,
) -> Result<()> {
    let size = from.dtype().size();
    let plan = Plan::new(from.as_ptr().wrapping_offset(offset * size as isize), to.as_mut_ptr(), size, axes, None)?;
    ensure!(plan.stays_within(memory(from).0, to), Shape, "a strided copy from {} leaves its memory", from.meta());
    // SAFETY: just checked.
    unsafe { plan.run(cpu) }
}

/// Copies a matrix of `[height, width]` to its transpose, on this thread. Each side is a slice and its row stride.
pub fn transpose<T: Element>(cpu: &Cpu, from: (&[T], usize), to: (&mut [T], usize), [height, width]: [usize; 2]) {
    if height == 0 || width == 0 {
        return;
    }
    let fits = |len: usize, stride: usize, rows: usize, columns: usize| {
        stride.saturating_mul(rows - 1).saturating_add(columns) <= len
    };
    assert!(
        fits(from.0.len(), from.1, height, width) && fits(to.0.len(), to.1, width, height),
        "a matrix leaves its slice"
    );
    let bytes = |stride: usize| stride.wrapping_mul(size_of::<T>()) as isize;
    let rows = Axis { extent: width, from: bytes(1), to: bytes(to.1) };
    let columns = Axis { extent: height, from: bytes(from.1), to: bytes(1) };
    let (from, to) = (from.0.as_ptr().cast(), to.0.as_mut_ptr().cast());
    // SAFETY: both matrices were just checked to lie within their slices.
    unsafe { Block { from, to, size: size_of::<T>(), planes: Axis::NONE, rows, columns }.run(cpu) }
}

/// Sets every element of `to` to `value`.
pub fn fill<T: Element>(cpu: &Cpu, value: T, to: &mut [T]) -> Result<()> {
    if size_of_val(to) <= 256 {
        to.fill(value);
        return Ok(());
    }
    let axes = &mut std::iter::once(Axis { extent: to.len(), from: 0, to: 1 });
    let plan = Plan::new(ptr::from_ref(&value).cast(), to.as_mut_ptr().cast(), size_of::<T>(), axes, None)?;
    // SAFETY: the axis reaches `value` and each element of `to` once.
    unsafe { plan.run(cpu) }
}

/// [`View::memory`] as bytes, with the position of the first element still counted in elements.
pub(crate) fn memory(view: AnyView<'_>) -> (&[u8], usize) {
    let reach = layout::reach(view.shape(), &view.strides()).unwrap_or(0..0);
    let size = view.dtype().size();
    // SAFETY: a view's whole reach is valid and unwritten while it lives, and no element type has padding.
    let all = unsafe { slice::from_raw_parts(view.as_ptr().offset(reach.start * size as isize), reach.len() * size) };
    (all, reach.start.unsigned_abs())
}

/// The bytes of an output, for kernels that move data by its size. They write only zeros and elements of its dtype,
/// which keeps a `bool` valid.
#[inline]
pub(crate) fn bytes_mut(mut out: AnyOut<'_>) -> &mut [u8] {
    // SAFETY: the output is borrowed exclusively, and no element type has padding.
    unsafe { slice::from_raw_parts_mut(out.as_mut_ptr(), out.len() * out.dtype().size()) }
}

/// Row-major elements: a tensor's own, or a temporary copy.
pub enum Packed<'a, T> {
    /// The tensor had this layout and type already.
    Borrowed(&'a [T]),
    /// It had not.
    Copied(Scratch<T>),
}

impl<T> Deref for Packed<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Copied(elements) => elements,
        }
    }
}

/// The elements of `x` in row-major order as `T`, copied only if its strides or its dtype call for that.
#[inline]
pub fn packed<'a, T: Element>(cpu: &Cpu, x: impl Into<AnyView<'a>>) -> Result<Packed<'a, T>> {
    let x = x.into();
    if x.dtype() == T::DTYPE
        && let Some(elements) = x.typed()?.as_slice()
    {
        return Ok(Packed::Borrowed(elements));
    }
    let mut elements = cpu.scratch(x.len())?;
    copy(cpu, x, Out::new(&mut elements, x.shape())?.erase())?;
    Ok(Packed::Copied(elements))
}

/// Has `fill` write all of `out` in its arithmetic type, and rounds a half type once afterwards.
#[inline]
pub fn with_wide_output<T: Element>(
    cpu: &Cpu,
    out: Out<T>,
    fill: impl FnOnce(Out<T::Wide>) -> Result<()>,
) -> Result<()> {
    if !T::DTYPE.is_half() {
        return fill(out.erase().typed()?);
    }
    let mut wide = cpu.scratch(out.len())?;
    fill(Out::new(&mut wide, out.shape())?)?;
    copy(cpu, View::new(&wide, out.shape())?.erase(), out.erase())
}

/// The output of an in-place pair, holding the input's values: as it was if it took over the input's buffer.
#[inline]
pub fn filled<'a, T: Element>(cpu: &Cpu, InOut { source, mut out }: InOut<'a, T>) -> Result<Out<'a, T>> {
    if let Some(source) = source {
        copy(cpu, source.erase(), out.reborrow().erase())?;
    }
    Ok(out)
}

#[cfg(test)]
pub(crate) mod tests;
