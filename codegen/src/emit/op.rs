//! An op's implementation of the runtime's `Op`: attributes, checks, shapes and composites.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{Entry, expr::Function, types};
use crate::{
    expr::{Kind, Origin},
    model::{Body, ShapeRule, Shapes, Written},
    names,
    signature::{Output, Signature, Ty, TypeRule},
};

/// The method that gets an input of this type from a call.
pub(super) fn accessor(ty: &Ty) -> TokenStream {
    match ty {
        Ty::Optional(_) => quote!(optional),
        Ty::List(_) => quote!(list),
        _ => quote!(one),
    }
}

/// `let`s for the descriptions of the inputs that are used, taken from `metas`.
pub(super) fn bind_metas(signature: &Signature, metas: TokenStream, is_used: impl Fn(Origin) -> bool) -> TokenStream {
    let used = signature.inputs().enumerate().filter(|&(input, _)| is_used(Origin::Input(input)));
    used.flat_map(|(input, arg)| {
        let (name, accessor, input) = (names::local(&arg.name), accessor(&arg.ty), types::index(input));
        quote!(let #name = #metas.#accessor(#input);)
    })
    .collect()
}

impl Entry<'_> {
    pub(super) fn op_impl(self) -> TokenStream {
        let (name, def) = (self.struct_name(), names::def_ident(&self.signature.name));
        let bodies =
            [("composite", &self.op.composite), ("sparse", &self.op.sparse), ("inference", &self.op.inference)];
        let bodies = bodies.into_iter().filter_map(|(method, body)| Some(self.body(method, body.as_ref()?)));
        let methods = [self.attrs(), self.checks(), self.infer_meta(), self.cpu_binding()]
            .into_iter()
            .chain(bodies)
            .chain([self.gradient()]);
        quote! {
            impl rt::Op for #name {
                fn def(&self) -> &'static rt::OpDef { &#def }
                fn boxed(&self) -> Box<dyn rt::Op> { Box::new(self.clone()) }
                #(#methods)*
            }
        }
    }

    fn attrs(self) -> TokenStream {
        let fields = |keep: fn(&crate::signature::Arg) -> bool| {
            self.signature.attrs().filter(|attr| keep(attr)).map(|attr| names::ident(&attr.name)).collect::<Vec<_>>()
        };
        let (all, late, mut methods) = (fields(|_| true), fields(|attr| attr.is_late()), TokenStream::new());
        if !all.is_empty() {
            methods
                .extend(quote!(fn attrs(&self) -> Vec<rt::Arg> { Vec::from([#(rt::AttrType::to_arg(&self.#all)),*]) }));
        }
        if !late.is_empty() {
            methods.extend(quote!(fn has_tensor_attrs(&self) -> bool { #(self.#late.is_tensor())||* }));
        }
        if let Some(attr) = self.signature.dtype_attr().map(|attr| names::ident(&attr.name)) {
            methods.extend(quote!(fn dtype_attr(&self) -> Option<rt::DType> { Some(self.#attr) }));
        }
        if matches!(self.op.body, Body::Functor(_) | Body::Convert) && self.signature.outputs[0].dtype != TypeRule::Data
        {
            let body = types::output_dtype(&self.signature.outputs[0].dtype);
            let dtype = types::parameter("dtype", &body);
            methods.extend(quote!(fn output_dtype(&self, #dtype: rt::DType) -> rt::DType { #body }));
        }
        methods
    }

    fn checks(self) -> TokenStream {
        let method = |name: TokenStream, result: TokenStream, function: &Function, body: TokenStream| {
            let lets = bind_metas(self.signature, quote!(inputs), |origin| function.uses(origin));
            let inputs = types::parameter("inputs", &lets);
            quote!(fn #name(&self, #inputs: rt::Args<&rt::Meta>) -> rt::Result<#result> { #lets #body })
        };
        let check = (!self.op.checks.is_empty()).then(|| {
            let function = Function::on_metas(self.library, self.op.checks.iter().map(|check| &check.expr));
            let checks = self.op.checks.iter().map(|check| function.closure(quote!(), &check.expr));
            method(quote!(check), quote!(()), &function, quote!(#(rt::expr::check(#checks)?;)* Ok(())))
        });
        let identity = self.op.identity.as_ref().map(|condition| {
            let function = Function::on_metas(self.library, [condition]);
            let condition = function.closure(quote!(), condition);
            method(quote!(is_identity), quote!(bool), &function, quote!(rt::expr::decided_or(false, #condition)))
        });
        quote!(#check #identity)
    }

    /// A closure that runs one shape rule, and the import that it needs.
    fn shape_rule(self, function: &Function, rule: &ShapeRule, name: &str) -> (TokenStream, TokenStream) {
        match rule {
            ShapeRule::Expr(expr) => (quote!(), function.closure(quote!(), expr)),
            ShapeRule::HandWritten(path) => {
                let (item, cited) =
                    (path.item(), format_ident!("{}_{name}_in_ops_yaml", self.signature.name.trim_end_matches('_')));
                // The enum of a choice is the kernel's, so that the two share it.
                let path = self.op.body.path().unwrap_or(path);
                let args = self.signature.args.iter().map(|arg| {
                    let name = names::local(&arg.name);
                    if arg.is_input() { quote!(#name) } else { self.attr_for_rust(arg, path) }
                });
                (quote!(use #item as #cited;), quote!(|| #cited(#(#args),*)))
            }
        }
    }

    fn infer_meta(self) -> TokenStream {
        let Self { signature, op, .. } = self;
        let exprs = op
            .shape_rules()
            .iter()
            .filter_map(|rule| if let ShapeRule::Expr(expr) = rule { Some(&**expr) } else { None });
        let function = Function::on_metas(self.library, exprs.chain(&op.output_count));
        let hand_written = op.shape_rules().iter().any(|rule| matches!(rule, ShapeRule::HandWritten(_)));
        let lets = bind_metas(self.signature, quote!(inputs), |origin| hand_written || function.uses(origin));
        let meta = |output: &Output, shape: TokenStream| {
            let dtype = types::output_dtype(&output.dtype);
            if output.sparse {
                quote!(rt::Meta { kind: rt::Kind::SelectedRows, ..rt::Meta::new(#dtype, #shape) })
            } else {
                quote!(rt::Meta::new(#dtype, #shape))
            }
        };
        let body = match (&op.shapes, &op.body) {
            (Shapes::Implied, Body::Functor(_) | Body::Convert) => {
                quote!(rt::infer_elementwise(self.output_dtype(dtype), inputs, outputs))
            }
            (Shapes::Implied, _) if op.composite.is_some() => {
                let dtypes = signature.outputs.iter().map(|output| types::output_dtype(&output.dtype));
                quote!(rt::infer_composite(self, &[#(#dtypes),*], inputs, outputs))
            }
            (Shapes::Implied, _) => {
                let metas = signature.outputs.iter().map(|output| meta(output, quote!(rt::Shape::unknown())));
                quote!(#(outputs.push(#metas);)* Ok(()))
            }
            _ if signature.outputs[0].list => {
                let ((import, rule), meta) = (
                    self.shape_rule(&function, &op.shape_rules()[0], "shapes"),
                    meta(&signature.outputs[0], quote!(shape)),
                );
                let count = op
                    .output_count
                    .as_ref()
                    .map_or(quote!(rt::expr::unknown_count), |count| function.closure(quote!(), count));
                quote!(#import #lets outputs.extend(rt::expr::list_rule(#rule, #count)?.into_iter().map(|shape| #meta)); Ok(()))
            }
            (Shapes::Common(rule), _) => {
                let ((import, rule), last) = (self.shape_rule(&function, rule, "shape"), signature.outputs.len() - 1);
                let metas = signature
                    .outputs
                    .iter()
                    .enumerate()
                    .map(|(n, output)| meta(output, if n == last { quote!(shape) } else { quote!(shape.clone()) }));
                quote!(#import #lets let shape = rt::expr::shape_rule(#rule)?; #(outputs.push(#metas);)* Ok(()))
            }
            (Shapes::Each(rules), _) => {
                let (imports, metas): (Vec<_>, Vec<_>) = (signature.outputs.iter().zip(rules))
                    .map(|(output, rule)| {
                        let (import, rule) = self.shape_rule(&function, rule, output.name.trim_end_matches('_'));
                        (import, meta(output, quote!(rt::expr::shape_rule(#rule)?)))
                    })
                    .unzip();
                quote!(#(#imports)* #lets #(outputs.push(#metas);)* Ok(()))
            }
        };
        let (dtype, inputs) = (types::parameter("dtype", &body), types::parameter("inputs", &body));
        quote!(fn infer_meta(&self, #dtype: rt::DType, #inputs: rt::Args<&rt::Meta>, outputs: &mut rt::Metas) -> rt::Result<()> { #body })
    }

    /// A method that computes the op with other ops.
    fn body(self, method: &str, body: &Written) -> TokenStream {
        let function = Function::on_tensors(self.library, [&body.expr], []);
        let used = self.signature.inputs().enumerate().filter(|&(input, _)| function.uses(Origin::Input(input)));
        let bindings: Vec<_> = used
            .map(|(input, arg)| {
                let (name, accessor, input) = (names::local(&arg.name), accessor(&arg.ty), types::index(input));
                let check = (arg.ty == Ty::Tensor).then(|| quote!(?));
                quote!(let #name = inputs.#accessor::<Tensor>(#input) #check;)
            })
            .collect();
        let (lets, result) = function.split_lets(&body.expr);
        let outputs = match (&result.kind, &result.ty) {
            (Kind::Tuple(items), _) => {
                let items = items.iter().map(|item| function.value(item));
                quote!([#(#items),*])
            }
            (_, ty) => {
                let value = function.value(result);
                match ty {
                    Ty::Tuple(items) => {
                        let count = types::index(items.len());
                        quote!(<[Tensor; #count]>::from(#value))
                    }
                    Ty::List(_) => value,
                    _ => quote!([#value]),
                }
            }
        };
        let (method, inputs) =
            (format_ident!("{method}"), if bindings.is_empty() { quote!(_inputs) } else { quote!(mut inputs) });
        quote! {
            fn #method(&self, #inputs: rt::Taken) -> rt::Result<rt::Outputs> {
                #(#bindings)*
                #lets
                Ok(rt::expr::outputs(#outputs))
            }
        }
    }
}
