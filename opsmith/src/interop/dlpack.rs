//! [DLPack](https://dmlc.github.io/dlpack/latest/), the C interface through which NumPy, PyTorch and others share
//! tensors.
//!
//! A [`Managed`] owns one managed tensor, versioned or legacy, and calls its deleter once. It is made by [`export`] or
//! from another library's pointer, and is used up by [`import`] or by giving its pointer away.

mod export;
pub mod ffi;
mod import;

use std::{mem::ManuallyDrop, ptr::NonNull};

use opsmith_runtime::{ensure, error};

use self::ffi::{DLManagedTensor, DLManagedTensorVersioned, DLTensor};
pub use self::{
    export::{export, export_legacy},
    import::import,
};
use crate::Result;

mod sealed {
    use super::{DLTensor, Result};

    pub trait Sealed: Sized + 'static {
        /// # Safety
        /// `this` points to a live managed tensor, of any version.
        unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)>;

        /// # Safety
        /// As for `deleter`.
        unsafe fn tensor(this: *mut Self) -> Result<DLTensor>;
    }
}

/// [`DLManagedTensorVersioned`] or the legacy [`DLManagedTensor`].
pub trait Header: sealed::Sealed {}

impl Header for DLManagedTensorVersioned {}
impl Header for DLManagedTensor {}

// Fields are read through the pointer, since another major version may be shorter than this struct.
impl sealed::Sealed for DLManagedTensorVersioned {
    unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: every version has this field here.
        unsafe { (*this).deleter }
    }

    unsafe fn tensor(this: *mut Self) -> Result<DLTensor> {
        // SAFETY: every version has this field here.
        let ffi::DLPackVersion { major, minor } = unsafe { (*this).version };
        let expected = ffi::VERSION.major;
        ensure!(major == expected, Unsupported, "the DLPack version is {major}.{minor}; expected {expected}.x");
        // SAFETY: the major version fixes the layout.
        Ok(unsafe { (*this).dl_tensor })
    }
}

impl sealed::Sealed for DLManagedTensor {
    unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: the caller's promise.
        unsafe { (*this).deleter }
    }

    unsafe fn tensor(this: *mut Self) -> Result<DLTensor> {
        // SAFETY: the caller's promise.
        Ok(unsafe { (*this).dl_tensor })
    }
}

/// An owned managed tensor. Dropping it calls its deleter.
#[derive(Debug)]
pub struct Managed<H: Header = DLManagedTensorVersioned>(NonNull<H>);

// SAFETY: `from_raw` requires that any thread may read the tensor and call its deleter, and ours allow both.
unsafe impl<H: Header> Send for Managed<H> {}
// SAFETY: as above.
unsafe impl<H: Header> Sync for Managed<H> {}

impl<H: Header> Managed<H> {
    /// Takes ownership of another library's managed tensor. A null pointer is an error.
    ///
    /// # Safety
    /// `header` must be null or point to a managed tensor that nothing else will delete, and whose deleter any thread
    /// may call. Its `shape` and `strides` must each be null or have `ndim` items. If it is on the CPU, all memory
    /// from its lowest element to its highest must be initialised and in one allocation. Nothing may change any of
    /// this until the deleter is called.
    pub unsafe fn from_raw(header: *mut H) -> Result<Self> {
        NonNull::new(header).map(Self).ok_or_else(|| error!(Argument, "the DLPack tensor is a null pointer"))
    }

    /// Gives up ownership. The receiver must call the deleter once, and must not write if the flags say read-only.
    #[must_use = "the tensor leaks unless its deleter is called"]
    pub fn into_raw(self) -> *mut H {
        ManuallyDrop::new(self).0.as_ptr()
    }

    /// The description of the tensor. An unknown major version is an error.
    pub fn dl_tensor(&self) -> Result<DLTensor> {
        // SAFETY: the header lives until `self` is dropped.
        unsafe { H::tensor(self.0.as_ptr()) }
    }
}

impl Managed {
    /// Whether the receiver is forbidden to write to the elements.
    pub fn is_read_only(&self) -> bool {
        // SAFETY: the header is live, and every version has this field here.
        unsafe { (*self.0.as_ptr()).flags & ffi::FLAG_READ_ONLY != 0 }
    }
}

impl<H: Header> Drop for Managed<H> {
    fn drop(&mut self) {
        // SAFETY: the header is live and ours, and is not used again.
        unsafe {
            if let Some(deleter) = H::deleter(self.0.as_ptr()) {
                deleter(self.0.as_ptr());
            }
        }
    }
}
