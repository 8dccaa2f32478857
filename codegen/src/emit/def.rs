//! An op's descriptor.

use std::collections::BTreeSet;

use opsmith_core::DType;
use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::{Entry, types};
use crate::{
    expr::Origin,
    model::{Body, Gradient, Rule, Shapes},
    names,
    signature::{Arg, Output, Ty, TypeRule},
};

/// A struct literal with those of `fields` that are given, and the rest from `base`.
fn differences(
    ty: TokenStream,
    fields: impl IntoIterator<Item = Option<TokenStream>>,
    base: TokenStream,
) -> TokenStream {
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    if fields.is_empty() { base } else { quote!(#ty { #(#fields,)* ..#base }) }
}

fn input(arg: &Arg) -> TokenStream {
    let arity = match arg.ty {
        Ty::Optional(_) => Some(quote!(arity: rt::Arity::Optional)),
        Ty::List(_) => Some(quote!(arity: rt::Arity::List)),
        _ => None,
    };
    let dtype = match &arg.dtype {
        TypeRule::Data => None,
        TypeRule::Wide => Some(quote!(dtype: rt::InputType::Wide)),
        fixed => {
            let dtypes = types::dtype_set(fixed.accepts(DType::Bool));
            Some(quote!(dtype: rt::InputType::OneOf(#dtypes)))
        }
    };
    let flags = [(arg.sparse, quote!(sparse)), (arg.shape_only, quote!(shape_only)), (arg.no_grad, quote!(no_grad))];
    let name = &arg.name;
    differences(
        quote!(rt::InputDef),
        [arity, dtype].into_iter().chain(flags.map(flag)),
        quote!(rt::InputDef::new(#name)),
    )
}

fn flag((set, name): (bool, TokenStream)) -> Option<TokenStream> {
    set.then(|| quote!(#name: true))
}

fn output(output: &Output) -> TokenStream {
    let flags = [(output.list, quote!(list)), (output.intermediate, quote!(intermediate)), (output.late, quote!(late))];
    let (name, inplace) = (&output.name, output.inplace.map(types::index).map(|input| quote!(inplace: Some(#input))));
    differences(quote!(rt::OutputDef), flags.map(flag).into_iter().chain([inplace]), quote!(rt::OutputDef::new(#name)))
}

fn reads(origins: BTreeSet<Origin>) -> TokenStream {
    let (mut inputs, mut outputs) = (0u64, 0u64);
    for origin in origins {
        match origin {
            Origin::Input(input) => inputs |= 1 << input,
            Origin::Output(output) => outputs |= 1 << output,
            _ => {}
        }
    }
    let [inputs, outputs] =
        [inputs, outputs].map(|bits| format!("{bits:#b}").parse::<Literal>().expect("a binary number is a literal"));
    quote!(rt::Reads { inputs: #inputs, outputs: #outputs })
}

impl Entry<'_> {
    fn rule_def(self, rule: &Rule) -> TokenStream {
        let catalog = &self.library.catalog;
        let of_input = (0..self.signature.inputs().count()).map(|input| {
            let gradient = rule.gradients.iter().find(|(target, _)| *target == input);
            reads(gradient.map(|(_, gradient)| rule.data_read_by(&gradient.expr, catalog)).unwrap_or_default())
        });
        let kernel = rule.kernel.as_ref().map_or(quote!(None), |kernel| {
            let (def, reads) = (
                names::def_ident(&catalog.own.ops[kernel.op].name),
                reads(kernel.reads.iter().map(|read| read.origin).collect()),
            );
            quote!(Some((&ops::#def, #reads)))
        });
        let elementwise = rule.fusable;
        quote!(rt::Gradient::Rule(rt::Rule { reads: &[#(#of_input),*], kernel: #kernel, elementwise: #elementwise }))
    }

    fn builder(self) -> TokenStream {
        let name = self.struct_name();
        let fields: Vec<_> = (self.signature.attrs())
            .map(|attr| {
                let name = names::ident(&attr.name);
                self.default_of(attr)
                    .map_or(quote!(#name: attrs.required()?), |default| quote!(#name: attrs.or(#default)?))
            })
            .collect();
        if fields.is_empty() {
            quote!(|_| Ok(Box::new(#name)))
        } else {
            quote!(|attrs| Ok(Box::new(#name { #(#fields),* })))
        }
    }

    pub(super) fn def(self) -> TokenStream {
        let Self { library, signature, op } = self;
        let (namespace, name, ident) =
            (&library.catalog.own.namespace, &signature.name, names::def_ident(&signature.name));
        let list =
            |field: TokenStream, items: Vec<TokenStream>| (!items.is_empty()).then(|| quote!(#field: &[#(#items),*]));
        let attr = |attr: &Arg| {
            let (name, support_tensor) = (&attr.name, attr.is_late());
            quote!(rt::AttrDef { name: #name, support_tensor: #support_tensor })
        };
        let body = match &op.body {
            Body::Functor(_) => quote!(Functor),
            Body::Convert => quote!(Convert),
            Body::View(_) => quote!(View),
            Body::Kernel(_) => quote!(Kernel),
            Body::Composite => quote!(Composite),
            Body::SparsePart(part) => {
                let part = names::type_ident(part);
                quote!(Sparse(rt::SparsePart::#part))
            }
            Body::Unimplemented => quote!(Unimplemented),
        };
        let composite = if op.has_elementwise_composite(signature, &library.catalog) {
            quote!(Elementwise)
        } else {
            quote!(General)
        };
        let gradient = match &op.gradient {
            Gradient::None => None,
            Gradient::Composite => Some(quote!(rt::Gradient::Composite)),
            Gradient::Rule(rule) => Some(self.rule_def(rule)),
        };
        let (version, dtypes, builder) =
            (Literal::u32_unsuffixed(op.version), types::dtype_set(signature.dtypes), self.builder());
        let fields = [
            (op.version != 1).then(|| quote!(version: #version)),
            list(quote!(inputs), signature.inputs().map(input).collect()),
            list(quote!(attrs), signature.attrs().map(attr).collect()),
            list(quote!(outputs), signature.outputs.iter().map(output).collect()),
            Some(quote!(dtypes: #dtypes)),
            flag((signature.promotes, quote!(promotes))),
            Some(quote!(body: rt::Body::#body)),
            op.composite.as_ref().map(|_| quote!(composite: rt::Composite::#composite)),
            flag((op.composite.is_some() && !matches!(op.shapes, Shapes::Implied), quote!(has_shape_rule))),
            flag((op.sparse.is_some(), quote!(has_sparse))),
            flag((op.inference.is_some(), quote!(has_inference))),
            flag((!op.checks.is_empty() || op.identity.is_some(), quote!(guarded))),
            op.effect.as_deref().map(names::type_ident).map(|effect| quote!(effect: rt::Effect::#effect)),
            op.on_error.as_ref().map(|path| path.item()).map(|item| quote!(on_error: Some(#item))),
            gradient.map(|gradient| quote!(gradient: #gradient)),
        ];
        let (doc, def) = (
            format!(" The descriptor of `{name}`."),
            differences(quote!(rt::OpDef), fields, quote!(rt::OpDef::new(#namespace, #name, #builder, &SUPPORT))),
        );
        quote! {
            #[doc = #doc]
            pub static #ident: rt::OpDef = #def;
        }
    }
}
