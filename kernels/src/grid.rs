//! The `grid` kernels.
