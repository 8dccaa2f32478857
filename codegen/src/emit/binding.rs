//! Binds a backend's kernels to ops, in code that rustc checks against each op's signature.

use opsmith_core::DTypeSet;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{
    allowances,
    expr::Function,
    file_from,
    kernel::is_generic,
    op::{accessor, bind_metas},
    types,
};
use crate::{
    model::{Binding, Kernels, Library},
    names,
    signature::{Arg, Output, Signature, Ty, TypeRule},
};

/// A kernel's parameter: its type, and the expression that gets it from `call` and `op`.
type Param = (TokenStream, TokenStream);

impl Kernels<'_> {
    /// The static `KERNELS`, as a file for `include!` at the root of the backend's crate.
    pub fn rust_module(&self) -> String {
        let kernels = self.bindings.iter().map(|binding| {
            Bound { library: self.library, signature: self.library.catalog.signature(binding.op), binding }.kernel()
        });
        let allowances = allowances();
        let relative = self.bindings.iter().any(|binding| !binding.kernel.is_absolute());
        let module = relative.then(|| {
            quote!(
                use crate::kernels;
            )
        });
        let item = quote! {
            /// The kernels that `kernels.yaml` binds, for a `KernelTable`.
            #allowances
            #[allow(unused_imports, reason = "the file may bind nothing yet")]
            pub static KERNELS: &[::opsmith::runtime::DeviceKernel] = {
                use ::opsmith::runtime as rt;
                #module
                &[#(#kernels),*]
            };
        };
        file_from("kernels.yaml", [item])
    }
}

#[derive(Clone, Copy)]
struct Bound<'a> {
    library: &'a Library,
    signature: &'a Signature,
    binding: &'a Binding,
}

impl Bound<'_> {
    fn module(self) -> TokenStream {
        self.library.ops_module(&self.library.catalog.interface(self.binding.op.import).namespace)
    }

    fn is_generic(self) -> bool {
        !self.binding.untyped && is_generic(self.signature)
    }

    /// How the kernel takes a tensor of `dtype`, where a typed one is a `name`.
    fn wrapper(self, name: TokenStream, dtype: &TypeRule) -> Wrapper {
        match types::generic_element(dtype).filter(|_| !self.binding.untyped) {
            Some(element) => Wrapper { ty: quote!(#name<#element>), new: Some(quote!(#name::new)) },
            None => Wrapper { ty: quote!(&rt::DeviceTensor), new: None },
        }
    }

    fn op_type(self) -> TokenStream {
        let (module, name) = (self.module(), names::type_ident(&self.signature.name));
        quote!(#module::#name)
    }

    /// `body`, after a `let` for the op's struct if it uses that.
    fn with_op(self, body: TokenStream) -> TokenStream {
        let ty = self.op_type();
        let op = (types::parameter("op", &body) == "op").then(|| quote!(let op = call.op_as::<#ty>()?;));
        quote!(#op #body)
    }

    fn kernel(self) -> TokenStream {
        let Self { signature, binding, .. } = self;
        let (module, def, dtypes) =
            (self.module(), names::def_ident(&signature.name), types::dtype_set(binding.dtypes));
        // As for a CPU kernel, the name cites the entry in every error at this seam.
        let (item, cited) =
            (binding.kernel.item(), format_ident!("{}_in_kernels_yaml", signature.name.trim_end_matches('_')));
        let call = if self.is_generic() {
            let arms = binding.dtypes.iter().map(|dtype| {
                let (element, dtype) = (types::element(dtype), types::dtype(dtype));
                quote!(#dtype => launch::<_, #element>(call, #cited),)
            });
            let rest = (binding.dtypes != DTypeSet::ALL).then(|| quote!(dtype => Err(rt::expr::no_kernel(dtype)),));
            quote!(match call.dtype { #(#arms)* #rest })
        } else {
            quote!(launch(call, #cited))
        };
        let (launch, condition) = (self.launch(), self.condition());
        quote!({
            use #item as #cited;
            #launch
            rt::DeviceKernel { op: &#module::#def, dtypes: #dtypes, condition: #condition, launch: |call| #call }
        })
    }

    fn condition(self) -> TokenStream {
        let Binding { contiguous, conditions, .. } = self.binding;
        if contiguous.is_empty() && conditions.is_empty() {
            return quote!(None);
        }
        let exprs = || conditions.iter().map(|condition| &condition.expr);
        let function = Function::on_metas(self.library, exprs()).with_op(quote!(op));
        let lets = bind_metas(self.signature, quote!(call.metas), |origin| function.uses(origin));
        let contiguous = contiguous.iter().copied().map(types::index).map(|input| quote!(call.is_contiguous(#input)));
        let tests = contiguous.chain(exprs().map(|expr| function.operand(expr)));
        let body = self.with_op(quote!(#lets let holds = #(#tests)&&*; Ok(holds)));
        let call = types::parameter("call", &body);
        quote!(Some(|#call| { #body }))
    }

    /// The function that spells out the kernel's signature, and calls it.
    fn launch(self) -> TokenStream {
        let op_type = self.op_type();
        let op = self.binding.takes_op.then(|| (quote!(&#op_type), quote!(op)));
        let mut inputs = 0..;
        let args = self.signature.args.iter().filter_map(|arg| match arg.is_input() {
            true => inputs.next().filter(|_| !arg.shape_only).map(|position| self.input(position, arg)),
            false => (!self.binding.takes_op).then(|| {
                (self.library.borrowed_type(&arg.ty, None), self.library.borrowed_attr(quote!(op), arg, None))
            }),
        });
        let outputs = self.signature.outputs.iter().enumerate().map(|(position, output)| self.output(position, output));
        let (types, values): (Vec<_>, Vec<_>) = op.into_iter().chain(args).chain(outputs).unzip();
        let element = self.is_generic().then(|| quote!(, T: rt::Element));
        let body = self.with_op(quote!(kernel(call.launch()?, #(#values),*)));
        quote! {
            fn launch<B: rt::Backend #element>(call: rt::DeviceCall, kernel: fn(rt::Launch<B>, #(#types),*) -> rt::Result<()>) -> rt::Result<()> {
                #body
            }
        }
    }

    fn output(self, position: usize, output: &Output) -> Param {
        let (position, wrapper) = (types::index(position), self.wrapper(quote!(rt::DeviceOut), &output.dtype));
        if output.list {
            wrapper.list(quote!(call.outputs.iter()))
        } else if self.signature.backward_kernel && self.signature.outputs.len() > 1 {
            wrapper.optional(quote!(call.optional_output(#position)))
        } else {
            wrapper.one(quote!(&call.outputs[#position]))
        }
    }

    fn input(self, position: usize, arg: &Arg) -> Param {
        let (accessor, position) = (accessor(&arg.ty), types::index(position));
        let (tensors, wrapper) =
            (quote!(call.inputs.#accessor(#position)), self.wrapper(quote!(rt::DeviceView), &arg.dtype));
        match arg.ty {
            Ty::Optional(_) => wrapper.optional(tensors),
            Ty::List(_) => wrapper.list(quote!(#tensors.iter().copied())),
            _ => wrapper.one(tensors),
        }
    }
}

/// How a kernel takes a tensor: in a type that names its elements, where the dispatch dtype decides them.
struct Wrapper {
    ty: TokenStream,
    new: Option<TokenStream>,
}

impl Wrapper {
    fn one(self, tensor: TokenStream) -> Param {
        (self.ty, self.new.map_or(tensor.clone(), |new| quote!(#new(#tensor))))
    }

    fn optional(self, option: TokenStream) -> Param {
        let (ty, new) = (self.ty, self.new.into_iter());
        (quote!(Option<#ty>), quote!(#option #(.map(#new))*))
    }

    fn list(self, iterator: TokenStream) -> Param {
        let (ty, new) = (self.ty, self.new.into_iter());
        (quote!(&[#ty]), quote!(&Vec::from_iter(#iterator #(.map(#new))*)))
    }
}
