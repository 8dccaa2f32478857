//! What follows from shapes that are known.

use super::made_by;
use crate::{
    Device, Result, Tensor,
    graph::{Call, Graph},
    ops,
    runtime::{Outputs, Value, trace},
};

/// Stops computing tensors of which only a known shape is needed, and moves broadcasts after elementwise ops, which
/// then do less work or broadcast for themselves.
pub fn simplify_shapes(graph: &Graph) -> Result<Graph> {
    graph.rewrite(|mut call| {
        for ((_, declared), input) in call.op.def().each_input(&call.node.counts).zip(&mut call.inputs) {
            if declared.shape_only && input.shape().known().is_some() && trace::constant(input).is_none() {
                *input = trace::admitted(&Value::hollow(input.meta().clone(), Device::CPU))?.into();
            }
        }
        let shape = call.results().next().and_then(|meta| meta.shape.known());
        let result = if let (Some(ops::Shape), Some(extents)) = (call.op_as(), first_shape(&call)) {
            Tensor::from_vec(extents.iter().map(|&extent| extent as i64).collect(), [extents.len()])?
        } else if let Some(shape) = shape.filter(|_| call.op.def().body.is_elementwise() && all_known(&call)) {
            call.inputs.iter_mut().for_each(strip_broadcasts);
            let small = Tensor::from(call.run()?.remove(0));
            if small.shape().known() == Some(shape) { small } else { small.expand(shape)? }
        } else {
            return call.run();
        };
        Ok(Outputs::from_iter([result.into()]))
    })
}

fn first_shape<'a>(call: &'a Call) -> Option<&'a [usize]> {
    call.inputs.first()?.shape().known()
}

/// An op on no elements must not see any: it would refuse a zero divisor.
fn all_known(call: &Call) -> bool {
    call.inputs.iter().all(|input| input.shape().count().get().is_some_and(|count| count > 0))
}

/// Replaces `value` by the smallest tensor that it is a broadcast of.
pub(super) fn strip_broadcasts(value: &mut Tensor) {
    let source = |value: &Tensor| {
        let unreduced = made_by::<ops::Unreduce>(value).filter(|(op, x)| op.keepdim || x[0].shape().rank() == Some(0));
        let inputs = (unreduced.map(|(_, inputs)| inputs))
            .or_else(|| Some(made_by::<ops::Expand>(value)?.1))
            .or_else(|| Some(made_by::<ops::ExpandLike>(value)?.1))?;
        inputs.into_iter().next().filter(|source| source.shape().known().is_some())
    };
    while let Some(smaller) = source(value) {
        *value = smaller;
    }
    if let Some((full, _)) = made_by::<ops::Full>(value).filter(|_| value.shape().rank() > Some(0))
        && let Ok(number) = ops::full([], full.value, full.dtype)
    {
        *value = number;
    }
}
