//! PaddlePaddle's argument types and defaults as the spec's.

use opsmith_core::DType;

use super::{constant, spec::split_commas};
use crate::signature::{Literal, Ty};

/// The type that stands for `written`. It is `Late` where PaddlePaddle also takes a tensor.
pub(super) fn ty(written: &str) -> Option<Ty> {
    match written.strip_suffix("[]") {
        Some("IntArray") => None,
        Some(item) => single(item).map(|item| item.plain().clone().list()),
        None => single(written),
    }
}

fn single(written: &str) -> Option<Ty> {
    if let Some(stored) = written.strip_prefix("Scalar(").and_then(|rest| rest.strip_suffix(')')) {
        return Some(if is_int(stored) { Ty::Int } else { Ty::Scalar }.late());
    }
    Some(match written {
        _ if is_int(written) => Ty::Int,
        "Tensor" => Ty::Tensor,
        "bool" => Ty::Bool,
        "float" | "double" => Ty::Float,
        "str" | "DataLayout" => Ty::Str,
        "DataType" => Ty::DType,
        "Scalar" => Ty::Scalar.late(),
        "IntArray" => Ty::Int.list().late(),
        _ => return None,
    })
}

fn is_int(written: &str) -> bool {
    matches!(written, "int" | "int32_t" | "int64_t" | "long" | "size_t" | "uint32_t" | "uint64_t")
}

/// The value of the C++ expression `written` as a `ty`, if the spec can hold it. An undefined dtype is no value.
pub(super) fn default(written: &str, ty: &Ty) -> Option<Literal> {
    let variant = |name| written.rsplit_once("::").filter(|(path, _)| path.ends_with(name)).map(|(_, variant)| variant);
    match ty {
        Ty::Tensor => None,
        Ty::List(item) => {
            let items = split_commas(written.strip_prefix('{')?.strip_suffix('}')?)?;
            items.into_iter().map(|text| default(text, item)).collect::<Option<_>>().map(Literal::List)
        }
        Ty::DType => match variant("DataType")? {
            "UNDEFINED" => Some(Literal::None),
            name => name.to_lowercase().parse::<DType>().ok().map(|dtype| Literal::Str(dtype.name().to_owned())),
        },
        Ty::Str => {
            // A signature has no escapes.
            let is_plain = |text: &&str| text.chars().all(|c| c == '\'' || c.escape_debug().len() == 1);
            let text = variant("DataLayout").or_else(|| written.strip_prefix('"')?.strip_suffix('"'));
            text.filter(is_plain).map(|text| Literal::Str(text.to_owned()))
        }
        _ => match (ty, constant::evaluate(written)?) {
            (Ty::Scalar, value) | (Ty::Int, value @ Literal::Int(_)) => Some(value),
            (Ty::Float, value) => constant::as_float(&value).map(Literal::Float),
            (Ty::Bool, value) => constant::as_float(&value).map(|value| Literal::Bool(value != 0.0)),
            (_, value) => {
                let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < i64::MAX as f64;
                constant::as_float(&value).filter(is_whole).map(|value| Literal::Int(value as i64))
            }
        },
    }
}
