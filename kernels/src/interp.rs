//! The `interp` kernels.
