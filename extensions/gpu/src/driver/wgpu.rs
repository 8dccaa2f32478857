//! Finds the devices of Vulkan, Metal or DX12.

use std::sync::Arc;

use cubecl::{
    future::block_on,
    wgpu::{WgpuRuntime, WgpuSetup, init_device},
};
use opsmith::{Result, runtime::error};
use wgpu::{Adapter, Backends, DeviceDescriptor, DeviceType, Features, Instance, InstanceDescriptor, InstanceFlags};

use super::{Client, Driver, Failure, Found, Multiply};
use crate::lock;

pub fn find() -> Result<Vec<Found>> {
    let (backends, flags) = (Backends::PRIMARY, InstanceFlags::empty());
    let descriptor = InstanceDescriptor { backends, flags, ..InstanceDescriptor::new_without_display_handle() };
    let instance = Instance::new(descriptor.with_env());
    let mut adapters = block_on(instance.enumerate_adapters(backends));
    let preferred = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    adapters
        .sort_by_key(|adapter| preferred.iter().take_while(|&&kind| kind != adapter.get_info().device_type).count());
    let first = adapters.first().ok_or_else(|| error!(Device, "wgpu found no Vulkan, Metal or DX12 driver"))?;
    // One card may be listed once for each API.
    let backend = first.get_info().backend;
    adapters.retain(|adapter| adapter.get_info().backend == backend);
    let found = |adapter: Adapter| {
        let (name, instance) = (adapter.get_info().name, instance.clone());
        Found { name, start: Box::new(move |failure| start(instance.clone(), adapter.clone(), failure)) }
    };
    Ok(adapters.into_iter().map(found).collect())
}

fn start(instance: Instance, adapter: Adapter, failure: Failure) -> Result<Box<dyn Driver>> {
    let descriptor = DeviceDescriptor {
        required_features: adapter.features() - Features::MAPPABLE_PRIMARY_BUFFERS - Features::all_experimental_mask(),
        required_limits: adapter.limits(),
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let info = adapter.get_info();
    let (device, queue) = block_on(adapter.request_device(&descriptor))
        .map_err(|error| error!(Device, "{} did not start: {error}", info.name))?;
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
        lock(&failure).get_or_insert(error.to_string());
        // Going on would put a buffer that was never made into CubeCL's pool.
        std::panic::resume_unwind(Box::new(error.to_string()));
    }));
    let setup = WgpuSetup { instance, adapter, device, queue, backend: info.backend };
    Ok(Client::<WgpuRuntime>::start(&init_device(setup, Default::default())))
}

impl Multiply for WgpuRuntime {}
