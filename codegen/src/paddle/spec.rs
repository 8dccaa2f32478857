//! PaddlePaddle's spec files, as they are written. What cannot be parsed is reported at its line.

use std::{collections::HashMap, path::Path};

use crate::{
    diagnostic::{Checked, Diagnostics, mistake},
    source::{Source, Span, Text},
    yaml::{self, Node},
};

pub(super) struct SpecFile {
    pub name: String,
    /// The file's name without its folder and `ops.yaml`: `sparse`, `fused`, or nothing.
    pub topic: String,
    pub ops: Vec<Op>,
    /// The names of its backward entries.
    pub backward: Vec<String>,
}

impl SpecFile {
    /// The kind of tensor that its ops take, if that is not a dense one.
    pub fn tensor_kind(&self) -> Option<&str> {
        Some(self.topic.as_str()).filter(|topic| matches!(*topic, "sparse" | "strings"))
    }
}

#[derive(Default)]
pub(super) struct Op {
    pub name: String,
    pub args: Vec<Arg>,
    pub outputs: Vec<Output>,
    pub optional: Vec<String>,
    pub support_tensor: Vec<String>,
    pub no_need_buffer: Vec<String>,
    pub intermediate: Vec<String>,
    pub traits: Vec<String>,
    /// Each input with its output.
    pub inplace: Vec<(String, String)>,
    pub view: Vec<(String, String)>,
    /// The arguments whose dtype picks the kernel.
    pub data_type: Vec<String>,
    pub has_backward: bool,
    /// The keys that an entry cannot hold.
    pub other_keys: Vec<String>,
}

pub(super) struct Arg {
    /// Without spaces.
    pub ty: String,
    pub name: String,
    pub default: Option<String>,
}

pub(super) struct Output {
    pub ty: String,
    pub name: Option<String>,
    /// The C++ expression for the length of a list.
    pub size: Option<String>,
}

/// Reads the source with the number `file`. One that is no op spec, such as `op_compat.yaml`, gives no entries.
pub(super) fn read(file: usize, source: &Source, errors: &mut Diagnostics) -> Option<SpecFile> {
    let root = errors.keep(yaml::parse(file, source))?;
    let stem = Path::new(&source.name).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    let topic = stem.strip_suffix("ops").unwrap_or(stem).trim_end_matches('_').to_owned();
    let mut spec = SpecFile { name: source.name.clone(), topic, ops: Vec::new(), backward: Vec::new() };
    let has_signature =
        |entry: &Node| entry.pairs(&mut Diagnostics::default()).iter().any(|(key, _)| key.value == "args");
    if !(stem.ends_with("ops") || stem.ends_with("backward") || root.items().iter().any(has_signature)) {
        return Some(spec);
    }
    let mut defined: HashMap<String, Span> = HashMap::new();
    for node in errors.keep(root.list().or_else(|_| root.unexpected("a list of entries, each starting with `- `")))? {
        let pairs = node.pairs(errors);
        let get = |key| pairs.iter().find(|(name, _)| name.value == key).map(|(_, node)| node.text());
        if let Some(name) = get("backward_op") {
            spec.backward.extend(errors.keep(name).map(|name| name.value.to_owned()));
            continue;
        }
        let Some((first_key, _)) = pairs.first() else {
            errors.keep(node.unexpected::<()>("a map of keys to values"));
            continue;
        };
        for key in ["op", "args", "output"].into_iter().filter(|key| get(key).is_none()) {
            let hint = "an op needs `op`, `args` and `output`";
            errors.push(mistake(first_key.span, format!("this entry has no `{key}`"), hint));
        }
        if let Some(Ok(name)) = get("op")
            && let Some(first) = defined.insert(name.value.to_owned(), name.span)
        {
            errors.push(
                mistake(name.span, format!("the op `{}` is defined twice", name.value), "rename or remove this one")
                    .and(first, "it is first defined here"),
            );
        }
        let mut op = Op::default();
        for (key, value) in &pairs {
            errors.keep(op.set(key.value, value));
        }
        spec.ops.push(op);
    }
    Some(spec)
}

impl Op {
    fn set(&mut self, key: &str, node: &Node) -> Checked<()> {
        let name = |text: Text, part: &str| identifier(text, part);
        match key {
            "op" => self.name = node.text().and_then(|text| identifier(text, text.value.trim()))?,
            "args" => self.args = args(node.text()?)?,
            "output" => self.outputs = each(node, output)?,
            "optional" => self.optional = each(node, name)?,
            "support_tensor" => self.support_tensor = each(node, name)?,
            "no_need_buffer" => self.no_need_buffer = each(node, name)?,
            "intermediate" => self.intermediate = each(node, name)?,
            "traits" => self.traits = each(node, |_, part| Ok(part.to_owned()))?,
            "inplace" => self.inplace = each(node, pair)?,
            "view" => self.view = each(node, pair)?,
            "backward" => self.has_backward = !node.is_null(),
            _ => self.other_keys.push(key.to_owned()),
        }
        if key == "kernel" {
            let pairs = node.pairs(&mut Diagnostics::default());
            let written = pairs.iter().filter(|(key, _)| key.value == "data_type").flat_map(|(_, node)| node.text());
            self.data_type =
                written.flat_map(|text| text.value.split([',', '>'])).map(|name| name.trim().to_owned()).collect();
        }
        Ok(())
    }
}

/// The parts of C++ `text` between its commas, but for those in brackets or strings. `None` if one is left open.
pub(super) fn split_commas(text: &str) -> Option<Vec<&str>> {
    let (mut open, mut in_string, mut escaped, mut balanced) = (Vec::new(), false, false, true);
    let is_separator = |c| {
        match c {
            _ if escaped => escaped = false,
            '\\' if in_string => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '(' => open.push(')'),
            '[' => open.push(']'),
            '{' => open.push('}'),
            ')' | ']' | '}' => balanced &= open.pop() == Some(c),
            _ => {}
        }
        c == ',' && open.is_empty() && !in_string
    };
    let mut parts: Vec<_> = text.split(is_separator).map(str::trim).collect();
    parts.pop_if(|last| last.is_empty());
    (balanced && open.is_empty() && !in_string).then_some(parts)
}

/// Parses each part of `list`, which is a slice of `text`.
fn parts<T>(text: Text, list: &str, parse: impl Fn(Text, &str) -> Checked<T>) -> Checked<Vec<T>> {
    let unbalanced = || mistake(text.span, "the brackets or quotes here do not match", "close each one that is opened");
    split_commas(list).ok_or_else(unbalanced)?.into_iter().map(|part| parse(text, part)).collect()
}

/// Parses the items of a value, which is a YAML list or text with commas.
fn each<T>(node: &Node, parse: impl Fn(Text, &str) -> Checked<T>) -> Checked<Vec<T>> {
    let mut all = Vec::new();
    for item in node.items() {
        let text = item.text()?;
        all.extend(parts(text, text.value, &parse)?);
    }
    Ok(all)
}

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn identifier(text: Text, part: &str) -> Checked<String> {
    if part.chars().all(is_identifier_char) && part.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(part.to_owned());
    }
    Err(mistake(text.locate_part(part), "this is not a name", "use letters, digits and `_`, with commas between names"))
}

fn in_parentheses(text: &str) -> Option<&str> {
    text.trim().strip_prefix('(')?.strip_suffix(')')
}

fn args(text: Text) -> Checked<Vec<Arg>> {
    let bare = || mistake(text.span, "`args` is not in parentheses", "write `(Tensor x, int axis = 0)`");
    let args = parts(text, in_parentheses(text.value).ok_or_else(bare)?, arg)?;
    let mut seen = std::collections::HashSet::new();
    match args.iter().find(|arg| !seen.insert(&arg.name)) {
        Some(arg) => Err(mistake(text.span, format!("two arguments are called `{}`", arg.name), "rename one")),
        None => Ok(args),
    }
}

fn arg(text: Text, part: &str) -> Checked<Arg> {
    let (head, default) =
        part.split_once('=').map_or((part, None), |(head, default)| (head.trim(), Some(default.trim())));
    let (ty, name) = head.split_at(head.trim_end_matches(is_identifier_char).len());
    if ty.is_empty() || name.is_empty() || default == Some("") {
        let hint = "write one such as `Tensor x` or `int axis = 0`";
        return Err(mistake(text.locate_part(part), "this is not an argument", hint));
    }
    Ok(Arg { ty: ty.split_whitespace().collect(), name: identifier(text, name)?, default: default.map(str::to_owned) })
}

/// What comes before `open`, and what lies between it and a final `close`.
fn bracketed(text: &str, open: char, close: char) -> (&str, Option<&str>) {
    let split = text.strip_suffix(close).and_then(|rest| rest.split_once(open));
    split.map_or((text, None), |(before, inside)| (before.trim(), Some(inside.trim())))
}

fn output(text: Text, part: &str) -> Checked<Output> {
    let (head, size) = bracketed(part, '{', '}');
    let (ty, name) = bracketed(head, '(', ')');
    let Some((base, list)) = Some(bracketed(ty, '[', ']'))
        .filter(|(base, inside)| identifier(text, base).is_ok() && inside.is_none_or(str::is_empty))
    else {
        let hint = "write `Tensor`, `Tensor(name)` or `Tensor[](name){size}`";
        return Err(mistake(text.locate_part(part), "this is not an output", hint));
    };
    Ok(Output {
        ty: format!("{base}{}", list.map_or("", |_| "[]")),
        name: name.map(|name| identifier(text, name)).transpose()?,
        size: size.map(str::to_owned),
    })
}

fn pair(text: Text, part: &str) -> Checked<(String, String)> {
    let malformed = || mistake(text.locate_part(part), "this is not a pair", "write `(input -> output)`");
    let (input, output) = in_parentheses(part).unwrap_or(part).split_once("->").ok_or_else(malformed)?;
    Ok((identifier(text, input.trim())?, identifier(text, output.trim())?))
}
