//! `Tensor` itself: a thin wrapper of the runtime's value, emitted because methods and operators must be in its crate.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::Entry;
use crate::{
    model::{Body, Library},
    names,
};

/// Publishes the path of the crate's interface to the build scripts of its dependents.
pub(super) fn build_script() -> TokenStream {
    quote! {
        //! Tells the build scripts of dependent crates where the interface of these ops is.

        fn main() {
            println!("cargo::rerun-if-changed=build.rs");
            println!("cargo::metadata=interface={}/interface.json", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
        }
    }
}

fn operator(entry: Entry) -> Option<TokenStream> {
    let (name, method) = match (entry.signature.operator.as_deref()?, entry.signature.args.len()) {
        ("-", 1) => ("Neg", "neg"),
        ("!", _) => ("Not", "not"),
        ("+", _) => ("Add", "add"),
        ("-", _) => ("Sub", "sub"),
        ("*", _) => ("Mul", "mul"),
        ("/", _) => ("Div", "div"),
        ("%", _) => ("Rem", "rem"),
        ("&", _) => ("BitAnd", "bitand"),
        ("|", _) => ("BitOr", "bitor"),
        ("^", _) => ("BitXor", "bitxor"),
        // Rust's comparisons must give a `bool`.
        _ => return None,
    };
    let (name, method, op) = (format_ident!("{name}"), format_ident!("{method}"), names::ident(&entry.signature.name));
    let body = |params: TokenStream, args: TokenStream| quote!({ type Output = rt::Result<Tensor>; #[inline] fn #method(self #params) -> Self::Output { ops::#op(self #args) } });
    let tensors = [quote!(Tensor), quote!(&'a Tensor)];
    if entry.signature.args.len() == 1 {
        let body = body(quote!(), quote!());
        return Some(quote!(impl std::ops::#name for Tensor #body impl std::ops::#name for &Tensor #body));
    }
    let any_right = body(quote!(, right: R), quote!(, right));
    // One type each for floats and ints, so that a literal on the left needs no suffix.
    let tensor_right = [quote!(rt::Result<Tensor>), quote!(f64), quote!(i64)].into_iter().flat_map(|left| {
        [quote!(Tensor), quote!(&Tensor)].map(|right| {
            let body = body(quote!(, right: #right), quote!(, right));
            quote!(impl std::ops::#name<#right> for #left #body)
        })
    });
    let tensor_right: Vec<_> = tensor_right.collect();
    Some(quote!(#(impl<'a, R: Into<rt::Operand<'a>>> std::ops::#name<R> for #tensors #any_right)* #(#tensor_right)*))
}

fn wrapper() -> [TokenStream; 3] {
    let declaration = quote! {
        /// A tensor: dense elements on some device, selected rows, or a value of a graph that is being traced.
        ///
        /// It is a value: cloning shares the elements, and no op changes a tensor that anything else holds. Its
        /// dtype, shape and elements are read through [`Value`](rt::Value), to which it dereferences.
        #[derive(Clone)]
        #[repr(transparent)]
        pub struct Tensor(rt::Value);
    };
    let methods = quote! {
        impl Tensor {
            /// Takes over `data`, which is in row-major order, without a copy.
            pub fn from_vec<T: rt::Element>(data: Vec<T>, shape: impl AsRef<[usize]>) -> rt::Result<Self> {
                Ok(Self(rt::Dense::from_vec(data, shape.as_ref())?.into()))
            }

            /// Copies `data`, which is in row-major order.
            pub fn from_slice<T: rt::Element>(data: &[T], shape: impl AsRef<[usize]>) -> rt::Result<Self> {
                Ok(Self(rt::Dense::from_slice(data, shape.as_ref())?.into()))
            }

            /// A 0-d tensor.
            pub fn scalar<T: rt::Element>(value: T) -> Self {
                Self(rt::Dense::scalar(value).into())
            }

            /// The same tensor, tracked, so that gradients can be taken in it. An int or bool tensor stays a constant.
            pub fn requires_grad(self) -> Self {
                if self.is_tracked() { self } else { Self(rt::tape::watch(&self.0)) }
            }

            /// The same elements, as a constant that no gradient flows through.
            pub fn detach(&self) -> Self {
                Self(rt::trace::detached(&self.0))
            }

            /// The same elements on `device`. Gradients flow back through the move.
            pub fn to(&self, device: &rt::Device) -> rt::Result<Self> {
                self.moved_to(device).map(Self)
            }
        }
    };
    let conversions = quote! {
        impl std::ops::Deref for Tensor {
            type Target = rt::Value;
            #[inline]
            fn deref(&self) -> &rt::Value { &self.0 }
        }
        impl From<rt::Value> for Tensor {
            #[inline]
            fn from(value: rt::Value) -> Self { Self(value) }
        }
        impl From<Tensor> for rt::Value {
            #[inline]
            fn from(tensor: Tensor) -> Self { tensor.0 }
        }
        impl From<Tensor> for rt::Operand<'_> {
            #[inline]
            fn from(tensor: Tensor) -> Self { Self::Owned(tensor.0) }
        }
        impl<'a> From<&'a Tensor> for rt::Operand<'a> {
            #[inline]
            fn from(tensor: &'a Tensor) -> Self { Self::Borrowed(&tensor.0) }
        }
        impl From<Tensor> for rt::Arg {
            fn from(tensor: Tensor) -> Self { Self::Tensor(tensor.0) }
        }
        impl From<&Tensor> for rt::Arg {
            fn from(tensor: &Tensor) -> Self { Self::Tensor(tensor.0.clone()) }
        }
        impl<T> From<Tensor> for rt::Attr<T> {
            fn from(tensor: Tensor) -> Self { Self::tensor(tensor.0) }
        }
        impl<T> From<&Tensor> for rt::Attr<T> {
            fn from(tensor: &Tensor) -> Self { Self::tensor(tensor.0.clone()) }
        }
        impl std::fmt::Display for Tensor {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { std::fmt::Display::fmt(&self.0, f) }
        }
        impl std::fmt::Debug for Tensor {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { std::fmt::Debug::fmt(&self.0, f) }
        }
    };
    [declaration, methods, conversions]
}

impl Library {
    pub(super) fn tensor(&self) -> Vec<TokenStream> {
        let is_cast = |entry: &Entry| matches!(entry.op.body, Body::Convert) && entry.signature.args.len() == 2;
        let cast = self.each().find(is_cast).map(|entry| names::ident(&entry.signature.name));
        let cast = cast.map_or(
            quote!(|_, dtype| Err(rt::expr::no_kernel(dtype))),
            |cast| quote!(|x, dtype| ops::#cast(x, dtype).map(Into::into)),
        );
        let support = quote! {
            /// What every op's descriptor gives dispatch.
            #[doc(hidden)]
            pub static SUPPORT: rt::Support = rt::Support { drivers: &kernels::DRIVERS, cast: #cast };
        };
        [quote!(
            use crate::scope::{kernels, ops, rt};
        )]
        .into_iter()
        .chain(wrapper())
        .chain([support])
        .chain(self.each().filter_map(operator))
        .collect()
    }
}
