//! From an expression's text to Rust syntax, within limits that keep the parser's recursion shallow.

use proc_macro2::{Group, Ident, Punct, Spacing, TokenStream, TokenTree};
use syn::{Block, Stmt, ext::IdentExt, parse::Parser};

use crate::{
    diagnostic::{Checked, Diagnostic, mistake},
    names,
    source::{Span, Text},
};

const MAX_BYTES: usize = 8 << 10;
pub(super) const MAX_DEPTH: usize = 64;

pub(super) fn too_deep(span: Span) -> Box<Diagnostic> {
    mistake(
        span,
        "the expression is nested too deeply",
        format!("the limit is {MAX_DEPTH} levels; name its parts with `let`"),
    )
}

/// Goes before a keyword. A raw identifier would not do for `self`, `super` or `crate`.
const FREED: &str = "Keyword_";

/// The name as the spec wrote it.
pub(super) fn name(ident: &Ident) -> String {
    let name = ident.unraw().to_string();
    name.strip_prefix(FREED).unwrap_or(&name).to_owned()
}

/// Makes plain names of the keywords that a spec has no use for, so that `where(..)` is a call and `type` a value.
fn free_keywords(tokens: TokenStream) -> TokenStream {
    let is_syntax = |word: &str| matches!(word, "if" | "else" | "let" | "true" | "false" | "_");
    let free = |token| match token {
        // The lexer takes the reserved `k#name` for an identifier, but it cannot name anything. No expression holds a `$`.
        TokenTree::Ident(ident) if ident.to_string().split_once('#').is_some_and(|(prefix, _)| prefix != "r") => {
            let mut refused = Punct::new('$', Spacing::Alone);
            refused.set_span(ident.span());
            refused.into()
        }
        TokenTree::Ident(ident)
            if let word = ident.to_string()
                && !word.starts_with("r#")
                && !is_syntax(&word)
                && names::is_keyword(&word) =>
        {
            Ident::new(&format!("{FREED}{word}"), ident.span()).into()
        }
        TokenTree::Group(group) => {
            let mut freed = Group::new(group.delimiter(), free_keywords(group.stream()));
            freed.set_span(group.span());
            freed.into()
        }
        other => other,
    };
    tokens.into_iter().map(free).collect()
}

pub(super) fn statements(text: Text) -> Checked<Vec<Stmt>> {
    if text.value.len() > MAX_BYTES {
        return Err(mistake(
            text.span,
            "the expression is too long",
            format!("the limit is {} KiB; make parts of it ops", MAX_BYTES >> 10),
        ));
    }
    let mut open = 0usize;
    for c in text.value.chars() {
        match c {
            '(' | '[' | '{' if open == MAX_DEPTH => return Err(too_deep(text.span)),
            '(' | '[' | '{' => open += 1,
            ')' | ']' | '}' => open = open.saturating_sub(1),
            _ => {}
        }
    }
    let tokens = text.value.parse().map_err(syn::Error::from);
    tokens.and_then(|tokens| Block::parse_within.parse2(free_keywords(tokens))).map_err(|error| {
        let range = error.span().byte_range();
        let span = if range.is_empty() { text.span } else { text.locate(range) };
        let balanced = text.value.matches('(').count() == text.value.matches(')').count();
        match balanced {
            true => mistake(span, "this is not a Rust expression", error.to_string()),
            false => {
                mistake(span, "the parentheses of this expression do not match", "if it holds ` #`, put it in quotes")
            }
        }
    })
}
