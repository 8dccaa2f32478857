//! Dispatch: checks a call, notes it on the tape, and sends it to a graph, a fused program, a device or the CPU.

mod borrowed;
mod cpu;
mod signature;
mod small;

use opsmith_core::{Cpu, DType, Dense, Meta, Result, bail, ensure, error};
use smallvec::SmallVec;

pub use self::{
    borrowed::run_into,
    signature::{infer, infer_array, infer_composite, infer_elementwise, infer_list, infer_op},
};
pub(crate) use self::{
    cpu::{known, no_view, spare, writable},
    signature::{dispatch_dtype, expected_dtype},
};
use crate::{
    Args, Body, Data, Device, Effect, Gradient, InputType, Op, Operand, Outputs, Taken, Value, fusion, profile, rebind,
    tape, trace,
};

/// Gathers a call's tensors where the op has optional or list inputs.
#[derive(Debug)]
pub struct Flat<T> {
    /// One for each tensor.
    pub items: SmallVec<[T; 6]>,
    /// How many each declared input has.
    pub counts: SmallVec<[usize; 6]>,
}

impl<T> Default for Flat<T> {
    #[inline]
    fn default() -> Self {
        Self { items: SmallVec::new(), counts: SmallVec::new() }
    }
}

impl<T> Flat<T> {
    /// Adds the tensors of the next declared input.
    #[inline]
    pub fn push(&mut self, input: impl IntoIterator<Item = T>) {
        let before = self.items.len();
        input.into_iter().for_each(|item| self.items.push(item));
        self.counts.push(self.items.len() - before);
    }
}

/// Calls `op`. Each declared input has its count of `operands`; those given by value may be overwritten.
pub fn call(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Result<Outputs> {
    let Some(out) = small::call(op, operands, counts) else { return call_on(op, operands, counts, &Device::CPU) };
    let mut outputs = Outputs::new();
    outputs.push(Data::Dense(out).into());
    Ok(outputs)
}

/// [`call`] for an op with one output.
#[inline]
pub fn call_one(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Result<Value> {
    fn general(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Result<Value> {
        let mut outputs = Outputs::new();
        call_into(op, operands, counts, &Device::CPU, &mut outputs)?;
        outputs.truncate(1);
        outputs.pop().ok_or_else(|| error!(Argument, "the op gave no output"))
    }
    small::call(op, operands, counts).map_or_else(|| general(op, operands, counts), |out| Ok(Data::Dense(out).into()))
}

/// The outputs of an op that has `N`.
pub fn call_array<T: From<Value>, const N: usize>(outputs: Outputs) -> Result<[T; N]> {
    signature::into_array(outputs.into_iter().map(T::from))
}

/// The outputs of an op that returns a list.
pub fn call_list<T: From<Value>>(outputs: Outputs) -> Vec<T> {
    outputs.into_iter().map(T::from).collect()
}

/// [`call`], on `device` if no operand is on another.
pub fn call_on(op: &dyn Op, operands: &mut [Operand], counts: &[usize], device: &Device) -> Result<Outputs> {
    let (mut outputs, def) = (call_with_intermediates(op, operands, counts, device)?, op.def());
    if let hidden @ 1.. = def.intermediates() {
        outputs.truncate(def.outputs.len() - hidden);
    }
    Ok(outputs)
}

/// [`call_on`], keeping the outputs that only a backward kernel reads, as a graph must.
pub fn call_with_intermediates(
    op: &dyn Op,
    operands: &mut [Operand],
    counts: &[usize],
    device: &Device,
) -> Result<Outputs> {
    let mut outputs = Outputs::new();
    call_into(op, operands, counts, device, &mut outputs).map(|()| outputs)
}

/// From here down, results are added to `outputs` and not returned, since moving them shows in a small op's time.
fn call_into(
    op: &dyn Op,
    operands: &mut [Operand],
    counts: &[usize],
    device: &Device,
    outputs: &mut Outputs,
) -> Result<()> {
    if let Some(Operand::Failed(error)) = operands.iter().find(|operand| matches!(operand, Operand::Failed(_))) {
        return Err(op.def().fail(error.clone()));
    }
    let resolved = if op.has_tensor_attrs() { Some(rebind(op, Ok)?) } else { None };
    let op = resolved.as_deref().unwrap_or(op);
    // Calls that only build a program are part of the call that runs it.
    let computes =
        |operand: &Operand| !matches!(operand.value().map(Value::data), Some(Data::Lane(_) | Data::Traced(_)));
    let outcome = if profile::is_on() && operands.iter().all(computes) {
        let read = profile::bytes(metas(operands));
        let call = || {
            dispatch(op, operands, counts, device, outputs).map(|()| profile::bytes(outputs.iter().map(Value::meta)))
        };
        let moved = |written: &Result<usize>| match written {
            Ok(written) if op.def().body != Body::View => read.saturating_add(*written),
            _ => 0,
        };
        profile::measure(op.def().name, false, call, moved).map(drop)
    } else {
        dispatch(op, operands, counts, device, outputs)
    };
    outcome.map_err(|error| op.def().fail(error.in_op(op.def().name)))
}

/// What the operands of a call are, taken together.
#[derive(Default)]
struct Survey {
    fused: bool,
    traced: bool,
    sparse: bool,
    tracked: bool,
    numbers: bool,
    mixed_dtypes: bool,
    device: Device,
}

impl Survey {
    #[inline(always)]
    fn new(op: &dyn Op, dtype: DType, operands: &[Operand], counts: &[usize], home: &Device) -> Result<Self> {
        let mut survey = Self::default();
        let (mut first, mut has_rows): (Option<(&str, &Device)>, _) = (None, false);
        for ((_, input), operand) in op.def().each_input(counts).zip(operands) {
            let Some(value) = operand.value() else {
                survey.numbers = true;
                continue;
            };
            match value.data {
                Data::Lane(_) => survey.fused = true,
                Data::Traced(_) => survey.traced = true,
                _ => {}
            }
            if input.shape_only {
                survey.device = value.device().clone();
                continue;
            }
            survey.sparse |= value.is_sparse() && !input.sparse;
            survey.tracked |= value.is_tracked();
            survey.mixed_dtypes |= input.dtype == InputType::Data && value.dtype() != dtype;
            // A SelectedRows lives on the CPU, and its parts come out on the device that needs them.
            if value.is_sparse() {
                has_rows = true;
                continue;
            }
            let (name, device) = *first.get_or_insert((input.name, value.device()));
            ensure!(
                device == value.device() || survey.traced,
                Device,
                "`{name}` is on {device} but `{}` is on {}; move one with `to`",
                input.name,
                value.device()
            );
        }
        match first {
            Some((_, device)) => survey.device = device.clone(),
            None if operands.is_empty() || has_rows => {
                survey.device = if home.is_cpu() { Device::home() } else { home.clone() }
            }
            None => {}
        }
        // These would otherwise run once, while tracing, and become constants.
        survey.traced |=
            op.has_tensor_attrs() || (operands.is_empty() || op.def().effect != Effect::None) && trace::is_active();
        survey.tracked = survey.tracked && tape::is_recording();
        Ok(survey)
    }
}

/// The description of each operand, all of which are tensors by now.
#[inline(always)]
pub(crate) fn metas<'a>(operands: &'a [Operand]) -> SmallVec<[&'a Meta; 6]> {
    let mut metas = SmallVec::new();
    operands.iter().filter_map(Operand::value).for_each(|value| metas.push(value.meta()));
    metas
}

fn dispatch(
    op: &dyn Op,
    operands: &mut [Operand],
    counts: &[usize],
    home: &Device,
    outputs: &mut Outputs,
) -> Result<()> {
    let def = op.def();
    if def.body == Body::Unimplemented && !trace::is_active() {
        bail!(Unsupported, "the op is declared as `unimplemented`, and has no kernel yet");
    }
    let dtype = dispatch_dtype(op, operands.iter().map(|operand| operand.value().map(Value::meta)), counts)?;
    let survey = Survey::new(op, dtype, operands, counts, home)?;
    if survey.numbers {
        for ((_, input), operand) in def.each_input(counts).zip(operands.iter_mut()) {
            let Operand::Number(number) = *operand else { continue };
            let dtype = expected_dtype(input, dtype);
            *operand = Operand::Owned(match survey.fused {
                true => fusion::constant(number, dtype)?,
                false => survey.device.place(Dense::from_scalar(number, dtype)?.into())?.into(),
            });
        }
    }
    if def.guarded {
        let inputs = metas(operands);
        op.check(Args::new(&inputs, counts))?;
        if !survey.sparse && op.is_identity(Args::new(&inputs, counts))? {
            drop(inputs);
            return operands[0].take().map(|input| outputs.push(tape::pass_through(input)));
        }
    }
    if survey.sparse {
        if def.body != Body::Composite {
            op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut crate::Metas::new())?;
        }
        let results = survey.device.as_home(|| op.sparse(Taken::from_operands(operands, counts)?));
        return results.map(|results| *outputs = results);
    }
    // The fusion engine promotes block by block; everything else gets operands that are promoted already.
    let fuses = def.body.is_elementwise() && survey.device.is_cpu() && !survey.traced && !survey.tracked;
    if survey.mixed_dtypes && !fuses {
        for ((_, input), operand) in def.each_input(counts).zip(operands.iter_mut()) {
            if input.dtype == InputType::Data && !input.shape_only && operand.tensor()?.dtype() != dtype {
                *operand = Operand::Owned((def.support.cast)(operand.detach(), dtype)?);
            }
        }
    }
    if survey.fused {
        return fusion::record(op, dtype, operands, counts, outputs);
    }
    if survey.tracked && matches!(def.gradient, Gradient::Composite) {
        let results = survey.device.as_home(|| op.composite(Taken::from_operands(operands, counts)?));
        return results.map(|results| *outputs = results);
    }
    let mut compute = |operands: &mut [Operand], outputs: &mut Outputs| {
        if survey.traced {
            trace::record(op, dtype, operands, counts).map(|results| *outputs = results)
        } else if survey.device.is_cpu() {
            cpu::run(op, &Cpu::current(), dtype, operands, counts, outputs)
        } else {
            survey.device.run(op, dtype, operands, counts).map(|results| *outputs = results)
        }
    };
    if survey.tracked { tape::record(op, operands, counts, outputs, &mut compute) } else { compute(operands, outputs) }
}

/// Runs a checked call on the CPU.
pub(crate) fn run_on_cpu(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    operands: &mut [Operand],
    counts: &[usize],
) -> Result<Outputs> {
    let mut outputs = Outputs::new();
    cpu::run(op, cpu, dtype, operands, counts, &mut outputs).map(|()| outputs)
}

/// Runs an op's composite off the tape, where the op itself is what the tape has noted.
pub(crate) fn run_composite(op: &dyn Op, operands: &mut [Operand], counts: &[usize]) -> Result<Outputs> {
    let values = operands.iter_mut().map(|operand| Ok(operand.take()?.into_data().into()));
    op.composite(Taken::new(values.collect::<Result<SmallVec<[Value; 4]>>>()?, counts))
}
