//! Hand-written shape rules and CPU kernels. This crate knows no YAML, autograd or graph.
//!
//! A kernel is a plain function, generic over the element type, that fills outputs whose shapes are already inferred
//! and checked. The kernels of other crates use the same [`prelude`].

pub mod attention;
pub mod conv;
pub mod driver;
pub mod functors;
pub mod grid;
pub mod index;
pub mod infer;
pub mod interp;
pub mod layout;
pub mod loss;
pub mod math;
pub mod matmul;
pub mod norm;
pub mod number;
pub mod optim;
pub mod pool;
pub mod random;
pub mod reduce;
pub mod simd;
pub mod softmax;
pub mod sort;
pub mod views;

/// The drivers that the runtime calls.
pub static DRIVERS: opsmith_core::program::Drivers =
    opsmith_core::program::Drivers { fuse: driver::fuse::run_summing, copy: driver::copy::copy };

/// What most kernels and shape rules need.
pub mod prelude {
    pub use opsmith_core::{
        AnyOut, AnyView, C64, C128, Complex, Cpu, DType, Dim, Element, Forms, InOut, Isa, LateOut, Meta, Out, Result,
        Scalar, Scratch, Shape, SharedSlice, View, bail, bf16, ensure, error, f16,
        layout::{Extents, Geometry, Placement, Strides, around_axis},
        resolve_axes, resolve_axis,
    };

    pub use crate::{
        driver::{
            convert::{convert, narrowed, widened},
            copy::{copy, filled, packed, with_wide_output},
            functor::Functor,
        },
        math,
        number::{Float, Int, Number, Ordered, Real},
        vectorize,
    };
}
