//! Each op's samples as data, and the test that runs them.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Entry, types};
use crate::{
    model::{Body, Library, Sample, SampleTensor},
    names,
    signature::Literal,
};

fn scalar(literal: &Literal) -> TokenStream {
    let (variant, value) = match literal {
        Literal::Bool(value) => (quote!(Bool), quote!(#value)),
        Literal::Float(value) => (quote!(Float), types::float(*value)),
        Literal::Int(value) => (quote!(Int), types::int(*value)),
        _ => unreachable!("only numbers are passed"),
    };
    quote!(rt::Scalar::#variant(#value))
}

fn attr(literal: &Literal) -> TokenStream {
    match literal {
        Literal::None => quote!(Literal::Default),
        Literal::Str(text) => quote!(Literal::Str(#text)),
        Literal::List(items) => {
            let items = items.iter().map(attr);
            quote!(Literal::List(&[#(#items),*]))
        }
        number => {
            let number = scalar(number);
            quote!(Literal::Scalar(#number))
        }
    }
}

fn fill(tensor: &SampleTensor) -> TokenStream {
    let (SampleTensor::Seeded { shape, .. } | SampleTensor::Given { shape, .. }) = tensor;
    let extents = shape.iter().copied().map(types::index);
    let shape = quote!(&[#(#extents),*]);
    match tensor {
        SampleTensor::Seeded { range: None, .. } => quote!(Fill::Seeded(#shape)),
        SampleTensor::Seeded { range: Some((low, high)), .. } => {
            let (low, high) = (types::float(*low), types::float(*high));
            quote!(Fill::Between(#shape, #low, #high))
        }
        SampleTensor::Given { values, .. } => {
            let values = values.iter().map(scalar);
            quote!(Fill::Given(#shape, &[#(#values),*]))
        }
    }
}

fn sample(sample: &Sample) -> TokenStream {
    let inputs = sample.inputs.iter().map(|tensors| {
        let tensors = tensors.iter().map(fill);
        quote!(&[#(#tensors),*])
    });
    let expected = sample.expected.iter().map(|(output, tensor)| {
        let (output, tensor) = (types::index(*output), fill(tensor));
        quote!((#output, #tensor))
    });
    let attrs = sample.attrs.iter().map(attr);
    quote!(Sample { inputs: &[#(#inputs),*], attrs: &[#(#attrs),*], expected: &[#(#expected),*] })
}

impl Library {
    /// A backward kernel is tested with its op, and an unimplemented op has nothing to run.
    fn tested(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.each().filter(|entry| !entry.signature.backward_kernel && !matches!(entry.op.body, Body::Unimplemented))
    }

    pub(super) fn samples(&self) -> Vec<TokenStream> {
        let statics = self.tested().map(|Entry { signature, op, .. }| {
            let (name, def, doc) = (
                names::samples_ident(&signature.name),
                names::def_ident(&signature.name),
                format!(" The samples of `{}`.", signature.name),
            );
            let samples = op.samples.iter().map(sample);
            quote! {
                #[doc = #doc]
                pub static #name: Samples = Samples { op: &ops::#def, samples: &[#(#samples),*] };
            }
        });
        let names = self.tested().map(|entry| names::samples_ident(&entry.signature.name));
        let ops = self.tested().next().map(|_| {
            quote!(
                use super::scope::ops;
            )
        });
        let head = quote! {
            #ops
            use super::scope::rt;
            use rt::sample::*;
        };
        // No op's name starts with an underscore, and one may be called `all`.
        let all = quote! {
            /// Every op's samples.
            pub fn all() -> &'static [&'static Samples] {
                static _ALL: &[&Samples] = &[#(&#names),*];
                _ALL
            }
        };
        [head, all].into_iter().chain(statics).collect()
    }

    /// A test for each op, where `module` is the path of the samples.
    pub(super) fn tests(&self, module: TokenStream) -> Vec<TokenStream> {
        let test = |entry: Entry| {
            let (name, samples) = (names::ident(&entry.signature.name), names::samples_ident(&entry.signature.name));
            quote! {
                #[test]
                fn #name() {
                    opsmith::testing::assert_op(&#module::#samples);
                }
            }
        };
        self.tested().map(test).collect()
    }
}
