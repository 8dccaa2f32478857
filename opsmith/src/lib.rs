//! Tensor ops defined once in YAML, with fast kernels and gradients of any order.
//!
//! ```
//! use opsmith::prelude::*;
//!
//! let x = Tensor::from_vec(vec![3.0f32, 1.0, 2.0], [3])?.requires_grad();
//! let (sorted, order) = Argsort::new().descending(true).call(&x)?;
//! assert_eq!(order.to_vec::<i64>()?, [0, 2, 1]);
//!
//! let y = (&sorted * &sorted + &x)?.sum([], false)?;
//! let [dx] = grad(&y, [&x])?;
//! assert_eq!(dx.to_vec::<f32>()?, [7.0, 3.0, 5.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```
//!
//! Each op is a method of [`Tensor`], a function in [`ops`], and a struct there with the spec's defaults. A function
//! or an operator that gets a tensor by value may write its result over it, if nothing else holds it.

pub mod autograd;
pub mod checkpoint;
pub mod graph;
pub mod interop;
pub mod nn;
pub mod profile;
pub mod testing;

#[doc(hidden)]
pub use opsmith_generated::SUPPORT;
pub use opsmith_generated::{OPS, Tensor, ops, samples};
pub use opsmith_kernels::{self as kernels, random::set_seed, simd::available_isas};
pub use opsmith_runtime::{
    self as runtime, Arg, Attr, C64, C128, Cpu, DType, Device, Dim, Element, Error, ErrorKind, Isa, Meta, Registry,
    Result, Scalar, Shape, bf16, f16, memory,
};

/// A registry of the built-in ops, for calls by name. Add another crate's with [`Registry::with`].
pub fn registry() -> Registry {
    Registry::new().with(OPS).expect("the generator refuses an op that is defined twice")
}

/// `Tensor`, the op structs, dtypes and gradients: `use opsmith::prelude::*`.
pub mod prelude {
    pub use opsmith_generated::prelude::*;

    pub use crate::{
        C64, C128, DType, Device, Result, Tensor,
        autograd::{backward, backward_seeded, grad, grad_seeded, hessian, hvp, jacobian, jvp, no_grad, vjp},
        bf16, f16, ops,
    };
}
