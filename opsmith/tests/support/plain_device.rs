//! A device with memory and no kernels.

use std::sync::Arc;

use opsmith::{
    prelude::*,
    runtime::{Backend, DeviceMemory, KernelTable},
};

/// The one device of a new backend called `name`.
pub fn attach(name: &'static str) -> Device {
    Device::attach(Arc::new(Plain(name)), KernelTable::default()).remove(0)
}

struct Plain(&'static str);

impl Backend for Plain {
    fn name(&self) -> &str {
        self.0
    }

    fn device_count(&self) -> usize {
        1
    }

    fn allocate(&self, _: usize, bytes: usize) -> Result<DeviceMemory> {
        Ok(Arc::new(vec![0u8; bytes]))
    }

    fn upload(&self, _: usize, bytes: &[u8]) -> Result<DeviceMemory> {
        Ok(Arc::new(bytes.to_vec()))
    }

    fn download(&self, _: usize, memory: &DeviceMemory) -> Result<Vec<u8>> {
        Ok(memory.downcast_ref::<Vec<u8>>().unwrap().clone())
    }

    fn synchronize(&self, _: usize) -> Result<()> {
        Ok(())
    }
}
