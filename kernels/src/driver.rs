//! The shared loops: strides, broadcasting, casts, tails and threads live here, once.

pub mod convert;
pub mod copy;
pub mod functor;
pub mod fuse;
pub(crate) mod prefetch;
pub(crate) mod splat;
pub mod stream;
