//! The `sort` kernels.
