//! The `infer` kernels.
