//! Emits checked expressions as Rust.

use std::collections::BTreeMap;

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::{format_ident, quote};

use super::types;
use crate::{
    expr::{
        Expr, Kind, Origin, Variable,
        builtins::{Builtin, Call, Param},
    },
    model::{Library, OpId},
    names,
    signature::{Literal, Ty},
};

/// How many times each variable is used on the path that uses it most.
type Uses = BTreeMap<Origin, usize>;

fn add(mut uses: Uses, more: Uses, combine: fn(usize, usize) -> usize) -> Uses {
    for (origin, count) in more {
        let total = uses.entry(origin).or_default();
        *total = combine(*total, count);
    }
    uses
}

fn sum(all: impl IntoIterator<Item = Uses>) -> Uses {
    all.into_iter().fold(Uses::new(), |uses, more| add(uses, more, usize::saturating_add))
}

/// A closure may run many times, so it moves nothing.
fn in_closure(expr: &Expr) -> Uses {
    count_uses(expr).into_keys().map(|origin| (origin, usize::MAX)).collect()
}

fn count_uses(expr: &Expr) -> Uses {
    match &expr.kind {
        Kind::Variable(variable) => Uses::from([(variable.origin, 1)]),
        Kind::If { condition: test, then, otherwise } | Kind::IfSome { option: test, then, otherwise, .. } => {
            sum([count_uses(test), add(count_uses(then), count_uses(otherwise), usize::max)])
        }
        Kind::Each { list, body, .. } => sum([count_uses(list), in_closure(body)]),
        _ => sum(expr.children().into_iter().map(count_uses)),
    }
}

/// Keeps an expression whole as an operand; the formatter adds the parentheses that are needed.
fn whole(tokens: TokenStream) -> Group {
    Group::new(Delimiter::None, tokens)
}

/// What the end of a block gives.
#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Value,
    Result,
    Statement,
}

/// Emits the expressions of one Rust function.
pub(super) struct Function<'a> {
    library: &'a Library,
    /// Whether a tensor is a `&Meta`, as opposed to a `Tensor`.
    on_metas: bool,
    uses: Uses,
    /// The op's struct, which holds its attributes.
    op: TokenStream,
}

impl<'a> Function<'a> {
    pub fn on_metas<'e>(library: &'a Library, exprs: impl IntoIterator<Item = &'e Expr>) -> Self {
        Self { library, op: quote!(self), on_metas: true, uses: sum(exprs.into_iter().map(in_closure)) }
    }

    /// `lazy` are the expressions that stand in closures.
    pub fn on_tensors<'e>(
        library: &'a Library,
        exprs: impl IntoIterator<Item = &'e Expr>,
        lazy: impl IntoIterator<Item = &'e Expr>,
    ) -> Self {
        Self {
            library,
            op: quote!(self),
            on_metas: false,
            uses: sum(exprs.into_iter().map(count_uses).chain(lazy.into_iter().map(in_closure))),
        }
    }

    /// For a function that is no method of the op's struct.
    pub fn with_op(self, op: TokenStream) -> Self {
        Self { op, ..self }
    }

    pub fn uses(&self, origin: Origin) -> bool {
        self.uses.contains_key(&origin)
    }

    /// The name that declares `variable`.
    pub fn pattern(&self, variable: &Variable) -> Ident {
        if self.uses(variable.origin) {
            names::local(&variable.name)
        } else {
            format_ident!("_{}", variable.name.trim_start_matches('_'))
        }
    }

    /// The expression's value. It may use `?`.
    pub fn value(&self, expr: &Expr) -> TokenStream {
        match &expr.kind {
            Kind::Let { .. } => {
                let block = self.block(expr, Tail::Value);
                quote!({ #block })
            }
            Kind::If { .. } | Kind::IfSome { .. } => self.block(expr, Tail::Value),
            _ => self.fallible(expr).map_or_else(|| self.infallible(expr), |call| quote!(#call?)),
        }
    }

    /// The expression's value, beside an operator.
    pub fn operand(&self, expr: &Expr) -> TokenStream {
        TokenTree::from(whole(self.value(expr))).into()
    }

    /// A closure that gives the expression's value as a `Result`.
    pub fn closure(&self, params: TokenStream, expr: &Expr) -> TokenStream {
        let block = self.block(expr, Tail::Result);
        if let Kind::Let { .. } = expr.kind { quote!(|#params| { #block }) } else { quote!(|#params| #block) }
    }

    /// Statements that do what the expression does.
    pub fn statements(&self, expr: &Expr) -> TokenStream {
        self.block(expr, Tail::Statement)
    }

    /// The `let`s at the start of the expression, and the value that follows them.
    pub fn split_lets<'e>(&self, mut expr: &'e Expr) -> (TokenStream, &'e Expr) {
        let mut lets = TokenStream::new();
        while let Kind::Let { names, value, body } = &expr.kind {
            let (patterns, tokens) = (names.iter().map(|name| self.pattern(name)), self.value(value));
            // Rust would guess the type of a bare number.
            let ty = matches!(value.ty, Ty::Int | Ty::Float).then(|| self.library.rust_type(&value.ty)).into_iter();
            lets.extend(if names.len() == 1 {
                quote!(let #(#patterns)* #(: #ty)* = #tokens;)
            } else {
                quote!(let (#(#patterns),*) = #tokens;)
            });
            expr = body;
        }
        (lets, expr)
    }

    fn block(&self, expr: &Expr, tail: Tail) -> TokenStream {
        let (lets, expr) = self.split_lets(expr);
        let branches = |test: TokenStream, then: &Expr, otherwise: &Expr| {
            let (first, second) = (self.block(then, tail), self.block(otherwise, tail));
            match otherwise.kind {
                _ if second.is_empty() => quote!(if #test { #first }),
                Kind::If { .. } | Kind::IfSome { .. } => quote!(if #test { #first } else #second),
                _ => quote!(if #test { #first } else { #second }),
            }
        };
        let end = match (&expr.kind, tail) {
            (Kind::If { condition, then, otherwise }, _) => branches(self.value(condition), then, otherwise),
            (Kind::IfSome { name, option, then, otherwise }, _) if self.uses(name.origin) => {
                let (name, option) = (self.pattern(name), self.value(option));
                branches(quote!(let Some(#name) = #option), then, otherwise)
            }
            (Kind::IfSome { option, then, otherwise, .. }, _) => {
                let option = self.receiver(option);
                branches(quote!(#option.is_some()), then, otherwise)
            }
            (Kind::Nothing, Tail::Statement) => quote!(),
            (_, Tail::Statement) => {
                let value = self.value(expr);
                quote!(#value;)
            }
            (_, Tail::Result) => self.fallible(expr).unwrap_or_else(|| {
                let value = self.infallible(expr);
                quote!(Ok(#value))
            }),
            (_, Tail::Value) => self.value(expr),
        };
        quote!(#lets #end)
    }

    /// The variable's own place, where it has one.
    fn place(&self, expr: &Expr) -> Option<TokenStream> {
        match &expr.kind {
            Kind::Variable(Variable { origin: Origin::Shared(_), .. }) => None,
            Kind::Variable(Variable { origin: Origin::Attr, name, .. }) => {
                let (op, name) = (&self.op, names::ident(name));
                Some(quote!(#op.#name))
            }
            Kind::Variable(variable) => {
                let name = names::local(&variable.name);
                Some(quote!(#name))
            }
            _ => None,
        }
    }

    /// The expression as what a method is called on, with no copy.
    fn receiver(&self, expr: &Expr) -> Group {
        whole(self.place(expr).unwrap_or_else(|| self.value(expr)))
    }

    /// A reference to the expression's value.
    pub fn borrow(&self, expr: &Expr) -> TokenStream {
        let receiver = self.receiver(expr);
        match (&expr.kind, &expr.ty) {
            (_, Ty::Tensor) | (Kind::Variable(Variable { origin: Origin::Input(_), .. }), Ty::List(_))
                if self.on_metas =>
            {
                quote!(#receiver)
            }
            (Kind::Convert(late), _) if matches!(late.ty, Ty::Late(_)) => {
                let late = self.receiver(late);
                quote!(#late.known()?)
            }
            _ => quote!(&#receiver),
        }
    }

    /// Whether this is the only use of a variable, so that an op may take over its buffer.
    fn can_move(&self, expr: &Expr) -> bool {
        matches!(&expr.kind, Kind::Variable(variable) if variable.origin != Origin::Attr && self.uses.get(&variable.origin) == Some(&1))
    }

    /// The expression as a call that returns a `Result`, if it is one.
    fn fallible(&self, expr: &Expr) -> Option<TokenStream> {
        Some(match (&expr.kind, &expr.ty) {
            (Kind::Variable(Variable { origin: Origin::Shared(_), name, .. }), _) => {
                let name = names::local(name);
                quote!(#name.get())
            }
            (Kind::Op(id, args), _) => self.op(*id, args),
            (Kind::Builtin(builtin, args, first), _) if builtin.call == Call::Fallible => {
                self.builtin(builtin, args, first)
            }
            (Kind::Builtin(Builtin { params: [Param::List], .. }, args, _), _) if matches!(args[0].ty, Ty::Late(_)) => {
                let list = self.receiver(&args[0]);
                quote!(#list.count())
            }
            (Kind::Index(list, index), _) => {
                let (list, index) = (self.borrow(list), self.value(index));
                quote!(rt::expr::item(#list, #index))
            }
            (Kind::Each { function, list, item, body }, ty) => {
                let (list, item, collection) = (self.borrow(list), self.pattern(item), self.library.rust_type(ty));
                let body = self.closure(quote!(#item), body);
                if *function == "map" {
                    quote!(rt::expr::map::<_, _, #collection>(#list, #body))
                } else {
                    quote!(rt::expr::all_of(#list, #body))
                }
            }
            (Kind::Unary(_, operand), Ty::Int) => {
                let operand = self.value(operand);
                quote!(rt::expr::int(i64::checked_neg(#operand)))
            }
            (Kind::Binary(symbol, a, b), Ty::Int) => {
                let names = [("+", "add"), ("-", "sub"), ("*", "mul"), ("/", "div"), ("%", "rem")];
                let (_, name) = names.into_iter().find(|(known, _)| known == symbol)?;
                let (method, a, b) = (format_ident!("checked_{name}"), self.value(a), self.value(b));
                quote!(rt::expr::int(i64::#method(#a, #b)))
            }
            (Kind::Convert(inner), Ty::Extent) => {
                let rule = self.closure(quote!(), inner);
                quote!(rt::expr::extent(#rule))
            }
            (Kind::Convert(inner), Ty::Shape) => {
                let (name, extents) = (
                    inner.variables().first().map_or("shape", |variable| &variable.name).to_owned(),
                    self.borrow(inner),
                );
                quote!(rt::Shape::from_attr(#name, #extents))
            }
            (Kind::Require(condition, text), _) => {
                let mut inner = Vec::new();
                condition.visit(&mut |expr| match &expr.kind {
                    Kind::Let { names, .. } => inner.extend(names.iter().map(|name| name.origin)),
                    Kind::IfSome { name, .. } | Kind::Each { item: name, .. } => inner.push(name.origin),
                    _ => {}
                });
                let shown = condition.variables().into_iter().filter(|variable| !inner.contains(&variable.origin)).map(
                    |variable| {
                        let (name, place) = (&variable.name, self.receiver(&Expr::variable(variable, expr.span)));
                        quote!((#name, &#place))
                    },
                );
                let condition = self.value(condition);
                quote!(rt::expr::require(#condition, #text, &[#(#shown),*]))
            }
            (Kind::SetGradient(input, gradients), _) if gradients.ty != Ty::Tensor => {
                let (input, gradients) = (types::index(*input), self.value(gradients));
                quote!(cx.set_list(#input, #gradients))
            }
            _ => return None,
        })
    }

    fn infallible(&self, expr: &Expr) -> TokenStream {
        let values = |items: &[Expr]| items.iter().map(|item| self.value(item)).collect::<Vec<_>>();
        match (&expr.kind, &expr.ty) {
            (Kind::Literal(literal), ty) => self.literal(literal, ty),
            (Kind::DType(dtype), _) => types::dtype(*dtype),
            (Kind::Variable(variable), ty) => {
                let place = self.receiver(expr);
                match ty.present() {
                    Ty::List(_) if self.on_metas && matches!(variable.origin, Origin::Input(_)) => {
                        quote!(#place.to_vec())
                    }
                    Ty::Tensor if self.on_metas => quote!(#place),
                    _ if ty.is_copy() || self.can_move(expr) => quote!(#place),
                    _ => quote!(#place.clone()),
                }
            }
            (Kind::List(items), ty) => {
                let items = values(items);
                match ty {
                    Ty::Shape if items.is_empty() => quote!(rt::Shape::from([])),
                    Ty::Shape => quote!(rt::Shape::from_iter([#(#items),*])),
                    Ty::Late(_) => quote!(rt::Attr::<rt::Ints>::from(Vec::from([#(#items),*]))),
                    Ty::List(item) if **item == Ty::Int => quote!(rt::Ints::from([#(#items),*])),
                    Ty::List(item) if items.is_empty() => {
                        let item = self.library.rust_type(item);
                        quote!(Vec::<#item>::new())
                    }
                    _ => quote!(Vec::from([#(#items),*])),
                }
            }
            (Kind::Tuple(items), _) => {
                let items = values(items);
                quote!((#(#items),*))
            }
            (Kind::Field(tuple, n), _) => {
                let (tuple, n) = (whole(self.value(tuple)), types::index(*n));
                quote!(#tuple.#n)
            }
            (Kind::Unary(symbol, operand), _) => {
                let (symbol, operand): (TokenStream, _) =
                    (symbol.parse().unwrap_or_default(), whole(self.value(operand)));
                quote!(#symbol #operand)
            }
            (Kind::Binary(symbol, a, b), _) => {
                let (symbol, a, b): (TokenStream, _, _) =
                    (symbol.parse().unwrap_or_default(), self.receiver(a), self.receiver(b));
                quote!(#a #symbol #b)
            }
            (Kind::Convert(inner), to) => self.convert(inner, to),
            (Kind::Builtin(builtin, args, first), _) => self.builtin(builtin, args, first),
            (Kind::SetGradient(input, gradient), _) => {
                let (input, gradient) = (types::index(*input), self.value(gradient));
                quote!(cx.set(#input, #gradient))
            }
            (Kind::Nothing, _) => quote!(()),
            _ => self.value(expr),
        }
    }

    fn literal(&self, literal: &Literal, ty: &Ty) -> TokenStream {
        match (literal, ty) {
            (Literal::Bool(value), _) => quote!(#value),
            (Literal::Int(value), _) => types::int(*value),
            (Literal::Float(value), _) => types::float(*value),
            (Literal::Str(value), Ty::Enum(choices)) => {
                let (path, variant) = (self.library.enum_path(choices), names::type_ident(value));
                quote!(#path::#variant)
            }
            (Literal::Str(text), _) => quote!(String::from(#text)),
            (Literal::None | Literal::List(_), _) => quote!(None),
        }
    }

    fn convert(&self, from: &Expr, to: &Ty) -> TokenStream {
        let (receiver, value) = (self.receiver(from), self.value(from));
        match (&from.ty, to) {
            (Ty::Late(_), Ty::Late(_)) => quote!(#receiver.to_scalar()),
            (Ty::Late(_), _) if to.is_copy() => quote!(*#receiver.known()?),
            (Ty::Late(_), _) => quote!(#receiver.known()?.clone()),
            (Ty::List(_) | Ty::Scalar, Ty::Late(_)) => quote!(rt::Attr::Known(#value)),
            (from, Ty::Late(inner)) => {
                let inner = self.library.rust_type(inner);
                if *from == Ty::Tensor {
                    quote!(rt::Attr::<#inner>::tensor(rt::Value::from(#value)))
                } else {
                    quote!(rt::Attr::<#inner>::Known(#value))
                }
            }
            (_, Ty::Optional(_)) => quote!(Some(#value)),
            (_, Ty::Scalar) => quote!(rt::Scalar::from(#value)),
            (Ty::Scalar, _) => quote!(#receiver.to_f64()),
            _ => quote!(#receiver as f64),
        }
    }

    fn builtin(&self, builtin: &Builtin, args: &[Expr], first: &str) -> TokenStream {
        let tokens = builtin.params.iter().zip(args).map(|(param, arg)| match param {
            Param::Tensor if !self.on_metas => {
                let tensor = self.receiver(arg);
                quote!(#tensor.meta())
            }
            Param::Tensor | Param::Ints | Param::List => self.borrow(arg),
            _ => self.value(arg),
        });
        let name = (builtin.result == Param::Check).then_some(first).into_iter();
        match builtin.call {
            Call::Function | Call::Fallible => {
                let function = format_ident!("{}", builtin.name);
                quote!(rt::expr::#function(#(#name,)* #(#tokens),*))
            }
            Call::Method(method) => {
                let (ty, method) = (self.library.rust_type(&args[0].ty), format_ident!("{method}"));
                quote!(#ty::#method(#(#tokens),*))
            }
            Call::Identity => quote!(#(#tokens)*),
            Call::UnknownExtent => quote!(rt::Dim::UNKNOWN),
        }
    }

    fn op(&self, id: OpId, args: &[Expr]) -> TokenStream {
        let catalog = &self.library.catalog;
        let (module, name) = (
            self.library.ops_module(&catalog.interface(id.import).namespace),
            names::ident(&catalog.signature(id).name),
        );
        let args = args.iter().map(|arg| self.argument(arg));
        quote!(#module::#name(#(#args),*))
    }

    /// An argument of an op's function, which converts most things itself.
    pub fn argument(&self, arg: &Expr) -> TokenStream {
        match (&arg.kind, &arg.ty) {
            (Kind::Variable(_), Ty::Tensor) if self.place(arg).is_some() && !self.can_move(arg) => self.borrow(arg),
            (Kind::Convert(tensor), Ty::Optional(_)) if tensor.ty == Ty::Tensor => {
                let tensor = self.borrow(tensor);
                quote!(Some(#tensor))
            }
            (Kind::Literal(_), _) => self.value(arg),
            (_, Ty::Optional(inner)) if **inner == Ty::Tensor => {
                let option = self.receiver(arg);
                quote!(#option.as_ref())
            }
            (Kind::List(items), Ty::List(item)) if **item == Ty::Tensor && !items.is_empty() => {
                let items = items.iter().map(|item| self.borrow(item));
                quote!(&[#(#items),*])
            }
            (_, Ty::List(item)) if **item == Ty::Tensor => self.borrow(arg),
            (Kind::List(items), Ty::List(item)) if **item == Ty::Int => {
                let items = items.iter().map(|item| self.value(item));
                quote!([#(#items),*])
            }
            (Kind::Convert(inner), Ty::Late(_) | Ty::Scalar)
                if !matches!(inner.ty, Ty::Tensor | Ty::Optional(_) | Ty::Late(_)) =>
            {
                self.argument(inner)
            }
            _ => self.value(arg),
        }
    }
}
