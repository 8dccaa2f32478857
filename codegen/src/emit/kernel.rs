//! Binds an op to its hand-written functor or kernel, in code that rustc checks against the spec.
//!
//! The Rust item is imported under a name that cites the entry, so that every error at this seam shows it.

use opsmith_core::DTypeSet;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{Entry, op::accessor, types};
use crate::{
    model::{Body, Library, RustPath},
    names,
    signature::{Arg, Output, Signature, Ty, TypeRule},
};

/// Whether a kernel's signature depends on the dtype.
pub(super) fn is_generic(signature: &Signature) -> bool {
    let rules = signature.inputs().filter(|input| !input.shape_only).map(|input| &input.dtype);
    let depends = |rule: &TypeRule| types::generic_element(rule).is_some() && !matches!(rule, TypeRule::Exactly(_));
    rules.chain(signature.outputs.iter().map(|output| &output.dtype)).any(depends)
}

/// The enum that a CPU kernel has for an attribute's choices, since it may be in a crate below the op's own enum.
fn kernel_enum(arg: &Arg, path: &RustPath) -> TokenStream {
    let (module, name) = (path.module(), names::type_ident(&arg.name));
    quote!(#module::#name)
}

impl Library {
    /// The type that hand-written code takes for an attribute. `own_enum` stands in for the op's.
    pub(super) fn borrowed_type(&self, ty: &Ty, own_enum: Option<TokenStream>) -> TokenStream {
        match (ty.plain(), own_enum) {
            (Ty::Optional(inner), own_enum) => {
                let inner = self.borrowed_type(inner, own_enum);
                quote!(Option<#inner>)
            }
            (Ty::List(item), _) => {
                let item = self.rust_type(item);
                quote!(&[#item])
            }
            (Ty::Str, _) => quote!(&str),
            (Ty::Enum(_), Some(own_enum)) => own_enum,
            (plain, _) => self.rust_type(plain),
        }
    }

    /// An attribute of the struct `op`, as its [`borrowed_type`](Self::borrowed_type).
    pub(super) fn borrowed_attr(&self, op: TokenStream, arg: &Arg, own_enum: Option<TokenStream>) -> TokenStream {
        let name = names::ident(&arg.name);
        let place = if arg.is_late() { quote!(#op.#name.known()?) } else { quote!(#op.#name) };
        let is_optional = matches!(arg.ty.plain(), Ty::Optional(_));
        match arg.ty.present() {
            Ty::Enum(choices) if let Some(to) = own_enum => {
                let from = self.enum_path(choices);
                let variants = choices.values.iter().map(|value| names::type_ident(value));
                let arms = quote!({ #(#from::#variants => #to::#variants),* });
                if is_optional { quote!(#place.map(|choice| match choice #arms)) } else { quote!(match #place #arms) }
            }
            Ty::List(_) | Ty::Str if is_optional => quote!(#place.as_deref()),
            Ty::List(_) | Ty::Str if arg.is_late() => place,
            Ty::List(_) | Ty::Str => quote!(&#place),
            _ if arg.is_late() => quote!(*#place),
            _ => place,
        }
    }
}

impl Entry<'_> {
    /// An attribute's value as the hand-written code at `path` takes it.
    pub(super) fn attr_for_rust(self, arg: &Arg, path: &RustPath) -> TokenStream {
        self.library.borrowed_attr(quote!(self), arg, Some(kernel_enum(arg, path)))
    }

    /// The method of `Op` that reaches the CPU's code.
    pub(super) fn cpu_binding(self) -> TokenStream {
        let (name, file) =
            match self.signature.name.strip_suffix("_backward").filter(|_| self.signature.backward_kernel) {
                Some(forward) => (forward, "backward"),
                None => (self.signature.name.as_str(), "ops"),
            };
        let cited = format!("{}_in_{file}_yaml", name.trim_end_matches('_'));
        match &self.op.body {
            Body::Functor(path) => self.step(path, &cited),
            Body::View(path) => {
                let (item, cited) = (path.item(), format_ident!("{cited}"));
                let attrs = self.signature.attrs().map(|attr| self.attr_for_rust(attr, path));
                let (piece, given) = if self.signature.outputs[0].list {
                    (quote!(piece), quote!(piece,))
                } else {
                    (quote!(_piece), quote!())
                };
                quote! {
                    fn place(&self, x: rt::layout::Geometry, #piece: usize, out: &[usize]) -> rt::Result<Option<rt::layout::Placement>> {
                        use #item as #cited;
                        #cited(x, #(#attrs,)* #given out)
                    }
                }
            }
            Body::Kernel(path) => {
                let (item, cited) = (path.item(), format_ident!("{cited}"));
                let arms = self.signature.dtypes.iter().map(|dtype| {
                    let (element, dtype) =
                        (is_generic(self.signature).then(|| types::element(dtype)).into_iter(), types::dtype(dtype));
                    quote!(#dtype => self.launch #(::<#element>)*(call, #cited),)
                });
                let rest =
                    (self.signature.dtypes != DTypeSet::ALL).then(|| quote!(_ => Err(rt::expr::no_kernel(dtype)),));
                quote! {
                    fn kernel(&self, dtype: rt::DType, call: rt::KernelCall) -> rt::Result<()> {
                        use #item as #cited;
                        match dtype { #(#arms)* #rest }
                    }
                }
            }
            _ => quote!(),
        }
    }

    fn step(self, path: &RustPath, cited: &str) -> TokenStream {
        let (item, cited) = (path.item(), names::type_ident(cited));
        let wide: DTypeSet = self.signature.dtypes.iter().map(|dtype| dtype.wide()).collect();
        let arms = wide.iter().map(|dtype| {
            let element = |rule: &TypeRule| types::element(rule.resolve(dtype).unwrap_or(dtype).wide());
            let (operands, out): (Vec<_>, _) = (
                self.signature.inputs().map(|input| element(&input.dtype)).collect(),
                element(&self.signature.outputs[0].dtype),
            );
            let operands = if operands.len() == 1 { quote!(#(#operands)*) } else { quote!((#(#operands),*)) };
            let fields = self.signature.attrs().map(|attr| {
                let (name, element) = (names::ident(&attr.name), types::element(dtype));
                let place = if attr.is_late() { quote!(self.#name.known()?) } else { quote!(self.#name) };
                let label = format!("`{}`", attr.name);
                let named = quote!(map_err(|error| error.context(#label)));
                let value = match attr.ty.plain() {
                    Ty::Scalar => quote!(#place.to_field::<#element, _>().#named?),
                    Ty::Optional(inner) if **inner == Ty::Scalar => {
                        quote!(#place.map(rt::Scalar::to_field::<#element, _>).transpose().#named?)
                    }
                    _ => self.attr_for_rust(attr, path),
                };
                quote!(#name: #value)
            });
            let dtype = types::dtype(dtype);
            quote!(#dtype => lower::<#operands, #out>(#cited { #(#fields),* }, cpu),)
        });
        quote! {
            fn step(&self, cpu: &rt::Cpu, dtype: rt::DType) -> rt::Result<rt::program::Step> {
                use #item as #cited;
                Ok(match dtype.wide() {
                    #(#arms)*
                    _ => return Err(rt::expr::no_kernel(dtype)),
                })
            }
        }
    }

    /// The type that a kernel takes for an output, and the expression that gets it.
    fn kernel_output(self, output: &Output) -> (TokenStream, TokenStream) {
        let Some(element) = types::generic_element(&output.dtype) else {
            return (quote!(rt::AnyOut), quote!(call.any_out()?));
        };
        match output.inplace.map(types::index) {
            Some(input) => (quote!(rt::InOut<#element>), quote!(call.in_out(#input)?)),
            None if output.list => (quote!(&mut [rt::Out<#element>]), quote!(&mut call.list_out()?)),
            None if output.late => (quote!(rt::LateOut<#element>), quote!(call.late_out()?)),
            None if self.signature.backward_kernel && self.signature.outputs.len() > 1 => {
                (quote!(Option<rt::Out<#element>>), quote!(call.optional_out()?))
            }
            None => (quote!(rt::Out<#element>), quote!(call.out()?)),
        }
    }

    fn kernel_input(self, input: usize, arg: &Arg) -> (TokenStream, TokenStream) {
        let (accessor, input) = (accessor(&arg.ty), types::index(input));
        let (view, value) = match types::generic_element(&arg.dtype) {
            Some(element) => (quote!(rt::View<#element>), quote!(call.#accessor(#input)?)),
            None => (quote!(rt::AnyView), quote!(call.inputs.#accessor(#input))),
        };
        match arg.ty {
            Ty::Optional(_) => (quote!(Option<#view>), value),
            Ty::List(_) => (quote!(&[#view]), value),
            _ => (view, value),
        }
    }

    /// The method that spells out the kernel's signature, and calls it.
    pub(super) fn launch(self) -> TokenStream {
        let Body::Kernel(path) = &self.op.body else { return quote!() };
        let outputs: Vec<_> = self
            .signature
            .outputs
            .iter()
            .map(|output| (output, names::local(&output.name), self.kernel_output(output)))
            .collect();
        let as_param = |(_, name, (ty, _)): &(&Output, proc_macro2::Ident, (TokenStream, TokenStream))| {
            (ty.clone(), quote!(#name))
        };
        let mut inputs = 0..;
        let args = self.signature.args.iter().filter_map(|arg| {
            if !arg.is_input() {
                let ty = self.library.borrowed_type(&arg.ty, Some(kernel_enum(arg, path)));
                return Some((ty, self.attr_for_rust(arg, path)));
            }
            let input = inputs.next()?;
            let taken_over = outputs.iter().find(|(output, ..)| output.inplace == Some(input));
            (!arg.shape_only).then(|| taken_over.map_or_else(|| self.kernel_input(input, arg), as_param))
        });
        let (types, values): (Vec<_>, Vec<_>) =
            args.chain(outputs.iter().filter(|(output, ..)| output.inplace.is_none()).map(as_param)).unzip();
        let lets = outputs.iter().map(|(_, name, (_, value))| quote!(let #name = #value;));
        let generics = is_generic(self.signature).then(|| quote!(<T: rt::Element>));
        quote! {
            fn launch #generics(&self, mut call: rt::KernelCall, kernel: fn(&rt::Cpu, #(#types),*) -> rt::Result<()>) -> rt::Result<()> {
                #(#lets)*
                kernel(call.cpu, #(#values),*)
            }
        }
    }
}
