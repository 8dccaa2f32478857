//! The Rust names of what a spec declares.

use heck::{ToShoutySnakeCase, ToUpperCamelCase};
use proc_macro2::{Ident, Span};
use quote::format_ident;

/// Names that generated code or the Rust prelude uses, which an op's struct or an enum would hide.
pub(crate) const TAKEN_TYPES: &[&str] = &[
    "Borrow", "Box", "Clone", "Copy", "DType", "Default", "Err", "From", "Into", "None", "Ok", "Option", "Result",
    "Self", "Some", "String", "T", "Tensor", "Vec",
];

/// The methods that `Tensor` has, or gets from the runtime's value, whatever the spec says.
pub(crate) const TAKEN_METHODS: &[&str] = &[
    "as_slice",
    "borrow",
    "clone",
    "data",
    "dense",
    "deref",
    "detach",
    "device",
    "dims",
    "dtype",
    "edge",
    "from",
    "from_slice",
    "from_vec",
    "into",
    "into_data",
    "is_sparse",
    "is_traced",
    "is_tracked",
    "item",
    "meta",
    "moved_to",
    "requires_grad",
    "scalar",
    "shape",
    "to",
    "to_owned",
    "to_scalars",
    "to_string",
    "to_vec",
    "view",
];

/// Whether `name` is lower-case ASCII letters, digits and underscores, from a letter on.
pub(crate) fn is_snake_case(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
}

pub(crate) fn is_keyword(name: &str) -> bool {
    name == "gen"
        || syn::parse2::<Ident>(quote::ToTokens::into_token_stream(Ident::new(name, Span::call_site()))).is_err()
}

/// A function, field or parameter.
pub(crate) fn ident(name: &str) -> Ident {
    match name {
        "self" | "super" | "crate" => format_ident!("{name}_"),
        _ if is_keyword(name) => Ident::new_raw(name, Span::call_site()),
        _ => Ident::new(name, Span::call_site()),
    }
}

/// A variable, kept apart from those that generated code declares beside it.
pub(crate) fn local(name: &str) -> Ident {
    let taken = matches!(
        name.trim_end_matches('_'),
        "cpu"
            | "cx"
            | "call"
            | "op"
            | "dtype"
            | "inputs"
            | "outputs"
            | "flat"
            | "kernel"
            | "shape"
            | "self"
            | "super"
            | "crate"
    );
    if taken { format_ident!("{name}_") } else { ident(name) }
}

/// An attribute's builder method.
pub(crate) fn setter(name: &str) -> Ident {
    let taken = matches!(name, "new" | "call" | "call_on" | "infer" | "run_into" | "launch" | "clone" | "default");
    if taken { format_ident!("with_{name}") } else { ident(name) }
}

/// An op's struct, an enum or a variant.
pub(crate) fn type_name(name: &str) -> String {
    name.to_upper_camel_case()
}

pub(crate) fn type_ident(name: &str) -> Ident {
    format_ident!("{}", type_name(name))
}

/// An op's descriptor.
pub(crate) fn def_ident(name: &str) -> Ident {
    format_ident!("{}_DEF", name.to_shouty_snake_case())
}

/// An op's samples.
pub(crate) fn samples_ident(name: &str) -> Ident {
    format_ident!("{}", name.to_shouty_snake_case())
}
