//! The GPU as opsmith sees it.

use std::sync::{Arc, OnceLock};

use opsmith::{
    DType, Device, ErrorKind, Result,
    runtime::{Backend, DeviceKernel, DeviceMemory, KernelTable, Launch, error, layout::Placement},
};

use crate::{KERNELS, Stream, View, adapter::Adapter, driver, kernels, memory::Memory};

/// The way to a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// NVIDIA's driver and NVRTC.
    Cuda,
    /// Vulkan, Metal or DX12, through wgpu.
    Wgpu,
}

/// The devices of one [`Api`].
pub struct Gpu {
    api: Api,
    adapters: &'static [Adapter],
}

impl Gpu {
    /// Finds the devices. It is an error if there is no driver or no device. Each is started when it is first used.
    pub fn open(api: Api) -> Result<Self> {
        static FOUND: [OnceLock<Result<Vec<Adapter>>>; 2] = [const { OnceLock::new() }; 2];
        let found = FOUND[api as usize].get_or_init(|| Ok(driver::find(api)?.into_iter().map(Adapter::new).collect()));
        Ok(Self { api, adapters: found.as_ref().map_err(Clone::clone)? })
    }

    /// Each device's name, as its driver gives it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.adapters.iter().map(Adapter::name)
    }

    /// The devices, with this crate's kernels and then the `KERNELS` of other crates.
    pub fn attach(self, others: &[&[DeviceKernel]]) -> Result<Vec<Device>> {
        let table = others.iter().try_fold(KernelTable::new().with(KERNELS)?, |table, kernels| table.with(kernels))?;
        Ok(Device::attach(Arc::new(self), table.with_fusion(kernels::elementwise::fuse)))
    }

    fn adapter(&self, device: usize) -> Result<&'static Adapter> {
        self.adapters.get(device).ok_or_else(|| error!(Device, "there is no device {}:{device}", self.name()))
    }
}

impl Stream {
    /// The calling thread's stream on the device of a kernel's launch.
    pub fn of(launch: Launch<Gpu>) -> Result<&'static Self> {
        launch.backend.adapter(launch.device)?.stream()
    }
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        match self.api {
            Api::Cuda => "cuda",
            Api::Wgpu => "wgpu",
        }
    }

    fn device_count(&self) -> usize {
        self.adapters.len()
    }

    fn allocate(&self, device: usize, bytes: usize) -> Result<DeviceMemory> {
        Ok(Arc::new(Memory::allocate(self.adapter(device)?.stream()?, bytes)?))
    }

    fn upload(&self, device: usize, bytes: &[u8]) -> Result<DeviceMemory> {
        Ok(Arc::new(Memory::upload(self.adapter(device)?.stream()?, bytes)?))
    }

    fn download(&self, device: usize, memory: &DeviceMemory) -> Result<Vec<u8>> {
        Memory::of(memory).download(self.adapter(device)?.stream()?)
    }

    fn pack(
        &self,
        device: usize,
        memory: &DeviceMemory,
        dtype: DType,
        shape: &[usize],
        placement: &Placement,
    ) -> Result<Option<DeviceMemory>> {
        let (stream, x) = (self.adapter(device)?.stream()?, View::new(Memory::of(memory), dtype, shape, placement));
        match stream.temporary(dtype, shape).and_then(|out| stream.copy(&x, &out).map(|()| out)) {
            Ok(out) => Ok(Some(out.memory)),
            Err(error) if error.kind() == ErrorKind::Declined => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        let adapter = self.adapter(device)?;
        adapter.finish()?;
        adapter.stream()?.faults.report()
    }
}
