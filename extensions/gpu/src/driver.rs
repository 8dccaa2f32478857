//! CubeCL's clients behind one trait, so that all else is compiled once for CUDA and wgpu.

#[cfg(feature = "cuda")]
mod cuda;
mod product;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::{Arc, Mutex};

use cubecl::{
    bytes::Bytes,
    device::Device,
    device_handle::DeviceHandle,
    future::DynFut,
    prelude::*,
    server::{ComputeServer, Handle, ServerError},
    stream_id::StreamId,
};
use opsmith::{Error, Result, runtime::error};

pub use self::product::{Matrices, Multiply};
use crate::{
    Api,
    shader::{Program, Shader, UNITS},
};

/// Where a driver notes an error that it cannot return, as when a launch fails after it was issued.
pub type Failure = Arc<Mutex<Option<String>>>;

/// Starts a device, and gives its first stream.
pub type Start = Box<dyn Fn(Failure) -> Result<Box<dyn Driver>> + Send + Sync>;

/// A device that is not started yet.
pub struct Found {
    pub name: String,
    pub start: Start,
}

/// The devices of `api`, the most capable first. There is at least one.
pub fn find(api: Api) -> Result<Vec<Found>> {
    #[allow(unreachable_patterns, reason = "the last arm is for a feature that is off")]
    match api {
        #[cfg(feature = "cuda")]
        Api::Cuda => cuda::find(),
        #[cfg(feature = "wgpu")]
        Api::Wgpu => wgpu::find(),
        _ => Err(error!(Device, "opsmith-gpu was built without the feature `{}`", format!("{api:?}").to_lowercase())),
    }
}

/// What a device's kernels can do.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of the largest buffer.
    pub bytes: usize,
    /// How many buffers one kernel takes.
    pub buffers: usize,
    pub has_int64: bool,
    pub has_tensor_cores: bool,
}

/// One stream of a device. Calls return once the work is queued, unless they say otherwise.
pub trait Driver: Send + Sync {
    /// The same device's stream with this number.
    fn stream(&self, number: usize) -> Box<dyn Driver>;
    fn limits(&self) -> Limits;
    /// Runs `work` on the thread that serves the device. There, a queued call that fails panics, where it would
    /// otherwise be dropped in silence.
    fn serve(&self, work: &mut (dyn FnMut() + Send)) -> Result<()>;
    /// Waits for the device's thread, and not for the device.
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    /// `bytes` fill `buffer`.
    fn upload(&self, buffer: Handle, bytes: Vec<u8>);
    /// Waits for the stream, and gives the bytes.
    fn download(&self, buffer: Handle) -> Result<Bytes>;
    /// Makes this stream wait for what another was given before it allocated `buffer`.
    fn follow(&self, buffer: Handle) -> Result<()>;
    /// Hands the queued work to the device, and returns an error that queuing met.
    fn flush(&self) -> Result<()>;
    /// Ends once the stream's work so far has.
    fn finish(&self) -> DynFut<Result<()>>;
    /// Gives unused pages back to the device.
    fn release_memory(&self);
    /// # Safety
    /// `program` must stay within `buffers` for these `parameters` and `units`.
    unsafe fn launch(&self, program: Arc<Program>, buffers: Vec<Handle>, parameters: &[u32], units: usize);
    /// Multiplies the first two into the third.
    fn multiply(&self, matrices: [Matrices; 3]) -> Result<()>;
}

struct Client<R: Runtime> {
    client: ComputeClient<R>,
    /// For what the client does only with a new buffer, and with no word of a failure.
    server: DeviceHandle<R::Server>,
    stream: StreamId,
}

impl<R: Multiply> Client<R> {
    fn start(device: &R::Device) -> Box<dyn Driver> {
        let client = R::client(device);
        Self { client, server: DeviceHandle::new(device.to_id()), stream: StreamId { value: 0 } }.stream(0)
    }
}

fn failed(error: ServerError) -> Error {
    error!(Device, "the GPU failed: {error}")
}

impl<R: Multiply> Driver for Client<R> {
    fn stream(&self, number: usize) -> Box<dyn Driver> {
        let (mut client, stream) = (self.client.clone(), StreamId { value: number as u64 });
        // SAFETY: `Stream` orders every use of a buffer on a stream other than its own.
        unsafe { client.set_stream(stream) };
        Box::new(Self { client, server: self.server.clone(), stream })
    }

    fn limits(&self) -> Limits {
        let properties = self.client.properties();
        Limits {
            bytes: usize::try_from(properties.memory.max_page_size).unwrap_or(usize::MAX),
            buffers: properties.hardware.max_bindings as usize,
            has_int64: properties.supports_type(i64::as_type_native_unchecked()),
            has_tensor_cores: !properties.features.matmul.cmma.is_empty(),
        }
    }

    fn serve(&self, work: &mut (dyn FnMut() + Send)) -> Result<()> {
        self.client.exclusive(work).map_err(failed)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let (buffer, stream) = (Handle::new(self.stream, bytes as u64), self.stream);
        let memory = buffer.memory.clone();
        let made = self.server.submit_blocking(|server| server.initialize_memory(memory, bytes as u64, stream));
        made.map(|()| buffer).map_err(|_| error!(Memory, "the device is out of memory"))
    }

    fn upload(&self, buffer: Handle, bytes: Vec<u8>) {
        let (to, stream) = (buffer.copy_descriptor([bytes.len()].into(), [1].into(), 1), self.stream);
        self.server.submit(move |server| server.write(vec![(to, Bytes::from_bytes_vec(bytes))], stream));
    }

    fn download(&self, buffer: Handle) -> Result<Bytes> {
        self.client.read_one(buffer).map_err(failed)
    }

    fn follow(&self, buffer: Handle) -> Result<()> {
        self.client.get_resource(buffer).map(drop).map_err(failed)
    }

    fn flush(&self) -> Result<()> {
        self.client.flush().map_err(failed)
    }

    fn finish(&self) -> DynFut<Result<()>> {
        let finished = self.client.sync();
        Box::pin(async { finished.await.map_err(failed) })
    }

    fn release_memory(&self) {
        self.client.memory_cleanup();
    }

    unsafe fn launch(&self, program: Arc<Program>, buffers: Vec<Handle>, parameters: &[u32], units: usize) {
        /// Every API takes this many groups along one axis of the grid.
        const MAX_WIDTH: usize = 65_535;
        let mut launcher = KernelLauncher::<R>::new(Shader::settings());
        for (buffer, binding) in buffers.into_iter().zip(&program.buffers) {
            let words = buffer.size_in_used() as usize / 4;
            // SAFETY: the buffer has this many words.
            launcher.register_array(unsafe { ArrayArg::from_raw_parts(buffer, words) }, binding.element());
        }
        parameters.iter().for_each(|&parameter| launcher.register_scalar(parameter));
        let groups = units.div_ceil(UNITS);
        let height = groups.div_ceil(MAX_WIDTH);
        let grid = CubeCount::Static(groups.div_ceil(height) as u32, height as u32, 1);
        // SAFETY: the caller's promise.
        unsafe { launcher.launch_unchecked(grid, Shader(program), &self.client) };
    }

    fn multiply(&self, matrices: [Matrices; 3]) -> Result<()> {
        R::multiply(&self.client, matrices)
    }
}
