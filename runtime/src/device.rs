//! Devices of other backends: their tensors, their dispatch tables, and what happens where they have no kernel.

mod dispatch;
mod fused;
mod launch;
mod table;
mod tensor;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use opsmith_core::{Backend, DType, Dense, Result, bail, match_dtype};

pub use self::{
    fused::{FusedCall, Recipe, RecipeStep},
    launch::{DeviceCall, DeviceOut, DeviceView, Launch},
    table::{DeviceKernel, KernelTable},
    tensor::DeviceTensor,
};
use crate::{Data, Op};

/// Calls that ran on the CPU because the backend had no kernel for them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    /// The op's name.
    pub op: &'static str,
    /// The dtype that it dispatched on.
    pub dtype: DType,
    /// How many times.
    pub calls: usize,
}

/// A backend with what its devices share.
struct Attached {
    backend: Arc<dyn Backend>,
    kernels: KernelTable,
    fallback_forbidden: AtomicBool,
    fallbacks: Mutex<BTreeMap<(&'static str, DType), usize>>,
}

/// The CPU, or one device of a backend.
#[derive(Clone, Default)]
pub struct Device(Option<Arc<(Arc<Attached>, usize)>>);

thread_local! {
    /// The device of the composite or rule that is running, where its ops with no tensor input make their results.
    static HOME: RefCell<Device> = const { RefCell::new(Device::CPU) };
}

impl Device {
    /// The CPU.
    pub const CPU: Self = Self(None);

    /// Every device of `backend`, dispatching to `kernels`.
    pub fn attach(backend: Arc<dyn Backend>, kernels: KernelTable) -> Vec<Self> {
        let count = backend.device_count();
        let attached =
            Arc::new(Attached { backend, kernels, fallback_forbidden: false.into(), fallbacks: Mutex::default() });
        (0..count).map(|index| Self(Some(Arc::new((attached.clone(), index))))).collect()
    }

    /// Whether this is the CPU.
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn home() -> Self {
        HOME.with_borrow(Self::clone)
    }

    /// Runs the ops of a composite or a rule whose tensors are on this device.
    #[inline]
    pub(crate) fn as_home<R>(&self, ops: impl FnOnce() -> R) -> R {
        struct Restore(Device);
        impl Drop for Restore {
            fn drop(&mut self) {
                HOME.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = (!self.is_cpu()).then(|| Restore(HOME.replace(self.clone())));
        ops()
    }

    fn attached(&self) -> Result<(&Attached, usize)> {
        let Some((attached, index)) = self.0.as_deref() else { bail!(Device, "the CPU has no backend") };
        Ok((attached, *index))
    }

    /// The backend's kernels, unless this is the CPU.
    pub fn kernels(&self) -> Option<&KernelTable> {
        Some(&self.0.as_deref()?.0.kernels)
    }

    /// Waits for all work on the device, and returns an error that it met.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_deref().map_or(Ok(()), |(attached, index)| attached.backend.synchronize(*index))
    }

    /// Makes a call that would fall back to the CPU an error, or allows it again, on all of the backend's devices.
    pub fn forbid_fallback(&self, forbidden: bool) {
        if let Ok((attached, _)) = self.attached() {
            attached.fallback_forbidden.store(forbidden, Relaxed);
        }
    }

    /// The calls on any of the backend's devices that fell back to the CPU since this was last asked.
    pub fn take_fallbacks(&self) -> Vec<Fallback> {
        let Ok((attached, _)) = self.attached() else { return Vec::new() };
        let noted = std::mem::take(&mut *attached.fallbacks.lock().unwrap_or_else(PoisonError::into_inner));
        noted.into_iter().map(|((op, dtype), calls)| Fallback { op, dtype, calls }).collect()
    }

    /// A backward kernel that the backend lacks would fall back, where the rule may run on the device.
    pub(crate) fn runs_backward_kernel(&self, op: &dyn Op) -> bool {
        let crate::Gradient::Rule(crate::Rule { kernel: Some((kernel, _)), .. }) = op.def().gradient else {
            return false;
        };
        self.kernels().is_none_or(|table| !table.kernels(kernel).is_empty())
    }

    /// `dense` on this device.
    pub(crate) fn place(&self, dense: Arc<Dense>) -> Result<Data> {
        let Some((attached, index)) = self.0.as_deref() else { return Ok(Data::Dense(dense)) };
        let packed = match dense.is_contiguous() {
            true => dense,
            false => {
                match_dtype!(dense.dtype(), T => Dense::from_vec(dense.view().typed::<T>()?.to_vec()?, dense.shape())?)
                    .into()
            }
        };
        let upload = |_| attached.backend.upload(*index, packed.view().as_bytes().unwrap_or_default());
        Ok(Data::Device(Arc::new(DeviceTensor::row_major(self, packed.meta().clone(), upload)?)))
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_deref() {
            Some((attached, index)) => write!(f, "{}:{index}", attached.backend.name()),
            None => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
