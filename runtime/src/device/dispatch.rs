//! Runs a call whose tensors are on a backend's device.

use std::sync::{Arc, PoisonError, atomic::Ordering::Relaxed};

use opsmith_core::{Cpu, DType, Error, ErrorKind, Result, bail};
use smallvec::SmallVec;

use crate::{
    Args, Body, Composite, Data, Device, DeviceCall, DeviceTensor, Effect, Metas, Op, Operand, Outputs, Taken, Value,
    call::{metas, no_view, run_composite, run_on_cpu},
    fusion,
};

impl Device {
    /// Runs a checked call: as a view, by the backend's kernel, by the op's composite, or on the CPU.
    pub(crate) fn run(&self, op: &dyn Op, dtype: DType, operands: &mut [Operand], counts: &[usize]) -> Result<Outputs> {
        let mut declined = None;
        match self.run_native(op, dtype, operands, counts, &mut declined)? {
            Some(outputs) => Ok(outputs.into_iter().map(|tensor| Data::Device(Arc::new(tensor)).into()).collect()),
            None if op.def().composite == Composite::Elementwise && self.fuses() => {
                fusion::run_on_device(op.def(), self, operands, |lanes| op.composite(Taken::new(lanes, counts)))
            }
            None if op.def().composite != Composite::None => self.as_home(|| run_composite(op, operands, counts)),
            None => self.fall_back(op, dtype, operands, counts, declined),
        }
    }

    fn run_native(
        &self,
        op: &dyn Op,
        dtype: DType,
        operands: &[Operand],
        counts: &[usize],
        declined: &mut Option<Error>,
    ) -> Result<Option<Vec<DeviceTensor>>> {
        let ((attached, device), def) = (self.attached()?, op.def());
        let mut inputs: SmallVec<[&DeviceTensor; 6]> = SmallVec::new();
        for (_, operand) in def.each_input(counts).zip(operands).filter(|((_, input), _)| !input.shape_only) {
            let Value { data: Data::Device(tensor), .. } = operand.tensor()? else { return Ok(None) };
            inputs.push(tensor);
        }
        let metas = metas(operands);
        let metas = Args::new(&metas, counts);
        let infer = || {
            let mut outputs = Metas::new();
            op.infer_meta(dtype, metas, &mut outputs).map(|()| outputs)
        };
        if def.body == Body::View {
            return views(op, inputs[0], &infer()?);
        }
        let mut kernels =
            attached.kernels.kernels(def).iter().filter(|kernel| kernel.dtypes.contains(dtype)).peekable();
        if kernels.peek().is_none() {
            return Ok(None);
        }
        // Inference comes first, so that a condition sees only calls whose shapes fit.
        let outputs = infer()?;
        let counts: SmallVec<[usize; 6]> =
            def.inputs.iter().zip(counts).map(|(input, &count)| if input.shape_only { 0 } else { count }).collect();
        let (backend, inputs) = (&*attached.backend, Args::new(&inputs, &counts));
        let call = DeviceCall { backend, device, op, dtype, metas, inputs, outputs: &[] };
        for kernel in kernels {
            if kernel.condition.map_or(Ok(true), |holds| holds(call))? {
                let allocate = |meta| DeviceTensor::row_major(self, meta, |bytes| backend.allocate(device, bytes));
                let launched =
                    outputs.iter().cloned().map(allocate).collect::<Result<Vec<_>>>().and_then(|outputs| {
                        (kernel.launch)(DeviceCall { outputs: &outputs, ..call }).map(|()| outputs)
                    });
                match launched {
                    Err(error) if error.kind() == ErrorKind::Declined => *declined = Some(error),
                    outcome => return outcome.map(Some),
                }
            }
        }
        Ok(None)
    }

    fn fall_back(
        &self,
        op: &dyn Op,
        dtype: DType,
        operands: &mut [Operand],
        counts: &[usize],
        declined: Option<Error>,
    ) -> Result<Outputs> {
        let ((attached, _), def) = (self.attached()?, op.def());
        // An ordered op acts on the host's world, so the host is where it belongs.
        let is_fallback = def.effect != Effect::Ordered;
        if is_fallback && attached.fallback_forbidden.load(Relaxed) {
            let has = match attached.kernels.dtypes(def) {
                _ if let Some(reason) = declined => reason.to_string(),
                _ if def.body == Body::View => {
                    "these strides need a copy, which the backend does not `pack`".to_owned()
                }
                dtypes if dtypes.is_empty() => "it has none for this op".to_owned(),
                dtypes if dtypes.contains(dtype) => "its kernel's condition does not hold".to_owned(),
                dtypes => format!("it has kernels for {dtypes}"),
            };
            bail!(
                Unsupported,
                "{self} has no {dtype} kernel for this call, and fallback to the CPU is forbidden; {has}"
            );
        }
        for ((_, input), operand) in def.each_input(counts).zip(operands.iter_mut()) {
            if let (false, Data::Device(tensor)) = (input.shape_only, &operand.tensor()?.data) {
                *operand = Operand::Owned(Data::Dense(tensor.download()?).into());
            }
        }
        let outputs = run_on_cpu(op, &Cpu::current(), dtype, operands, counts)?;
        if is_fallback {
            let mut fallbacks = attached.fallbacks.lock().unwrap_or_else(PoisonError::into_inner);
            *fallbacks.entry((def.name, dtype)).or_default() += 1;
        }
        outputs.into_iter().map(|output| if output.is_sparse() { Ok(output) } else { output.moved_to(self) }).collect()
    }
}

/// The outputs of a view op, or `None` if they need a copy that the backend cannot make.
fn views(op: &dyn Op, x: &DeviceTensor, outputs: &Metas) -> Result<Option<Vec<DeviceTensor>>> {
    let of = |x: &DeviceTensor| -> Result<Option<Vec<_>>> {
        outputs.iter().enumerate().map(|(piece, meta)| x.view(op, piece, &meta.shape)).collect()
    };
    match of(x)? {
        None => x.packed()?.map(|packed| of(&packed)?.ok_or_else(no_view)).transpose(),
        views => Ok(views),
    }
}
