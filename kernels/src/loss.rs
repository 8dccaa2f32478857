//! The `loss` kernels.
