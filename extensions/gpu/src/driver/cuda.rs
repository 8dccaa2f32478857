//! Finds CUDA's devices. CubeCL panics where a part of CUDA is missing, so each is looked for first.

use cubecl::{
    cuda::{CudaDevice, CudaRuntime, install},
    prelude::*,
};
use cubek::matmul::routines::simple::SimpleAlgorithm;
use cudarc::{driver, nvrtc};
use opsmith::{
    Result,
    runtime::{ensure, error},
};

use super::{Client, Found, Matrices, Multiply, product};

pub fn find() -> Result<Vec<Found>> {
    // SAFETY: these load NVIDIA's libraries, as every later call would.
    let (has_driver, has_compiler) = unsafe { (driver::sys::is_culib_present(), nvrtc::sys::is_culib_present()) };
    ensure!(has_driver, Device, "CUDA's driver, `libcuda`, is not installed");
    ensure!(has_compiler, Device, "CUDA's compiler, `libnvrtc`, is not on the library path");
    let has_headers = install::cuda_path().is_some_and(|path| path.join("include/cuda_runtime.h").exists());
    ensure!(has_headers, Device, "CUDA's headers are missing; set CUDA_PATH to the folder of `include/cuda_runtime.h`");

    let failed = |error| error!(Device, "CUDA's driver failed: {error}");
    let count = driver::CudaContext::device_count().map_err(failed)?;
    ensure!(count > 0, Device, "CUDA has no device");
    let found = |index| {
        let name = driver::result::device::get(index).and_then(driver::result::device::get_name).map_err(failed)?;
        let device = CudaDevice::new(index as usize);
        Ok(Found { name, start: Box::new(move |_| Ok(Client::<CudaRuntime>::start(&device))) })
    };
    (0..count).map(found).collect()
}

impl Multiply for CudaRuntime {
    fn multiply(client: &ComputeClient<Self>, matrices: [Matrices; 3]) -> Result<()> {
        match matrices[0].dtype.is_half() {
            true => product::launch::<Self, SimpleAlgorithm>(client, matrices),
            false => product::in_registers(client, matrices),
        }
    }
}
