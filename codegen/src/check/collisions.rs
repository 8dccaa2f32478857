//! Finds names that differ in the spec but not in Rust.

use std::collections::HashMap;

use crate::{
    diagnostic::{Diagnostics, mistake},
    model::Library,
    names,
    signature::Ty,
    source::Span,
};

pub(super) fn check(library: &Library, errors: &mut Diagnostics) {
    let mut taken: HashMap<String, (String, Span)> = HashMap::new();
    for (signature, op) in library.entries() {
        let name = &signature.name;
        let enums = signature.attrs().filter_map(|attr| match attr.ty.present() {
            Ty::Enum(choices) => {
                Some((choices.rust_name.clone(), format!("the choices of `{}` {:?}", attr.name, choices.values)))
            }
            _ => None,
        });
        let operator =
            signature.operator.iter().map(|operator| format!("{operator} on {} operands", signature.args.len()));
        let own = [names::type_name(name), names::ident(name).to_string()].into_iter().chain(operator);
        let clash =
            own.map(|rust_name| (rust_name, format!("`{name}`"))).chain(enums).find_map(|(rust_name, owner)| {
                if names::TAKEN_TYPES.contains(&rust_name.as_str()) {
                    return Some(mistake(
                        op.span,
                        format!("{owner} would be `{rust_name}` in Rust, which generated code needs"),
                        "rename the op",
                    ));
                }
                let (other, first) = taken.entry(rust_name.clone()).or_insert_with(|| (owner.clone(), op.span));
                let message = format!("{owner} and {other} are both `{rust_name}` in Rust");
                (*other != owner)
                    .then(|| mistake(op.span, message, "rename one of them").and(*first, "the other is here"))
            });
        errors.keep(clash.map_or(Ok(()), Err));
        if op.method && names::TAKEN_METHODS.contains(&name.as_str()) {
            errors.push(mistake(
                op.span,
                format!("`Tensor` has a method `{name}` already"),
                "rename the op, or add `method: false`",
            ));
        }
        if !library.is_root() && signature.operator.is_some() {
            errors.push(mistake(
                op.span,
                format!("`{name}` cannot be an operator"),
                "only the crate that defines `Tensor` can give it operators",
            ));
        }
    }
}
