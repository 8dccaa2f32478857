//! A call's tensors as generated code sees them: by the position of their declaration.

use std::ops::Range;

use opsmith_core::{Allocate, AnyOut, AnyView, Cpu, Element, InOut, LateOut, Out, Result, View, bail};
use smallvec::SmallVec;

use crate::{Operand, Value};

/// Where declared input `input` lies among all of a call's tensors.
#[inline]
pub(crate) fn span(counts: &[usize], input: usize) -> Range<usize> {
    let start = counts[..input].iter().sum();
    start..start + counts[input]
}

/// Something for each tensor of a call, in order, with how many each declared input has.
#[derive(Debug)]
pub struct Args<'a, T> {
    /// One for each tensor.
    pub items: &'a [T],
    /// For each declared input: 1 for a tensor, 0 for an absent one, or a list's length.
    pub counts: &'a [usize],
}

impl<T> Clone for Args<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Args<'_, T> {}

impl<'a, T: Copy> Args<'a, T> {
    /// Pairs the items with their counts.
    #[inline]
    pub fn new(items: &'a [T], counts: &'a [usize]) -> Self {
        Self { items, counts }
    }

    /// A `Tensor` input.
    #[inline]
    pub fn one(self, input: usize) -> T {
        self.list(input)[0]
    }

    /// A `Tensor?` input.
    #[inline]
    pub fn optional(self, input: usize) -> Option<T> {
        self.list(input).first().copied()
    }

    /// A `Tensor[]` input.
    #[inline]
    pub fn list(self, input: usize) -> &'a [T] {
        &self.items[span(self.counts, input)]
    }
}

/// The inputs of a composite, each taken once, so that one that the caller gave up can be overwritten.
pub struct Taken<'a> {
    values: SmallVec<[Option<Value>; 4]>,
    counts: &'a [usize],
}

impl<'a> Taken<'a> {
    /// Holds `values`, of which each declared input has its count.
    pub fn new(values: impl IntoIterator<Item = Value>, counts: &'a [usize]) -> Self {
        Self { values: values.into_iter().map(Some).collect(), counts }
    }

    pub(crate) fn from_operands(operands: &mut [Operand], counts: &'a [usize]) -> Result<Self> {
        Ok(Self { values: operands.iter_mut().map(|operand| operand.take().map(Some)).collect::<Result<_>>()?, counts })
    }

    /// A `Tensor` input.
    pub fn one<T: From<Value>>(&mut self, input: usize) -> Result<T> {
        let Some(value) = self.optional(input) else { bail!(Argument, "input {input} is missing") };
        Ok(value)
    }

    /// A `Tensor?` input.
    pub fn optional<T: From<Value>>(&mut self, input: usize) -> Option<T> {
        self.values[span(self.counts, input)].first_mut()?.take().map(T::from)
    }

    /// A `Tensor[]` input.
    pub fn list<T: From<Value>>(&mut self, input: usize) -> Vec<T> {
        self.values[span(self.counts, input)].iter_mut().filter_map(Option::take).map(T::from).collect()
    }
}

/// Where a kernel writes one output.
pub enum Slot<'a> {
    /// Memory of the inferred shape.
    Ready(AnyOut<'a>),
    /// A source of memory, for an output whose shape the kernel sets.
    Late(&'a mut dyn Allocate),
}

impl<'a> Slot<'a> {
    /// A slot for each output of a list.
    pub fn list(outputs: &'a mut [AnyOut]) -> SmallVec<[Self; 8]> {
        outputs.iter_mut().map(|out| Self::Ready(out.reborrow())).collect()
    }
}

impl<'a> From<AnyOut<'a>> for Slot<'a> {
    #[inline]
    fn from(out: AnyOut<'a>) -> Self {
        Self::Ready(out)
    }
}

/// The memory of one call to a CPU kernel. Outputs are taken in the order of their declaration.
pub struct KernelCall<'a, 'm> {
    /// The context.
    pub cpu: &'a Cpu,
    /// The inputs. One that is `shape_only`, or whose buffer an output has taken over, is absent.
    pub inputs: Args<'a, AnyView<'a>>,
    outputs: std::slice::IterMut<'a, Slot<'m>>,
}

impl<'a, 'm> KernelCall<'a, 'm> {
    /// A call on this memory, which must have the dtypes and shapes that the op infers.
    #[inline]
    pub fn new(cpu: &'a Cpu, inputs: Args<'a, AnyView<'a>>, outputs: &'a mut [Slot<'m>]) -> Self {
        Self { cpu, inputs, outputs: outputs.iter_mut() }
    }

    /// A `Tensor` input.
    #[inline]
    pub fn one<T: Element>(&self, input: usize) -> Result<View<'a, T>> {
        self.inputs.one(input).typed()
    }

    /// A `Tensor?` input.
    #[inline]
    pub fn optional<T: Element>(&self, input: usize) -> Result<Option<View<'a, T>>> {
        self.inputs.optional(input).map(AnyView::typed).transpose()
    }

    /// A `Tensor[]` input.
    #[inline]
    pub fn list<T: Element>(&self, input: usize) -> Result<&'a [View<'a, T>]> {
        AnyView::all_typed(self.inputs.list(input))
    }

    /// The next output, of any dtype.
    #[inline]
    pub fn any_out(&mut self) -> Result<AnyOut<'a>> {
        let Some(Slot::Ready(out)) = self.outputs.next() else { bail!(Argument, "an output has no memory") };
        Ok(out.reborrow())
    }

    /// The next output.
    #[inline]
    pub fn out<T: Element>(&mut self) -> Result<Out<'a, T>> {
        self.any_out()?.typed()
    }

    /// The next output, unless it is empty, as is a gradient that nobody asked for.
    #[inline]
    pub fn optional_out<T: Element>(&mut self) -> Result<Option<Out<'a, T>>> {
        Ok(Some(self.out()?).filter(|out| !out.is_empty()))
    }

    /// The next output, with the input whose buffer it may have taken over.
    #[inline]
    pub fn in_out<T: Element>(&mut self, input: usize) -> Result<InOut<'a, T>> {
        Ok(InOut { source: self.optional(input)?, out: self.out()? })
    }

    /// The next output, whose shape the kernel sets.
    pub fn late_out<T: Element>(&mut self) -> Result<LateOut<'a, T>> {
        let Some(Slot::Late(allocator)) = self.outputs.next() else { bail!(Argument, "an output has no allocator") };
        Ok(LateOut::new(*allocator))
    }

    /// All the outputs of a list.
    pub fn list_out<T: Element>(&mut self) -> Result<SmallVec<[Out<'a, T>; 8]>> {
        (0..self.outputs.len()).map(|_| self.out()).collect()
    }
}
