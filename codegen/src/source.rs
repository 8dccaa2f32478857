//! Spec files, and places in them.

use std::{fs::File, io::Read, ops::Range, path::Path};

use crate::Error;

/// The largest spec file, in bytes.
const MAX_BYTES: u64 = 8 << 20;

/// The text of one spec file.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Source {
    /// A spec that diagnostics call `name`. A byte-order mark and CRLF line ends are dropped.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self { name: name.into(), text: text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n") }
    }

    /// Reads the file at `path`, which diagnostics call `name`.
    pub fn read(name: impl Into<String>, path: &Path) -> Result<Self, Error> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        match read.map_err(|error| Error::io("read", path, error))? as u64 {
            0..=MAX_BYTES => Ok(Self::new(name, &text)),
            _ => Err(Error::new(format!("{} is over the limit of {} MiB for a spec", path.display(), MAX_BYTES >> 20))),
        }
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// A range of bytes in one of a run's sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

/// A YAML scalar, which remembers where each of its characters was written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<'a> {
    pub value: &'a str,
    /// The scalar as it is in the file, with its quotes, escapes and indentation.
    pub raw: &'a str,
    pub span: Span,
    /// Whether it is an unquoted item of a `[..]` or `{..}`, where a comma ends it.
    pub in_flow: bool,
}

impl Text<'_> {
    /// Where the bytes `range` of the value are in the file.
    pub fn locate(&self, range: Range<usize>) -> Span {
        if self.value == self.raw {
            return Span { start: self.span.start + range.start, end: self.span.start + range.end, ..self.span };
        }
        // YAML changes only spaces, quotes and escapes, so the other characters come in the same order.
        let mut raw = self.raw.char_indices().skip(usize::from(self.raw.starts_with(['"', '\''])));
        let mut found: Option<Range<usize>> = None;
        for (at, c) in
            self.value.char_indices().take_while(|&(at, _)| at < range.end).filter(|(_, c)| !c.is_whitespace())
        {
            let Some((raw_at, _)) = raw.find(|&(_, raw_c)| raw_c == c) else { return self.span };
            if at >= range.start {
                found = Some(found.map_or(raw_at, |found| found.start)..raw_at + c.len_utf8());
            }
        }
        found.map_or(self.span, |found| Span {
            start: self.span.start + found.start,
            end: self.span.start + found.end,
            ..self.span
        })
    }

    /// Where `part`, a slice of the value, is in the file.
    pub fn locate_part(&self, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.value.as_ptr().addr();
        self.locate(start..start + part.len())
    }
}
