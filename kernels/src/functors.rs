//! The `functors` kernels.
