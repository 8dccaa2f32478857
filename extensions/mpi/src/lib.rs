#![doc = include_str!("../../../docs/distributed.md")]

mod algorithms;
mod averager;
mod channel;
mod data_parallel;
mod exit;
mod kernels;
mod reducer;
mod transport;
mod world;

pub use self::{
    data_parallel::{DataParallel, broadcast_state},
    ops::AllReduceReduce as Reduce,
    world::{World, share_error, world},
};

include!(concat!(env!("OUT_DIR"), "/ops.rs"));
