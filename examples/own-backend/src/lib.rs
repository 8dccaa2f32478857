//! A backend of two devices. Each is a thread that works through a queue, on memory that nothing else reads.

#![warn(missing_docs)]

mod backend;
mod kernels;

use std::sync::Arc;

use opsmith::{Device, Result, runtime::KernelTable};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// Starts the backend, and gives its devices, `toy:0` and `toy:1`.
pub fn devices() -> Result<Vec<Device>> {
    Ok(Device::attach(Arc::new(backend::Toy::start(2)), KernelTable::new().with(KERNELS)?))
}
