//! Compares tensors, and says where they differ most.

use crate::{
    C128, DType, Element, Result, Scalar, Tensor, ops,
    runtime::{bail, ensure, layout},
};

/// The elements of a tensor of any kind.
pub(super) fn elements(tensor: &Tensor) -> Result<Vec<Scalar>> {
    if tensor.is_sparse() { ops::to_dense(tensor.detach())?.to_scalars() } else { tensor.to_scalars() }
}

pub(super) fn complex(value: Scalar) -> C128 {
    C128::from_scalar(value)
}

/// How many times over the allowed error `got` is from `want`.
fn excess(got: Scalar, want: Scalar, rtol: f64, atol: f64) -> f64 {
    let (a, b) = (complex(got), complex(want));
    if got == want || a.is_nan() && b.is_nan() {
        return 0.0;
    }
    let ratio = (a - b).norm() / (atol + rtol * b.norm());
    if ratio.is_nan() { f64::INFINITY } else { ratio }
}

fn compare(actual: &Tensor, expected: &Tensor, rtol: f64, atol: f64) -> Result<()> {
    let shape = expected.dims()?;
    ensure!(actual.dims()? == shape, Shape, "got {}; expected the shape {}", actual.meta(), expected.shape());
    let (got, want) = (elements(actual)?, elements(expected)?);
    let excesses = || got.iter().zip(&want).map(|(&got, &want)| excess(got, want, rtol, atol));
    let Some((worst, _)) =
        excesses().enumerate().filter(|&(_, excess)| excess > 1.0).max_by(|a, b| a.1.total_cmp(&b.1))
    else {
        return Ok(());
    };
    let index: Vec<_> =
        layout::row_major(shape).iter().zip(shape).map(|(&stride, extent)| worst / stride as usize % extent).collect();
    bail!(
        Arithmetic,
        "{} of {} elements differ (rtol {rtol:.1e}, atol {atol:.1e}); the worst, at {index:?}, is {}, but expected {}",
        excesses().filter(|&excess| excess > 1.0).count(),
        got.len(),
        got[worst],
        want[worst]
    )
}

/// Checks that the tensors have one dtype and shape, and that `|actual - expected| <= atol + rtol * |expected|`
/// everywhere. NaN matches NaN. The error shows the worst element.
pub fn allclose(actual: &Tensor, expected: &Tensor, rtol: f64, atol: f64) -> Result<()> {
    ensure!(actual.dtype() == expected.dtype(), DType, "got {}; expected {}", actual.meta(), expected.meta());
    compare(actual, expected, rtol, atol)
}

/// [`allclose`], as an assertion.
#[track_caller]
pub fn assert_allclose(actual: &Tensor, expected: &Tensor, rtol: f64, atol: f64) {
    if let Err(difference) = allclose(actual, expected, rtol, atol) {
        panic!("{difference}");
    }
}

/// The error that a few roundings in `dtype` leave, relative to the largest element.
pub(super) fn tolerance(dtype: DType) -> f64 {
    match dtype.real() {
        DType::BFloat16 => 2e-2,
        DType::Float16 => 2.5e-3,
        DType::Float32 => 1e-5,
        DType::Float64 => 1e-12,
        _ => 0.0,
    }
}

/// Compares pairs of tensors, which may differ in dtype. Ints must be equal; floats within `tolerance` of the largest
/// expected element of any pair, or of `floor`.
pub(super) fn agree(actual: &[Tensor], expected: &[Tensor], tolerance: f64, floor: f64) -> Result<()> {
    ensure!(actual.len() == expected.len(), Shape, "got {} tensors; expected {}", actual.len(), expected.len());
    for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let sizes = elements(expected)?.into_iter().map(|value| complex(value).norm());
        let largest = sizes.filter(|size| size.is_finite()).fold(floor, f64::max);
        let tolerance = if actual.dtype().is_differentiable() { tolerance } else { 0.0 };
        compare(actual, expected, 0.0, tolerance * largest)
            .map_err(|error| error.context(format_args!("result {position}")))?;
    }
    Ok(())
}
