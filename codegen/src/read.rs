//! From YAML entries to the model, one entry at a time.

mod args;
mod body;
mod declaration;
mod kernels;
mod literal;
mod rule;
mod samples;

pub(crate) use self::{kernels::bindings, literal::check_literal};
use crate::{
    diagnostic::{Checked, Diagnostics, expected_one_of, mistake},
    keys,
    model::{Catalog, Library, Op, RustPath},
    source::Text,
    yaml::{Fields, Node},
};

/// Reads every entry. What is reported as wrong is left out, so the result may be checked further but not emitted.
pub(crate) fn library(ops: &Node, backward: Option<&Node>, mut catalog: Catalog, errors: &mut Diagnostics) -> Library {
    let mut declared: Vec<(Text, Fields)> = Vec::new();
    let mut enums = declaration::Enums::default();
    for fields in entries(ops, keys::OP, errors) {
        let Some(name) = errors.keep(fields.required("op", "softsign").and_then(Node::text).and_then(snake_case))
        else {
            continue;
        };
        if let Some(first) = catalog.own_index(name.value) {
            errors.push(
                mistake(name.span, format!("the op `{}` is defined twice", name.value), "rename or remove this one")
                    .and(declared[first].0.span, "it is first defined here"),
            );
        } else if let Some(signature) =
            declaration::signature(name.value, &fields, &catalog.own.namespace, &mut enums, errors)
        {
            catalog.add(signature);
            declared.push((name, fields));
        } else {
            catalog.broken.insert(name.value.to_owned());
        }
    }
    let mut ops: Vec<Op> = Vec::new();
    for (index, (name, fields)) in declared.iter().enumerate() {
        let op = body::op(&catalog, &catalog.own.ops[index], name.span, fields, errors);
        body::mark_late_outputs(&op, &mut catalog.own.ops[index]);
        ops.push(op);
    }
    let mut library = Library { catalog, ops };
    let rules = backward.map(|root| entries(root, keys::BACKWARD, errors)).unwrap_or_default();
    rule::attach(&mut library, &declared.into_iter().map(|(_, fields)| fields).collect::<Vec<_>>(), &rules, errors);
    library
}

pub(crate) fn entries<'a>(root: &'a Node, keys: &'static [keys::Key], errors: &mut Diagnostics) -> Vec<Fields<'a>> {
    let items = errors.keep(root.list().or_else(|_| root.unexpected("a list of entries, each starting with `- `")));
    let entry = |item: &'a Node| Some(item.fields(keys::names(keys), errors)).filter(|_| item.is_map());
    items.unwrap_or_default().iter().filter_map(entry).collect()
}

fn snake_case(name: Text) -> Checked<Text> {
    check_name(name.value, name.span).map(|()| name)
}

fn check_name(name: &str, span: crate::source::Span) -> Checked<()> {
    const MAX_LENGTH: usize = 100;
    if crate::names::is_snake_case(name) && name.len() <= MAX_LENGTH {
        return Ok(());
    }
    let hint = format!("use up to {MAX_LENGTH} lower-case letters, digits and `_`, starting with a letter");
    Err(mistake(span, format!("`{}` is not a valid name", name.chars().take(MAX_LENGTH).collect::<String>()), hint))
}

fn one_of(text: Text, what: &str, choices: &[&'static str]) -> Checked<String> {
    match choices.contains(&text.value) {
        true => Ok(text.value.to_owned()),
        false => Err(mistake(
            text.span,
            format!("`{}` is not {what}", text.value),
            format!("expected one of {}", crate::diagnostic::quoted(choices)),
        )),
    }
}

/// The position of `name` among `names`, which are `what` of the op `op`.
fn position<'a>(name: Text, op: &str, what: &str, names: impl Iterator<Item = &'a str> + Clone) -> Checked<usize> {
    let found = names.clone().position(|known| known == name.value);
    found.ok_or_else(|| {
        mistake(name.span, format!("`{op}` has no {what} `{}`", name.value), expected_one_of(name.value, names))
    })
}

/// The path of hand-written Rust. A single name is taken to be in `module`, if there is one.
pub(crate) fn rust_path(text: Text, module: Option<&str>) -> Checked<RustPath> {
    let is_plain =
        text.value.len() <= 256 && text.value.chars().all(|c| c.is_ascii_alphanumeric() || "_:#".contains(c));
    let full = match module {
        Some(module) if !text.value.contains("::") => format!("{module}::{}", text.value),
        _ => text.value.to_owned(),
    };
    let path = (is_plain && syn::parse_str::<syn::Path>(&full).is_ok()).then_some(RustPath(full));
    path.ok_or_else(|| mistake(text.span, "this is not the path of a Rust item", "write one such as `sort::argsort`"))
}
