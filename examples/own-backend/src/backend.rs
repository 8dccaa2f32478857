//! Memory and queues: all that opsmith asks of a device.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
};

use opsmith::{
    DType, Error, Result,
    runtime::{
        Backend, DeviceMemory, error,
        layout::{Placement, offset_of},
    },
};

/// Work for a device, which is given the first error that it has met and not yet reported.
type Job = Box<dyn FnOnce(&mut Option<Error>) + Send>;

pub struct Toy {
    queues: Vec<mpsc::Sender<Job>>,
}

/// An allocation. Only its device's thread touches the bytes.
struct Buffer(Mutex<Vec<u8>>);

/// Runs `f` on the bytes of an allocation.
pub fn with_bytes<R>(memory: &DeviceMemory, f: impl FnOnce(&mut Vec<u8>) -> R) -> Result<R> {
    let bytes = memory.downcast_ref::<Buffer>().and_then(|buffer| buffer.0.lock().ok());
    bytes.map(|mut bytes| f(&mut bytes)).ok_or_else(|| error!(Device, "the memory is not a toy device's"))
}

/// The bytes of a strided tensor's elements, in row-major order.
pub fn gather(memory: &DeviceMemory, dtype: DType, shape: &[usize], placement: &Placement) -> Result<Vec<u8>> {
    let start = |position| (placement.offset + offset_of(shape, &placement.strides, position)) as usize * dtype.size();
    with_bytes(memory, |bytes| {
        (0..shape.iter().product()).flat_map(|position| &bytes[start(position)..][..dtype.size()]).copied().collect()
    })
}

impl Toy {
    pub fn start(devices: usize) -> Self {
        let start = |_| {
            let (queue, jobs) = mpsc::channel::<Job>();
            thread::spawn(move || {
                let mut failure = None;
                jobs.into_iter().for_each(|job| job(&mut failure));
            });
            queue
        };
        Self { queues: (0..devices).map(start).collect() }
    }

    /// Queues `work` and returns at once. Its error is kept for the next wait.
    pub fn launch(&self, device: usize, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.send(device, Box::new(|failure| *failure = failure.take().or(work().err())))
    }

    fn send(&self, device: usize, job: Job) -> Result<()> {
        self.queues[device].send(job).map_err(|_| stopped(device))
    }

    /// Runs `work` after all that is queued, and waits for it.
    fn wait<R: Send + 'static>(&self, device: usize, work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
        let (reply, result) = mpsc::channel();
        self.send(device, Box::new(move |failure| drop(reply.send(failure.take().map_or_else(work, Err)))))?;
        result.recv().map_err(|_| stopped(device))?
    }
}

fn stopped(device: usize) -> Error {
    error!(Device, "toy:{device} has stopped")
}

impl Backend for Toy {
    fn name(&self) -> &str {
        "toy"
    }

    fn device_count(&self) -> usize {
        self.queues.len()
    }

    fn allocate(&self, _device: usize, bytes: usize) -> Result<DeviceMemory> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(bytes).map_err(|_| error!(Memory, "a toy device cannot allocate {bytes} bytes"))?;
        memory.resize(bytes, 0);
        Ok(Arc::new(Buffer(Mutex::new(memory))))
    }

    fn upload(&self, _device: usize, bytes: &[u8]) -> Result<DeviceMemory> {
        Ok(Arc::new(Buffer(Mutex::new(bytes.to_vec()))))
    }

    fn download(&self, device: usize, memory: &DeviceMemory) -> Result<Vec<u8>> {
        let memory = memory.clone();
        self.wait(device, move || with_bytes(&memory, |bytes| bytes.clone()))
    }

    fn pack(
        &self,
        device: usize,
        memory: &DeviceMemory,
        dtype: DType,
        shape: &[usize],
        placement: &Placement,
    ) -> Result<Option<DeviceMemory>> {
        let packed = self.allocate(device, shape.iter().product::<usize>() * dtype.size())?;
        let (from, to, shape, placement) = (memory.clone(), packed.clone(), shape.to_vec(), placement.clone());
        self.launch(device, move || {
            let elements = gather(&from, dtype, &shape, &placement)?;
            with_bytes(&to, |bytes| *bytes = elements)
        })?;
        Ok(Some(packed))
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        self.wait(device, || Ok(()))
    }
}
