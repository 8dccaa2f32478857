//! What a device with its own memory provides.

use std::{any::Any, sync::Arc};

use crate::{DType, Result, layout::Placement};

/// An allocation on a device. The backend downcasts it to its own type, and frees it on drop.
pub type DeviceMemory = Arc<dyn Any + Send + Sync>;

/// A family of numbered devices.
///
/// Work on one device runs in the order that it was issued, and may finish after the call that issued it has
/// returned. An error from such work is returned by the next [`download`](Self::download) or
/// [`synchronize`](Self::synchronize).
pub trait Backend: Any + Send + Sync {
    /// The name in messages, such as `cuda`.
    fn name(&self) -> &str;

    /// How many devices there are.
    fn device_count(&self) -> usize;

    /// Memory with arbitrary contents, for a kernel to fill.
    fn allocate(&self, device: usize, bytes: usize) -> Result<DeviceMemory>;

    /// Memory that holds a copy of `bytes`.
    fn upload(&self, device: usize, bytes: &[u8]) -> Result<DeviceMemory>;

    /// Waits for the work that writes `memory`, and copies all of it out.
    fn download(&self, device: usize, memory: &DeviceMemory) -> Result<Vec<u8>>;

    /// A row-major copy of a strided tensor, made on the device. With `None`, the default, it goes by way of the CPU.
    fn pack(
        &self,
        _device: usize,
        _memory: &DeviceMemory,
        _dtype: DType,
        _shape: &[usize],
        _placement: &Placement,
    ) -> Result<Option<DeviceMemory>> {
        Ok(None)
    }

    /// Waits for all work issued to the device.
    fn synchronize(&self, device: usize) -> Result<()>;
}
