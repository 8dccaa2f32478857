//! Literal values: the defaults in a signature, and the attributes of a sample.

use opsmith_core::DType;

use crate::{
    diagnostic::{Checked, expected_one_of, mistake},
    signature::{Literal, Ty},
    source::Span,
    yaml::Node,
};

/// The parts of `text` between its commas, but for those in brackets or quotes. A trailing comma is allowed.
pub(super) fn split_commas(text: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0usize, None);
    let is_separator = |c| {
        match (c, quote) {
            (_, Some(open)) => quote = quote.filter(|_| c != open),
            ('"' | '\'', None) => quote = Some(c),
            ('(' | '[' | '{', None) => depth += 1,
            (')' | ']' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    let mut parts: Vec<_> = text.split(is_separator).map(str::trim).collect();
    parts.pop_if(|last| last.is_empty());
    parts
}

fn word(text: &str) -> Literal {
    let number = || {
        text.strip_prefix('.').filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(text).replace("-.i", "-i")
    };
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    match (text, quoted) {
        (_, Some(inner)) => Literal::Str(inner.to_owned()),
        ("None" | "null" | "~", _) => Literal::None,
        _ if let Ok(value) = text.parse() => Literal::Bool(value),
        _ if let Ok(value) = text.parse() => Literal::Int(value),
        _ if let Some(Ok(value)) = text.strip_prefix("0x").map(|digits| i64::from_str_radix(digits, 16)) => {
            Literal::Int(value)
        }
        _ if let Ok(value) = number().parse() => Literal::Float(value),
        _ => Literal::Str(text.to_owned()),
    }
}

/// A default as a signature writes it. What is no bool, number or list is text.
pub(super) fn from_text(text: &str) -> Literal {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(items) => Literal::List(split_commas(items).into_iter().map(word).collect()),
        None => word(text),
    }
}

pub(super) fn from_node(node: &Node) -> Checked<Literal> {
    match node {
        _ if node.is_null() => Ok(Literal::None),
        _ if node.is_list() => node.list()?.iter().map(from_node).collect::<Checked<_>>().map(Literal::List),
        _ if node.is_quoted() => Ok(Literal::Str(node.text()?.value.to_owned())),
        _ => Ok(word(node.text()?.value)),
    }
}

pub(crate) fn check_literal(literal: &Literal, ty: &Ty, span: Span) -> Checked<()> {
    let hint = match (literal, ty.present()) {
        (Literal::None, _) if matches!(ty.plain(), Ty::Optional(_)) => return Ok(()),
        (Literal::List(items), Ty::List(item)) => {
            return items.iter().try_for_each(|literal| check_literal(literal, item, span));
        }
        (Literal::Bool(_), Ty::Bool | Ty::Scalar)
        | (Literal::Int(_), Ty::Int | Ty::Float | Ty::Scalar)
        | (Literal::Float(_), Ty::Float | Ty::Scalar)
        | (Literal::Str(_), Ty::Str) => return Ok(()),
        (Literal::Str(name), Ty::DType) if name.parse::<DType>().is_ok() => return Ok(()),
        (Literal::Str(name), Ty::DType) => expected_one_of(name, DType::ALL.map(DType::name)),
        (Literal::Str(name), Ty::Enum(choices)) if choices.values.contains(name) => return Ok(()),
        (_, Ty::Enum(choices)) => expected_one_of(&literal.to_string(), choices.values.iter().map(String::as_str)),
        (_, Ty::Bool) => "write `true` or `false`".to_owned(),
        (_, Ty::Int) => "write a whole number that fits 64 bits".to_owned(),
        (_, Ty::Float | Ty::Scalar) => "write a number".to_owned(),
        (_, Ty::List(item)) if **item != Ty::Tensor => "write a list, such as `[1, 1]`".to_owned(),
        (_, Ty::DType) => "write a dtype, such as `float32`".to_owned(),
        (_, Ty::Str) => "write text in quotes".to_owned(),
        _ => "a tensor has no default; `Tensor?` makes it optional".to_owned(),
    };
    Err(mistake(span, format!("{literal} is not a value of `{ty}`"), hint))
}
