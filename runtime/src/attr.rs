//! Attribute values: typed in an op's struct, and dynamic for calls by name and for graphs.

use std::{fmt, ops::Deref};

use opsmith_core::{C64, C128, DType, DTypeSet, Result, Scalar, bail, bf16, ensure, error, f16};
use smallvec::SmallVec;

use crate::{OpDef, Value};

/// Any argument of an op. `T` stands for a tensor.
#[derive(Clone, Debug, PartialEq)]
pub enum Arg<T = Value> {
    /// An absent option, or the default.
    None,
    /// A bool or a number.
    Scalar(Scalar),
    /// A choice, a dtype's name, or text.
    Str(String),
    /// A list of numbers or tensors.
    List(Vec<Self>),
    /// A tensor.
    Tensor(T),
}

impl<T> Arg<T> {
    /// The same argument with each tensor replaced.
    pub fn try_map<U>(self, replace: &mut impl FnMut(T) -> Result<U>) -> Result<Arg<U>> {
        Ok(match self {
            Self::None => Arg::None,
            Self::Scalar(value) => Arg::Scalar(value),
            Self::Str(text) => Arg::Str(text),
            Self::List(items) => Arg::List(items.into_iter().map(|item| item.try_map(replace)).collect::<Result<_>>()?),
            Self::Tensor(tensor) => Arg::Tensor(replace(tensor)?),
        })
    }

    /// The tensors in the argument.
    pub fn tensors(&self) -> impl Iterator<Item = &T> {
        let items = if let Self::List(items) = self { items.as_slice() } else { std::slice::from_ref(self) };
        items.iter().filter_map(|item| if let Self::Tensor(tensor) = item { Some(tensor) } else { None })
    }

    /// Formats the argument as the spec would write it, with `tensor` for each tensor.
    pub fn display<'a, D: fmt::Display>(&'a self, tensor: &'a impl Fn(&'a T) -> D) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| match self {
            Self::None => f.write_str("None"),
            Self::Scalar(value) => write!(f, "{value}"),
            Self::Str(text) => write!(f, "{text:?}"),
            Self::List(items) => {
                write!(
                    f,
                    "[{}]",
                    items.iter().map(|item| item.display(tensor).to_string()).collect::<Vec<_>>().join(", ")
                )
            }
            Self::Tensor(value) => write!(f, "{}", tensor(value)),
        })
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(&|tensor| format!("a {} tensor", tensor.meta())).fmt(f)
    }
}

impl<T> From<&str> for Arg<T> {
    fn from(text: &str) -> Self {
        Self::Str(text.to_owned())
    }
}

impl<T> From<DType> for Arg<T> {
    fn from(dtype: DType) -> Self {
        dtype.name().into()
    }
}

impl From<Value> for Arg {
    fn from(tensor: Value) -> Self {
        Self::Tensor(tensor)
    }
}

impl<T, A: Into<Arg<T>>> From<Vec<A>> for Arg<T> {
    fn from(items: Vec<A>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T, A: Into<Arg<T>>, const N: usize> From<[A; N]> for Arg<T> {
    fn from(items: [A; N]) -> Self {
        Vec::from(items).into()
    }
}

/// An `int[]` attribute.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Ints(SmallVec<[i64; 4]>);

impl Deref for Ints {
    type Target = [i64];

    #[inline]
    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl fmt::Debug for Ints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromIterator<i64> for Ints {
    #[inline]
    fn from_iter<I: IntoIterator<Item = i64>>(ints: I) -> Self {
        Self(ints.into_iter().collect())
    }
}

/// An attribute that also accepts a tensor.
#[derive(Clone)]
pub enum Attr<T> {
    /// A plain value.
    Known(T),
    /// A tensor, or a list with tensors in it. A call reads it at once, or when its graph runs.
    Tensor(Box<Arg>),
}

impl<T> Attr<T> {
    /// An attribute that takes its value from `tensor`.
    pub fn tensor(tensor: Value) -> Self {
        Self::Tensor(Box::new(Arg::Tensor(tensor)))
    }

    /// Whether the value is in a tensor.
    #[inline]
    pub fn is_tensor(&self) -> bool {
        matches!(self, Self::Tensor(_))
    }

    /// The value, or an [`Undecided`](opsmith_core::ErrorKind::Undecided) error while it is in a traced tensor.
    #[inline]
    pub fn known(&self) -> Result<&T> {
        match self {
            Self::Known(value) => Ok(value),
            Self::Tensor(_) => bail!(Undecided, "a tensor attribute is not known until the graph runs"),
        }
    }
}

impl Attr<f64> {
    /// The same attribute for an op that takes a `Scalar`. A traced tensor is passed on unread.
    pub fn to_scalar(&self) -> Attr<Scalar> {
        match self {
            Self::Known(value) => Attr::Known((*value).into()),
            Self::Tensor(arg) => Attr::Tensor(arg.clone()),
        }
    }
}

impl Attr<Ints> {
    /// The length of the list, which a traced tensor's shape may give before its values are known.
    pub fn count(&self) -> Result<i64> {
        match self {
            Self::Known(ints) => Ok(ints.len() as i64),
            Self::Tensor(arg) if let Arg::Tensor(tensor) = &**arg => crate::expr::numel(tensor.meta()),
            Self::Tensor(arg) => Ok(if let Arg::List(items) = &**arg { items.len() as i64 } else { 1 }),
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Attr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.fmt(f),
            Self::Tensor(arg) => write!(f, "{arg}"),
        }
    }
}

/// Plain values compare as such; a tensor equals nothing.
impl<T: PartialEq> PartialEq for Attr<T> {
    fn eq(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Known(a), Self::Known(b)) if a == b)
    }
}

/// A list that mixes numbers and tensors of one element.
impl From<Vec<Attr<i64>>> for Attr<Ints> {
    fn from(items: Vec<Attr<i64>>) -> Self {
        match items.iter().map(|item| item.known().ok().copied()).collect() {
            Some(ints) => Self::Known(ints),
            None => Self::Tensor(Box::new(Arg::List(items.iter().map(Attr::to_arg).collect()))),
        }
    }
}

// Arrays convert from `i64` alone, so that `[]` and `[0, 1]` need no annotation.
macro_rules! int_lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<$($generics)*> From<$List> for Ints {
            #[inline]
            fn from(list: $List) -> Self {
                // An extent that does not fit is refused as too large by whatever takes it.
                list.iter().map(|&int| i64::try_from(i128::try_from(int).unwrap_or(i128::MAX)).unwrap_or(i64::MAX)).collect()
            }
        }

        impl<$($generics)*> From<$List> for Attr<Ints> {
            #[inline]
            fn from(list: $List) -> Self {
                Self::Known(list.into())
            }
        }
    )*};
}

int_lists!([const N: usize] [i64; N], [const N: usize] &[i64; N], [] &[i64], [] Vec<i64>, [] &[usize], [] Vec<usize>);

macro_rules! known {
    ($($From:ty => $T:ty: $convert:expr;)*) => {$(
        impl From<$From> for Attr<$T> {
            #[inline]
            fn from(value: $From) -> Self {
                Self::Known($convert(value))
            }
        }
    )*};
}

known! {
    bool => bool: bool::from;
    i64 => i64: i64::from;
    i64 => Option<i64>: Some;
    Option<i64> => Option<i64>: Option::from;
    f64 => f64: f64::from;
    f64 => Option<f64>: Some;
    Option<f64> => Option<f64>: Option::from;
    Option<f64> => Option<Scalar>: |value: Option<f64>| value.map(Scalar::Float);
    Ints => Ints: Ints::from;
    Option<Ints> => Option<Ints>: Option::from;
}

macro_rules! scalars {
    ($($T:ty),*) => {$(
        known! {
            $T => Scalar: Scalar::from;
            $T => Option<Scalar>: |value| Some(Scalar::from(value));
        }

        impl<T> From<$T> for Arg<T> {
            fn from(value: $T) -> Self {
                Self::Scalar(value.into())
            }
        }
    )*};
}

scalars!(Scalar, bool, u8, i8, i16, i32, i64, f16, bf16, f32, f64, C64, C128);

/// The Rust type of an attribute.
pub trait AttrType: Sized {
    /// What the attribute accepts, for messages.
    const EXPECTED: &'static str;
    /// The dtypes of a tensor that may stand for it.
    const TENSOR_DTYPES: DTypeSet = DTypeSet::ALL;
    /// Whether such a tensor is 1-D, as opposed to having one element.
    const IS_LIST: bool = false;

    /// The value, if `arg` is a plain one of this type.
    fn from_plain(arg: &Arg) -> Option<Self>;

    /// The value as a dynamic argument.
    fn to_arg(&self) -> Arg;

    /// The value of the attribute `name`, or an error that says what it accepts.
    fn from_arg(name: &str, arg: Arg) -> Result<Self> {
        Self::from_plain(&arg).ok_or_else(|| error!(Argument, "`{name}` is {arg}; expected {}", Self::EXPECTED))
    }
}

macro_rules! attr_types {
    ($($T:ty: $expected:literal, $dtypes:expr, $list:literal, $pattern:pat => $from:expr, $to:expr;)*) => {$(
        impl AttrType for $T {
            const EXPECTED: &'static str = $expected;
            const TENSOR_DTYPES: DTypeSet = $dtypes;
            const IS_LIST: bool = $list;

            fn from_plain(arg: &Arg) -> Option<Self> {
                if let $pattern = arg { $from } else { None }
            }

            fn to_arg(&self) -> Arg {
                let to: fn(&Self) -> Arg = $to;
                to(self)
            }
        }
    )*};
}

const REAL: DTypeSet = DTypeSet::INT.union(DTypeSet::FLOAT);

attr_types! {
    bool: "a bool", DTypeSet::of(&[DType::Bool]), false, Arg::Scalar(Scalar::Bool(value)) => Some(*value), |&v| v.into();
    i64: "an int", DTypeSet::INDEX, false, Arg::Scalar(Scalar::Int(value)) => Some(*value), |&v| v.into();
    f64: "a float", REAL, false, Arg::Scalar(value @ (Scalar::Int(_) | Scalar::Float(_))) => Some(value.to_f64()), |&v| v.into();
    Scalar: "a number", DTypeSet::ALL, false, Arg::Scalar(value) => Some(*value), |&v| v.into();
    Ints: "a list of ints", DTypeSet::INDEX, true, Arg::List(items) => items.iter().map(i64::from_plain).collect(), |v| v.to_vec().into();
    String: "a string", DTypeSet::ALL, false, Arg::Str(text) => Some(text.clone()), |v| v.as_str().into();
    DType: "the name of a dtype, such as float32", DTypeSet::ALL, false, Arg::Str(name) => name.parse().ok(), |&v| v.into();
}

impl<T: AttrType> AttrType for Vec<T> {
    const EXPECTED: &'static str = "a list of the attribute's type";

    fn from_plain(arg: &Arg) -> Option<Self> {
        if let Arg::List(items) = arg { items.iter().map(T::from_plain).collect() } else { None }
    }

    fn to_arg(&self) -> Arg {
        Arg::List(self.iter().map(T::to_arg).collect())
    }
}

impl<T: AttrType> AttrType for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;
    const TENSOR_DTYPES: DTypeSet = T::TENSOR_DTYPES;
    const IS_LIST: bool = T::IS_LIST;

    fn from_plain(arg: &Arg) -> Option<Self> {
        if let Arg::None = arg { Some(None) } else { T::from_plain(arg).map(Some) }
    }

    fn to_arg(&self) -> Arg {
        self.as_ref().map_or(Arg::None, T::to_arg)
    }
}

impl<T: AttrType> AttrType for Attr<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn from_plain(arg: &Arg) -> Option<Self> {
        T::from_plain(arg).map(Self::Known)
    }

    fn to_arg(&self) -> Arg {
        match self {
            Self::Known(value) => value.to_arg(),
            Self::Tensor(arg) => Arg::clone(arg),
        }
    }

    fn from_arg(name: &str, arg: Arg) -> Result<Self> {
        let plain = match &arg {
            Arg::List(items) => {
                Arg::List(items.iter().map(|item| read(name, item, T::TENSOR_DTYPES, false)).collect::<Result<_>>()?)
            }
            _ => read(name, &arg, T::TENSOR_DTYPES, T::IS_LIST)?,
        };
        let known = T::from_arg(name, plain)?;
        if arg.tensors().any(Value::is_traced) {
            return Ok(Self::Tensor(Box::new(arg.try_map(&mut |tensor| Ok(tensor.into_data().into()))?)));
        }
        Ok(Self::Known(known))
    }
}

/// `arg` with a tensor replaced by its value. A traced tensor gives a stand-in, so that the rest is still checked.
fn read(name: &str, arg: &Arg, dtypes: DTypeSet, list: bool) -> Result<Arg> {
    let Arg::Tensor(tensor) = arg else { return Ok(arg.clone()) };
    let (meta, shape) = (tensor.meta(), tensor.shape());
    ensure!(dtypes.contains(meta.dtype), DType, "`{name}` is a tensor of {}; expected one of {dtypes}", meta.dtype);
    let (fits, expected) = match list {
        true => (shape.rank().is_none_or(|rank| rank == 1), "a 1-D tensor"),
        false => (shape.count().get().is_none_or(|count| count == 1), "one element"),
    };
    ensure!(fits, Shape, "`{name}` is a tensor of shape {shape}; expected {expected}");
    let values = match tensor.is_traced() {
        true => vec![Scalar::Int(0).to_dtype(meta.dtype)?],
        false => tensor.to_scalars().map_err(|error| error.context(format_args!("`{name}`")))?,
    };
    Ok(if list { values.into() } else { values[0].into() })
}

/// Hands an op's builder its attributes, in order.
pub struct AttrReader {
    names: std::slice::Iter<'static, crate::AttrDef>,
    values: std::vec::IntoIter<Arg>,
}

impl AttrReader {
    pub(crate) fn new(def: &'static OpDef, values: Vec<Arg>) -> Self {
        Self { names: def.attrs.iter(), values: values.into_iter() }
    }

    fn next(&mut self) -> (&'static str, Arg) {
        (self.names.next().map_or("", |attr| attr.name), self.values.next().unwrap_or(Arg::None))
    }

    /// The next attribute, which has no default.
    pub fn required<T: AttrType>(&mut self) -> Result<T> {
        match self.next() {
            (name, Arg::None) => bail!(Argument, "`{name}` is missing; expected {}", T::EXPECTED),
            (name, arg) => T::from_arg(name, arg),
        }
    }

    /// The next attribute, or its default.
    pub fn or<T: AttrType>(&mut self, default: T) -> Result<T> {
        match self.next() {
            (_, Arg::None) => Ok(default),
            (name, arg) => T::from_arg(name, arg),
        }
    }
}
