//! The `layout` kernels.
