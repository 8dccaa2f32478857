//! Programs of ops.
