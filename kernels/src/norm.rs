//! The `norm` kernels.
