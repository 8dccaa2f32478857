//! The generated samples of every op that the backend binds, with fallback forbidden.

use opsmith::{
    prelude::*,
    runtime::{DTypeSet, sample::Samples},
    testing::check_backend_in,
};

use crate::strict_device;

/// The optimizers and `snake` run as their composites, in one pass.
const FUSED: [&str; 4] = ["sgd", "momentum", "adamw", "snake"];
/// Some samples need the CPU: for a step that is a fraction, a cast to a dtype that the kernels lack, or a gradient that
/// is a SelectedRows or is computed in such a dtype. They are checked too.
fn needs_the_cpu(op: &str, dtype: DType) -> bool {
    matches!(op, "arange" | "cast" | "embedding")
        || op == "abs" && dtype.is_complex()
        || matches!(dtype, DType::Float64 | DType::Complex64) && !matches!(op, "real" | "imag")
}

fn check(part: usize) -> Result<()> {
    let device = strict_device()?;
    let floats = DTypeSet::of(&[DType::Float16, DType::BFloat16, DType::Float32]);
    let native = |samples: &Samples| match device.kernels() {
        Some(_) if FUSED.contains(&samples.op.name) => floats,
        kernels => kernels.map_or_else(DTypeSet::default, |kernels| kernels.dtypes(samples.op)),
    };
    let mut checked = 0;
    for &samples in opsmith::samples::all().iter().skip(part).step_by(2) {
        let name = samples.op.name;
        for dtype in native(samples).iter() {
            device.forbid_fallback(!needs_the_cpu(name, dtype));
            let coverage = check_backend_in(&device, &[samples], DTypeSet::of(&[dtype]))?;
            assert!(coverage.fallback.is_empty() || matches!(name, "arange" | "cast"), "{coverage}");
            checked += coverage.native.len() + coverage.composite.len();
        }
    }
    assert!(checked > 250, "only {checked} pairs of op and dtype have kernels");
    Ok(())
}

#[test]
fn even_ops_agree_with_the_cpu() -> Result<()> {
    check(0)
}

#[test]
fn odd_ops_agree_with_the_cpu() -> Result<()> {
    check(1)
}
