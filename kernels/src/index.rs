//! The `index` kernels.
