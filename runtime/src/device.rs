//! Devices of other backends: their tensors, their dispatch tables, and what happens where they have no kernel.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use opsmith_core::{
    Backend, Cpu, DType, DTypeSet, Dense, DeviceMemory, Meta, Result, Shape, bail, ensure,
    layout::{self, Geometry, Placement},
    match_dtype,
};
use smallvec::SmallVec;

use crate::{
    Args, Body, Composite, Data, Metas, Op, OpDef, Operand, Outputs, Value,
    call::{known, metas, no_view, run_composite, run_on_cpu},
};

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
    fn row_major(device: &Device, meta: Meta, memory: impl FnOnce(usize) -> Result<DeviceMemory>) -> Result<Self> {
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

    pub(crate) fn download(&self) -> Result<Arc<Dense>> {
        let (attached, index) = self.device.attached()?;
        let bytes = attached.backend.download(index, &self.memory)?;
        let all = Arc::new(Dense::from_bytes(self.dtype(), &[self.capacity], &bytes)?);
        Ok(Arc::new(Dense::place(&all, self.meta.shape.clone(), self.placement.clone())?))
    }

    /// Output `piece` of a view op, or `None` if that needs a copy.
    fn view(&self, op: &dyn Op, piece: usize, shape: &Shape) -> Result<Option<Self>> {
        let (extents, geometry) = (known(shape)?, Geometry { shape: self.shape(), strides: &self.placement.strides });
        let Some(mut placement) = op.place(geometry, piece, extents)? else { return Ok(None) };
        let count = layout::checked_count(extents, self.dtype())?;
        placement.offset = if count == 0 { 0 } else { placement.offset.saturating_add(self.placement.offset) };
        placement.check(extents, 0..self.capacity as isize)?;
        let (meta, memory) = (Meta::new(self.dtype(), shape.clone()), self.memory.clone());
        Ok(Some(Self { meta, placement, memory, capacity: self.capacity, device: self.device.clone() }))
    }
}

/// One call to a backend's kernel.
#[derive(Clone, Copy)]
pub struct DeviceCall<'a> {
    /// The backend.
    pub backend: &'a dyn Backend,
    /// The number of the device.
    pub device: usize,
    /// The op with its attributes.
    pub op: &'a dyn Op,
    /// The dtype that the call dispatched on.
    pub dtype: DType,
    /// The inputs. One that is `shape_only` is absent.
    pub inputs: Args<'a, &'a DeviceTensor>,
    /// The outputs, allocated and row-major. Empty while a kernel's condition is asked.
    pub outputs: &'a [DeviceTensor],
}

/// A backend's kernel for one op.
#[derive(Clone, Copy)]
pub struct DeviceKernel {
    /// The dtypes that it takes.
    pub dtypes: DTypeSet,
    /// Whether it takes a call. `None` takes every one.
    pub condition: Option<fn(DeviceCall) -> Result<bool>>,
    /// Launches it.
    pub launch: fn(DeviceCall) -> Result<()>,
}

/// The kernels of one backend, indexed by op.
#[derive(Clone, Default)]
pub struct KernelTable {
    rows: Vec<Vec<DeviceKernel>>,
}

impl KernelTable {
    /// Binds `kernel` to `op`. Kernels are tried in the order bound, and one that could never be reached is an error.
    pub fn bind(&mut self, op: &'static OpDef, kernel: DeviceKernel) -> Result<()> {
        ensure!(
            !op.outputs.iter().any(|output| output.late),
            Unsupported,
            "`{op}` has an output of a size that is not known in advance"
        );
        let row = op.claim_row();
        self.rows.resize(self.rows.len().max(row + 1), Vec::new());
        let mut unconditional = self.rows[row].iter().filter(|earlier| earlier.condition.is_none());
        if let Some(dtype) =
            unconditional.find_map(|earlier| kernel.dtypes.iter().find(|&dtype| earlier.dtypes.contains(dtype)))
        {
            bail!(Argument, "`{op}` has a kernel for {dtype} registered twice");
        }
        self.rows[row].push(kernel);
        Ok(())
    }

    /// The kernels bound to `op`.
    pub fn kernels(&self, op: &OpDef) -> &[DeviceKernel] {
        self.rows.get(op.row.load(Relaxed)).map_or(&[], Vec::as_slice)
    }

    /// The dtypes for which `op` has a kernel, under a condition or not.
    pub fn dtypes(&self, op: &OpDef) -> DTypeSet {
        self.kernels(op).iter().fold(DTypeSet::default(), |all, kernel| all.union(kernel.dtypes))
    }
}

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

    /// Runs a checked call: as a view, by the backend's kernel, by the op's composite, or on the CPU.
    pub(crate) fn run(&self, op: &dyn Op, dtype: DType, operands: &mut [Operand], counts: &[usize]) -> Result<Outputs> {
        let ((attached, _), def) = (self.attached()?, op.def());
        if let Some(outputs) = self.run_native(op, dtype, operands, counts)? {
            return Ok(outputs.into_iter().map(|tensor| Data::Device(Arc::new(tensor)).into()).collect());
        }
        if def.composite != Composite::None {
            return self.as_home(|| run_composite(op, operands, counts));
        }
        if attached.fallback_forbidden.load(Relaxed) {
            let has = match attached.kernels.dtypes(def) {
                dtypes if dtypes.is_empty() => "it has none for this op".to_owned(),
                dtypes if dtypes.contains(dtype) => "its kernel's condition does not hold".to_owned(),
                dtypes => format!("it has kernels for {dtypes}"),
            };
            bail!(
                Unsupported,
                "{self} has no {dtype} kernel for this call, and fallback to the CPU is forbidden; {has}"
            );
        }
        *attached.fallbacks.lock().unwrap_or_else(PoisonError::into_inner).entry((def.name, dtype)).or_default() += 1;
        for ((_, input), operand) in def.each_input(counts).zip(operands.iter_mut()) {
            if let (false, Data::Device(tensor)) = (input.shape_only, &operand.tensor()?.data) {
                *operand = Operand::Owned(Data::Dense(tensor.download()?).into());
            }
        }
        let outputs = run_on_cpu(op, &Cpu::current(), dtype, operands, counts)?;
        outputs.into_iter().map(|output| if output.is_sparse() { Ok(output) } else { output.moved_to(self) }).collect()
    }

    fn run_native(
        &self,
        op: &dyn Op,
        dtype: DType,
        operands: &[Operand],
        counts: &[usize],
    ) -> Result<Option<Vec<DeviceTensor>>> {
        let ((attached, device), def) = (self.attached()?, op.def());
        let mut inputs: SmallVec<[&DeviceTensor; 6]> = SmallVec::new();
        for (_, operand) in def.each_input(counts).zip(operands).filter(|((_, input), _)| !input.shape_only) {
            let Value { data: Data::Device(tensor), .. } = operand.tensor()? else { return Ok(None) };
            inputs.push(tensor);
        }
        let infer = || {
            let mut outputs = Metas::new();
            op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut outputs).map(|()| outputs)
        };
        if def.body == Body::View {
            let outputs = infer()?;
            let views = |x: &DeviceTensor| {
                outputs
                    .iter()
                    .enumerate()
                    .map(|(piece, meta)| x.view(op, piece, &meta.shape))
                    .collect::<Result<Option<Vec<_>>>>()
            };
            let x = inputs[0];
            if let Some(views) = views(x)? {
                return Ok(Some(views));
            }
            let Some(memory) = attached.backend.pack(device, &x.memory, x.dtype(), x.shape(), &x.placement)? else {
                return Ok(None);
            };
            return views(&DeviceTensor::row_major(self, x.meta.clone(), |_| Ok(memory))?)?
                .ok_or_else(no_view)
                .map(Some);
        }
        let counts: SmallVec<[usize; 6]> =
            def.inputs.iter().zip(counts).map(|(input, &count)| if input.shape_only { 0 } else { count }).collect();
        let call = DeviceCall {
            backend: &*attached.backend,
            device,
            op,
            dtype,
            inputs: Args::new(&inputs, &counts),
            outputs: &[],
        };
        for kernel in attached.kernels.kernels(def).iter().filter(|kernel| kernel.dtypes.contains(dtype)) {
            let outputs = infer()?;
            if kernel.condition.map_or(Ok(true), |holds| holds(call))? {
                let allocate =
                    |meta| DeviceTensor::row_major(self, meta, |bytes| attached.backend.allocate(device, bytes));
                let outputs = outputs.into_iter().map(allocate).collect::<Result<Vec<_>>>()?;
                (kernel.launch)(DeviceCall { outputs: &outputs, ..call })?;
                return Ok(Some(outputs));
            }
        }
        Ok(None)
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
