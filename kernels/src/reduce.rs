//! The `reduce` kernels.
