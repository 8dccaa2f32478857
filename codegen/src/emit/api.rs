//! What users call: an op's enums, its struct, its function and its method.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::{Entry, expr::Function, prose};
use crate::{
    expr::Expr,
    model::Library,
    names,
    signature::{Arg, Choices, Ty},
};

/// Whether a parameter of this type takes anything that converts into it.
fn converts(ty: &Ty) -> bool {
    !matches!(ty, Ty::Bool | Ty::Int | Ty::Float | Ty::DType | Ty::Enum(_))
}

impl<'a> Entry<'a> {
    pub(super) fn struct_name(self) -> Ident {
        names::type_ident(&self.signature.name)
    }

    /// The enums that this op is the first to use.
    pub(super) fn owned_enums(self) -> impl Iterator<Item = &'a Choices> {
        self.signature.attrs().filter_map(move |attr| match attr.ty.present() {
            Ty::Enum(choices)
                if choices.rust_name == names::type_name(&format!("{}_{}", self.signature.name, attr.name)) =>
            {
                Some(choices)
            }
            _ => None,
        })
    }

    pub(super) fn enums(self) -> Vec<TokenStream> {
        let emit = |choices: &Choices| {
            let (name, values) = (format_ident!("{}", choices.rust_name), &choices.values);
            let variants: Vec<_> = values.iter().map(|value| names::type_ident(value)).collect();
            let (doc, variant_docs) = (
                format!(" A choice of `{}`.", self.signature.name),
                values.iter().map(|value| format!(" `\"{value}\"`")),
            );
            let expected =
                format!("one of {}", crate::signature::joined(values.iter().map(|value| format!("{value:?}"))));
            let declaration = quote! {
                #[doc = #doc]
                #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
                pub enum #name { #(#[doc = #variant_docs] #variants),* }
            };
            let conversions = quote! {
                impl rt::AttrType for #name {
                    const EXPECTED: &'static str = #expected;

                    fn from_plain(arg: &rt::Arg) -> Option<Self> {
                        match arg {
                            #(rt::Arg::Str(choice) if choice == #values => Some(Self::#variants),)*
                            _ => None,
                        }
                    }

                    fn to_arg(&self) -> rt::Arg {
                        rt::Arg::from(match self { #(Self::#variants => #values),* })
                    }
                }
            };
            [declaration, conversions]
        };
        self.owned_enums().flat_map(emit).collect()
    }

    fn rustdoc(self) -> TokenStream {
        let Self { signature, op, .. } = self;
        let doc = if op.doc.is_empty() { vec![format!("The op `{}`.", signature.name)] } else { prose::lines(&op.doc) };
        let facts = [
            String::new(),
            prose::code(&signature.to_string()),
            String::new(),
            format!("Dtypes: {}.", super::docs::dtypes(signature.dtypes)),
        ];
        prose::rustdoc(doc.into_iter().chain(facts))
    }

    fn param_type(self, arg: &Arg) -> TokenStream {
        let ty = self.library.rust_type(&arg.ty);
        match &arg.ty {
            Ty::Tensor => quote!(impl Into<rt::Operand<'a>>),
            Ty::Optional(_) if arg.is_input() => quote!(Option<&Tensor>),
            Ty::List(_) if arg.is_input() => quote!(&[impl std::borrow::Borrow<Tensor>]),
            attr if converts(attr) => quote!(impl Into<#ty>),
            _ => ty,
        }
    }

    /// The generics and parameters of a function that takes `args`, each under the name that `name` gives it.
    fn params(self, args: &[&Arg], name: fn(&str) -> Ident) -> (TokenStream, Vec<TokenStream>) {
        let param = |arg: &&Arg| {
            let (name, ty) = (name(&arg.name), self.param_type(arg));
            quote!(#name: #ty)
        };
        (
            if args.iter().any(|arg| arg.ty == Ty::Tensor) { quote!(<'a>) } else { quote!() },
            args.iter().map(param).collect(),
        )
    }

    /// The type of the visible outputs, each being an `item`.
    fn result_type(self, item: TokenStream) -> TokenStream {
        let types: Vec<_> = self
            .signature
            .visible()
            .map(|output| if output.list { quote!(Vec<#item>) } else { item.clone() })
            .collect();
        if types.len() == 1 { quote!(rt::Result<#(#types)*>) } else { quote!(rt::Result<(#(#types),*)>) }
    }

    pub(super) fn default_of(self, attr: &Arg) -> Option<TokenStream> {
        let default = Expr::from_literal(attr.default.as_ref()?, &attr.ty, self.op.span);
        Some(Function::on_metas(self.library, []).value(&default))
    }

    pub(super) fn api(self) -> Vec<TokenStream> {
        let (name, doc) = (self.struct_name(), self.rustdoc());
        let attrs: Vec<_> = self.signature.attrs().collect();
        let fields = attrs.iter().map(|attr| {
            let (name, ty, doc) = (
                names::ident(&attr.name),
                self.library.rust_type(&attr.ty),
                format!(" {}", prose::code(&attr.to_string())),
            );
            quote!(#[doc = #doc] pub #name: #ty)
        });
        let declaration = match attrs.is_empty() {
            true => quote!(#[derive(Clone, Debug, Default, PartialEq)] pub struct #name;),
            false => quote!(#[derive(Clone, Debug, PartialEq)] pub struct #name { #(#fields),* }),
        };
        let has_default = !attrs.is_empty() && attrs.iter().all(|attr| attr.default.is_some());
        let default = has_default.then(|| quote!(impl Default for #name { fn default() -> Self { Self::new() } }));
        let (builders, calls, launch) = (self.builders(&attrs), self.calls(), self.launch());
        vec![
            quote!(#doc #declaration),
            quote!(impl #name { #builders #calls #launch }),
            quote!(#default),
            self.function(&attrs),
        ]
    }

    /// The struct with `given` taken from parameters, and the other attributes at their defaults.
    fn construct(self, name: TokenStream, attrs: &[&Arg], given: &[&Arg]) -> TokenStream {
        let fields = attrs.iter().map(|attr| {
            let name = names::ident(&attr.name);
            match self.default_of(attr).filter(|_| !given.iter().any(|given| given.name == attr.name)) {
                Some(default) => quote!(#name: #default),
                None if converts(&attr.ty) => quote!(#name: #name.into()),
                None => quote!(#name),
            }
        });
        if attrs.is_empty() { name } else { quote!(#name { #(#fields),* }) }
    }

    fn builders(self, attrs: &[&Arg]) -> TokenStream {
        let required: Vec<_> = attrs.iter().copied().filter(|attr| attr.default.is_none()).collect();
        let ((_, params), value) =
            (self.params(&required, names::ident), self.construct(quote!(Self), attrs, &required));
        let setters = attrs.iter().map(|attr| {
            let (setter, name, ty, doc) = (
                names::setter(&attr.name),
                names::ident(&attr.name),
                self.param_type(attr),
                format!(" Sets `{}`.", attr.name),
            );
            let into = converts(&attr.ty).then(|| quote!(.into()));
            quote! {
                #[doc = #doc]
                pub fn #setter(mut self, #name: #ty) -> Self {
                    self.#name = #name #into;
                    self
                }
            }
        });
        quote! {
            /// The op with the spec's defaults.
            pub fn new(#(#params),*) -> Self { #value }
            #(#setters)*
        }
    }

    /// Statements that gather the inputs as `item`s, and the arguments that pass them on with their counts.
    fn gather(
        self,
        item: TokenStream,
        reference: TokenStream,
        single: fn(Ident) -> TokenStream,
        optional: fn(Ident) -> TokenStream,
        list: fn(Ident) -> TokenStream,
    ) -> (TokenStream, TokenStream) {
        let inputs = || self.signature.inputs().map(|input| (&input.ty, names::local(&input.name)));
        if inputs().all(|(ty, _)| *ty == Ty::Tensor) {
            let (items, counts) = (inputs().map(|(_, name)| single(name)), inputs().map(|_| quote!(1)));
            return (quote!(), quote!(#reference [#(#items),*], &[#(#counts),*]));
        }
        let groups = inputs().map(|(ty, name)| match ty {
            Ty::Tensor => {
                let item = single(name);
                quote!([#item])
            }
            Ty::List(_) => list(name),
            _ => optional(name),
        });
        (
            quote!(let mut flat = rt::Flat::<#item>::default(); #(flat.push(#groups);)*),
            quote!(#reference flat.items, &flat.counts),
        )
    }

    /// Turns the runtime's flat `outputs` into the op's result. `kind` is `call` or `infer`.
    fn unpack(self, kind: &str, outputs: TokenStream) -> TokenStream {
        let (array, list) = (format_ident!("{kind}_array"), format_ident!("{kind}_list"));
        let names: Vec<_> = self.signature.visible().map(|output| names::local(&output.name)).collect();
        let parts = self
            .signature
            .visible()
            .zip(&names)
            .map(|(output, name)| if output.list { quote!(Vec::from([#name])) } else { quote!(#name) });
        match names.as_slice() {
            [_] if self.signature.outputs[0].list => quote!(#outputs.map(rt::#list)),
            [only] => quote!(let [#only] = rt::#array(#outputs?)?; Ok(#only)),
            _ => quote!(let [#(#names),*] = rt::#array(#outputs?)?; Ok((#(#parts),*))),
        }
    }

    fn calls(self) -> TokenStream {
        let inputs: Vec<_> = self.signature.inputs().collect();
        let ((generics, params), result) = (self.params(&inputs, names::local), self.result_type(quote!(Tensor)));
        let (gather, args) = self.gather(
            quote!(rt::Operand),
            quote!(&mut),
            |name| quote!(#name.into()),
            |name| quote!(#name.map(rt::Operand::from)),
            |name| quote!(#name.iter().map(|item| rt::Operand::from(item.borrow()))),
        );
        let body = match self.signature.result() {
            Ty::Tensor => quote!(rt::call_one(self, #args).map(Tensor::from)),
            _ => self.unpack("call", quote!(rt::call(self, #args))),
        };
        let on_device = inputs.is_empty().then(|| {
            let body = self.unpack("call", quote!(rt::call_on(self, #args, device)));
            quote! {
                /// Runs the op on `device`.
                pub fn call_on(&self, device: &rt::Device) -> #result { #body }
            }
        });
        let (infer, run_into) = (self.infer(&inputs), self.run_into(&inputs));
        quote! {
            /// Runs the op.
            #[inline]
            pub fn call #generics(&self, #(#params),*) -> #result { #gather #body }
            #on_device
            #infer
            #run_into
        }
    }

    fn infer(self, inputs: &[&Arg]) -> TokenStream {
        let params = inputs.iter().map(|input| {
            let name = names::local(&input.name);
            match input.ty {
                Ty::Tensor => quote!(#name: &rt::Meta),
                Ty::List(_) => quote!(#name: &[&rt::Meta]),
                _ => quote!(#name: Option<&rt::Meta>),
            }
        });
        let (gather, args) = self.gather(
            quote!(&rt::Meta),
            quote!(&),
            |name| quote!(#name),
            |name| quote!(#name),
            |name| quote!(#name.iter().copied()),
        );
        let (result, body) = (self.result_type(quote!(rt::Meta)), self.unpack("infer", quote!(rt::infer(self, #args))));
        quote! {
            /// Checks a call without data, and gives each output's dtype and shape.
            #[inline]
            pub fn infer(&self, #(#params),*) -> #result { #gather #body }
        }
    }

    fn run_into(self, inputs: &[&Arg]) -> TokenStream {
        let input_params = inputs.iter().map(|input| {
            let name = names::local(&input.name);
            match input.ty {
                Ty::Tensor => quote!(#name: impl Into<rt::AnyView<'a>>),
                Ty::List(_) => quote!(#name: &[rt::AnyView<'a>]),
                _ => quote!(#name: Option<rt::AnyView<'a>>),
            }
        });
        let (output_params, slots): (Vec<_>, Vec<_>) = (self.signature.visible())
            .map(|output| {
                let name = names::local(&output.name);
                match (output.list, output.late) {
                    (true, _) => (quote!(#name: &'a mut [rt::AnyOut]), quote!(rt::Slot::list(#name))),
                    (_, true) => (quote!(#name: &'a mut dyn rt::Allocate), quote!(rt::Slot::Late(#name))),
                    _ => (quote!(#name: impl Into<rt::AnyOut<'a>>), quote!(rt::Slot::Ready(#name.into()))),
                }
            })
            .unzip();
        let slots = match self.signature.visible().filter(|output| output.list).count() {
            0 => quote!([#(#slots),*]),
            1 if slots.len() == 1 => quote!(#(#slots)*),
            // Only an unimplemented op has a list among other outputs.
            _ => return quote!(),
        };
        let (gather, args) = self.gather(
            quote!(rt::AnyView),
            quote!(&),
            |name| quote!(#name.into()),
            |name| quote!(#name),
            |name| quote!(#name.iter().copied()),
        );
        quote! {
            /// Runs the op on borrowed memory, into outputs of the dtypes and shapes that `infer` gives.
            #[inline]
            pub fn run_into<'a>(&self, cpu: &rt::Cpu, #(#input_params,)* #(#output_params),*) -> rt::Result<()> {
                #gather
                rt::run_into(self, cpu, #args, &mut #slots)
            }
        }
    }

    fn function(self, attrs: &[&Arg]) -> TokenStream {
        let (name, ty, doc) = (names::ident(&self.signature.name), self.struct_name(), self.rustdoc());
        let (generics, params) = self.params(&self.signature.args.iter().collect::<Vec<_>>(), names::ident);
        let (result, op) = (self.result_type(quote!(Tensor)), self.construct(quote!(#ty), attrs, attrs));
        let inputs = self.signature.inputs().map(|input| names::ident(&input.name));
        quote! {
            #doc
            #[inline]
            pub fn #name #generics(#(#params),*) -> #result { #op.call(#(#inputs),*) }
        }
    }

    /// The op as a method of `Tensor`, or as an associated function if its first argument is not one.
    fn method_parts(self) -> Option<(TokenStream, TokenStream, TokenStream)> {
        let has_receiver = self.signature.args.first().is_some_and(|first| first.ty == Ty::Tensor);
        let args: Vec<_> = self.signature.args.iter().skip(has_receiver.into()).collect();
        let ((generics, params), name, result) =
            (self.params(&args, names::ident), names::ident(&self.signature.name), self.result_type(quote!(Tensor)));
        let lifetime = (!generics.is_empty()).then(|| quote!('a));
        let (receiver, first) =
            if has_receiver { (quote!(&#lifetime self,), quote!(self,)) } else { Default::default() };
        let rest = args.iter().map(|arg| names::ident(&arg.name));
        self.op.method.then(|| {
            (
                self.rustdoc(),
                quote!(fn #name #generics(#receiver #(#params),*) -> #result),
                quote!(ops::#name(#first #(#rest),*)),
            )
        })
    }

    pub(super) fn method(self, visibility: TokenStream) -> Option<TokenStream> {
        self.method_parts().map(|(doc, signature, body)| quote!(#doc #[inline] #visibility #signature { #body }))
    }
}

impl Library {
    /// The trait that gives `Tensor` a downstream crate's ops as methods, and its name.
    pub(super) fn extension_trait(&self) -> (Option<Ident>, TokenStream) {
        let (declarations, definitions): (Vec<_>, Vec<_>) = (self.each().filter_map(Entry::method_parts))
            .map(|(doc, signature, body)| (quote!(#doc #signature;), quote!(#[inline] #signature { #body })))
            .unzip();
        if declarations.is_empty() {
            return Default::default();
        }
        let name = format_ident!("{}Ext", names::type_name(&self.catalog.own.namespace));
        let items = quote! {
            #[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::wrong_self_convention, reason = "signatures are the spec's")]
            #[allow(dead_code, reason = "a program need not call every op")]
            mod methods {
                use super::scope::*;

                /// This crate's ops as methods of `Tensor`.
                pub trait #name { #(#declarations)* }

                impl #name for Tensor { #(#definitions)* }
            }
            pub use methods::#name;
        };
        (Some(name), items)
    }
}
