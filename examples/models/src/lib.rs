//! Two pretrained models, written on opsmith's public API, and what their programs share.

pub mod hub;
pub mod minilm;
pub mod resnet;
pub mod run;
