//! Dtypes, shapes, storage, threads and errors. This crate knows no op.

mod backend;
mod buffer;
mod cpu;
mod dense;
mod dtype;
mod element;
mod error;
mod forms;
pub mod layout;
mod out;
mod pool;
mod print;
pub mod program;
mod scalar;
mod shape;
mod view;

pub use backend::{Backend, DeviceMemory};
pub use buffer::{Scratch, memory};
pub use cpu::{Cpu, Isa, Rows, SharedSlice, Threads};
pub use dense::{Dense, SelectedRows};
pub use dtype::{DType, DTypeSet};
pub use element::{Element, round_to_odd};
pub use error::{Error, ErrorKind, Result, nearest_name};
pub use forms::Forms;
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use out::{Allocate, AnyOut, InOut, LateOut, Out};
pub use scalar::{Scalar, ScalarField};
pub use shape::{Dim, Kind, MAX_RANK, Meta, Shape, resolve_axes, resolve_axis};
pub use view::{AnyView, View};

/// The element type of `complex64`.
pub type C64 = Complex<f32>;
/// The element type of `complex128`.
pub type C128 = Complex<f64>;
