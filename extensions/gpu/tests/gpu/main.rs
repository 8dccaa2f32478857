//! Runs the kernels on the first device that there is, and compares them with the CPU's. It fails if there is none.

mod accuracy;
mod edges;
mod errors;
mod formulas;
mod fusion;
mod generated;
mod shapes;
mod threads;

use opsmith::{
    Scalar,
    prelude::*,
    runtime::DeviceKernel,
    testing::{allclose, split_mix},
};
use opsmith_gpu::{Api, Gpu};

/// A device with a setting of its own for fallback, which starts as forbidden.
fn strict_device() -> Result<Device> {
    strict_device_with(&[])
}

fn strict_device_with(kernels: &[DeviceKernel]) -> Result<Device> {
    let device = Gpu::open(Api::Cuda).or_else(|_| Gpu::open(Api::Wgpu))?.attach(&[kernels])?.swap_remove(0);
    device.forbid_fallback(true);
    Ok(device)
}

/// Seeded choices.
struct Dice(u64);

impl Dice {
    fn bits(&mut self) -> u64 {
        self.0 += 1;
        split_mix(self.0)
    }

    fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Values from `-size` to `size`.
    fn tensor(&mut self, shape: &[usize], size: f64, dtype: DType) -> Result<Tensor> {
        let values =
            (0..shape.iter().product()).map(|_| size * ((self.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0));
        Tensor::from_vec(values.collect(), shape)?.cast(dtype)
    }

    /// Ints from 0 to below `count`.
    fn indices(&mut self, shape: &[usize], count: usize) -> Result<Tensor> {
        Tensor::from_vec((0..shape.iter().product()).map(|_| self.below(count) as i64).collect(), shape)
    }
}

/// Runs `program` on the CPU and on `device`. Floats must agree within `tolerance` of the largest, and ints exactly.
fn compare(
    device: &Device,
    inputs: &[Tensor],
    tolerance: f64,
    program: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    let moved = inputs.iter().map(|input| input.to(device)).collect::<Result<Vec<_>>>()?;
    let (actual, expected) = (program(&moved)?, program(inputs)?);
    assert_eq!(actual.len(), expected.len());
    for (number, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual.device(), device);
        let sizes = expected.to_scalars()?.into_iter().map(Scalar::to_f64).filter(|value| value.is_finite());
        let allowed =
            if expected.dtype().is_float() { tolerance * sizes.fold(0.0, |a, b| b.abs().max(a)) } else { 0.0 };
        let metas: Vec<_> = inputs.iter().map(|input| input.meta().to_string()).collect();
        allclose(actual, expected, 0.0, allowed)
            .map_err(|error| error.context(format!("result {number} for {metas:?}")))?;
    }
    Ok(())
}

/// The result of `op`, and the gradient of a weighted sum of it in each input that has one.
fn with_gradients(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let track = |input: &Tensor| if input.dtype().is_float() { input.clone().requires_grad() } else { input.clone() };
    let inputs: Vec<_> = inputs.iter().map(track).collect();
    let out = op(&inputs)?;
    let seed = Dice(1).tensor(out.dims()?, 1.0, out.dtype())?.to(out.device())?;
    let wrt: Vec<_> = inputs.iter().filter(|input| input.is_tracked()).collect();
    Ok([vec![out.detach()], backward_seeded(out, &seed, wrt)?].concat())
}
