//! The `views` kernels.
