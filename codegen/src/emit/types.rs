//! How Rust spells the spec's types, dtypes and numbers.

use opsmith_core::{DType, DTypeSet};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use crate::{
    model::{Library, RustPath},
    signature::{Choices, Ty, TypeRule},
};

impl Ty {
    pub(super) fn is_copy(&self) -> bool {
        match self {
            Self::Bool | Self::Int | Self::Float | Self::Scalar | Self::DType | Self::Enum(_) | Self::Extent => true,
            Self::Optional(inner) => inner.is_copy(),
            Self::Tuple(items) => items.iter().all(Self::is_copy),
            _ => false,
        }
    }
}

impl Library {
    /// The module that has the ops of the library with this namespace.
    pub(super) fn ops_module(&self, namespace: &str) -> TokenStream {
        match self.catalog.imports.iter().find(|import| import.interface.namespace == namespace) {
            Some(import) => {
                let name = format_ident!("{}", import.crate_name);
                quote!(::#name::ops)
            }
            None => quote!(ops),
        }
    }

    pub(super) fn enum_path(&self, choices: &Choices) -> TokenStream {
        let (module, name) = (self.ops_module(&choices.namespace), format_ident!("{}", choices.rust_name));
        quote!(#module::#name)
    }

    /// The type of a field or a variable.
    pub(super) fn rust_type(&self, ty: &Ty) -> TokenStream {
        let wrap = |wrapper: TokenStream, inner: &Ty| {
            let inner = self.rust_type(inner);
            quote!(#wrapper<#inner>)
        };
        match ty {
            Ty::Bool => quote!(bool),
            Ty::Int => quote!(i64),
            Ty::Float => quote!(f64),
            Ty::Scalar => quote!(rt::Scalar),
            Ty::DType => quote!(rt::DType),
            Ty::Str => quote!(String),
            Ty::Enum(choices) => self.enum_path(choices),
            Ty::Tensor => quote!(Tensor),
            Ty::List(item) if **item == Ty::Int => quote!(rt::Ints),
            Ty::List(item) if item.holds_tensors() => quote!(Vec<_>),
            Ty::List(item) => wrap(quote!(Vec), item),
            Ty::Optional(inner) => wrap(quote!(Option), inner),
            Ty::Late(inner) => wrap(quote!(rt::Attr), inner),
            Ty::Tuple(items) => {
                let items = items.iter().map(|item| self.rust_type(item));
                quote!((#(#items),*))
            }
            Ty::Shape => quote!(rt::Shape),
            Ty::Extent => quote!(rt::Dim),
            Ty::Unit => quote!(()),
        }
    }
}

impl RustPath {
    pub(super) fn is_absolute(&self) -> bool {
        self.0.starts_with("::") || self.0.starts_with("crate::")
    }

    fn resolve(&self, path: &str) -> TokenStream {
        let full = if self.is_absolute() { path.to_owned() } else { format!("kernels::{path}") };
        full.trim_end_matches(':').parse().expect("the path was parsed when it was read")
    }

    pub(super) fn item(&self) -> TokenStream {
        self.resolve(&self.0)
    }

    /// The module that the item is in.
    pub(super) fn module(&self) -> TokenStream {
        self.resolve(self.0.rsplit_once("::").map_or("", |(module, _)| module))
    }
}

pub(super) fn index(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

pub(super) fn int(value: i64) -> TokenStream {
    // With nothing else to go by, Rust takes an integer to be an `i32`.
    let literal =
        if i32::try_from(value).is_ok() { Literal::i64_unsuffixed(value) } else { Literal::i64_suffixed(value) };
    quote!(#literal)
}

pub(super) fn float(value: f64) -> TokenStream {
    match value {
        f64::INFINITY => quote!(f64::INFINITY),
        f64::NEG_INFINITY => quote!(f64::NEG_INFINITY),
        _ if value.is_nan() => quote!(f64::NAN),
        _ => format!("{value:?}").parse().expect("a finite float prints as a literal"),
    }
}

pub(super) fn dtype(dtype: DType) -> TokenStream {
    let name = dtype.name().replace("uint", "UInt").replace("bfloat", "BFloat");
    let variant = format_ident!("{}{}", name[..1].to_uppercase(), &name[1..]);
    quote!(rt::DType::#variant)
}

pub(super) fn dtype_set(set: DTypeSet) -> TokenStream {
    let classes = [
        (DTypeSet::ALL, "ALL"),
        (DTypeSet::INT, "INT"),
        (DTypeSet::FLOAT, "FLOAT"),
        (DTypeSet::COMPLEX, "COMPLEX"),
        (DTypeSet::INDEX, "INDEX"),
    ];
    let (mut parts, mut covered) = (Vec::new(), DTypeSet::default());
    for (class, name) in classes {
        if set.union(class) == set && covered.union(class) != covered {
            let name = format_ident!("{name}");
            parts.push(quote!(rt::DTypeSet::#name));
            covered = covered.union(class);
        }
    }
    let rest: Vec<_> = set.iter().filter(|&member| !covered.contains(member)).map(dtype).collect();
    if !rest.is_empty() || parts.is_empty() {
        parts.push(quote!(rt::DTypeSet::of(&[#(#rest),*])));
    }
    parts.into_iter().reduce(|all, part| quote!(#all.union(#part))).unwrap_or_default()
}

pub(super) fn element(dtype: DType) -> TokenStream {
    match dtype {
        DType::Bool => quote!(bool),
        DType::UInt8 => quote!(u8),
        DType::Int8 => quote!(i8),
        DType::Int16 => quote!(i16),
        DType::Int32 => quote!(i32),
        DType::Int64 => quote!(i64),
        DType::Float16 => quote!(rt::f16),
        DType::BFloat16 => quote!(rt::bf16),
        DType::Float32 => quote!(f32),
        DType::Float64 => quote!(f64),
        DType::Complex64 => quote!(rt::C64),
        DType::Complex128 => quote!(rt::C128),
    }
}

/// The element type under `rule`, in terms of `T`, if the dispatch dtype decides it.
pub(super) fn generic_element(rule: &TypeRule) -> Option<TokenStream> {
    Some(match rule {
        TypeRule::Data => quote!(T),
        TypeRule::Wide => quote!(T::Wide),
        TypeRule::Real => quote!(T::Real),
        TypeRule::Complex => quote!(T::Complex),
        TypeRule::Sum => quote!(T::Sum),
        TypeRule::Exactly(dtype) => element(*dtype),
        TypeRule::Index | TypeRule::Any | TypeRule::Attr(_) => return None,
    })
}

/// An output's dtype, in terms of the variable `dtype`.
pub(super) fn output_dtype(rule: &TypeRule) -> TokenStream {
    match rule {
        TypeRule::Wide => quote!(dtype.wide()),
        TypeRule::Real => quote!(dtype.real()),
        TypeRule::Complex => quote!(dtype.complex()),
        TypeRule::Sum => quote!(dtype.sum()),
        TypeRule::Exactly(exactly) => dtype(*exactly),
        TypeRule::Attr(name) => {
            let name = crate::names::ident(name);
            quote!(self.#name)
        }
        TypeRule::Data | TypeRule::Index | TypeRule::Any => quote!(dtype),
    }
}

/// The name of a parameter, with an underscore if `body` does not use it.
pub(super) fn parameter(name: &str, body: &TokenStream) -> proc_macro2::Ident {
    fn mentions(tokens: TokenStream, name: &str) -> bool {
        // A field, a method or the end of a path may have the same name.
        let mut qualified = false;
        tokens.into_iter().any(|token| {
            let after_qualifier = std::mem::replace(
                &mut qualified,
                matches!(&token, proc_macro2::TokenTree::Punct(p) if ".:".contains(p.as_char())),
            );
            match token {
                proc_macro2::TokenTree::Ident(ident) => ident == name && !after_qualifier,
                proc_macro2::TokenTree::Group(group) => mentions(group.stream(), name),
                _ => false,
            }
        })
    }
    if mentions(body.clone(), name) { format_ident!("{name}") } else { format_ident!("_{name}") }
}
