//! The `matmul` kernels.
