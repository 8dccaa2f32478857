//! From the checked model to Rust and docs. Nothing here reads a file, fails, or asks an op's name.

mod api;
mod binding;
mod def;
mod docs;
mod expr;
mod kernel;
mod op;
pub(crate) mod prose;
mod rule;
mod samples;
mod tensor;
mod types;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

pub(crate) use self::docs::render;
use crate::{
    Files, Library,
    files::MARK,
    keys,
    model::{Body, Gradient, Op, ShapeRule, Shapes},
    names,
    signature::Signature,
};

/// One op, with the library around it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    library: &'a Library,
    signature: &'a Signature,
    op: &'a Op,
}

/// `items` as text, with the blank line between methods that the printer leaves out.
fn format(items: TokenStream) -> String {
    let printed = prettyplease::unparse(&syn::parse2(items).expect("the emitters write valid Rust"));
    let (mut text, mut previous) = (String::with_capacity(printed.len()), "");
    for line in printed.lines() {
        let starts_item = ["/// ", "#[", "fn ", "pub fn "].iter().any(|start| line.trim_start().starts_with(start));
        text.extend([if starts_item && previous.trim_start() == "}" { "\n" } else { "" }, line, "\n"]);
        previous = line;
    }
    text
}

/// A file of `items`, with a blank line between them.
fn file(items: impl IntoIterator<Item = TokenStream>) -> String {
    file_from("ops.yaml and backward.yaml", items)
}

fn file_from(specs: &str, items: impl IntoIterator<Item = TokenStream>) -> String {
    let items: Vec<_> = items.into_iter().filter(|item| !item.is_empty()).map(format).collect();
    format!("// {MARK} from {specs}. Do not edit; run `cargo xtask codegen` or rebuild.\n\n{}", items.join("\n"))
}

/// The lints that a spec's author could not answer in the spec.
fn allowances() -> TokenStream {
    quote! {
        #[allow(clippy::too_many_arguments, clippy::type_complexity, reason = "signatures are the spec's")]
        #[allow(clippy::should_implement_trait, clippy::wrong_self_convention, clippy::upper_case_acronyms, clippy::enum_variant_names, reason = "names are the spec's")]
        #[allow(clippy::approx_constant, clippy::excessive_precision, clippy::manual_range_contains, clippy::neg_cmp_op_on_partial_ord, clippy::nonminimal_bool, clippy::collapsible_if, clippy::eq_op, clippy::needless_bool, clippy::if_same_then_else, clippy::bool_comparison, clippy::double_comparisons, clippy::let_and_return, clippy::neg_multiply, reason = "expressions are the spec's")]
    }
}

impl Library {
    fn each(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.entries().map(move |(signature, op)| Entry { library: self, signature, op })
    }

    /// The items of one family's module.
    fn family(&self, family: &str) -> Vec<TokenStream> {
        let entries = self.each().filter(|entry| entry.op.family == family);
        let items = entries
            .clone()
            .flat_map(|entry| [entry.enums(), entry.api(), vec![entry.def(), entry.op_impl()]])
            .flatten();
        let methods: Vec<_> =
            entries.filter(|_| self.is_root()).filter_map(|entry| entry.method(quote!(pub))).collect();
        let methods = if methods.is_empty() { quote!() } else { quote!(impl Tensor { #(#methods)* }) };
        [quote!(
            use super::super::scope::*;
        )]
        .into_iter()
        .chain(items)
        .chain([methods])
        .collect()
    }

    /// What every generated module has in scope.
    fn scope(&self) -> TokenStream {
        let uses = |test: fn(&Op) -> bool| self.ops.iter().any(test);
        let kernels = uses(|op| op.rust_paths().any(|path| !path.is_absolute()));
        let lower = uses(|op| matches!(op.body, Body::Functor(_)));
        let (runtime, kernels_path, drivers, root) = match self.is_root() {
            true => {
                (quote!(opsmith_runtime), quote!(opsmith_kernels as kernels), quote!(opsmith_kernels), quote!(super))
            }
            false => {
                (quote!(::opsmith::runtime), quote!(crate::kernels), quote!(::opsmith::kernels), quote!(::opsmith))
            }
        };
        let (kernels, lower) = (
            kernels.then(|| quote!(pub(super) use #kernels_path;)),
            lower.then(|| quote!(pub(super) use #drivers::driver::functor::lower;)),
        );
        quote! {
            mod scope {
                #kernels
                #lower
                pub(super) use #runtime as rt;
                pub(super) use #root::{SUPPORT, Tensor};
                pub(super) use super::ops;
            }
        }
    }

    /// The items at the root of the library. `module` makes one of its modules from a path and its items.
    fn root(&self, mut module: impl FnMut(&str, Vec<TokenStream>) -> TokenStream) -> Vec<TokenStream> {
        let families = self.families().into_iter().map(|family| {
            let (name, body) = (format_ident!("{family}"), module(&format!("ops/{family}"), self.family(family)));
            quote!(mod #name #body pub use self::#name::*;)
        });
        let families = vec![families.collect()];
        let (ops, samples) = (module("ops", families), module("samples", self.samples()));
        let defs = self.each().map(|entry| names::def_ident(&entry.signature.name));
        let (scope, allowances) = (self.scope(), allowances());
        let declared = || self.each().filter(|entry| !entry.signature.backward_kernel);
        let types = declared().flat_map(|entry| {
            entry
                .op
                .method
                .then(|| names::type_ident(&entry.signature.name))
                .into_iter()
                .chain(entry.owned_enums().map(|choices| format_ident!("{}", choices.rust_name)))
        });
        let (extension_name, extension) = if self.is_root() { (None, quote!()) } else { self.extension_trait() };
        let extension_name = extension_name.into_iter();
        let optional = (!self.is_root())
            .then(|| quote!(#[allow(dead_code, unused_imports, reason = "a program need not use all of this")]));
        vec![
            quote! {
                /// A struct, a function and a descriptor for each op.
                #allowances
                #optional
                pub mod ops #ops
            },
            quote! {
                /// The inputs of each op's generated test.
                #[allow(clippy::approx_constant, reason = "numbers are the spec's")]
                #optional
                pub mod samples #samples
            },
            quote! {
                /// The op structs and their enums, for a glob import.
                #optional
                pub mod prelude {
                    pub use super::ops::{#(#types),*};
                    #(pub use super::#extension_name;)*
                }
            },
            quote!(#optional #scope),
            extension,
            quote! {
                /// Every op, for a registry. A program that never names this links only the ops that it calls.
                #optional
                pub static OPS: &[&scope::rt::OpDef] = &[#(&ops::#defs),*];
            },
        ]
    }

    /// The crate of the built-in ops, which defines `Tensor`: its sources, its tests and its interface.
    pub fn rust_crate(&self) -> Files {
        let mut files = Files::default();
        let root = self.root(|path, items| {
            files.insert(format!("src/{path}.rs"), file(items));
            quote!(;)
        });
        let head = quote! {
            //! `Tensor` and the built-in ops. Use them through the `opsmith` crate, or call `infer` and `run_into` here.

            mod tensor;
            pub use tensor::{SUPPORT, Tensor};
        };
        files.insert("src/lib.rs", file([head].into_iter().chain(root)));
        files.insert("src/tensor.rs", file(self.tensor()));
        files.insert("build.rs", file([tensor::build_script()]));
        files.insert(
            "tests/ops.rs",
            file(
                [quote!(#![doc = " A test for each op, from its samples."])]
                    .into_iter()
                    .chain(self.tests(quote!(opsmith::samples))),
            ),
        );
        files.insert("interface.json", self.interface().to_json());
        files
    }

    /// A downstream crate's ops and their unit tests, as one file for `include!` at its root.
    pub fn rust_module(&self) -> String {
        let tests = self.tests(quote!(super));
        file(self.root(|path, items| {
            let tests = (path == "samples").then(|| quote!(#[cfg(test)] mod tests { #(#tests)* }));
            quote!({ #(#items)* #tests })
        }))
    }

    /// The JSON Schemas of the spec files, for editors.
    pub fn schemas() -> Files {
        let mut files = Files::default();
        files.insert("ops.schema.json", keys::schema("opsmith ops", keys::OP));
        files.insert("kernels.schema.json", keys::schema("opsmith backend kernels", keys::KERNEL));
        files.insert("backward.schema.json", keys::schema("opsmith gradient rules", keys::BACKWARD));
        files
    }
}

impl Op {
    fn shape_rules(&self) -> &[ShapeRule] {
        match &self.shapes {
            Shapes::Implied => &[],
            Shapes::Common(rule) => std::slice::from_ref(rule),
            Shapes::Each(rules) => rules,
        }
    }

    /// The hand-written Rust that the op binds.
    fn rust_paths(&self) -> impl Iterator<Item = &crate::model::RustPath> {
        self.shape_rules()
            .iter()
            .filter_map(|rule| if let ShapeRule::HandWritten(path) = rule { Some(path) } else { None })
            .chain(self.body.path())
    }

    fn rule(&self) -> Option<&crate::model::Rule> {
        if let Gradient::Rule(rule) = &self.gradient { Some(rule) } else { None }
    }
}
