//! A GPU backend for opsmith. Its kernels are written once, and CubeCL compiles them for CUDA, Vulkan, Metal or DX12.
//!
//! ```
//! use opsmith::prelude::*;
//!
//! let gpu = opsmith_gpu::device()?;
//! let x = Tensor::from_vec(vec![1.0f32, 2.0], [2])?.to(&gpu)?;
//! assert_eq!((&x * &x)?.to_vec::<f32>()?, [1.0, 4.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```

mod adapter;
mod backend;
mod driver;
mod faults;
mod formula;
mod kernels;
mod memory;
mod seat;
mod shader;
mod stream;
mod view;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use opsmith::{Device, Result, runtime::error};

pub use self::{
    backend::{Api, Gpu},
    faults::Check,
    formula::{At, Formula, Operand, Reducer, Reduction, Term},
    shader::Combine,
    stream::Stream,
    view::View,
};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The devices of `api`, the most capable first. There is at least one, and every call gives the same ones.
pub fn devices(api: Api) -> Result<Vec<Device>> {
    static ATTACHED: [OnceLock<Result<Vec<Device>>>; 2] = [const { OnceLock::new() }; 2];
    ATTACHED[api as usize].get_or_init(|| Gpu::open(api)?.attach(&[])).clone()
}

/// The first device of CUDA, or else of wgpu.
pub fn device() -> Result<Device> {
    let wgpu = |cuda| devices(Api::Wgpu).map_err(|wgpu| error!(Device, "there is no GPU: {cuda}; {wgpu}"));
    Ok(devices(Api::Cuda).or_else(wgpu)?.swap_remove(0))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gpu.md")]
struct Manual;
