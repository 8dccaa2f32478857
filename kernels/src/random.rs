//! The `random` kernels.
