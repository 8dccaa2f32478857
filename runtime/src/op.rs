//! The trait between generated code and dispatch.

use std::{any::Any, fmt::Debug};

use opsmith_core::{
    Cpu, DType, Error, Meta, Result, error,
    layout::{Geometry, Placement},
    program::Step,
};
use smallvec::SmallVec;

use crate::{Arg, Args, Backward, KernelCall, OpDef, Taken, Value};

/// The results of one call.
pub type Outputs = SmallVec<[Value; 2]>;
/// The dtypes and shapes of the results of one call.
pub type Metas = SmallVec<[Meta; 3]>;

/// An op with its attributes. The generator implements this; the [`OpDef`] says which methods it has.
///
/// Dispatch validates a call before any of these run. `dtype` is always the one that it dispatched on.
pub trait Op: Any + Debug + Send + Sync {
    /// The descriptor.
    fn def(&self) -> &'static OpDef;

    /// A copy, for the tape or a graph.
    fn boxed(&self) -> Box<dyn Op>;

    /// The attributes, in the descriptor's order.
    fn attrs(&self) -> Vec<Arg> {
        Vec::new()
    }

    /// Whether an attribute holds a tensor.
    fn has_tensor_attrs(&self) -> bool {
        false
    }

    /// The dtype to dispatch on when there is no data input.
    fn dtype_attr(&self) -> Option<DType> {
        None
    }

    /// The dtype of an elementwise op's result.
    fn output_dtype(&self, dtype: DType) -> DType {
        dtype
    }

    /// Runs those of the op's checks that can be decided.
    fn check(&self, _inputs: Args<&Meta>) -> Result<()> {
        Ok(())
    }

    /// Whether the result is known to be the first input itself.
    fn is_identity(&self, _inputs: Args<&Meta>) -> Result<bool> {
        Ok(false)
    }

    /// Adds the dtype and shape of each output to `outputs`.
    fn infer_meta(&self, dtype: DType, inputs: Args<&Meta>, outputs: &mut Metas) -> Result<()>;

    /// An elementwise op's loop.
    fn step(&self, _cpu: &Cpu, _dtype: DType) -> Result<Step> {
        Err(lacks("functor"))
    }

    /// Where output number `piece` of a view lies in `x`, or `None` if `x` must be made row-major first.
    fn place(&self, _x: Geometry, _piece: usize, _out: &[usize]) -> Result<Option<Placement>> {
        Err(lacks("view kernel"))
    }

    /// Runs the CPU kernel.
    fn kernel(&self, _dtype: DType, _call: KernelCall) -> Result<()> {
        Err(lacks("kernel"))
    }

    /// Computes the op with other ops.
    fn composite(&self, _inputs: Taken) -> Result<Outputs> {
        Err(lacks("composite"))
    }

    /// Computes the op where an input is a SelectedRows.
    fn sparse(&self, _inputs: Taken) -> Result<Outputs> {
        Err(lacks("sparse form"))
    }

    /// Computes what replaces the op in an inference graph.
    fn inference(&self, _inputs: Taken) -> Result<Outputs> {
        Err(lacks("inference form"))
    }

    /// Runs the gradient rule.
    fn backward(&self, _cx: &mut Backward) -> Result<()> {
        Err(lacks("gradient rule"))
    }

    /// Runs the backward kernel.
    fn backward_kernel(&self, _cx: &mut Backward) -> Result<()> {
        Err(lacks("backward kernel"))
    }
}

fn lacks(what: &str) -> Error {
    error!(Unsupported, "the op has no {what}")
}

/// `op` with each tensor in its attributes replaced. Those whose data can be read become plain values.
pub fn rebind(op: &dyn Op, mut replace: impl FnMut(Value) -> Result<Value>) -> Result<Box<dyn Op>> {
    op.def().build(op.attrs().into_iter().map(|attr| attr.try_map(&mut replace)).collect::<Result<_>>()?)
}
