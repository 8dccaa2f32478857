//! Checks an op's gradient rule: against finite differences, against itself turned around, and against its kernel.

use super::{
    case::{Case, seeded, tensor},
    compare::{agree, complex, elements, tolerance},
};
use crate::{
    C128, DType, Result, Scalar, Tensor,
    autograd::{differentiate, no_grad},
    ops,
    runtime::{Gradient, Value, tape},
};

/// A function from the inputs that have a gradient to the outputs that do.
type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>;

/// An op as a [`Function`], with its other inputs held fixed.
pub(super) struct Differentiable<'a> {
    case: &'a Case,
    inputs: &'a [Tensor],
    positions: Vec<usize>,
}

impl<'a> Differentiable<'a> {
    /// `None` if the op has no gradient on these `inputs`.
    pub fn new(case: &'a Case, inputs: &'a [Tensor], outputs: &[Tensor]) -> Option<Self> {
        let declared = case.def.each_input(&case.counts).zip(inputs).enumerate();
        let varied = declared.filter(|(_, ((_, input), tensor))| {
            !input.shape_only && !input.no_grad && tensor.dtype().is_differentiable()
        });
        let positions: Vec<_> = varied.map(|(position, _)| position).collect();
        let has_gradient = !matches!(case.def.gradient, Gradient::None)
            && outputs.iter().any(|output| output.dtype().is_differentiable());
        (has_gradient && !positions.is_empty()).then_some(Self { case, inputs, positions })
    }

    pub fn point(&self) -> Vec<Tensor> {
        self.positions.iter().map(|&position| self.inputs[position].clone()).collect()
    }

    pub fn call(&self, point: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut inputs = self.inputs.to_vec();
        self.positions.iter().zip(point).for_each(|(&position, tensor)| inputs[position] = tensor.clone());
        Ok(self.case.call(&inputs)?.into_iter().filter(|output| output.dtype().is_differentiable()).collect())
    }
}

/// A seeded tensor like each of `tensors`, with values that every dtype holds exactly.
fn weights(tensors: &[Tensor], seed: u64) -> Result<Vec<Tensor>> {
    let like = |(n, like): (u64, &Tensor)| {
        let values = elements(&seeded(DType::Complex128, like.dims()?, (-1.0, 1.0), seed + n)?)?;
        let coarse = values
            .into_iter()
            .map(|value| complex(value) * 32.0)
            .map(|z| Scalar::Complex(C128::new(z.re.round(), z.im.round()) / 32.0));
        tensor(like.dtype(), like.dims()?, coarse)?.to(like.device())
    };
    (0..).zip(tensors).map(like).collect()
}

/// The gradients of the outputs of `f`, weighted by seeded values. With `consume` they are as `backward` gives them.
pub(super) fn pull_back(f: Function, point: &[Tensor], seed: u64, consume: bool) -> Result<Vec<Tensor>> {
    let point: Vec<Tensor> = point.iter().map(|tensor| tape::watch(tensor).into()).collect();
    let outputs = f(&point)?;
    let roots = outputs.iter().cloned().zip(weights(&outputs, seed)?).collect();
    drop(outputs);
    tape::with_recording(!consume, || differentiate(roots, &point.iter().collect::<Vec<_>>(), consume))
}

/// The real inner product of two lists of tensors, and that of their magnitudes.
fn dot(a: &[Tensor], b: &[Tensor]) -> Result<(f64, f64)> {
    let (mut sum, mut size) = (0.0, 0.0);
    for (a, b) in a.iter().zip(b) {
        for product in elements(a)?.into_iter().zip(elements(b)?).map(|(a, b)| complex(a).conj() * complex(b)) {
            (sum, size) = (sum + product.re, size + product.norm());
        }
    }
    Ok((sum, size))
}

/// What [`pull_back`] gives, by central differences in each element.
fn finite_differences(f: Function, point: &[Tensor], seed: u64, step: f64) -> Result<Vec<Tensor>> {
    let weights = weights(&f(point)?, seed)?;
    let gradient = |(position, input): (usize, &Tensor)| {
        let values = elements(input)?;
        let slope = |element: usize, direction: C128| {
            let at = |sign: f64| {
                let nudge = |(n, &value): (usize, &Scalar)| {
                    if n == element { Scalar::Complex(complex(value) + direction * (sign * step)) } else { value }
                };
                let mut moved = point.to_vec();
                moved[position] = tensor(input.dtype(), input.dims()?, values.iter().enumerate().map(nudge))?;
                dot(&weights, &f(&moved)?).map(|(sum, _)| sum)
            };
            Ok::<_, crate::Error>((at(1.0)? - at(-1.0)?) / (2.0 * step))
        };
        let slopes = (0..values.len()).map(|element| {
            let imaginary = if input.dtype().is_complex() { slope(element, C128::I)? } else { 0.0 };
            Ok(Scalar::Complex(C128::new(slope(element, C128::ONE)?, imaginary)))
        });
        tensor(DType::Complex128, input.dims()?, slopes.collect::<Result<Vec<_>>>()?.into_iter())
    };
    point.iter().enumerate().map(gradient).collect()
}

/// Checks `<w, J v> = <J^T w, v>`, where `J v` comes from differentiating the rule in the gradient that flows in.
fn forward_mode(f: Function, point: &[Tensor], tolerance: f64) -> Result<()> {
    let watched: Vec<Tensor> = point.iter().map(|tensor| tape::watch(tensor).into()).collect();
    let (outputs, tangents) = (f(&watched)?, weights(point, 30)?);
    let probes =
        outputs.iter().map(|output| Ok(ops::zeros_like(output)?.requires_grad())).collect::<Result<Vec<_>>>()?;
    let pulled = differentiate(
        outputs.iter().cloned().zip(probes.clone()).collect(),
        &watched.iter().collect::<Vec<_>>(),
        false,
    )?;
    let pushed =
        differentiate(pulled.into_iter().zip(tangents.clone()).collect(), &probes.iter().collect::<Vec<_>>(), false)?;
    let ((forward, size), (reverse, _)) =
        (dot(&weights(&outputs, 10)?, &pushed)?, dot(&pull_back(f, point, 10, false)?, &tangents)?);
    agree(&[Tensor::scalar(forward)], &[Tensor::scalar(reverse)], tolerance, size.max(1.0))
}

pub(super) fn check(case: &Case, outputs: &[Tensor]) -> Result<()> {
    let Some(op) = Differentiable::new(case, &case.inputs, outputs) else { return Ok(()) };
    let (first, point): (Function, _) = (&|point| op.call(point), op.point());
    let second: Function = &|point| pull_back(first, point, 10, false);
    let rounding = 5.0 * case.tolerance(outputs);

    let gradients = case.step("the gradient", || second(&point))?;
    case.step("the comparison of `backward` with `grad`", || {
        agree(&pull_back(first, &point, 10, true)?, &gradients, rounding, 1.0)
    })?;
    case.step("the comparison of `jvp` with `vjp`", || forward_mode(first, &point, rounding))?;
    case.step("the call under `no_grad`", || {
        let tracked: Vec<_> = point.iter().cloned().map(Tensor::requires_grad).collect();
        crate::runtime::ensure!(
            !no_grad(|| first(&tracked))?.iter().any(|output| Value::is_tracked(output)),
            Gradient,
            "a result is tracked"
        );
        Ok(())
    })?;
    let curvatures = case.step("the second derivative", || pull_back(second, &point, 20, false))?;

    // Differences are too coarse in a narrow dtype, so that one is compared with the widest, which is compared with them.
    if let Some(wide) = case.widened()?
        && let Some(op) = Differentiable::new(&wide, &wide.inputs, outputs)
    {
        let (first, point): (Function, _) = (&|point| op.call(point), op.point());
        let second: Function = &|point| pull_back(first, point, 10, false);
        case.step(&format!("the gradient's comparison with {}", wide.dtype), || {
            agree(&gradients, &second(&point)?, rounding, 1.0)
        })?;
        let what = format!("the second derivative's comparison with {}", wide.dtype);
        return case.step(&what, || agree(&curvatures, &pull_back(second, &point, 20, false)?, 4.0 * rounding, 1.0));
    }
    let coarsest = point.iter().chain(outputs).map(|tensor| tolerance(tensor.dtype())).fold(0.0, f64::max);
    let (step, error) =
        if coarsest <= tolerance(DType::Float64) { (1e-6, 1e-6) } else { (coarsest.cbrt() / 4.0, coarsest.cbrt()) };
    case.step("the gradient's comparison with finite differences", || {
        agree(&gradients, &finite_differences(first, &point, 10, step)?, error, 1.0)
    })?;
    case.step("the second derivative's comparison with finite differences", || {
        agree(&curvatures, &finite_differences(second, &point, 20, step)?, error, 1.0)
    })
}
