//! Parses `args` and `output`.

use super::{check_name, literal};
use crate::{
    diagnostic::{Checked, Diagnostics, expected_one_of, mistake},
    signature::{Arg, Output, Ty},
    source::{Span, Text},
};

/// The tape has a bit for each input and output.
const MAX_TENSORS: usize = 64;
const MAX_ARGS: usize = 256;

const TYPES: [&str; 8] = ["Tensor", "SelectedRows", "bool", "int", "float", "Scalar", "DType", "str"];

/// An argument with the places of its name and its default.
pub(super) struct Declared {
    pub arg: Arg,
    pub name: Span,
    pub default: Span,
}

fn parse_type(written: &str, span: Span) -> Checked<Ty> {
    let compact: String = written.split_whitespace().collect();
    let (rest, optional) = compact.strip_suffix('?').map_or((compact.as_str(), false), |rest| (rest, true));
    let (base, list) = rest.strip_suffix("[]").map_or((rest, false), |base| (base, true));
    let ty = match base {
        "Tensor" => Ty::Tensor,
        "SelectedRows" if !list && !optional => Ty::Tensor,
        "bool" => Ty::Bool,
        "int" => Ty::Int,
        "float" => Ty::Float,
        "Scalar" => Ty::Scalar,
        "DType" => Ty::DType,
        "str" => Ty::Str,
        _ => {
            return Err(mistake(
                span,
                format!("unknown type `{written}`"),
                expected_one_of(base, TYPES) + ", with `[]` or `?` after it",
            ));
        }
    };
    match (list, optional) {
        (true, true) if ty == Ty::Tensor => {
            Err(mistake(span, "a list of tensors cannot be optional", "write `Tensor[]`, which may be empty"))
        }
        (true, true) => Ok(ty.list().optional()),
        (true, false) => Ok(ty.list()),
        (false, true) => Ok(ty.optional()),
        (false, false) => Ok(ty),
    }
}

fn parse_arg(text: Text, part: &str) -> Checked<Declared> {
    let (head, default) =
        part.split_once('=').map_or((part, None), |(head, default)| (head.trim(), Some(default.trim())));
    let Some((ty, name)) = head.rsplit_once(char::is_whitespace) else {
        return Err(mistake(
            text.locate_part(part),
            "expected a type and a name",
            "write one such as `Tensor x` or `int axis = 0`",
        ));
    };
    let (ty, name_span) = (ty.trim(), text.locate_part(name));
    if name.ends_with('*') {
        return Err(mistake(name_span, "a signature has no `*`", "list the attribute in `support_tensor`"));
    }
    check_name(name, name_span)?;
    let mut arg = Arg { sparse: ty == "SelectedRows", ..Arg::new(name, parse_type(ty, text.locate_part(ty))?) };
    arg.default = default.map(literal::from_text).or(arg.default);
    Ok(Declared {
        arg,
        name: name_span,
        default: default.filter(|text| !text.is_empty()).map_or(name_span, |default| text.locate_part(default)),
    })
}

fn within_limit(text: Text, count: usize, limit: usize, what: &str) -> Checked<()> {
    if count <= limit {
        Ok(())
    } else {
        Err(mistake(text.span, format!("the op has {count} {what}"), format!("the limit is {limit}")))
    }
}

/// Every argument, or `None` if one is wrong.
pub(super) fn args(text: Text, errors: &mut Diagnostics) -> Option<Vec<Declared>> {
    let inner = text.value.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let inner = errors.keep(
        inner.ok_or_else(|| mistake(text.span, "`args` is not in parentheses", "write `(Tensor x, int axis = 0)`")),
    )?;
    let parts = literal::split_commas(inner);
    errors.keep(within_limit(text, parts.len(), MAX_ARGS, "arguments"))?;
    let parsed: Vec<_> = parts.into_iter().map(|part| errors.keep(parse_arg(text, part))).collect();
    let args: Vec<Declared> = parsed.into_iter().collect::<Option<_>>()?;
    errors.keep(within_limit(
        text,
        args.iter().filter(|declared| declared.arg.is_input()).count(),
        MAX_TENSORS,
        "inputs",
    ))?;
    Some(args)
}

fn parse_output(text: Text, part: &str) -> Checked<(Output, Span)> {
    let malformed = || {
        mistake(
            text.locate_part(part),
            "this is not an output",
            "write `Tensor(name)`, `Tensor[](name)` or `SelectedRows(name)`",
        )
    };
    let (ty, name) = match part.split_once('(') {
        Some((ty, rest)) => (ty.trim(), rest.strip_suffix(')').ok_or_else(malformed)?.trim()),
        None => return Err(malformed()),
    };
    let span = text.locate_part(name);
    check_name(name, span)?;
    match ty {
        "Tensor" | "Tensor[]" | "SelectedRows" => Ok((
            Output { name: name.to_owned(), list: ty == "Tensor[]", sparse: ty == "SelectedRows", ..Output::default() },
            span,
        )),
        _ => Err(malformed()),
    }
}

/// Every output with the place of its name, or `None` if one is wrong.
pub(super) fn outputs(text: Text, errors: &mut Diagnostics) -> Option<Vec<(Output, Span)>> {
    let parts = literal::split_commas(text.value);
    errors.keep(within_limit(text, parts.len(), MAX_TENSORS, "outputs"))?;
    let parsed: Vec<_> = parts.into_iter().map(|part| errors.keep(parse_output(text, part))).collect();
    let none = || mistake(text.span, "the op has no output", "write `Tensor(out)`");
    errors.keep(
        Some(parsed.into_iter().collect::<Option<Vec<_>>>()?).filter(|outputs| !outputs.is_empty()).ok_or_else(none),
    )
}
