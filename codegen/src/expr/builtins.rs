//! The functions that an expression can call besides ops.

use super::Place;
use crate::signature::Ty;

/// A built-in's parameter or result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Param {
    Tensor,
    /// A `DType`, or a tensor for its dtype.
    DType,
    Bool,
    Int,
    Ints,
    Float,
    Shape,
    Extent,
    /// Any list.
    List,
    /// An int or a float, the same for all such parameters and the result.
    Number,
    Check,
}

impl Param {
    pub fn ty(self) -> Option<Ty> {
        Some(match self {
            Self::Tensor => Ty::Tensor,
            Self::DType => Ty::DType,
            Self::Bool => Ty::Bool,
            Self::Int => Ty::Int,
            Self::Ints => Ty::Int.list(),
            Self::Float => Ty::Float,
            Self::Shape => Ty::Shape,
            Self::Extent => Ty::Extent,
            Self::Check => Ty::Unit,
            Self::List | Self::Number => return None,
        })
    }
}

/// What a built-in reads, which decides where it may stand.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Reads {
    /// Attributes and dtypes, which even a fused value has.
    Attributes,
    Ranks,
    Extents,
    /// It makes or takes a shape, which only checks and shape rules have.
    Shapes,
}

/// How generated code calls a built-in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Call {
    /// The runtime's function of the same name.
    Function,
    /// The same, where that returns a `Result`.
    Fallible,
    /// A method of the first argument.
    Method(&'static str),
    /// The argument itself, converted.
    Identity,
    UnknownExtent,
}

#[derive(Debug)]
pub(crate) struct Builtin {
    pub name: &'static str,
    pub params: &'static [Param],
    pub result: Param,
    pub reads: Reads,
    pub call: Call,
}

impl Builtin {
    pub fn is_allowed(&self, place: Place) -> bool {
        match (self.call, self.result, place) {
            (Call::UnknownExtent, ..) => place == Place::ShapeRule,
            (_, Param::Check, _) => place == Place::Check,
            (.., Place::Check | Place::ShapeRule) => true,
            (.., Place::Composite) => self.reads <= Reads::Extents,
            (.., Place::Rule) => self.reads <= Reads::Ranks,
        }
    }
}

const fn builtin(name: &'static str, params: &'static [Param], result: Param, reads: Reads, call: Call) -> Builtin {
    Builtin { name, params, result, reads, call }
}

use Call::*;
use Param::*;
use Reads::*;

pub(crate) const BUILTINS: &[Builtin] = &[
    builtin("dtype", &[Tensor], DType, Attributes, Function),
    builtin("is_int", &[DType], Bool, Attributes, Method("is_int")),
    builtin("is_float", &[DType], Bool, Attributes, Method("is_float")),
    builtin("is_half", &[DType], Bool, Attributes, Method("is_half")),
    builtin("is_complex", &[DType], Bool, Attributes, Method("is_complex")),
    builtin("wide", &[DType], DType, Attributes, Method("wide")),
    builtin("is_sparse", &[Tensor], Bool, Attributes, Function),
    builtin("len", &[List], Int, Attributes, Function),
    builtin("float", &[Float], Float, Attributes, Identity),
    builtin("least", &[Number, Number], Number, Attributes, Method("min")),
    builtin("greatest", &[Number, Number], Number, Attributes, Method("max")),
    builtin("power", &[Float, Float], Float, Attributes, Method("powf")),
    builtin("range", &[Int], Ints, Attributes, Fallible),
    builtin("rank", &[Tensor], Int, Ranks, Fallible),
    builtin("dim", &[Tensor, Int], Int, Extents, Fallible),
    builtin("numel", &[Tensor], Int, Extents, Fallible),
    builtin("same_shape", &[Tensor, Tensor], Bool, Extents, Fallible),
    builtin("shape", &[Tensor], Shape, Shapes, Function),
    builtin("broadcast", &[Shape, Shape], Shape, Shapes, Fallible),
    builtin("join", &[Shape, Shape], Shape, Shapes, Fallible),
    builtin("with_dim", &[Shape, Int, Extent], Shape, Shapes, Fallible),
    builtin("without_dim", &[Shape, Int], Shape, Shapes, Fallible),
    builtin("by_kernel", &[], Extent, Shapes, UnknownExtent),
    builtin("is_axis", &[Int, Tensor], Check, Shapes, Fallible),
    builtin("are_axes", &[Ints, Tensor], Check, Shapes, Fallible),
    builtin("has_rank", &[Tensor, Int], Check, Shapes, Fallible),
    builtin("has_shape", &[Tensor, Shape], Check, Shapes, Fallible),
    builtin("broadcasts_to", &[Tensor, Shape], Check, Shapes, Fallible),
];

pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
    BUILTINS.iter().find(|builtin| builtin.name == name)
}
