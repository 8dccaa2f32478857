//! An op's `samples`, as the generator emits them for the test harness.

use opsmith_core::Scalar;

use crate::{Arg, OpDef};

/// One tensor of a sample, for any dtype.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// A shape, with seeded values in the default range of the dtype.
    Seeded(&'static [usize]),
    /// A shape, with seeded values from the first number to the second.
    Between(&'static [usize], f64, f64),
    /// A shape and its values.
    Given(&'static [usize], &'static [Scalar]),
}

/// One attribute of a sample.
#[derive(Clone, Copy, Debug)]
pub enum Literal {
    /// The attribute's default.
    Default,
    /// A bool or a number.
    Scalar(Scalar),
    /// A choice, a dtype's name, or text.
    Str(&'static str),
    /// A list.
    List(&'static [Literal]),
}

impl From<Literal> for Arg {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Default => Self::None,
            Literal::Scalar(value) => Self::Scalar(value),
            Literal::Str(text) => text.into(),
            Literal::List(items) => items.to_vec().into(),
        }
    }
}

/// The arguments of one call.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The tensors of each declared input.
    pub inputs: &'static [&'static [Fill]],
    /// Each attribute.
    pub attrs: &'static [Literal],
    /// Outputs, by position, with the values that they must have.
    pub expected: &'static [(usize, Fill)],
}

/// An op with its samples.
#[derive(Clone, Copy, Debug)]
pub struct Samples {
    /// The op.
    pub op: &'static OpDef,
    /// At least one.
    pub samples: &'static [Sample],
}
