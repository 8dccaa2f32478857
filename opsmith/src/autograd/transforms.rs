//! Derivatives of functions. They nest in any order, and work inside [`no_grad`](super::no_grad) too.

use super::{Wrt, differentiate, engine::reachable, grad, grad_seeded};
use crate::{
    DType, Result, Tensor, ops,
    runtime::{ensure, tape},
};

/// The arguments of one transform, each at a place on the tape of its own, so that the derivative in it is kept apart
/// from that in the same tensor where the function captures it.
struct Watched<const N: usize> {
    inputs: [Tensor; N],
    /// Whether the transform's caller is recording.
    recording: bool,
}

impl<const N: usize> Watched<N> {
    fn run<R>(inputs: [&Tensor; N], transform: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let watched = Self { inputs: inputs.map(|input| tape::watch(input).into()), recording: tape::is_recording() };
        tape::with_recording(true, || transform(&watched))
    }

    fn wrt(&self) -> [&Tensor; N] {
        self.inputs.each_ref()
    }

    /// `result`, tracked only if it depends on something that was tracked outside the transform.
    fn release(&self, result: Tensor) -> Tensor {
        let start = self.inputs.iter().filter_map(|input| Some(input.edge()?.node.order())).min().unwrap_or(u64::MAX);
        let is_older = |edge: &tape::Edge| edge.node.order() < start;
        let reaches_outside = || {
            let inputs = reachable(result.edge().into_iter(), start).into_iter().flat_map(|node| node.inputs());
            inputs.filter_map(|input| input.edge.as_ref()).chain(result.edge()).any(is_older)
        };
        if self.recording && reaches_outside() { result } else { result.detach() }
    }

    /// The derivative of `y` along `tangents`. A rule is linear in the gradient that flows in, so differentiating it
    /// in that gradient turns it around.
    fn push_forward(&self, y: &Tensor, tangents: [&Tensor; N]) -> Result<Tensor> {
        if !y.dtype().is_differentiable() {
            return ops::zeros_like(y);
        }
        let probe = ops::zeros_like(y)?.requires_grad();
        let pulled = grad_seeded(y, &probe, self.wrt())?;
        Ok(differentiate(self.pair(pulled, tangents)?, &[&probe], false)?.remove(0))
    }

    fn pair(&self, gradients: [Tensor; N], tangents: [&Tensor; N]) -> Result<Vec<(Tensor, Tensor)>> {
        for (position, (input, tangent)) in self.inputs.iter().zip(tangents).enumerate() {
            let fits = input.shape().unify(tangent.shape()).is_some();
            ensure!(
                fits,
                Shape,
                "tangent {position} is {}; expected the shape of its input, {}",
                tangent.meta(),
                input.shape()
            );
        }
        Ok(gradients.into_iter().zip(tangents.map(Tensor::clone)).collect())
    }

    /// The gradient of each element of `y`, stacked to the shape of `y` followed by that of each input.
    fn jacobian(&self, y: &Tensor) -> Result<[Tensor; N]> {
        let count = y.dims()?.iter().product::<usize>() as i64;
        let positions = ops::reshape_like(ops::Arange::new(0, count, 1, DType::Int64).call_on(y.device())?, y)?;
        let mut rows: [Vec<Tensor>; N] = std::array::from_fn(|_| Vec::new());
        for element in 0..count {
            let gradients = grad_seeded(y, &ops::cast(ops::equal(&positions, element), y.dtype())?, self.wrt())?;
            for (rows, gradient) in rows.iter_mut().zip(gradients) {
                rows.push(if gradient.is_sparse() { ops::to_dense(gradient)? } else { gradient });
            }
        }
        let stacked = rows.iter().zip(&self.inputs).map(|(rows, input)| {
            let shape = [y.dims()?, input.dims()?].concat();
            if rows.is_empty() {
                ops::Full::new(shape, 0, input.dtype()).call_on(input.device())
            } else {
                ops::reshape(ops::stack(rows, 0), shape)
            }
        });
        stacked.collect::<Result<_>>().map(<[&Tensor; N]>::pack)
    }
}

/// `f(inputs)`, and the product of `cotangent` with its Jacobian in each input (reverse mode).
pub fn vjp<const N: usize>(
    f: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    inputs: [&Tensor; N],
    cotangent: &Tensor,
) -> Result<(Tensor, [Tensor; N])> {
    Watched::run(inputs, |watched| {
        let y = f(&watched.inputs)?;
        let gradients = grad_seeded(&y, cotangent, watched.wrt())?;
        Ok((watched.release(y), gradients.map(|gradient| watched.release(gradient))))
    })
}

/// `f(inputs)`, and its derivative along `tangents` (forward mode). It needs no rule besides the reverse one.
pub fn jvp<const N: usize>(
    f: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    inputs: [&Tensor; N],
    tangents: [&Tensor; N],
) -> Result<(Tensor, Tensor)> {
    Watched::run(inputs, |watched| {
        let y = f(&watched.inputs)?;
        let derivative = watched.push_forward(&y, tangents)?;
        Ok((watched.release(y), watched.release(derivative)))
    })
}

/// The Jacobian of `f` in each input, with the shape of the result followed by that of the input. It takes one reverse
/// pass for each element of the result; for a complex one, that is the gradient of its real part.
pub fn jacobian<const N: usize>(
    f: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    inputs: [&Tensor; N],
) -> Result<[Tensor; N]> {
    Watched::run(inputs, |watched| Ok(watched.jacobian(&f(&watched.inputs)?)?.map(|block| watched.release(block))))
}

/// The second derivatives of `f`, which gives one element. Block `[i][j]` has the shape of input `i` followed by that
/// of input `j`.
pub fn hessian<const N: usize>(
    f: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    inputs: [&Tensor; N],
) -> Result<[[Tensor; N]; N]> {
    Watched::run(inputs, |watched| {
        let gradients = grad(&f(&watched.inputs)?, watched.wrt())?;
        let rows = gradients.iter().map(|gradient| watched.jacobian(gradient)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|i| rows[i].clone().map(|block| watched.release(block))))
    })
}

/// `f(inputs)`, which has one element, and the product of its Hessian with `vectors`, without forming the Hessian.
pub fn hvp<const N: usize>(
    f: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    inputs: [&Tensor; N],
    vectors: [&Tensor; N],
) -> Result<(Tensor, [Tensor; N])> {
    Watched::run(inputs, |watched| {
        let y = f(&watched.inputs)?;
        let products = differentiate(watched.pair(grad(&y, watched.wrt())?, vectors)?, &watched.wrt(), false)?;
        Ok((watched.release(y), <[&Tensor; N]>::pack(products).map(|product| watched.release(product))))
    })
}
