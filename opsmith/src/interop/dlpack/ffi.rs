//! The structs and constants of DLPack's C interface.

use std::ffi::c_void;

use opsmith_runtime::error;

use crate::{DType, Error};

/// The version that exported tensors have. Any with the same major number is imported.
pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };
/// The flag of a tensor that its receiver must not write to.
pub const FLAG_READ_ONLY: u64 = 1;

/// The version of a managed tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLPackVersion {
    /// Changes with the layout.
    pub major: u32,
    /// Changes with new codes.
    pub minor: u32,
}

/// Where a tensor's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDevice {
    /// The kind of device: 1 for the CPU, 2 for CUDA, and so on.
    pub device_type: i32,
    /// Its number among those of its kind.
    pub device_id: i32,
}

impl DLDevice {
    /// The CPU.
    pub const CPU: Self = Self { device_type: 1, device_id: 0 };

    /// Whether the memory is the CPU's own: plain, or pinned by CUDA or ROCm.
    pub fn is_host(self) -> bool {
        matches!(self.device_type, 1 | 3 | 11)
    }
}

/// The type of a tensor's elements. It converts from and to [`DType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// The kind of number.
    pub code: u8,
    /// The size of one number.
    pub bits: u8,
    /// The numbers in one element.
    pub lanes: u16,
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => 0,
            DType::UInt8 => 1,
            DType::Float16 | DType::Float32 | DType::Float64 => 2,
            DType::BFloat16 => 4,
            DType::Complex64 | DType::Complex128 => 5,
            DType::Bool => 6,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

impl TryFrom<DLDataType> for DType {
    type Error = Error;

    fn try_from(given: DLDataType) -> Result<Self, Error> {
        let DLDataType { code, bits, lanes } = given;
        Self::ALL.into_iter().find(|&dtype| given == dtype.into()).ok_or_else(|| {
            error!(DType, "opsmith has no dtype for DLPack's type code {code} with {bits} bits and {lanes} lanes")
        })
    }
}

/// The description of a tensor, which owns nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// With `byte_offset`, the address of the element whose indices are all zero. Null if there are no elements.
    pub data: *mut c_void,
    /// Where `data` is.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The extent of each axis.
    pub shape: *mut i64,
    /// The step along each axis, in elements. Null stands for row-major order.
    pub strides: *mut i64,
    /// What is added to `data`.
    pub byte_offset: u64,
}

/// A tensor with the means to release it, as DLPack has it from version 1.0.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    /// The version of this struct.
    pub version: DLPackVersion,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Releases the tensor and this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// [`FLAG_READ_ONLY`] among others.
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}

/// The legacy form of [`DLManagedTensorVersioned`], with no version or flags.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    /// The tensor.
    pub dl_tensor: DLTensor,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Releases the tensor and this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}
