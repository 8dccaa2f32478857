//! Ops for language and detection models. `ops.yaml` defines them, and `kernels` holds all that is written by hand.
//!
//! ```
//! use opsmith::prelude::*;
//! use own_ops::prelude::*;
//!
//! let x = Tensor::from_vec(vec![-1.0f32, 3.0], [2])?;
//! assert_eq!(x.squared_relu()?.to_vec::<f32>()?, [0.0, 9.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```

#![warn(missing_docs)]

mod kernels;

include!(concat!(env!("OUT_DIR"), "/ops.rs"));
