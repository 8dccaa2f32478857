//! Runs the op tests on another backend's device, with the CPU as the reference.

use std::fmt;

use super::{
    case::Case,
    compare::agree,
    derivatives::{Differentiable, pull_back},
    for_each_case,
};
use crate::{
    Device, Result, Tensor,
    runtime::{Body, DTypeSet, OpDef, Operand, sample::Samples},
};

/// How each op ran on a backend.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The ops, with the dtypes in which every call runs on one of the backend's kernels, or as a view.
    pub native: Vec<(&'static OpDef, DTypeSet)>,
    /// Those whose kernels all have conditions, so that some calls run in another way.
    pub conditional: Vec<(&'static OpDef, DTypeSet)>,
    /// Those that ran as their composites, without leaving the device.
    pub composite: Vec<(&'static OpDef, DTypeSet)>,
    /// Those of which some part fell back to the CPU.
    pub fallback: Vec<(&'static OpDef, DTypeSet)>,
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [
            ("native", &self.native),
            ("native under a condition", &self.conditional),
            ("by composite", &self.composite),
            ("by CPU fallback", &self.fallback),
        ];
        for (title, ops) in groups {
            let pairs: usize = ops.iter().map(|(_, dtypes)| dtypes.iter().count()).sum();
            writeln!(f, "{title}: {} ops, in {pairs} pairs of op and dtype", ops.len())?;
            for (op, dtypes) in ops {
                if *dtypes == op.dtypes {
                    writeln!(f, "  {}", op.name)?
                } else {
                    writeln!(f, "  {} ({dtypes})", op.name)?
                }
            }
        }
        Ok(())
    }
}

/// Checks the results and gradients of `ops` on `device` against the CPU's, on contiguous and strided inputs.
///
/// `ops` is a crate's `samples::all()`, or a part of that. Samples with a SelectedRows are left out, since that kind
/// lives on the CPU.
pub fn check_backend(device: &Device, ops: &[&Samples]) -> Result<Coverage> {
    check_backend_in(device, ops, DTypeSet::ALL)
}

/// [`check_backend`] in some dtypes only, such as those that must not fall back.
pub fn check_backend_in(device: &Device, ops: &[&Samples], dtypes: DTypeSet) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    for samples in ops {
        let (op, mut ran, mut fell_back) = (samples.op, Vec::new(), Vec::new());
        for_each_case(samples, |case| {
            let expected = case.call(&case.inputs)?;
            if dtypes.contains(case.dtype) && !case.inputs.iter().chain(&expected).any(|tensor| tensor.is_sparse()) {
                ran.push(case.dtype);
                fell_back.extend(check_case(case, device, &expected)?.then_some(case.dtype));
            }
            Ok(())
        })?;
        let kernels = device.kernels().map_or(&[][..], |table| table.kernels(op));
        for dtype in ran.into_iter().collect::<DTypeSet>().iter() {
            let mut kernels = kernels.iter().filter(|kernel| kernel.dtypes.contains(dtype)).peekable();
            let group = match kernels.peek().is_some() {
                true if kernels.all(|kernel| kernel.condition.is_some()) => &mut coverage.conditional,
                _ if fell_back.contains(&dtype) => &mut coverage.fallback,
                false if op.body != Body::View && !device.is_cpu() => &mut coverage.composite,
                _ => &mut coverage.native,
            };
            match group.last_mut() {
                Some((last, dtypes)) if *last == op => *dtypes = dtypes.union(DTypeSet::of(&[dtype])),
                _ => group.push((op, DTypeSet::of(&[dtype]))),
            }
        }
    }
    Ok(coverage)
}

/// Returns whether the forward call fell back to the CPU.
fn check_case(case: &Case, device: &Device, expected: &[Tensor]) -> Result<bool> {
    let tolerance = 4.0 * case.tolerance(expected);
    let inputs = case.inputs.iter().map(|input| input.to(device)).collect::<Result<Vec<_>>>()?;
    let matches = |what: &str, inputs: &[Tensor]| {
        let call = || case.call_as(&*case.op, inputs.iter().map(Operand::from).collect(), device);
        case.step(&format!("{what} on {device}"), || agree(&call()?, expected, tolerance, 1.0))
    };
    device.take_fallbacks();
    matches("the call", &inputs)?;
    let fell_back = !device.take_fallbacks().is_empty();

    let reversed = |input: &Tensor| {
        let axes: Vec<_> = (0..input.dims()?.len() as i64).rev().collect();
        input.flip(&axes[..])?.transpose(&axes[..])?.contiguous()?.to(device)?.transpose(&axes[..])?.flip(axes)
    };
    matches("the call on strided inputs", &case.inputs.iter().map(reversed).collect::<Result<Vec<_>>>()?)?;

    if let Some((here, there)) =
        Differentiable::new(case, &case.inputs, expected).zip(Differentiable::new(case, &inputs, expected))
    {
        let gradients = |op: &Differentiable| pull_back(&|point| op.call(point), &op.point(), 10, true);
        case.step(&format!("the gradient on {device}"), || {
            agree(&gradients(&there)?, &gradients(&here)?, 2.0 * tolerance, 1.0)
        })?;
    }
    Ok(fell_back)
}
