//! One sample of an op in one dtype.

use std::fmt::Write;

use super::{compare::tolerance, split_mix};
use crate::{
    Arg, C128, DType, Device, Element, ErrorKind, Result, Scalar, Tensor, ops,
    runtime::{
        self, Effect, InputDef, InputType, Op, OpDef, Operand, match_dtype,
        sample::{Fill, Sample},
    },
};

pub(super) struct Case {
    pub def: &'static OpDef,
    pub sample: &'static Sample,
    pub dtype: DType,
    pub op: Box<dyn Op>,
    pub inputs: Vec<Tensor>,
    pub counts: Vec<usize>,
}

/// A tensor of `dtype` from its values, which are cast.
pub(super) fn tensor(dtype: DType, shape: &[usize], values: impl Iterator<Item = Scalar>) -> Result<Tensor> {
    match_dtype!(dtype, T => Tensor::from_vec(values.map(T::from_scalar).collect(), shape))
}

/// A tensor of seeded values in a range. Floats are distinct and spread evenly, so that none is near a tie.
pub(super) fn seeded(dtype: DType, shape: &[usize], (low, high): (f64, f64), seed: u64) -> Result<Tensor> {
    let count = shape.iter().product();
    let random = |stream: u64, n: usize| split_mix(seed << 40 | stream << 32 | n as u64);
    let spread = |stream: u64| {
        let mut ranks: Vec<usize> = (0..count).collect();
        ranks.sort_by_key(|&rank| random(stream, rank));
        ranks.into_iter().map(move |rank| {
            (rank as f64 + 0.2 + 0.6 * (random(stream + 2, rank) >> 40) as f64 / f64::from(1 << 24)) / count as f64
        })
    };
    let (first, last) = (low.ceil().min(high.round()), high.floor().max(low.ceil().min(high.round())));
    let value = |(re, im): (f64, f64)| match dtype {
        DType::Bool => Scalar::Bool(re < 0.5),
        DType::UInt8 => Scalar::Float((first + (last - first + 1.0) * re).floor().abs()),
        _ if dtype.is_int() => Scalar::Float((first + (last - first + 1.0) * re).floor()),
        _ => Scalar::Complex(C128::new(low + (high - low) * re, 0.5 * (low + (high - low) * im))),
    };
    tensor(dtype, shape, spread(0).zip(spread(1)).map(value))
}

/// The tensor that `fill` describes, or `None` if `dtype` cannot hold its values.
pub(super) fn filled(fill: &Fill, dtype: DType, is_index: bool, seed: u64) -> Result<Option<Tensor>> {
    match *fill {
        Fill::Seeded(shape) => seeded(dtype, shape, if is_index { (0.0, 1.0) } else { (-2.0, 2.0) }, seed).map(Some),
        Fill::Between(shape, low, high) => seeded(dtype, shape, (low, high), seed).map(Some),
        Fill::Given(shape, values) => values
            .iter()
            .all(|value| value.to_dtype(dtype).is_ok())
            .then(|| tensor(dtype, shape, values.iter().copied()))
            .transpose(),
    }
}

fn input_dtype(input: &InputDef, dtype: DType, seed: u64) -> DType {
    match input.dtype {
        InputType::Wide => dtype.wide(),
        InputType::OneOf(dtypes) if dtypes != runtime::DTypeSet::ALL => {
            // Indices take turns at being int32 and int64.
            dtypes.iter().cycle().nth(dtype as usize + seed as usize).unwrap_or(dtype)
        }
        _ => dtype,
    }
}

impl Case {
    /// `None` if the sample has numbers that `dtype` cannot hold.
    pub fn new(def: &'static OpDef, sample: &'static Sample, dtype: DType) -> Result<Option<Self>> {
        let counts: Vec<_> = sample.inputs.iter().map(|tensors| tensors.len()).collect();
        let mut inputs = Vec::new();
        for (seed, ((_, input), fill)) in
            (1..).zip(def.each_input(&counts).zip(sample.inputs.iter().copied().flatten()))
        {
            let is_index = matches!(input.dtype, InputType::OneOf(runtime::DTypeSet::INDEX));
            let Some(tensor) = filled(fill, input_dtype(input, dtype, seed), is_index, seed)? else { return Ok(None) };
            inputs.push(if input.sparse { as_selected_rows(&tensor)? } else { tensor });
        }
        let case = Self { def, sample, dtype, op: Self::build(def, sample, dtype)?, inputs, counts };
        let is_unfit = |attr: &Arg| matches!(attr, Arg::Scalar(number) if number.to_dtype(dtype).is_err());
        let refused = || case.call(&case.inputs).is_err_and(|error| error.kind() == ErrorKind::DType);
        Ok((!(case.op.attrs().iter().any(is_unfit) && refused())).then_some(case))
    }

    fn build(def: &'static OpDef, sample: &Sample, dtype: DType) -> Result<Box<dyn Op>> {
        let op = def.build(sample.attrs.iter().map(|&attr| attr.into()).collect())?;
        let attrs = def.attrs.iter().zip(op.attrs()).map(|(attr, value)| match value {
            // Calls are compared with each other, so they must draw the same numbers.
            Arg::None if def.effect == Effect::Random && attr.name == "seed" => 1.into(),
            Arg::Str(name) if op.dtype_attr().is_some_and(|own| own.name() == name) => dtype.into(),
            other => other,
        });
        def.build(attrs.collect())
    }

    /// The same values in the widest dtype of their class that the op takes, if that is another.
    pub fn widened(&self) -> Result<Option<Self>> {
        let class = |dtype: DType| (dtype.is_int(), dtype.is_float(), dtype.is_complex());
        let widest = self
            .def
            .dtypes
            .iter()
            .filter(|&other| class(other) == class(self.dtype) && other.promote(self.dtype) == other)
            .last();
        let Some(dtype) = widest.filter(|&widest| widest != self.dtype) else { return Ok(None) };
        let widen = |((_, input), tensor): ((_, &InputDef), &Tensor)| match input.dtype {
            InputType::OneOf(_) => Ok(tensor.clone()),
            _ if input.sparse => ops::selected_rows(
                tensor.row_indices(),
                ops::cast(tensor.get_tensor_from_selected_rows(), dtype),
                tensor,
            ),
            _ => tensor.cast(dtype),
        };
        let inputs = self.def.each_input(&self.counts).zip(&self.inputs).map(widen).collect::<Result<_>>()?;
        Ok(Some(Self {
            dtype,
            op: Self::build(self.def, self.sample, dtype)?,
            inputs,
            counts: self.counts.clone(),
            ..*self
        }))
    }

    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call_as(&*self.op, inputs.iter().map(Operand::from).collect(), &Device::CPU)
    }

    pub fn call_as(&self, op: &dyn Op, mut operands: Vec<Operand>, device: &Device) -> Result<Vec<Tensor>> {
        runtime::call_on(op, &mut operands, &self.counts, device).map(runtime::call_list)
    }

    /// The loosest tolerance among the dtypes of the inputs and of `outputs`.
    pub fn tolerance(&self, outputs: &[Tensor]) -> f64 {
        self.inputs.iter().chain(outputs).map(|tensor| tolerance(tensor.dtype())).fold(0.0, f64::max)
    }

    /// Runs one check, and adds to its error all that is needed to repeat it.
    pub fn step<T>(&self, what: &str, check: impl FnOnce() -> Result<T>) -> Result<T> {
        check().map_err(|error| {
            let mut report = format!("{} in {}: {what} failed: {error}\nop: {:?}", self.def.name, self.dtype, self.op);
            for ((_, input), tensor) in self.def.each_input(&self.counts).zip(&self.inputs) {
                let _ = write!(report, "\n{}: {tensor:?}", input.name);
            }
            crate::Error::new(error.kind(), report)
        })
    }
}

/// The rows of `values` as a SelectedRows that is twice as high, out of order, and with one row listed twice.
fn as_selected_rows(values: &Tensor) -> Result<Tensor> {
    let mut shape = values.dims()?.to_vec();
    let count = shape.first().copied().unwrap_or(0);
    let rows = (0..count).map(|n| 2 * ((count - 1 - n) % (count - 1).max(1)) as i64);
    shape.iter_mut().take(1).for_each(|height| *height *= 2);
    ops::selected_rows(Tensor::from_vec(rows.collect(), [count])?, values, ops::full(shape, 0, values.dtype()))
}
