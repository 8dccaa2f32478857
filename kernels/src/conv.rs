//! The `conv` kernels.
