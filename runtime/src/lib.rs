//! Values, op descriptors, dispatch, the tape and graph nodes. This crate knows no op.
//!
//! Generated code implements [`Op`] and hands it to [`call`], which checks the call, records it for gradients or in a
//! graph, and finds its kernel. Everything in `opsmith-core` is re-exported, so that generated code needs one path.

mod args;
mod attr;
mod call;
mod def;
mod device;
pub mod expr;
pub mod fusion;
pub mod graph;
mod op;
mod operand;
pub mod profile;
mod registry;
mod rule;
pub mod sample;
pub mod tape;
pub mod trace;
mod value;

pub use args::{Args, KernelCall, Slot, Taken};
pub use attr::{Arg, Attr, AttrReader, AttrType, Ints};
pub use call::{
    Flat, call, call_array, call_list, call_on, call_one, call_with_intermediates, infer, infer_array, infer_composite,
    infer_elementwise, infer_list, infer_op, run_into,
};
pub use def::{
    Arity, AttrDef, Body, Composite, Effect, Gradient, InputDef, InputType, OpDef, OutputDef, Reads, Rule, SparsePart,
    Support,
};
pub use device::*;
pub use op::{Metas, Op, Outputs, rebind};
pub use operand::Operand;
pub use opsmith_core::*;
pub use registry::{Named, Registry};
pub use rule::{Backward, Shared};
pub use value::{Data, Hollow, Value};
