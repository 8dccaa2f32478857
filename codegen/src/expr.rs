//! The spec's expressions, resolved and typed.

pub(crate) mod builtins;
mod call;
mod operators;
mod parse;
mod typing;

use opsmith_core::DType;

use self::builtins::Builtin;
pub(crate) use self::typing::{Checker, Place};
use crate::{
    model::{Catalog, OpId},
    signature::{Literal, Ty},
    source::Span,
};

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The declared input at this position.
    Input(usize),
    Output(usize),
    /// The gradient of the output at this position.
    Grad(usize),
    Attr,
    /// A rule's `let` with this number.
    Shared(usize),
    /// A binding inside the expression. Its number is unique among an op's expressions of one kind.
    Local(usize),
    /// A local that is the optional input at this position, where that is present.
    Present(usize, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub origin: Origin,
    pub ty: Ty,
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: Kind,
    pub ty: Ty,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A bool, a number, text, an enum's value or `None`.
    Literal(Literal),
    DType(DType),
    Variable(Variable),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Index(Box<Expr>, Box<Expr>),
    Field(Box<Expr>, usize),
    /// An operator on attributes. On tensors, operators are ops.
    Unary(&'static str, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    /// The operand as the expression's type: an int as a float, a value as an option, and so on.
    Convert(Box<Expr>),
    /// A built-in's arguments, and the text of the first.
    Builtin(&'static Builtin, Vec<Expr>, String),
    /// `map` or `all_of`.
    Each {
        function: &'static str,
        list: Box<Expr>,
        item: Variable,
        body: Box<Expr>,
    },
    /// A call with every argument. A number may stand for a tensor.
    Op(OpId, Vec<Expr>),
    /// Binds one name, or one for each item of a tuple.
    Let {
        names: Vec<Variable>,
        value: Box<Expr>,
        body: Box<Expr>,
    },
    If {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    IfSome {
        name: Variable,
        option: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// Sets the gradient of the input at this position.
    SetGradient(usize, Box<Expr>),
    /// A gradient of zero, or a check that passes.
    Nothing,
    /// A check that fails unless the bool holds, with its text.
    Require(Box<Expr>, String),
}

impl Expr {
    pub fn new(kind: Kind, ty: Ty, span: Span) -> Self {
        Self { kind, ty, span }
    }

    pub fn variable(variable: &Variable, span: Span) -> Self {
        Self::new(Kind::Variable(variable.clone()), variable.ty.clone(), span)
    }

    pub fn convert(self, ty: Ty) -> Self {
        let span = self.span;
        Self::new(Kind::Convert(Box::new(self)), ty, span)
    }

    /// `literal`, which has been checked against `ty`.
    pub fn from_literal(literal: &Literal, ty: &Ty, span: Span) -> Self {
        let new = |kind| Self::new(kind, ty.clone(), span);
        match (literal, ty) {
            (_, Ty::Late(inner)) => Self::from_literal(literal, inner, span).convert(ty.clone()),
            (Literal::None, _) => new(Kind::Literal(Literal::None)),
            (_, Ty::Optional(inner)) => Self::from_literal(literal, inner, span).convert(ty.clone()),
            (Literal::List(items), Ty::List(item)) => {
                new(Kind::List(items.iter().map(|literal| Self::from_literal(literal, item, span)).collect()))
            }
            (Literal::Str(name), Ty::DType) if let Ok(dtype) = name.parse() => new(Kind::DType(dtype)),
            (&Literal::Int(int), Ty::Float) => new(Kind::Literal(Literal::Float(int as f64))),
            (Literal::Bool(_), Ty::Scalar) => Self::from_literal(literal, &Ty::Bool, span).convert(Ty::Scalar),
            (Literal::Int(_), Ty::Scalar) => Self::from_literal(literal, &Ty::Int, span).convert(Ty::Scalar),
            (Literal::Float(_), Ty::Scalar) => Self::from_literal(literal, &Ty::Float, span).convert(Ty::Scalar),
            _ => new(Kind::Literal(literal.clone())),
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Literal(_) | Kind::DType(_) | Kind::Variable(_) | Kind::Nothing => Vec::new(),
            Kind::List(items) | Kind::Tuple(items) | Kind::Builtin(_, items, _) | Kind::Op(_, items) => {
                items.iter().collect()
            }
            Kind::Field(a, _)
            | Kind::Unary(_, a)
            | Kind::Convert(a)
            | Kind::SetGradient(_, a)
            | Kind::Require(a, _) => vec![a],
            Kind::Index(a, b)
            | Kind::Binary(_, a, b)
            | Kind::Each { list: a, body: b, .. }
            | Kind::Let { value: a, body: b, .. } => vec![a, b],
            Kind::If { condition: a, then, otherwise } | Kind::IfSome { option: a, then, otherwise, .. } => {
                vec![a, then, otherwise]
            }
        }
    }

    /// Calls `f` on this expression and every one inside it.
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Self)) {
        f(self);
        self.children().into_iter().for_each(|child| child.visit(f));
    }

    pub fn any(&self, mut test: impl FnMut(&Self) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |expr| found |= test(expr));
        found
    }

    /// Each variable that the expression names, once, in order of appearance.
    pub fn variables(&self) -> Vec<&Variable> {
        let mut found: Vec<&Variable> = Vec::new();
        self.visit(&mut |expr| match &expr.kind {
            Kind::Variable(variable)
                if !found.iter().any(|seen| (&seen.name, seen.origin) == (&variable.name, variable.origin)) =>
            {
                found.push(variable)
            }
            _ => {}
        });
        found
    }

    /// Calls `f` for each variable whose data is read, as opposed to its shape or its presence.
    pub fn visit_data(&self, catalog: &Catalog, f: &mut impl FnMut(Origin)) {
        let is_described_only = |position: usize| match &self.kind {
            Kind::Builtin(..) => true,
            Kind::IfSome { .. } => position == 0,
            Kind::Op(id, _) => catalog.signature(*id).args[position].shape_only,
            _ => false,
        };
        match self.kind {
            Kind::Variable(Variable { origin: Origin::Present(input, _), .. }) => f(Origin::Input(input)),
            Kind::Variable(Variable { origin, .. }) => f(origin),
            _ => {}
        }
        for (position, child) in self.children().into_iter().enumerate() {
            let plain = if let Kind::Convert(inner) = &child.kind { inner } else { child };
            let is_argument = matches!(
                plain.kind,
                Kind::Variable(Variable { origin: Origin::Input(_) | Origin::Output(_) | Origin::Present(..), .. })
            );
            if !(is_argument && is_described_only(position)) {
                child.visit_data(catalog, f);
            }
        }
    }
}
