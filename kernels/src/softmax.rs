//! The `softmax` kernels.
