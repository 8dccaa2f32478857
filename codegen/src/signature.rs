//! What a caller needs to know of an op. A library's signatures are its [`Interface`], which other crates' specs import.

use std::fmt;

use opsmith_core::{DType, DTypeSet};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The type of an argument or an expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ty {
    Bool,
    Int,
    Float,
    Scalar,
    DType,
    Str,
    Enum(Choices),
    Tensor,
    List(Box<Ty>),
    Optional(Box<Ty>),
    /// An attribute that also accepts a tensor.
    Late(Box<Ty>),
    Tuple(Vec<Ty>),
    Shape,
    /// One extent of a shape, which may be unknown.
    Extent,
    /// A check, or the setting of a gradient: done for its effect.
    Unit,
}

/// The enum of a `str` attribute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choices {
    /// The library that defines the enum.
    pub namespace: String,
    pub rust_name: String,
    pub values: Vec<String>,
}

impl Ty {
    pub fn list(self) -> Self {
        Self::List(Box::new(self))
    }

    pub fn optional(self) -> Self {
        Self::Optional(Box::new(self))
    }

    pub fn late(self) -> Self {
        Self::Late(Box::new(self))
    }

    /// The type without its `Late`.
    pub fn plain(&self) -> &Self {
        if let Self::Late(inner) = self { inner } else { self }
    }

    /// The type without its `Late` and `Optional`.
    pub fn present(&self) -> &Self {
        if let Self::Optional(inner) = self.plain() { inner } else { self.plain() }
    }

    pub fn holds_tensors(&self) -> bool {
        match self {
            Self::Tensor => true,
            Self::List(inner) | Self::Optional(inner) => inner.holds_tensors(),
            Self::Tuple(items) => items.iter().any(Self::holds_tensors),
            _ => false,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Scalar)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Int | Self::Extent => f.write_str("int"),
            Self::Float => f.write_str("float"),
            Self::Scalar => f.write_str("Scalar"),
            Self::DType => f.write_str("DType"),
            Self::Str | Self::Enum(_) => f.write_str("str"),
            Self::Tensor => f.write_str("Tensor"),
            Self::List(item) => write!(f, "{item}[]"),
            Self::Optional(inner) => write!(f, "{inner}?"),
            Self::Late(inner) => write!(f, "{inner}"),
            Self::Tuple(items) => write!(f, "({})", joined(items)),
            Self::Shape => f.write_str("shape"),
            Self::Unit => f.write_str("check"),
        }
    }
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A default, or an attribute of a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Float(#[serde(with = "as_text")] f64),
    Str(String),
    List(Vec<Literal>),
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Str(text) => write!(f, "{text:?}"),
            Self::List(items) => write!(f, "[{}]", joined(items)),
        }
    }
}

/// How a tensor's dtype follows from the one that the op dispatches on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum TypeRule {
    #[default]
    Data,
    Wide,
    Real,
    Complex,
    Sum,
    Index,
    Any,
    Exactly(#[serde(with = "as_text")] DType),
    /// The value of the `DType` attribute with this name.
    Attr(String),
}

impl TypeRule {
    /// The dtype where the op dispatches on `data`, if that decides it.
    pub fn resolve(&self, data: DType) -> Option<DType> {
        match self {
            Self::Data => Some(data),
            Self::Wide => Some(data.wide()),
            Self::Real => Some(data.real()),
            Self::Complex => Some(data.complex()),
            Self::Sum => Some(data.sum()),
            Self::Exactly(dtype) => Some(*dtype),
            Self::Index | Self::Any | Self::Attr(_) => None,
        }
    }

    /// The dtypes that it may be, where the op dispatches on `data`.
    pub fn accepts(&self, data: DType) -> DTypeSet {
        match (self, self.resolve(data)) {
            (_, Some(dtype)) => DTypeSet::of(&[dtype]),
            (Self::Index, _) => DTypeSet::INDEX,
            _ => DTypeSet::ALL,
        }
    }
}

/// A tensor input or an attribute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Arg {
    pub name: String,
    pub ty: Ty,
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<Literal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dtype: TypeRule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sparse: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shape_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_grad: bool,
}

impl Arg {
    pub fn new(name: impl Into<String>, ty: Ty) -> Self {
        let default = matches!(ty, Ty::Optional(_)).then_some(Literal::None);
        Self { name: name.into(), ty, default, dtype: TypeRule::Data, sparse: false, shape_only: false, no_grad: false }
    }

    pub fn is_input(&self) -> bool {
        self.ty.holds_tensors()
    }

    pub fn is_late(&self) -> bool {
        matches!(self.ty, Ty::Late(_))
    }
}

/// As the spec writes it, with a `*` on an attribute that also accepts a tensor.
impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = if self.sparse { "SelectedRows".to_owned() } else { self.ty.to_string() };
        write!(f, "{ty} {}{}", self.name, if self.is_late() { "*" } else { "" })?;
        match &self.default {
            Some(Literal::None) | None => Ok(()),
            Some(Literal::Str(name)) if *self.ty.present() == Ty::DType => write!(f, " = {name}"),
            Some(default) => write!(f, " = {default}"),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Output {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sparse: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dtype: TypeRule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub intermediate: bool,
    /// Whether the kernel sets one of its extents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: bool,
    /// The input whose buffer it may take over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inplace: Option<usize>,
}

impl Output {
    pub fn ty(&self) -> Ty {
        if self.list { Ty::Tensor.list() } else { Ty::Tensor }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub name: String,
    pub args: Vec<Arg>,
    pub outputs: Vec<Output>,
    #[serde(with = "dtype_names")]
    pub dtypes: DTypeSet,
    #[serde(default, skip_serializing_if = "is_default")]
    pub promotes: bool,
    /// Whether a call can be part of a fused program.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fusable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub view: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unimplemented: bool,
    /// Whether this is the op that runs another's backward kernel. Its outputs are empty where no gradient is wanted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backward_kernel: bool,
}

impl Signature {
    pub fn inputs(&self) -> impl Iterator<Item = &Arg> + Clone {
        self.args.iter().filter(|arg| arg.is_input())
    }

    pub fn attrs(&self) -> impl Iterator<Item = &Arg> + Clone {
        self.args.iter().filter(|arg| !arg.is_input())
    }

    /// The outputs that a caller sees.
    pub fn visible(&self) -> impl Iterator<Item = &Output> + Clone {
        self.outputs.iter().filter(|output| !output.intermediate)
    }

    /// The type of a call.
    pub fn result(&self) -> Ty {
        match self.visible().map(Output::ty).collect::<Vec<_>>() {
            several if several.len() != 1 => Ty::Tuple(several),
            mut one => one.remove(0),
        }
    }

    /// The attribute that picks the kernel, where no input does.
    pub fn dtype_attr(&self) -> Option<&Arg> {
        let has_data = self.inputs().any(|input| input.dtype == TypeRule::Data);
        self.attrs().find(|attr| attr.ty == Ty::DType).filter(|_| !has_data)
    }

    /// Whether a tensor under this rule can be float or complex.
    pub fn may_be_differentiable(&self, rule: &TypeRule) -> bool {
        self.dtypes.iter().any(|dtype| rule.accepts(dtype).iter().any(DType::is_differentiable))
    }

    /// Whether the op's result can depend smoothly on this input's data.
    pub fn needs_gradient(&self, input: &Arg) -> bool {
        !input.shape_only && !input.no_grad && self.may_be_differentiable(&input.dtype)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs = self.visible().map(|output| format!("{}{}", output.name, if output.list { "[]" } else { "" }));
        write!(f, "{}({}) -> {}", self.name, joined(&self.args), joined(outputs))
    }
}

/// The resolved signatures of one crate's ops.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub(crate) namespace: String,
    pub(crate) ops: Vec<Signature>,
}

impl Interface {
    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|error| Error::new(format!("cannot read a crate's op interface: {error}")))
    }

    /// The interface as it is shipped in a package: an op to a line.
    pub fn to_json(&self) -> String {
        let json = |value: serde_json::Result<String>| value.expect("a signature has only text for keys");
        let ops: Vec<_> = self.ops.iter().map(|op| json(serde_json::to_string(op))).collect();
        format!(
            "{{\"namespace\":{},\"ops\":[\n{}\n]}}\n",
            json(serde_json::to_string(&self.namespace)),
            ops.join(",\n")
        )
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

mod as_text {
    use std::{fmt::Display, str::FromStr};

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

mod dtype_names {
    use opsmith_core::{DType, DTypeSet};
    use serde::{Deserialize, Deserializer, de::Error};

    pub use super::as_text::serialize;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DTypeSet, D::Error> {
        String::deserialize(deserializer)?
            .split(", ")
            .map(str::parse::<DType>)
            .collect::<Result<_, _>>()
            .map_err(D::Error::custom)
    }
}
