//! An op's gradient rule, and the call of its backward kernel.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Entry, expr::Function, op::accessor, types};
use crate::{
    expr::{Checker, Expr, Kind, Origin, Place, Variable},
    model::{BackwardKernel, Rule},
    names,
    signature::Ty,
};

/// A `let` that takes a tensor of the forward call from the rule's context.
fn bind(variable: &Variable) -> TokenStream {
    let (name, accessor, is_list) =
        (names::local(&variable.name), accessor(&variable.ty), matches!(variable.ty, Ty::List(_)));
    let (method, position) = match variable.origin {
        Origin::Output(_) if is_list => (quote!(outputs), None),
        Origin::Grad(_) if is_list => (quote!(output_grads), None),
        Origin::Output(output) => (quote!(output), Some(types::index(output))),
        Origin::Grad(output) => (quote!(output_grad), Some(types::index(output))),
        Origin::Input(input) => (accessor, Some(types::index(input))),
        _ => return quote!(),
    };
    quote!(let #name = cx.#method::<Tensor>(#position)?;)
}

impl Entry<'_> {
    /// The tensors that a rule can name.
    fn rule_tensors(self) -> Vec<Variable> {
        Checker::new(&self.library.catalog, self.signature, Place::Rule)
            .variables()
            .iter()
            .filter(|variable| variable.ty.holds_tensors())
            .cloned()
            .collect()
    }

    pub(super) fn gradient(self) -> TokenStream {
        let Some(rule) = self.op.rule() else { return quote!() };
        let (backward, kernel) = (self.backward(rule), rule.kernel.as_ref().map(|kernel| self.backward_kernel(kernel)));
        quote!(#backward #kernel)
    }

    fn backward(self, rule: &Rule) -> TokenStream {
        let gradients = || rule.gradients.iter().filter(|(_, gradient)| !matches!(gradient.expr.kind, Kind::Nothing));
        let function = Function::on_tensors(
            self.library,
            gradients().map(|(_, gradient)| &gradient.expr),
            rule.lets.iter().map(|(_, value)| &value.expr),
        );
        let bindings =
            self.rule_tensors().into_iter().filter(|tensor| function.uses(tensor.origin)).map(|tensor| bind(&tensor));
        let lets = rule.lets.iter().map(|(variable, value)| {
            let (name, value) = (function.pattern(variable), function.closure(quote!(), &value.expr));
            quote!(let #name = rt::Shared::new(#value);)
        });
        let gradients = gradients().map(|(input, gradient)| {
            let (input, statements) = (types::index(*input), function.statements(&gradient.expr));
            quote!(if cx.wants(#input) { #statements })
        });
        let body = quote!(#(#bindings)* #(#lets)* #(#gradients)* Ok(()));
        let cx = types::parameter("cx", &body);
        quote!(fn backward(&self, #cx: &mut rt::Backward) -> rt::Result<()> { #body })
    }

    fn backward_kernel(self, kernel: &BackwardKernel) -> TokenStream {
        let (tensors, callee) = (self.rule_tensors(), &self.library.catalog.own.ops[kernel.op]);
        let target = |input: usize| tensors.iter().find(|tensor| tensor.origin == Origin::Input(input));
        let is_needed = |tensor: &&Variable| {
            kernel.reads.iter().any(|read| read.origin == tensor.origin)
                || kernel.targets.iter().any(|&input| tensor.origin == Origin::Input(input))
        };
        let bindings = tensors.iter().filter(is_needed).map(bind);
        let function = Function::on_tensors(self.library, [], []);
        let argument = |variable: &Variable| function.argument(&Expr::variable(variable, self.op.span));
        let likes = kernel.targets.iter().filter_map(|&input| {
            let (tensor, name, input) = (target(input)?, names::local(&target(input)?.name), types::index(input));
            Some(if tensor.ty == Ty::Tensor {
                quote!(cx.wants(#input).then_some(&#name))
            } else {
                quote!(#name.as_ref().filter(|_| cx.wants(#input)))
            })
        });
        let attrs = self
            .signature
            .attrs()
            .map(|attr| argument(&Variable { name: attr.name.clone(), origin: Origin::Attr, ty: attr.ty.clone() }));
        let args = kernel.reads.iter().map(argument).chain(likes).chain(attrs);
        let gradients: Vec<_> = callee.outputs.iter().map(|output| names::local(&output.name)).collect();
        let pattern = if gradients.len() == 1 { quote!(#(#gradients)*) } else { quote!((#(#gradients),*)) };
        let (callee, targets) = (names::ident(&callee.name), kernel.targets.iter().map(|&input| types::index(input)));
        quote! {
            fn backward_kernel(&self, cx: &mut rt::Backward) -> rt::Result<()> {
                #(#bindings)*
                let #pattern = ops::#callee(#(#args),*)?;
                #(cx.set(#targets, #gradients);)*
                Ok(())
            }
        }
    }
}
