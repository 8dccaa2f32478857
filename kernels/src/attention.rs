//! The `attention` kernels.
