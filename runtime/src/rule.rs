//! What a generated gradient rule works with.

use std::cell::OnceCell;

use opsmith_core::{Result, bail, ensure};
use smallvec::SmallVec;

use crate::{Value, args::span};

pub(crate) type Slots = SmallVec<[Option<Value>; 3]>;

/// One call's tensors as its gradient rule sees them, by the position of their declaration. Each is taken once; one
/// whose data was not saved has its shape only.
pub struct Backward<'a> {
    pub(crate) counts: &'a [usize],
    /// The inputs, the outputs, and then the gradients of the outputs.
    pub(crate) tensors: SmallVec<[Option<Value>; 6]>,
    pub(crate) outputs: usize,
    pub(crate) wanted: &'a [bool],
    pub(crate) gradients: Slots,
}

impl Backward<'_> {
    fn take<T: From<Value>>(&mut self, position: usize) -> Result<T> {
        let Some(value) = self.tensors[position].take() else {
            bail!(Gradient, "the rule reads a tensor that is missing")
        };
        Ok(value.into())
    }

    fn take_all<T: From<Value>>(&mut self, positions: std::ops::Range<usize>) -> Result<Vec<T>> {
        positions.map(|position| self.take(position)).collect()
    }

    /// A `Tensor` input.
    pub fn one<T: From<Value>>(&mut self, input: usize) -> Result<T> {
        self.take(span(self.counts, input).start)
    }

    /// A `Tensor?` input.
    pub fn optional<T: From<Value>>(&mut self, input: usize) -> Result<Option<T>> {
        span(self.counts, input).next().map(|position| self.take(position)).transpose()
    }

    /// A `Tensor[]` input.
    pub fn list<T: From<Value>>(&mut self, input: usize) -> Result<Vec<T>> {
        self.take_all(span(self.counts, input))
    }

    /// An output.
    pub fn output<T: From<Value>>(&mut self, output: usize) -> Result<T> {
        self.take(self.wanted.len() + output)
    }

    /// All the outputs of a list.
    pub fn outputs<T: From<Value>>(&mut self) -> Result<Vec<T>> {
        self.take_all(self.wanted.len()..self.wanted.len() + self.outputs)
    }

    /// The gradient of an output.
    pub fn output_grad<T: From<Value>>(&mut self, output: usize) -> Result<T> {
        self.take(self.wanted.len() + self.outputs + output)
    }

    /// The gradients of all the outputs of a list.
    pub fn output_grads<T: From<Value>>(&mut self) -> Result<Vec<T>> {
        self.take_all(self.wanted.len() + self.outputs..self.tensors.len())
    }

    /// Whether a gradient of this input is asked for.
    pub fn wants(&self, input: usize) -> bool {
        self.wanted[span(self.counts, input)].contains(&true)
    }

    /// Whether the gradient of each tensor of an input is asked for.
    pub fn wants_each(&self, input: usize) -> &[bool] {
        &self.wanted[span(self.counts, input)]
    }

    /// Sets the gradient of an input, or of each tensor of a list, where it is asked for.
    pub fn set(&mut self, input: usize, gradient: impl Into<Value>) {
        let positions = span(self.counts, input);
        let copies = std::iter::repeat_n(gradient.into(), positions.len());
        positions
            .zip(copies)
            .for_each(|(position, copy)| self.gradients[position] = self.wanted[position].then_some(copy));
    }

    /// Sets the gradients of a list.
    pub fn set_list(&mut self, input: usize, gradients: Vec<impl Into<Value>>) -> Result<()> {
        let positions = span(self.counts, input);
        let (got, expected) = (gradients.len(), positions.len());
        ensure!(got == expected, Gradient, "the rule gave {got} gradients for a list of {expected}");
        for (position, gradient) in positions.zip(gradients) {
            self.gradients[position] = self.wanted[position].then(|| gradient.into());
        }
        Ok(())
    }
}

/// A `let` of a rule: computed when a gradient first needs it, and at most once.
pub struct Shared<T, F> {
    value: OnceCell<T>,
    compute: F,
}

impl<T: Clone, F: Fn() -> Result<T>> Shared<T, F> {
    /// A value that `compute` will give.
    pub fn new(compute: F) -> Self {
        Self { value: OnceCell::new(), compute }
    }

    /// The value.
    pub fn get(&self) -> Result<T> {
        if let Some(value) = self.value.get() {
            return Ok(value.clone());
        }
        let value = (self.compute)()?;
        Ok(self.value.get_or_init(|| value).clone())
    }
}
