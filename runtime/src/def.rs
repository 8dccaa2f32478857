//! What the spec says of an op, as data.

use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use opsmith_core::{DType, DTypeSet, Error, Result, program::Drivers};

use crate::{Arg, AttrReader, Op, Operand, Value};

/// How many tensors an input or output stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// `Tensor`
    One,
    /// `Tensor?`
    Optional,
    /// `Tensor[]`
    List,
}

/// The dtypes that an input takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputType {
    /// The dtype that the op dispatches on.
    Data,
    /// The dtype that the data computes in.
    Wide,
    /// One of these, whatever the data is.
    OneOf(DTypeSet),
}

/// One tensor argument.
#[derive(Clone, Copy, Debug)]
pub struct InputDef {
    /// The name in the spec.
    pub name: &'static str,
    /// How many tensors it stands for.
    pub arity: Arity,
    /// The dtypes that it takes.
    pub dtype: InputType,
    /// Whether it must be a SelectedRows.
    pub sparse: bool,
    /// Whether only its shape and dtype are read.
    pub shape_only: bool,
    /// Whether asking for its gradient is an error.
    pub no_grad: bool,
}

impl InputDef {
    /// One dense data input.
    pub const fn new(name: &'static str) -> Self {
        Self { name, arity: Arity::One, dtype: InputType::Data, sparse: false, shape_only: false, no_grad: false }
    }
}

/// One attribute.
#[derive(Clone, Copy, Debug)]
pub struct AttrDef {
    /// The name in the spec.
    pub name: &'static str,
    /// Whether it also accepts a tensor.
    pub support_tensor: bool,
}

/// One output.
#[derive(Clone, Copy, Debug)]
pub struct OutputDef {
    /// The name in the spec.
    pub name: &'static str,
    /// Whether it is a list of tensors.
    pub list: bool,
    /// Whether it is hidden from callers. Such outputs come last.
    pub intermediate: bool,
    /// Whether the kernel sets one of its extents.
    pub late: bool,
    /// The input whose buffer it may take over.
    pub inplace: Option<usize>,
}

impl OutputDef {
    /// One ordinary output.
    pub const fn new(name: &'static str) -> Self {
        Self { name, list: false, intermediate: false, late: false, inplace: None }
    }
}

/// The ways in and out of a SelectedRows, which need no kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SparsePart {
    /// The index of each stored row.
    Rows,
    /// The stored rows.
    Values,
    /// A SelectedRows of the first two inputs.
    Join,
}

/// What computes an op on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// [`Op::step`]
    Functor,
    /// The fusion engine's own cast to [`Op::output_dtype`].
    Convert,
    /// [`Op::place`]
    View,
    /// [`Op::kernel`]
    Kernel,
    /// [`Op::composite`]
    Composite,
    /// The storage of a SelectedRows.
    Sparse(SparsePart),
    /// Nothing yet.
    Unimplemented,
}

impl Body {
    /// Whether the op is one node of a fused program.
    #[inline]
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Functor | Self::Convert)
    }
}

/// Whether an op can be written with other ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Composite {
    /// It is a primitive.
    None,
    /// It can.
    General,
    /// It can, with elementwise ops alone, so that it runs in one pass.
    Elementwise,
}

/// What a call does besides computing its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    None,
    /// It draws random numbers, so two calls are not merged.
    Random,
    /// It must run exactly once, in order with its like.
    Ordered,
}

/// The tensors whose data a gradient needs, as a bit for each declared input and output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    /// The inputs.
    pub inputs: u64,
    /// The outputs.
    pub outputs: u64,
}

/// What the tape needs to know of a gradient rule.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// What the gradient of each declared input reads.
    pub reads: &'static [Reads],
    /// The op that runs the backward kernel, and what it reads.
    pub kernel: Option<(&'static OpDef, Reads)>,
    /// Whether the rule calls elementwise ops alone.
    pub elementwise: bool,
}

/// Where an op's gradient comes from.
#[derive(Clone, Copy, Debug)]
pub enum Gradient {
    /// It has none.
    None,
    /// From the ops of its composite.
    Composite,
    /// From [`Op::backward`].
    Rule(Rule),
}

/// What dispatch needs from the layers that it cannot depend on.
#[derive(Clone, Copy, Debug)]
pub struct Support {
    /// The CPU's drivers.
    pub drivers: &'static Drivers,
    /// The op that promotes an operand.
    pub cast: fn(Operand, DType) -> Result<Value>,
}

/// Makes an op from its attributes.
type Build = fn(&mut AttrReader) -> Result<Box<dyn Op>>;

/// An op's descriptor. Each is a `static`, and its address is the op's identity.
pub struct OpDef {
    /// The library that defines the op.
    pub namespace: &'static str,
    /// The name in the spec.
    pub name: &'static str,
    /// The version in saved graphs.
    pub version: u32,
    /// The tensor arguments.
    pub inputs: &'static [InputDef],
    /// The attributes.
    pub attrs: &'static [AttrDef],
    /// The outputs.
    pub outputs: &'static [OutputDef],
    /// The dtypes that it dispatches on.
    pub dtypes: DTypeSet,
    /// Whether data inputs of different dtypes are promoted.
    pub promotes: bool,
    /// What computes it on the CPU.
    pub body: Body,
    /// Whether it has [`Op::composite`].
    pub composite: Composite,
    /// Whether it has a shape rule besides that of its composite.
    pub has_shape_rule: bool,
    /// Whether it has [`Op::sparse`].
    pub has_sparse: bool,
    /// Whether it has [`Op::inference`].
    pub has_inference: bool,
    /// Whether it has [`Op::check`] or [`Op::is_identity`].
    pub guarded: bool,
    /// What a call does besides computing.
    pub effect: Effect,
    /// What [`fail`](Self::fail) hands an error to.
    pub on_error: Option<fn(Error) -> Error>,
    /// Where its gradient comes from.
    pub gradient: Gradient,
    /// Makes the op from its attributes.
    pub builder: Build,
    /// What dispatch needs from other layers.
    pub support: &'static Support,
    /// The op's row in backends' kernel tables, or 0 until one of them binds it.
    pub row: AtomicUsize,
}

impl OpDef {
    /// An op with no arguments, one output and no implementation, to build on with `..`.
    pub const fn new(namespace: &'static str, name: &'static str, builder: Build, support: &'static Support) -> Self {
        Self {
            namespace,
            name,
            version: 1,
            inputs: &[],
            attrs: &[],
            outputs: const { &[OutputDef::new("out")] },
            dtypes: DTypeSet::ALL,
            promotes: false,
            body: Body::Unimplemented,
            composite: Composite::None,
            has_shape_rule: false,
            has_sparse: false,
            has_inference: false,
            guarded: false,
            effect: Effect::None,
            on_error: None,
            gradient: Gradient::None,
            builder,
            support,
            row: AtomicUsize::new(0),
        }
    }

    /// The op with these attributes, in the order of [`attrs`](Self::attrs). [`Arg::None`] takes the default.
    pub fn build(&'static self, attrs: Vec<Arg>) -> Result<Box<dyn Op>> {
        (self.builder)(&mut AttrReader::new(self, attrs)).map_err(|error| error.in_op(self.name))
    }

    /// The error that a caller gets for a call that failed with `error`. An op that others wait for tells them here.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        match self.on_error {
            Some(on_error) if !crate::trace::is_active() => on_error(error),
            _ => error,
        }
    }

    /// How many outputs at the end are hidden from callers.
    #[inline]
    pub fn intermediates(&self) -> usize {
        self.outputs.iter().filter(|output| output.intermediate).count()
    }

    /// The declaration of the output at `position` among all of a call's tensors.
    #[inline]
    pub fn output(&self, position: usize) -> &'static OutputDef {
        &self.outputs[position.min(self.outputs.len() - 1)]
    }

    /// The declaration of each of a call's tensors, given how many each declared input has.
    #[inline]
    pub fn each_input<'a>(&self, counts: &'a [usize]) -> impl Iterator<Item = (usize, &'static InputDef)> + use<'a> {
        let (inputs, mut declared, mut taken) = (self.inputs, 0, 0);
        std::iter::from_fn(move || {
            while taken == *counts.get(declared)? {
                (declared, taken) = (declared + 1, 0);
            }
            taken += 1;
            Some((declared, inputs.get(declared)?))
        })
    }

    pub(crate) fn claim_row(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        if self.row.load(Relaxed) == 0 {
            // Losing this race wastes a number and nothing else.
            let _ = self.row.compare_exchange(0, NEXT.fetch_add(1, Relaxed), Relaxed, Relaxed);
        }
        self.row.load(Relaxed)
    }
}

impl PartialEq for OpDef {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// The qualified name, such as `opsmith::add`.
impl fmt::Display for OpDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.namespace, self.name)
    }
}

impl fmt::Debug for OpDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
