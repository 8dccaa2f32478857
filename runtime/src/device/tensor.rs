//! Tensors in a backend's memory.

use std::sync::Arc;

use opsmith_core::{
    DType, Dense, DeviceMemory, Meta, Result, Shape,
    layout::{self, Geometry, Placement},
};

use crate::{Device, Op, call::known};

/// A strided tensor in a device's memory.
pub struct DeviceTensor {
    meta: Meta,
    placement: Placement,
    memory: DeviceMemory,
    /// The number of elements in the memory.
    capacity: usize,
    device: Device,
}

impl DeviceTensor {
    pub(super) fn row_major(
        device: &Device,
        meta: Meta,
        memory: impl FnOnce(usize) -> Result<DeviceMemory>,
    ) -> Result<Self> {
        let shape = known(&meta.shape)?;
        let (capacity, placement) =
            (layout::checked_count(shape, meta.dtype)?, Placement::new(layout::row_major(shape)));
        Ok(Self { memory: memory(capacity * meta.dtype.size())?, meta, placement, capacity, device: device.clone() })
    }

    /// The dtype and shape.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.meta.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.meta.shape.known().unwrap_or_default()
    }

    /// The strides and the offset in [`memory`](Self::memory), in elements.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements lie in row-major order with no gaps, from the placement's offset.
    pub fn is_contiguous(&self) -> bool {
        layout::is_row_major(self.shape(), &self.placement.strides)
    }

    /// The allocation, which views share.
    pub fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A row-major copy, if the backend can make one on the device.
    pub(super) fn packed(&self) -> Result<Option<Self>> {
        let (attached, index) = self.device.attached()?;
        let memory = attached.backend.pack(index, &self.memory, self.dtype(), self.shape(), &self.placement)?;
        memory.map(|memory| Self::row_major(&self.device, self.meta.clone(), |_| Ok(memory))).transpose()
    }

    pub(crate) fn download(&self) -> Result<Arc<Dense>> {
        let (attached, index) = self.device.attached()?;
        let bytes = attached.backend.download(index, &self.memory)?;
        let all = Arc::new(Dense::from_bytes(self.dtype(), &[self.capacity], &bytes)?);
        Ok(Arc::new(Dense::place(&all, self.meta.shape.clone(), self.placement.clone())?))
    }

    /// Output `piece` of a view op, or `None` if that needs a copy.
    pub(super) fn view(&self, op: &dyn Op, piece: usize, shape: &Shape) -> Result<Option<Self>> {
        let (extents, geometry) = (known(shape)?, Geometry { shape: self.shape(), strides: &self.placement.strides });
        let Some(mut placement) = op.place(geometry, piece, extents)? else { return Ok(None) };
        let count = layout::checked_count(extents, self.dtype())?;
        placement.offset = if count == 0 { 0 } else { placement.offset.saturating_add(self.placement.offset) };
        placement.check(extents, 0..self.capacity as isize)?;
        let (meta, memory) = (Meta::new(self.dtype(), shape.clone()), self.memory.clone());
        Ok(Some(Self { meta, placement, memory, capacity: self.capacity, device: self.device.clone() }))
    }
}
