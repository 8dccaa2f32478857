//! Functions from a graph to one that computes the same, up to rounding.
//!
//! Each is built on [`Graph::rewrite`], and so can yours be. Fusion and buffer reuse need real shapes, and give a plan
//! in the place of a graph, so the [`Executor`](super::Executor) runs those.

mod accumulate;
mod arithmetic;
mod batch_norm;
mod broadcasts;
mod common;
mod dead_code;
mod fold;
pub(super) mod fuse;
mod inference;
mod lower;
pub(super) mod reuse;

pub use self::{
    accumulate::accumulate_in_place,
    arithmetic::simplify_arithmetic,
    batch_norm::fold_batch_norm,
    broadcasts::simplify_shapes,
    common::merge_common_subexpressions,
    dead_code::remove_dead_code,
    fold::fold_constants,
    inference::for_inference,
    lower::{lower_composites, lower_to_primitives},
};
use super::{Call, Graph, replay::downcast};
use crate::{
    DType, Result, Tensor,
    runtime::{Op, Outputs, trace},
};

/// A pass.
pub type Pass = fn(&Graph) -> Result<Graph>;

/// The passes that suit any device and any input shapes.
pub const STANDARD: &[Pass] = &[
    remove_dead_code,
    simplify_shapes,
    fold_constants,
    fold_batch_norm,
    merge_common_subexpressions,
    remove_dead_code,
];

/// What the executor runs for the CPU, once it knows the shapes of the inputs.
pub const FOR_CPU: &[Pass] = &[
    lower_composites,
    simplify_shapes,
    fold_constants,
    simplify_arithmetic,
    merge_common_subexpressions,
    remove_dead_code,
    accumulate_in_place,
    remove_dead_code,
];

/// Replaces the first result of each node by what `replace` gives, if anything.
fn replace_where(graph: &Graph, mut replace: impl FnMut(&Call) -> Result<Option<Tensor>>) -> Result<Graph> {
    graph.rewrite(|call| replace(&call)?.map_or_else(|| call.run(), |result| Ok(Outputs::from_iter([result.into()]))))
}

/// The op and the inputs of the call that made `value`, if that is a `T`.
fn made_by<T: Op + Clone>(value: &Tensor) -> Option<(T, Vec<Tensor>)> {
    let (node, inputs) = trace::producer(value)?;
    Some((downcast::<T>(&*node.op)?.clone(), inputs.into_iter().map(Tensor::from).collect()))
}

/// Whether `dtype` is a float that kernels compute in, so that a step more or less adds no coarse rounding.
fn is_full_float(dtype: DType) -> bool {
    matches!(dtype, DType::Float32 | DType::Float64)
}
