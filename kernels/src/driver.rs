//! The shared loops: strides, broadcasting, casts, tails and threads live here, once.

pub mod convert;
pub mod copy;
pub mod functor;
pub mod fuse;
pub mod stream;
