//! Copies between layouts and dtypes, and the conveniences that kernels build on that.

use std::ops::Deref;

use opsmith_core::{
    AnyOut, AnyView, Cpu, Element, InOut, Out, Result, Scratch, View, ensure,
    program::{Program, Source},
};

use super::fuse;

/// Copies `from` into `to` in row-major order, casting if the dtypes differ. Their element counts must be equal.
pub fn copy(cpu: &Cpu, from: AnyView, mut to: AnyOut) -> Result<()> {
    ensure!(from.len() == to.len(), Shape, "cannot copy {} into {}", from.meta(), to.meta());
    // SAFETY: the same memory and number of elements.
    let to = unsafe { AnyOut::from_raw(to.dtype(), to.as_mut_ptr(), from.shape()) };
    let mut program = Program::default();
    let input = program.input(0, from.dtype());
    let result = program.convert(input, to.dtype());
    fuse::run(cpu, &program, &[Source::View(from)], &mut [(result, to)])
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
