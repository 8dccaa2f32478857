//! YAML as a tree in which every node knows its place, within limits on size and nesting.

use std::collections::HashMap;

use opsmith_core::nearest_name;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use crate::{
    diagnostic::{Checked, Diagnostic, Diagnostics, expected_one_of, mistake},
    source::{Source, Span, Text},
};

const MAX_DEPTH: usize = 32;
/// With aliases expanded.
const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

const TAG_HINT: &str = "YAML reads a leading `!` as a tag; put the expression in quotes";

#[derive(Clone, Debug)]
pub(crate) struct Node<'a> {
    pub span: Span,
    raw: &'a str,
    in_flow: bool,
    value: Value<'a>,
}

#[derive(Clone, Debug)]
enum Value<'a> {
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node<'a>>),
    Map(Vec<(Node<'a>, Node<'a>)>),
    /// Anything after a `!`, which is a mistake however it is read.
    Tagged,
}

impl<'a> Node<'a> {
    pub fn unexpected<T>(&self, expected: &str) -> Checked<T> {
        let found = match self.value {
            _ if self.is_null() => "nothing",
            Value::Scalar { .. } => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
            Value::Tagged => return Err(mistake(self.span, "a spec has no YAML tags", TAG_HINT)),
        };
        Err(mistake(self.span, format!("expected {expected}, but found {found}"), format!("write {expected} here")))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(text.as_str(), "" | "~" | "null"))
    }

    pub fn is_quoted(&self) -> bool {
        matches!(self.value, Value::Scalar { plain: false, .. })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn text(&self) -> Checked<Text<'_>> {
        match &self.value {
            Value::Scalar { text, plain } if !(*plain && text.is_empty()) => {
                Ok(Text { value: text, raw: self.raw, span: self.span, in_flow: self.in_flow && *plain })
            }
            _ => self.unexpected("a single value"),
        }
    }

    /// The text of an expression. One in square brackets is a list to YAML, and is taken as it was written.
    pub fn expression(&self) -> Checked<Text<'_>> {
        match &self.value {
            Value::List(_) if self.raw.starts_with('[') => {
                Ok(Text { value: self.raw, raw: self.raw, span: self.span, in_flow: false })
            }
            _ => self
                .text()
                .or_else(|_| self.unexpected("an expression"))
                .and_then(|text| check_whole(&text).map(|()| text)),
        }
    }

    pub fn flag(&self) -> Checked<bool> {
        let text = self.text()?;
        text.value
            .to_lowercase()
            .parse()
            .map_err(|_| mistake(self.span, format!("`{}` is not a bool", text.value), "write `true` or `false`"))
    }

    pub fn list(&self) -> Checked<&[Self]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => self.unexpected("a list"),
        }
    }

    /// The items of a list, or a single value as a list of one.
    pub fn items(&self) -> &[Self] {
        self.list().unwrap_or(std::slice::from_ref(self))
    }

    /// The [`items`](Self::items), each an expression. There are none if YAML has split one at a comma.
    pub fn expressions(&self, errors: &mut Diagnostics) -> &[Self] {
        let mut texts = self.items().iter().filter_map(|item| item.text().ok());
        errors.keep(texts.try_for_each(|text| check_whole(&text))).map_or(&[], |()| self.items())
    }

    /// The pairs of a map. A key that is not text, or is repeated, is reported and left out.
    pub fn pairs(&self, errors: &mut Diagnostics) -> Vec<(Text<'_>, &Self)> {
        let Value::Map(pairs) = &self.value else {
            errors.keep(self.unexpected::<()>("a map of keys to values"));
            return Vec::new();
        };
        let mut seen = HashMap::new();
        let mut unique = Vec::new();
        for (key, value) in pairs {
            let Some(key) = errors.keep(key.text()) else { continue };
            match *seen.entry(key.value).or_insert(key.span) {
                first if first == key.span => unique.push((key, value)),
                first => errors.push(
                    mistake(key.span, format!("the key `{}` is repeated", key.value), "keep one of the two")
                        .and(first, "it is first given here"),
                ),
            }
        }
        unique
    }

    /// A map whose keys must be among `known`.
    pub fn fields<'k>(&self, known: impl Iterator<Item = &'k str> + Clone, errors: &mut Diagnostics) -> Fields<'_> {
        let (pairs, unknown): (Vec<_>, Vec<_>) =
            self.pairs(errors).into_iter().partition(|(key, _)| known.clone().any(|name| name == key.value));
        let mut misspelt = Vec::new();
        for (key, _) in unknown {
            let report =
                mistake(key.span, format!("unknown key `{}`", key.value), expected_one_of(key.value, known.clone()));
            misspelt.extend(
                nearest_name(key.value, known.clone()).map(|meant| (meant.to_owned(), Diagnostic::clone(&report))),
            );
            errors.push(report);
        }
        Fields { span: pairs.first().map_or(self.span, |(key, _)| key.span), pairs, misspelt }
    }

    /// How many values, bytes of text and levels the node has.
    fn size(&self) -> (usize, usize, usize) {
        let add = |(values, bytes, depth): (usize, usize, usize), node: &Self| {
            let size = node.size();
            (values + size.0, bytes + size.1, depth.max(size.2 + 1))
        };
        match &self.value {
            Value::Scalar { text, .. } => (1, text.len(), 0),
            Value::Tagged => (1, 0, 0),
            Value::List(items) => items.iter().fold((1, 0, 1), add),
            Value::Map(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).fold((1, 0, 1), add),
        }
    }
}

/// Fails on an expression that a comma in a `[..]` or a `{..}` has cut short.
fn check_whole(text: &Text) -> Checked<()> {
    if text.in_flow && text.value.matches('(').count() != text.value.matches(')').count() {
        let hint = "write expressions in block style, one to a line";
        return Err(mistake(text.span, "YAML has split this expression at a comma", hint));
    }
    Ok(())
}

/// The known keys of one entry.
pub(crate) struct Fields<'a> {
    pub span: Span,
    pairs: Vec<(Text<'a>, &'a Node<'a>)>,
    /// For each unknown key, the nearest known one and the report.
    misspelt: Vec<(String, Diagnostic)>,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node<'a>> {
        self.pairs.iter().find(|(name, _)| name.value == key).map(|&(_, node)| node)
    }

    /// Where `key` is written, or else the entry.
    pub fn key_span(&self, key: &str) -> Span {
        self.pairs.iter().find(|(name, _)| name.value == key).map_or(self.span, |(name, _)| name.span)
    }

    /// `report`, of a lack of all of `keys`. If one seems to be misspelt, that is the only mistake, and is given again.
    pub fn lacks(&self, keys: &[&str], report: Box<Diagnostic>) -> Box<Diagnostic> {
        let misspelt = self.misspelt.iter().find(|(meant, _)| keys.contains(&meant.as_str()));
        misspelt.map_or(report, |(_, unknown)| unknown.clone().into())
    }

    pub fn required(&self, key: &str, example: &str) -> Checked<&'a Node<'a>> {
        self.get(key).ok_or_else(|| {
            let hint = format!("add one, such as `{key}: {example}`");
            self.lacks(&[key], mistake(self.span, format!("this entry has no `{key}`"), hint))
        })
    }

    pub fn flag(&self, key: &str, errors: &mut Diagnostics) -> Option<bool> {
        errors.keep(self.get(key)?.flag())
    }

    pub fn text(&self, key: &str, errors: &mut Diagnostics) -> Option<Text<'a>> {
        errors.keep(self.get(key)?.text())
    }

    /// The names that `key` lists.
    pub fn names(&self, key: &str, errors: &mut Diagnostics) -> Vec<Text<'a>> {
        self.get(key).map_or(&[][..], Node::items).iter().filter_map(|item| errors.keep(item.text())).collect()
    }

    pub fn pairs(&self, key: &str, errors: &mut Diagnostics) -> Vec<(Text<'a>, &'a Node<'a>)> {
        self.get(key).map(|node| node.pairs(errors)).unwrap_or_default()
    }
}

struct Reader<'a> {
    file: usize,
    text: &'a str,
    /// The byte offset of each character, since the parser counts characters. Empty for ASCII.
    offsets: Vec<usize>,
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    values: usize,
    bytes: usize,
}

/// Parses the source with the number `file`. An empty one is an empty list.
pub(crate) fn parse(file: usize, source: &Source) -> Checked<Node<'_>> {
    let text = source.text.as_str();
    let offsets = if text.is_ascii() { Vec::new() } else { text.char_indices().map(|(at, _)| at).collect() };
    let mut reader = Reader {
        file,
        text,
        offsets,
        events: Parser::new_from_str(text),
        anchors: HashMap::new(),
        values: 0,
        bytes: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, span) => {
                return Ok(root.unwrap_or_else(|| reader.node(span, false, Value::List(Vec::new()))));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => match reader.value(event, span, 0, false)? {
                node if node.is_null() => {}
                node if root.is_none() => root = Some(node),
                node => return Err(mistake(node.span, "a second YAML document", "remove the `---` before it")),
            },
        }
    }
}

impl<'a> Reader<'a> {
    fn offset(&self, marker: &Marker) -> usize {
        if self.offsets.is_empty() { Some(marker.index()) } else { self.offsets.get(marker.index()).copied() }
            .map_or(self.text.len(), |at| at.min(self.text.len()))
    }

    fn span(&self, start: &Marker, end: &Marker) -> Span {
        Span { file: self.file, start: self.offset(start), end: self.offset(end).max(self.offset(start)) }
    }

    /// The tab or no-break space behind a parse error, which the parser places a line before or after it.
    fn wrong_blank(&self, span: Span, error: &str) -> Option<Box<Diagnostic>> {
        let (before, after) = self.text.split_at(span.start);
        let (blank, start, name) = if error.contains("found a tab") {
            ('\t', span.start + after.find('\t')?, "a tab")
        } else {
            let first = before.rmatch_indices('\n').nth(1).map_or(0, |(at, _)| at);
            let last = span.start + after.find('\n').unwrap_or(after.len());
            ('\u{a0}', first + self.text[first..last].find('\u{a0}')?, "a no-break space")
        };
        let span = Span { start, end: start + blank.len_utf8(), ..span };
        Some(mistake(span, format!("this is not valid YAML: {name}"), "type plain spaces"))
    }

    fn next(&mut self) -> Checked<(Event<'a>, Span)> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.span(&span.start, &span.end))),
            None => Ok((Event::StreamEnd, Span { file: self.file, start: self.text.len(), end: self.text.len() })),
            Some(Err(error)) => {
                let span = self.span(error.marker(), error.marker());
                if let Some(blank) = self.wrong_blank(span, error.info()) {
                    return Err(blank);
                }
                let hint = match error.info() {
                    info if info.contains("tag") => TAG_HINT,
                    info if info.contains("recursion") || info.contains("depth") => return Err(too_deep(span)),
                    _ => "check the indentation, and put text that holds `: ` or ` #` in quotes",
                };
                Err(mistake(span, format!("this is not valid YAML: {}", error.info()), hint))
            }
        }
    }

    fn node(&self, span: Span, in_flow: bool, value: Value<'a>) -> Node<'a> {
        Node { span, raw: &self.text[span.start..span.end], in_flow, value }
    }

    fn spend(&mut self, span: Span, values: usize, bytes: usize) -> Checked<()> {
        (self.values, self.bytes) = (self.values + values, self.bytes + bytes);
        if self.values > MAX_VALUES || self.bytes > MAX_TEXT_BYTES {
            let limit = format!("the limit is {MAX_VALUES} values and {} MiB of text", MAX_TEXT_BYTES >> 20);
            return Err(mistake(span, "the spec is too large once its aliases are expanded", limit));
        }
        Ok(())
    }

    /// The values up to the end of a list or map, and the span of it all.
    fn children(&mut self, start: Span, depth: usize, in_flow: bool) -> Checked<(Vec<Node<'a>>, Span)> {
        if depth == MAX_DEPTH {
            return Err(too_deep(start));
        }
        let (mut children, in_flow) = (Vec::new(), in_flow || self.text[start.start..].starts_with(['[', '{']));
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, end) => {
                    let closed = in_flow && self.text[end.start..].starts_with([']', '}']);
                    return Ok((children, Span { end: (end.start + usize::from(closed)).max(start.start), ..start }));
                }
                (event, span) => children.push(self.value(event, span, depth + 1, in_flow)?),
            }
        }
    }

    fn value(&mut self, event: Event<'a>, span: Span, depth: usize, in_flow: bool) -> Checked<Node<'a>> {
        self.spend(span, 1, 0)?;
        let (anchor, span, value) = match event {
            Event::Scalar(_, _, anchor, Some(_))
            | Event::SequenceStart(anchor, Some(_))
            | Event::MappingStart(anchor, Some(_)) => {
                if !matches!(event, Event::Scalar(..)) {
                    self.children(span, depth, in_flow)?;
                }
                (anchor, Span { end: self.text.ceil_char_boundary(span.start + 1), ..span }, Value::Tagged)
            }
            Event::Scalar(text, style, anchor, None) => {
                (anchor, span, Value::Scalar { text: text.into_owned(), plain: style == ScalarStyle::Plain })
            }
            Event::SequenceStart(anchor, None) => {
                let (items, span) = self.children(span, depth, in_flow)?;
                (anchor, span, Value::List(items))
            }
            Event::MappingStart(anchor, None) => {
                let (items, span) = self.children(span, depth, in_flow)?;
                let mut items = items.into_iter();
                (anchor, span, Value::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect()))
            }
            Event::Alias(anchor) => {
                let Some((values, bytes, levels)) = self.anchors.get(&anchor).map(Node::size) else {
                    return Err(mistake(
                        span,
                        "this alias is inside the value that it names",
                        "an alias must come after its anchor's value ends",
                    ));
                };
                self.spend(span, values, bytes)?;
                return if depth + levels > MAX_DEPTH {
                    Err(too_deep(span))
                } else {
                    Ok(self.anchors[&anchor].clone())
                };
            }
            _ => return Err(mistake(span, "this is not valid YAML", "expected a value")),
        };
        let node = self.node(span, in_flow, value);
        if anchor != 0 {
            let (values, bytes, _) = node.size();
            self.spend(span, values, bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }
}

fn too_deep(span: Span) -> Box<crate::diagnostic::Diagnostic> {
    mistake(span, "the spec is nested too deeply", format!("the limit is {MAX_DEPTH} levels"))
}
