//! Hands a tensor to another library.

use std::{
    ptr::{self, NonNull},
    sync::Arc,
};

use opsmith_runtime::{Dense, layout};

use super::{
    Header, Managed,
    ffi::{self, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor},
};
use crate::{
    DType, Result, Tensor,
    interop::{into_dense, tensor_of},
};

/// Exports a tensor without a copy, whatever its strides. One on a device is first moved to the CPU.
///
/// The result is flagged read-only unless `tensor` was the only holder of its memory. So pass a clone to share a
/// tensor, and the tensor itself to give it away.
pub fn export(tensor: Tensor) -> Result<Managed> {
    let lent = Lent::new(into_dense(tensor)?);
    let flags = if lent.writable { 0 } else { ffi::FLAG_READ_ONLY };
    Ok(lent.manage(|dl_tensor| DLManagedTensorVersioned {
        version: ffi::VERSION,
        manager_ctx: ptr::null_mut(),
        deleter: Some(delete),
        flags,
        dl_tensor,
    }))
}

/// [`export`] in the legacy form. That has no read-only flag, so memory that anything else holds is copied.
pub fn export_legacy(tensor: Tensor) -> Result<Managed<DLManagedTensor>> {
    let mut lent = Lent::new(into_dense(tensor)?);
    if !lent.writable {
        let gathered = tensor_of(lent.dense.clone()).contiguous()?;
        lent = Lent::new(into_dense(gathered)?);
    }
    // `contiguous` copies only a strided tensor.
    if let Some(bytes) = lent.dense.view().as_bytes().filter(|_| !lent.writable) {
        lent = Lent::new(Dense::from_bytes(lent.dense.dtype(), lent.dense.shape(), bytes)?.into());
    }
    Ok(lent.manage(|dl_tensor| DLManagedTensor { dl_tensor, manager_ctx: ptr::null_mut(), deleter: Some(delete) }))
}

/// What a managed tensor points into. Holding the storage keeps ops from writing over it.
struct Lent {
    dense: Arc<Dense>,
    shape: Vec<i64>,
    strides: Vec<i64>,
    writable: bool,
}

/// One allocation, whose address is that of its header.
#[repr(C)]
struct Exported<H> {
    header: H,
    lent: Lent,
}

impl Lent {
    fn new(mut dense: Arc<Dense>) -> Self {
        let writable = Arc::get_mut(&mut dense).is_some_and(Dense::is_unshared);
        let shape = dense.shape().iter().map(|&extent| extent as i64).collect();
        let strides = dense.view().strides().iter().map(|&stride| stride as i64).collect();
        Self { dense, shape, strides, writable }
    }

    fn manage<H: Header>(mut self, header: impl FnOnce(DLTensor) -> H) -> Managed<H> {
        let view = self.dense.view();
        let header = header(DLTensor {
            data: if view.is_empty() { ptr::null_mut() } else { view.as_ptr().cast_mut().cast() },
            device: DLDevice::CPU,
            ndim: view.rank() as i32,
            dtype: view.dtype().into(),
            shape: self.shape.as_mut_ptr(),
            strides: self.strides.as_mut_ptr(),
            byte_offset: 0,
        });
        Managed(NonNull::from(Box::leak(Box::new(Exported { header, lent: self }))).cast())
    }
}

/// The buffer cache trusts a freed `bool` buffer to hold only 0 and 1, and the receiver may have stored any byte.
impl Drop for Lent {
    fn drop(&mut self) {
        let view = self.dense.view();
        if self.writable && view.dtype() == DType::Bool {
            for offset in layout::reach(view.shape(), &view.strides()).unwrap_or_default() {
                // SAFETY: the offset is within the tensor's memory, which nothing else holds any more.
                unsafe { *view.as_ptr().cast_mut().offset(offset) &= 1 };
            }
        }
    }
}

unsafe extern "C" fn delete<H>(header: *mut H) {
    if !header.is_null() {
        // SAFETY: `manage` leaked this box, and DLPack calls a deleter once.
        drop(unsafe { Box::from_raw(header.cast::<Exported<H>>()) });
    }
}
