//! Layers and optimizers.
//!
//! A model is a struct of layers. [`module!`] gives it named parameters, modes, checkpoints and lazy initialisation.
//!
//! ```
//! use opsmith::{nn::{self, Init, Linear, Module, Optimizer}, prelude::*};
//!
//! struct Mlp {
//!     hidden: Linear,
//!     out: Linear,
//! }
//! nn::module!(Mlp { hidden, out });
//!
//! let init = &mut Init::new(7);
//! let model = Mlp { hidden: Linear::new(init, 2, 16)?, out: Linear::new(init, 16, 1)? };
//! assert_eq!(model.parameters()[0].0, "hidden.weight");
//!
//! let optimizer = Optimizer::new(&model, nn::AdamW::default(), 1e-2)?.clip_norm(1.0);
//! let x = ops::uniform([8, 2], 0.0, 1.0, DType::Float32, 0)?;
//! let y = model.out.forward(&model.hidden.forward(&x)?.relu()?)?;
//! optimizer.step(y.square()?.mean([], false)?)?;
//! # Ok::<(), opsmith::Error>(())
//! ```
//!
//! Several layers share their names with op structs of the prelude, so import them by name or write `nn::Conv2d`.

mod init;
mod layers;
mod load;
mod module;
mod norms;
mod optimizer;
mod param;
mod rules;

pub use self::{
    init::{Fill, Init},
    layers::{Conv2d, Dropout, Embedding, Linear, Pair},
    load::Leniency,
    module::{Mode, Module, Visitor},
    norms::{BatchNorm, LayerNorm},
    optimizer::{Optimizer, Peers, clip_by_global_norm},
    param::Param,
    rules::{AdamW, Momentum, Progress, Rule, Sgd},
};
#[doc(inline)]
pub use crate::__module as module;
