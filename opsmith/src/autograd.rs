//! Gradients of any order.
//!
//! A call on a tensor marked with [`Tensor::requires_grad`] is noted on the tape. [`grad`] and [`backward`] run the
//! tape in reverse, and the transforms, such as [`jvp`] and [`hessian`], are built on them.

mod engine;
mod transforms;

use std::borrow::Borrow;

pub(crate) use self::engine::differentiate;
pub use self::transforms::{hessian, hvp, jacobian, jvp, vjp};
use crate::{
    Result, Tensor, ops,
    runtime::{ensure, tape},
};

/// The tensors to differentiate in. An array gives an array of gradients, and a slice or a `Vec` gives a `Vec`.
pub trait Wrt {
    /// One gradient for each tensor.
    type Gradients;

    /// The tensors.
    fn tensors(&self) -> Vec<&Tensor>;

    /// Packs a gradient for each tensor.
    fn pack(gradients: Vec<Tensor>) -> Self::Gradients;
}

impl<const N: usize> Wrt for [&Tensor; N] {
    type Gradients = [Tensor; N];

    fn tensors(&self) -> Vec<&Tensor> {
        self.to_vec()
    }

    fn pack(gradients: Vec<Tensor>) -> [Tensor; N] {
        gradients.try_into().unwrap_or_else(|_| unreachable!("there is a gradient for each tensor"))
    }
}

macro_rules! lists {
    ($($List:ty),*) => {$(
        impl<T: Borrow<Tensor>> Wrt for $List {
            type Gradients = Vec<Tensor>;

            fn tensors(&self) -> Vec<&Tensor> {
                self.iter().map(Borrow::borrow).collect()
            }

            fn pack(gradients: Vec<Tensor>) -> Vec<Tensor> {
                gradients
            }
        }
    )*};
}

lists!(&[T], &Vec<T>, Vec<T>);

/// Runs `f` with nothing put on the tape, on this thread.
pub fn no_grad<R>(f: impl FnOnce() -> R) -> R {
    tape::with_recording(false, f)
}

fn unit_seed(y: &Tensor) -> Result<Tensor> {
    ensure!(
        y.shape().count().get().is_none_or(|count| count == 1),
        Gradient,
        "the value to differentiate is {}; expected one element, so sum it or give a seed",
        y.meta()
    );
    ops::ones_like(y)
}

/// The gradients of `y`, which has one element. The tape is kept and the result is recorded, so both can be
/// differentiated again. A tensor that `y` does not depend on gets zeros.
pub fn grad<W: Wrt>(y: &Tensor, wrt: W) -> Result<W::Gradients> {
    grad_seeded(y, &unit_seed(y)?, wrt)
}

/// [`grad`] of a `y` of any shape, given the gradient that flows into it.
pub fn grad_seeded<W: Wrt>(y: &Tensor, seed: &Tensor, wrt: W) -> Result<W::Gradients> {
    differentiate(vec![(y.clone(), seed.clone())], &wrt.tensors(), false).map(W::pack)
}

/// The gradients of `y`, which has one element, for the last time: it consumes the tape, frees each buffer when it is
/// spent, fuses elementwise rules, and uses the backward kernels. The results are constants.
pub fn backward<W: Wrt>(y: Tensor, wrt: W) -> Result<W::Gradients> {
    let seed = unit_seed(&y)?;
    backward_seeded(y, &seed, wrt)
}

/// [`backward`] of a `y` of any shape, given the gradient that flows into it.
pub fn backward_seeded<W: Wrt>(y: Tensor, seed: &Tensor, wrt: W) -> Result<W::Gradients> {
    no_grad(|| differentiate(vec![(y, seed.detach())], &wrt.tensors(), true)).map(W::pack)
}

/// [`backward`], which calls `receive` with each tensor's position in `wrt` and its gradient as soon as that is
/// finished, while the rest of the pass is still to run. Those that `y` does not depend on come first, as zeros.
///
/// `receive` runs in [`no_grad`], and an error from it ends the pass.
pub fn backward_each(y: Tensor, wrt: impl Wrt, mut receive: impl FnMut(usize, Tensor) -> Result<()>) -> Result<()> {
    let seed = unit_seed(&y)?.detach();
    no_grad(|| engine::differentiate_each(vec![(y, seed)], &wrt.tensors(), true, &mut receive))
}
