//! Checks that every way to compute an op's result gives the same one.

use std::sync::Arc;

use super::{
    case::{Case, filled, tensor},
    compare::{agree, elements},
};
use crate::{
    Arg, Cpu, DType, Device, Dim, ErrorKind, Isa, Meta, Result, Scalar, Shape, Tensor, available_isas, ops,
    runtime::{
        self, Allocate, AnyOut, Body, Composite, Dense, Effect, Operand, Slot, Taken, Value, ensure,
        layout::{self, Placement},
    },
};

pub(super) fn check(case: &Case, outputs: &[Tensor]) -> Result<()> {
    let tolerance = case.tolerance(outputs);
    let matches =
        |what: &str, run: &dyn Fn() -> Result<Vec<Tensor>>| case.step(what, || agree(&run()?, outputs, tolerance, 0.1));

    case.step("shape inference", || inference(case, outputs))?;
    case.step("the expected values", || expected_values(case, outputs, tolerance))?;
    // What is drawn at random need not be the same at another precision.
    if let Some(wide) = case.widened()?.filter(|_| case.def.effect != Effect::Random || !case.inputs.is_empty()) {
        let rounded = |(exact, output): (Tensor, &Tensor)| {
            if output.dtype().is_int() { ops::cast(exact, output.dtype()) } else { Ok(exact) }
        };
        let reference = || wide.call(&wide.inputs)?.into_iter().zip(outputs).map(rounded).collect::<Result<Vec<_>>>();
        case.step(&format!("the comparison with {}", wide.dtype), || agree(outputs, &reference()?, tolerance, 0.1))?;
    }
    if case.def.composite != Composite::None {
        let composite = || case.op.composite(Taken::new(case.inputs.iter().cloned().map(Value::from), &case.counts));
        // Op by op, it rounds more often.
        let visible = || {
            Ok::<_, crate::Error>(composite()?.into_iter().take(outputs.len()).map(Tensor::from).collect::<Vec<_>>())
        };
        case.step("the comparison with its composite", || agree(outputs, &visible()?, 4.0 * tolerance, 1.0))?;
    }
    for step in [2, -1] {
        matches("the call on strided inputs", &|| {
            case.call(&case.inputs.iter().map(|input| strided(input, step)).collect::<Result<Vec<_>>>()?)
        })?;
    }
    let on = |isa| Cpu::current().with_isa(isa).scope(|| case.call(&case.inputs));
    for isa in available_isas().skip(1) {
        case.step(&format!("the comparison of {isa:?} with the portable code"), || {
            agree(&on(isa)?, &on(Isa::Portable)?, tolerance, 0.1)
        })?;
    }
    if case.def.attrs.iter().any(|attr| attr.support_tensor) {
        matches("the call with tensor attributes", &|| {
            case.call_as(&*with_tensor_attrs(case)?, case.inputs.iter().map(Operand::from).collect(), &Device::CPU)
        })?;
    }
    matches("the call in place", &|| {
        let owned = case
            .inputs
            .iter()
            .map(|input| if input.is_sparse() { Ok(input.clone()) } else { copy_of(input) }.map(Operand::from));
        case.call_as(&*case.op, owned.collect::<Result<_>>()?, &Device::CPU)
    })?;
    if !case.inputs.iter().chain(outputs).any(|tensor| tensor.is_sparse()) && !matches!(case.def.body, Body::Sparse(_))
    {
        matches("`run_into`", &|| run_into(case, outputs))?;
    }
    Ok(())
}

fn copy_of(input: &Tensor) -> Result<Tensor> {
    tensor(input.dtype(), input.dims()?, elements(input)?.into_iter())
}

fn inference(case: &Case, outputs: &[Tensor]) -> Result<()> {
    let blurs: [fn(&Shape) -> Shape; 3] =
        [Shape::clone, |shape| (0..shape.rank().unwrap_or(0)).map(|_| Dim::UNKNOWN).collect(), |_| Shape::unknown()];
    for (level, blur) in blurs.into_iter().enumerate() {
        let metas: Vec<_> =
            case.inputs.iter().map(|input| Meta { shape: blur(input.shape()), ..input.meta().clone() }).collect();
        let inferred = match runtime::infer(&*case.op, &metas.iter().collect::<Vec<_>>(), &case.counts) {
            // Not even the length of a list may follow from unknown extents.
            Err(error) if level > 0 && error.kind() == ErrorKind::Undecided && case.def.output(0).list => continue,
            inferred => inferred?,
        };
        let fits = |(meta, output): (&Meta, &Tensor)| {
            (meta.dtype, meta.kind) == (output.dtype(), output.meta().kind)
                && meta.shape.unify(output.shape()).is_some()
        };
        let actual: Vec<_> = outputs.iter().map(|output| output.meta()).collect();
        ensure!(
            inferred.len() == outputs.len() && inferred.iter().zip(outputs).all(fits),
            Shape,
            "from {metas:?} it infers {inferred:?}, but the results are {actual:?}"
        );
    }
    Ok(())
}

fn expected_values(case: &Case, outputs: &[Tensor], tolerance: f64) -> Result<()> {
    for (position, fill) in case.sample.expected {
        let output = outputs.get(*position..=*position).unwrap_or_default();
        let dtype = output.first().map_or(DType::Float64, |output| output.dtype());
        let expected = filled(fill, dtype, false, 0)?;
        // Numbers in a spec are rarely written out to more digits than this.
        expected.map_or(Ok(()), |expected| agree(output, &[expected], tolerance.max(1e-6), 0.1))?;
    }
    Ok(())
}

/// The same elements in column-major order, `step` apart, among others that a kernel must not read.
fn strided(input: &Tensor, step: isize) -> Result<Tensor> {
    if input.is_sparse() {
        return Ok(input.clone());
    }
    let shape = input.dims()?;
    let strides: layout::Strides = shape
        .iter()
        .scan(step, |next, &extent| Some(std::mem::replace(next, *next * extent.max(1) as isize)))
        .collect();
    let reach = layout::reach(shape, &strides).unwrap_or(0..0);
    let mut memory = vec![Scalar::Float(f64::NAN); reach.len()];
    for (position, value) in elements(input)?.into_iter().enumerate() {
        memory[(layout::offset_of(shape, &strides, position) - reach.start) as usize] = value;
    }
    let base = tensor(input.dtype(), &[memory.len()], memory.into_iter())?;
    Ok(Value::from(Dense::place(base.dense()?, shape.into(), Placement { strides, offset: -reach.start })?).into())
}

pub(super) fn with_tensor_attrs(case: &Case) -> Result<Box<dyn runtime::Op>> {
    case.def.build(tensor_attrs(case)?)
}

/// The attributes, each as a tensor if it may be one.
pub(super) fn tensor_attrs(case: &Case) -> Result<Vec<Arg>> {
    let holding = |values: &[Scalar], shape: &[usize]| {
        let dtype = match values.first() {
            Some(Scalar::Bool(_)) => DType::Bool,
            Some(Scalar::Float(_)) => DType::Float64,
            Some(Scalar::Complex(_)) => DType::Complex128,
            _ => DType::Int64,
        };
        tensor(dtype, shape, values.iter().copied()).map(Arg::from)
    };
    let attrs = case.def.attrs.iter().zip(case.op.attrs()).map(|(attr, value)| match value {
        Arg::Scalar(number) if attr.support_tensor => holding(&[number], &[]),
        Arg::List(items) if attr.support_tensor => {
            let numbers: Vec<_> = items
                .iter()
                .filter_map(|item| if let Arg::Scalar(number) = item { Some(*number) } else { None })
                .collect();
            holding(&numbers, &[numbers.len()])
        }
        other => Ok(other),
    });
    attrs.collect()
}

/// An output that starts with values that no correct result has, so that one that is left unwritten shows.
struct Poisoned(Option<Dense>);

impl Allocate for Poisoned {
    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<AnyOut<'_>> {
        let bytes = vec![0x7d; layout::checked_count(shape, dtype)? * dtype.size()];
        self.0.insert(Dense::from_bytes(dtype, shape, &bytes)?).out()
    }
}

fn run_into(case: &Case, outputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let views = case.inputs.iter().map(|input| input.view()).collect::<Result<Vec<_>>>()?;
    let mut memory: Vec<_> = outputs.iter().map(|_| Poisoned(None)).collect();
    let slots = memory.iter_mut().zip(outputs).enumerate().map(|(position, (memory, output))| {
        match case.def.output(position).late {
            true => Ok(Slot::Late(memory)),
            false => memory.allocate(output.dtype(), output.dims()?).map(Slot::Ready),
        }
    });
    runtime::run_into(&*case.op, &Cpu::current(), &views, &case.counts, &mut slots.collect::<Result<Vec<_>>>()?)?;
    Ok(memory
        .into_iter()
        .filter_map(|memory| memory.0)
        .map(|dense| Value::from(runtime::Data::Dense(Arc::new(dense))).into())
        .collect())
}
