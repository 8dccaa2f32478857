//! The paths in `ops.yaml` and `backward.yaml` start here.

pub mod detection;
pub mod functors;
pub mod norm;
pub mod quantized;
pub mod rope;
