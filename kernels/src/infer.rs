//! Hand-written shape rules of the ops that move data.
//!
//! A rule takes each argument of its op in order. Where it needs an unknown rank it fails as
//! [`Undecided`](opsmith_core::ErrorKind::Undecided), and it passes unknown extents through.

mod index;
mod layout;
mod views;

pub use self::{index::*, layout::*, views::*};
use crate::prelude::*;

/// Checks that the argument `name` has the shape `expected`, as far as both are known.
pub(crate) fn expect_shape(name: &str, x: &Meta, expected: &Shape) -> Result<Shape> {
    x.shape.unify(expected).ok_or_else(|| error!(Shape, "`{name}` has shape {}; expected {expected}", x.shape))
}

#[cfg(test)]
mod tests;
