//! Other tensor types.
