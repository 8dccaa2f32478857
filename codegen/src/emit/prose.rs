//! A spec's text as Markdown that shows exactly that text.

use proc_macro2::TokenStream;
use quote::quote;

const WIDTH: usize = 110;

/// Control and direction characters are invisible, and rustc refuses some of them in comments.
fn visible(text: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().map(|c| if is_hidden(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

/// The words of a paragraph, escaped. A pair of backticks marks code, which is kept whole.
fn words(paragraph: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut rest = paragraph;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let word = words.last_mut().expect("there is always a word");
        match c {
            '`' if let Some((inside, after)) =
                rest.split_once('`').filter(|(inside, after)| !inside.trim().is_empty() && !after.starts_with('`'))
                && !word.ends_with('`') =>
            {
                *word += &code(inside);
                rest = after;
            }
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' => word.extend(['\\', c]),
            _ if c.is_whitespace() => words.push(String::new()),
            _ => word.push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Keeps the first word of a line from starting a list or underlining a heading.
fn at_line_start(word: &str) -> String {
    let (digits, rest) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let is_marker =
        if digits.is_empty() { rest.chars().all(|c| "-+=".contains(c)) } else { rest == "." || rest == ")" };
    if is_marker { format!("{digits}\\{rest}") } else { word.to_owned() }
}

/// `text` as lines of Markdown. Blank lines separate paragraphs.
pub(super) fn lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for paragraph in visible(text).split("\n\n").map(words).filter(|words| !words.is_empty()) {
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(at_line_start(&paragraph[0]));
        for word in &paragraph[1..] {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
                _ => lines.push(at_line_start(word)),
            }
        }
    }
    lines
}

fn fence_for(text: &str, shortest: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(shortest))
}

/// `text` as code within a line.
pub(crate) fn code(text: &str) -> String {
    let (text, fence) = (visible(text).split_whitespace().collect::<Vec<_>>().join(" "), fence_for(text, 1));
    if fence.len() == 1 { format!("`{text}`") } else { format!("{fence} {text} {fence}") }
}

/// `text` as a block of code.
pub(super) fn block(text: &str) -> String {
    let fence = fence_for(text, 3);
    format!("{fence}text\n{}\n{fence}", visible(text))
}

/// Lines of Markdown as doc comments.
pub(super) fn rustdoc(lines: impl IntoIterator<Item = String>) -> TokenStream {
    let lines = lines.into_iter().map(|line| if line.is_empty() { line } else { format!(" {line}") });
    quote!(#(#[doc = #lines])*)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        assert_eq!(lines("a */ b | {{ c }} `x[0] | y` <b>"), ["a \\*/ b \\| {{ c }} `x[0] | y` \\<b\\>"]);
        assert_eq!(
            lines("- one\n\n    ```\n    panic!()\n\n1. two"),
            ["\\- one", "", "\\`\\`\\` panic!()", "", "1\\. two"]
        );
        assert_eq!(lines("left\u{202e}right"), ["left\\\\u{202e}right"]);
    }
}
