//! `cargo xtask eval`, with the GPU backend's devices.

use opsmith_gpu::Api;
use opsmith_tools::eval::{self, DeviceName};

fn main() -> anyhow::Result<()> {
    eval::main(|name| match name {
        DeviceName::Cpu => Ok(opsmith::Device::CPU),
        DeviceName::Gpu => opsmith_gpu::device(),
        DeviceName::Cuda => Ok(opsmith_gpu::devices(Api::Cuda)?.swap_remove(0)),
        DeviceName::Wgpu => Ok(opsmith_gpu::devices(Api::Wgpu)?.swap_remove(0)),
    })
}
