//! Algebra that saves steps and keeps every infinity, NaN and sign of zero.

use super::{is_full_float, made_by, replace_where};
use crate::{
    Attr, Result, Tensor,
    graph::{Call, Graph},
    ops,
    runtime::{resolve_axes, trace},
};

/// Drops products with 1, turns arithmetic with a number into `scale` and joins neighbouring ones, and rewrites what
/// could not be fused: a mean as a sum and a division, and a `scale` by a tensor as a product.
pub fn simplify_arithmetic(graph: &Graph) -> Result<Graph> {
    replace_where(graph, |call| is_full_float(call.node.dtype).then(|| simplified(call)).flatten().transpose())
}

fn simplified(call: &Call) -> Option<Result<Tensor>> {
    let def = call.op.def();
    Some(match call.inputs.as_slice() {
        [x, y] if *def == ops::MULTIPLY_DEF => {
            let (x, factor) = number(y).map(|y| (x, y)).or_else(|| Some((y, number(x)?)))?;
            scale(x, factor, 0.0)
        }
        [x, y] if *def == ops::ADD_DEF => match (term(x), term(y)) {
            (_, Some(y)) => scale(x, 1.0, y),
            (Some(x), _) => scale(y, 1.0, x),
            _ => {
                let (x, (y, factor)) = scaled(y).map(|y| (x, y)).or_else(|| Some((y, scaled(x)?)))?;
                ops::add_scaled(x, y, factor)
            }
        },
        [x, y] if *def == ops::SUBTRACT_DEF => match (term(x), term(y)) {
            (_, Some(y)) => scale(x, 1.0, -y),
            (Some(x), _) => scale(y, -1.0, x),
            _ => scaled(y).map(|(y, factor)| ops::add_scaled(x, y, -factor))?,
        },
        [x] if let Some(ops::Scale { scale: Attr::Tensor(factor), bias }) = call.op_as() => {
            let factor = factor.tensors().find(|factor| factor.dtype().is_float() && bias.imaginary() == 0.0)?;
            // No gradient flows to an attribute.
            let factor = Tensor::from(trace::detached(factor)).cast(x.dtype()).and_then(|factor| factor.reshape([]));
            (x * factor).and_then(|product| scale(&product, 1.0, bias.to_f64()))
        }
        [x] if *def == ops::NEGATIVE_DEF => scale(x, -1.0, 0.0),
        [x] if let Some(mean) = call.op_as::<ops::Mean>() => {
            let axis = mean.axis.known().ok()?;
            let count =
                count(x, axis).filter(|_| trace::producer(x).is_some_and(|(x, _)| x.op.def().body.is_elementwise()))?;
            ops::divide(x.sum(&**axis, mean.keepdim), count)
        }
        [x, like] => ops::divide(x, count(like, call.op_as::<ops::DivideByCount>()?.axis.known().ok()?)?),
        _ => return None,
    })
}

/// The value of a 0-d constant.
fn number(value: &Tensor) -> Option<f64> {
    Some(trace::constant(value).filter(|value| value.shape().rank() == Some(0))?.view().ok()?.scalar_at(0)?.to_f64())
}

/// A number that `scale` can add. It would skip a zero, which must turn `-0.0` into `0.0`.
fn term(value: &Tensor) -> Option<f64> {
    number(value).filter(|&number| number != 0.0)
}

/// `value` as a product of a tensor and a number.
fn scaled(value: &Tensor) -> Option<(Tensor, f64)> {
    let (op, mut inputs) = made_by::<ops::Scale>(value).filter(|(op, _)| !op.bias.is_nonzero())?;
    Some((inputs.pop()?, op.scale.known().ok()?.to_f64()))
}

/// `x * factor + bias`, joined to a product before it where one factor only sets the sign.
fn scale(x: &Tensor, factor: f64, bias: f64) -> Result<Tensor> {
    match scaled(x) {
        Some((x, first)) if first.abs() == 1.0 || factor.abs() == 1.0 => scale(&x, first * factor, bias),
        _ if (factor, bias) == (1.0, 0.0) => Ok(x.clone()),
        _ => x.scale(factor, bias),
    }
}

/// How many elements a reduction of `x` over `axis` takes together.
fn count(x: &Tensor, axis: &[i64]) -> Option<f64> {
    let extents = x.shape().known()?;
    let axes = if axis.is_empty() { u64::MAX } else { resolve_axes("axis", axis, extents.len()).ok()? };
    Some(extents.iter().zip(0..).filter(|(_, i)| axes >> i & 1 == 1).map(|(&extent, _)| extent as f64).product())
}
