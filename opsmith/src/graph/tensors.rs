//! The groups of tensors that control flow passes around.

use crate::{
    Result, Tensor,
    runtime::{ensure, error},
};

/// What a branch returns or a loop carries: a `Tensor`, or an array, a `Vec` or a tuple of them.
pub trait Tensors: Sized {
    /// The tensors, in order.
    fn into_vec(self) -> Vec<Tensor>;

    /// The inverse of [`into_vec`](Self::into_vec).
    fn from_vec(tensors: Vec<Tensor>) -> Result<Self>;
}

impl Tensors for Vec<Tensor> {
    fn into_vec(self) -> Vec<Tensor> {
        self
    }

    fn from_vec(tensors: Vec<Tensor>) -> Result<Self> {
        Ok(tensors)
    }
}

impl<const N: usize> Tensors for [Tensor; N] {
    fn into_vec(self) -> Vec<Tensor> {
        self.into()
    }

    fn from_vec(tensors: Vec<Tensor>) -> Result<Self> {
        tensors.try_into().map_err(|tensors: Vec<_>| error!(Argument, "got {} tensors; expected {N}", tensors.len()))
    }
}

impl Tensors for Tensor {
    fn into_vec(self) -> Vec<Tensor> {
        vec![self]
    }

    fn from_vec(tensors: Vec<Tensor>) -> Result<Self> {
        <[Self; 1]>::from_vec(tensors).map(|[tensor]| tensor)
    }
}

impl Tensors for () {
    fn into_vec(self) -> Vec<Tensor> {
        Vec::new()
    }

    fn from_vec(tensors: Vec<Tensor>) -> Result<Self> {
        ensure!(tensors.is_empty(), Argument, "got {} tensors; expected none", tensors.len());
        Ok(())
    }
}

macro_rules! tuples {
    ($($N:literal: $Tuple:ty),*) => {$(
        impl Tensors for $Tuple {
            fn into_vec(self) -> Vec<Tensor> {
                <[Tensor; $N]>::from(self).into()
            }

            fn from_vec(tensors: Vec<Tensor>) -> Result<Self> {
                <[Tensor; $N]>::from_vec(tensors).map(Self::from)
            }
        }
    )*};
}

tuples!(2: (Tensor, Tensor), 3: (Tensor, Tensor, Tensor), 4: (Tensor, Tensor, Tensor, Tensor));
