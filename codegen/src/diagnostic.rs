//! Mistakes in a spec, gathered so that one run reports them all.

use std::{fmt, io, path::Path};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use opsmith_core::nearest_name;

use crate::source::{Source, Span};

/// The most diagnostics that a report shows.
const MAX_SHOWN: usize = 200;

/// Why generation failed: a report of mistakes in the spec, or a file that could not be read or written.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(format!("error: {message}"))
    }

    pub(crate) fn io(action: &str, path: &Path, error: io::Error) -> Self {
        Self::new(format!("cannot {action} {}: {error}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The report itself, since this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}

/// One mistake: where, what, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Diagnostic {
    span: Span,
    message: String,
    hint: String,
    other: Option<(Span, &'static str)>,
}

/// The result of a step that stops at its first mistake.
pub(crate) type Checked<T> = Result<T, Box<Diagnostic>>;

pub(crate) fn mistake(span: Span, message: impl Into<String>, hint: impl Into<String>) -> Box<Diagnostic> {
    Box::new(Diagnostic { span, message: message.into(), hint: hint.into(), other: None })
}

impl Diagnostic {
    /// Also points at the other side of a conflict.
    pub fn and(mut self: Box<Self>, span: Span, label: &'static str) -> Box<Self> {
        self.other = Some((span, label));
        self
    }

    /// Gives the mistake `hint` unless it has one.
    pub fn or_hint(mut self: Box<Self>, hint: impl FnOnce() -> String) -> Box<Self> {
        if self.hint.is_empty() {
            self.hint = hint();
        }
        self
    }

    fn render(&self, sources: &[&Source]) -> String {
        let snippet = |span: Span, kind: AnnotationKind, label: &str| {
            let Source { name, text } = sources[span.file];
            let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
            // Of a span over many lines, the first says enough.
            let end = text[span.start..].find('\n').map_or(text.len(), |at| span.start + at);
            Snippet::source(&text[start..end])
                .line_start(text[..start].matches('\n').count() + 1)
                .path(name.as_str())
                .annotation(
                    kind.span(span.start - start..span.end.min(end) - start)
                        .label(Some(label.to_owned()).filter(|label| !label.is_empty())),
                )
        };
        let group = Group::with_title(Level::ERROR.primary_title(self.message.as_str()))
            .element(snippet(self.span, AnnotationKind::Primary, &self.hint))
            .elements(self.other.map(|(span, label)| snippet(span, AnnotationKind::Primary, label)));
        Renderer::plain().render(&[group])
    }
}

/// The mistakes of one run.
#[derive(Debug, Default)]
pub(crate) struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    #[expect(clippy::boxed_local, reason = "mistakes travel boxed, to keep results small")]
    pub fn push(&mut self, diagnostic: Box<Diagnostic>) {
        self.0.push(*diagnostic);
    }

    /// Notes a failed step and carries on.
    pub fn keep<T>(&mut self, result: Checked<T>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn into_result(mut self, sources: &[&Source]) -> Result<(), Error> {
        self.0.sort();
        self.0.dedup_by_key(|diagnostic| (diagnostic.span, diagnostic.message.clone()));
        let total = match self.0.len() {
            0 => return Ok(()),
            1 => "1 mistake".to_owned(),
            count @ ..=MAX_SHOWN => format!("{count} mistakes"),
            count => format!("{count} mistakes, of which the first {MAX_SHOWN} are shown"),
        };
        let shown: String =
            self.0.iter().take(MAX_SHOWN).map(|diagnostic| diagnostic.render(sources) + "\n\n").collect();
        Err(Error(format!("{shown}error: the spec has {total}")))
    }
}

/// `` `a`, `b`, `c` ``
pub(crate) fn quoted(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// The hint for a name that is none of `known`: all of them if they are few, and otherwise the nearest.
pub(crate) fn expected_one_of<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest_name(name, known.iter().copied()) {
        None => "there is none to choose from".to_owned(),
        Some(only) if known.len() == 1 => format!("expected `{only}`"),
        Some(_) if known.len() <= 10 => format!("expected one of {}", quoted(known)),
        Some(nearest) => format!("did you mean `{nearest}`?"),
    }
}
