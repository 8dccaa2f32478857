//! Elementwise ops that a backend may run in one pass: a composite, a gradient rule or a part of a graph.

use std::sync::Arc;

use opsmith_core::{Backend, DType, Dense, ErrorKind, Meta, Result, Scalar, Shape, error};
use smallvec::SmallVec;

use super::launch::launch;
use crate::{Data, Device, DeviceTensor, Launch, Op, Operand, Outputs, Support, Value, call};

/// How one value of a [`Recipe`] is computed. A number in it is the position of an earlier step.
#[derive(Clone, Debug)]
pub enum RecipeStep {
    /// The input with this number, which broadcasts to the outputs' shape.
    Input(usize),
    /// The same number everywhere.
    Constant(Scalar),
    /// An earlier value, cast.
    Cast(usize),
    /// An op that has a functor, on earlier values that are promoted already.
    Apply(Arc<dyn Op>, SmallVec<[usize; 4]>),
}

/// A list of elementwise steps, each with the dtype that its value is rounded to.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// The steps, in order.
    pub steps: Vec<(RecipeStep, DType)>,
    /// The step that gives each output.
    pub results: SmallVec<[usize; 4]>,
}

/// One call to a backend's [fusion](crate::KernelTable::with_fusion).
#[derive(Clone, Copy)]
pub struct FusedCall<'a> {
    backend: &'a dyn Backend,
    device: usize,
    /// What to compute.
    pub recipe: &'a Recipe,
    /// The inputs, with any strides.
    pub inputs: &'a [&'a DeviceTensor],
    /// The outputs: allocated, row-major, and all of one shape.
    pub outputs: &'a [DeviceTensor],
}

impl<'a> FusedCall<'a> {
    /// The backend as its own type, and the device.
    pub fn launch<B: Backend>(&self) -> Result<Launch<'a, B>> {
        launch(self.backend, self.device)
    }
}

impl Device {
    /// Whether this is a device of a backend that runs a [`Recipe`] in one pass.
    pub fn fuses(&self) -> bool {
        self.kernels().is_some_and(|kernels| kernels.fusion.is_some())
    }

    /// The results of `recipe`, which have `shape`, for `inputs` on this device. If the backend declines it, its steps
    /// are called one by one.
    pub fn run_recipe(&self, recipe: &Recipe, inputs: &[Value], shape: &Shape, support: &Support) -> Result<Outputs> {
        match self.run_in_one_pass(recipe, inputs, shape) {
            Err(error) if error.kind() == ErrorKind::Declined => self.run_step_by_step(recipe, inputs, support),
            outcome => outcome,
        }
    }

    fn run_in_one_pass(&self, recipe: &Recipe, inputs: &[Value], shape: &Shape) -> Result<Outputs> {
        let ((attached, device), declined) = (self.attached()?, || error!(Declined, "{self} does not fuse this"));
        let (backend, fusion) = (&*attached.backend, attached.kernels.fusion.ok_or_else(declined)?);
        let tensors =
            inputs.iter().map(|input| if let Data::Device(tensor) = input.data() { Some(&**tensor) } else { None });
        let tensors: SmallVec<[_; 8]> = tensors.collect::<Option<_>>().ok_or_else(declined)?;
        let allocate = |&result: &usize| {
            let meta = Meta::new(recipe.steps[result].1, shape.clone());
            DeviceTensor::row_major(self, meta, |bytes| backend.allocate(device, bytes))
        };
        let outputs = recipe.results.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        fusion(FusedCall { backend, device, recipe, inputs: &tensors, outputs: &outputs })?;
        Ok(outputs.into_iter().map(|tensor| Data::Device(Arc::new(tensor)).into()).collect())
    }

    fn run_step_by_step(&self, recipe: &Recipe, inputs: &[Value], support: &Support) -> Result<Outputs> {
        let mut values: Vec<Value> = Vec::with_capacity(recipe.steps.len());
        for (step, dtype) in &recipe.steps {
            let value = match step {
                RecipeStep::Input(number) => inputs[*number].data().clone().into(),
                RecipeStep::Constant(number) => self.place(Dense::from_scalar(*number, *dtype)?.into())?.into(),
                RecipeStep::Cast(from) => (support.cast)(Operand::Borrowed(&values[*from]), *dtype)?,
                RecipeStep::Apply(op, operands) => {
                    let counts = SmallVec::<[usize; 4]>::from_elem(1, operands.len());
                    let mut operands: SmallVec<[_; 4]> =
                        operands.iter().map(|&at| Operand::Borrowed(&values[at])).collect();
                    call::call_one(&**op, &mut operands, &counts)?
                }
            };
            values.push(value);
        }
        Ok(recipe.results.iter().map(|&result| values[result].clone()).collect())
    }
}
