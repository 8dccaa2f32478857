//! Resolves the names in an expression and checks its types.

use opsmith_core::DType;
use syn::{Pat, Stmt, spanned::Spanned};

use super::{Expr, Kind, Origin, Variable, builtins, parse};
use crate::{
    diagnostic::{Checked, Diagnostic, Diagnostics, expected_one_of, mistake, quoted},
    model::{Catalog, Written},
    names,
    signature::{Literal, Signature, Ty},
    source::{Span, Text},
    yaml::Node,
};

/// Where an expression stands, which decides what it may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Check,
    /// Also any other expression on shapes alone.
    ShapeRule,
    Composite,
    Rule,
}

impl Place {
    pub fn calls_ops(self) -> bool {
        matches!(self, Self::Composite | Self::Rule)
    }
}

/// What the surroundings want of an expression.
#[derive(Clone, Copy)]
pub(super) enum Want<'a> {
    Anything,
    Type(&'a Ty),
    /// A type, and what says why.
    Declared(&'a Ty, &'a dyn Fn() -> String),
    /// A built-in check, or a bool that must hold.
    Check,
    /// The gradient of the input at this position.
    Gradient(usize),
}

/// Checks the expressions of one kind in one entry.
pub(crate) struct Checker<'a> {
    pub(super) catalog: &'a Catalog,
    op: &'a Signature,
    pub(super) place: Place,
    pub(super) scope: Vec<Variable>,
    locals: usize,
    depth: usize,
    pub(super) text: Text<'a>,
    /// Mistakes besides the one that ends the check of an expression.
    pub(super) more: Vec<Diagnostic>,
    /// Whether the expression names something that has been reported as broken already.
    pub(super) excused: bool,
    broken_lets: Vec<String>,
}

impl<'a> Checker<'a> {
    pub fn new(catalog: &'a Catalog, op: &'a Signature, place: Place) -> Self {
        let mut inputs = 0..;
        let mut scope: Vec<_> = (op.args.iter())
            .map(|arg| {
                let origin =
                    if arg.is_input() { Origin::Input(inputs.next().unwrap_or_default()) } else { Origin::Attr };
                Variable { name: arg.name.clone(), origin, ty: arg.ty.clone() }
            })
            .collect();
        if place == Place::Rule {
            let outputs = || op.outputs.iter().enumerate();
            scope.extend(outputs().map(|(n, out)| Variable {
                name: out.name.clone(),
                origin: Origin::Output(n),
                ty: out.ty(),
            }));
            let differentiable = outputs().filter(|(_, out)| !out.intermediate && op.may_be_differentiable(&out.dtype));
            scope.extend(differentiable.map(|(n, out)| Variable {
                name: format!("{}_grad", out.name),
                origin: Origin::Grad(n),
                ty: out.ty(),
            }));
        }
        let text = Text { value: "", raw: "", span: Span::default(), in_flow: false };
        Self {
            catalog,
            op,
            place,
            scope,
            locals: 0,
            depth: 0,
            text,
            more: Vec::new(),
            excused: false,
            broken_lets: Vec::new(),
        }
    }

    /// The names in scope.
    pub fn variables(&self) -> &[Variable] {
        &self.scope
    }

    pub fn typed(&mut self, node: &'a Node, ty: &Ty, errors: &mut Diagnostics) -> Option<Written> {
        let op = self.op;
        let outputs = || format!("`output` declares {}", quoted(op.outputs.iter().map(|output| &output.name)));
        self.entry(node, if ty.holds_tensors() { Want::Declared(ty, &outputs) } else { Want::Type(ty) }, errors)
    }

    pub fn check(&mut self, node: &'a Node, errors: &mut Diagnostics) -> Option<Written> {
        self.entry(node, Want::Check, errors)
    }

    /// A rule's `let`, which is in scope from here on.
    pub fn shared(
        &mut self,
        name: Text,
        number: usize,
        node: &'a Node,
        errors: &mut Diagnostics,
    ) -> Option<(Variable, Written)> {
        let taken = self.scope.iter().any(|variable| variable.name == name.value);
        if taken || !names::is_snake_case(name.value) {
            errors.push(mistake(
                name.span,
                format!("`{}` cannot name a `let`", name.value),
                "use a new name in snake_case",
            ));
        }
        let Some(value) = self.entry(node, Want::Anything, errors) else {
            self.broken_lets.push(name.value.to_owned());
            return None;
        };
        let variable =
            Variable { name: name.value.to_owned(), origin: Origin::Shared(number), ty: value.expr.ty.clone() };
        self.scope.push(variable.clone());
        Some((variable, value))
    }

    /// The statement that sets the gradient of an input. Within it, an optional input is present.
    pub fn gradient(&mut self, input: usize, node: &'a Node, errors: &mut Diagnostics) -> Option<Written> {
        let variable = self.scope.iter().find(|variable| variable.origin == Origin::Input(input))?.clone();
        let Ty::Optional(_) = variable.ty else { return self.entry(node, Want::Gradient(input), errors) };
        let name = Variable { origin: Origin::Present(input, self.next_local()), ty: Ty::Tensor, ..variable.clone() };
        self.scope.push(name.clone());
        let written = self.entry(node, Want::Gradient(input), errors);
        self.scope.pop();
        written.map(|Written { expr, text }| {
            if !expr.variables().iter().any(|used| used.origin == name.origin) {
                return Written { expr, text };
            }
            let (option, otherwise) =
                (Expr::variable(&variable, node.span).into(), Expr::new(Kind::Nothing, Ty::Unit, node.span).into());
            Written {
                expr: Expr::new(Kind::IfSome { name, option, then: expr.into(), otherwise }, Ty::Unit, node.span),
                text,
            }
        })
    }

    fn entry(&mut self, node: &'a Node, want: Want, errors: &mut Diagnostics) -> Option<Written> {
        self.text = errors.keep(node.expression())?;
        let (outer, text) = (self.scope.len(), self.text);
        let checked = parse::statements(text).and_then(|statements| self.block(&statements, text.span, want));
        self.scope.truncate(outer);
        let excused = std::mem::take(&mut self.excused);
        self.more.drain(..).filter(|_| !excused).for_each(|mistake| errors.push(mistake.into()));
        let expr = if excused { checked.ok() } else { errors.keep(checked) }?;
        Some(Written { expr, text: text.value.trim().to_owned() })
    }

    pub(super) fn span(&self, syntax: &impl Spanned) -> Span {
        self.text.locate(syntax.span().byte_range())
    }

    pub(super) fn source_of(&self, syntax: &impl Spanned) -> String {
        self.text
            .value
            .get(syntax.span().byte_range())
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn next_local(&mut self) -> usize {
        self.locals += 1;
        self.locals
    }

    /// Brings a new name into scope.
    pub(super) fn bind(&mut self, pattern: &Pat, ty: Ty) -> Checked<Variable> {
        let name = match pattern {
            Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => parse::name(&name.ident),
            Pat::Wild(_) => "_".to_owned(),
            _ => String::new(),
        };
        if !names::is_snake_case(name.trim_start_matches('_')) && name != "_" {
            return Err(mistake(
                self.span(pattern),
                "this pattern is not supported",
                "write a name in snake_case, or `_`",
            ));
        }
        let variable = Variable { name, origin: Origin::Local(self.next_local()), ty };
        self.scope.push(variable.clone());
        Ok(variable)
    }

    /// Keeps every mistake among several results, and fails with the first.
    pub(super) fn all<T>(&mut self, results: Vec<Checked<T>>) -> Checked<Vec<T>> {
        let (mut values, mut mistakes) = (Vec::new(), Vec::new());
        results
            .into_iter()
            .for_each(|result| result.map_or_else(|mistake| mistakes.push(mistake), |value| values.push(value)));
        let first = mistakes.pop();
        self.more.extend(mistakes.into_iter().map(|mistake| *mistake));
        first.map_or(Ok(values), Err)
    }

    fn block(&mut self, statements: &[Stmt], span: Span, want: Want) -> Checked<Expr> {
        let (local, rest) = match statements {
            [Stmt::Expr(expr, None)] => return self.expr(expr, want),
            [Stmt::Local(local), rest @ ..] if !rest.is_empty() => (local, rest),
            [] => return Err(mistake(span, "this block has no value", "end it with an expression")),
            [first, ..] => {
                return Err(mistake(
                    self.span(first),
                    "expected `let`s and then one expression",
                    "end with an expression that has no `;`",
                ));
            }
        };
        let Some(init) = local.init.as_ref().filter(|init| init.diverge.is_none()) else {
            return Err(mistake(self.span(local), "this `let` is not supported", "write `let name = value;`"));
        };
        let (value, outer) = (self.expr(&init.expr, Want::Anything)?, self.scope.len());
        let names = match (&local.pat, &value.ty) {
            (Pat::Tuple(patterns), Ty::Tuple(types)) if patterns.elems.len() == types.len() => patterns
                .elems
                .iter()
                .zip(types)
                .map(|(pattern, ty)| self.bind(pattern, ty.clone()))
                .collect::<Checked<_>>()?,
            (Pat::Tuple(_), ty) => {
                return Err(mistake(
                    self.span(&local.pat),
                    format!("this pattern does not match `{ty}`"),
                    "write a name for each part",
                ));
            }
            (pattern, ty) => vec![self.bind(pattern, ty.clone())?],
        };
        let body = self.block(rest, span, want);
        self.scope.truncate(outer);
        let body = body?;
        let ty = body.ty.clone();
        Ok(Expr::new(Kind::Let { names, value: value.into(), body: body.into() }, ty, span))
    }

    pub(super) fn expr(&mut self, syntax: &syn::Expr, want: Want) -> Checked<Expr> {
        if self.depth == parse::MAX_DEPTH {
            return Err(parse::too_deep(self.text.span));
        }
        self.depth += 1;
        let checked = match syntax {
            syn::Expr::Paren(inner) => self.expr(&inner.expr, want),
            syn::Expr::Block(inner) => self.block(&inner.block.stmts, self.span(inner), want),
            syn::Expr::If(branches) => self.branches(branches, want),
            _ => self.leaf(syntax, want),
        };
        self.depth -= 1;
        checked
    }

    fn branches(&mut self, syntax: &syn::ExprIf, want: Want) -> Checked<Expr> {
        let (span, outer) = (self.span(syntax), self.scope.len());
        let (test, name) = match &*syntax.cond {
            syn::Expr::Let(test) => self.if_let(test).map(|(option, name)| (option, Some(name)))?,
            condition => (self.expr(condition, Want::Type(&Ty::Bool))?, None),
        };
        let then = self.block(&syntax.then_branch.stmts, span, want);
        self.scope.truncate(outer);
        let otherwise = match (&syntax.else_branch, want) {
            (Some((_, otherwise)), _) => self.expr(otherwise, want),
            (None, Want::Check | Want::Gradient(_)) => Ok(Expr::new(Kind::Nothing, Ty::Unit, span)),
            (None, _) => Err(mistake(span, "this `if` has no `else`", "add one, since it must give a value")),
        };
        let mut both = self.all(vec![then, otherwise])?;
        let ty = self.unify(&mut both)?;
        let (otherwise, then) = (both.remove(1).into(), both.remove(0).into());
        let kind = match name {
            Some(name) => Kind::IfSome { name, option: test.into(), then, otherwise },
            None => Kind::If { condition: test.into(), then, otherwise },
        };
        Ok(Expr::new(kind, ty, span))
    }

    fn if_let(&mut self, test: &syn::ExprLet) -> Checked<(Expr, Variable)> {
        let pattern = match &*test.pat {
            Pat::TupleStruct(some) if some.path.is_ident("Some") && some.elems.len() == 1 => &some.elems[0],
            other => return Err(mistake(self.span(other), "this pattern is not supported", "write `Some(name)`")),
        };
        let option = self.plain(&test.expr)?;
        let Ty::Optional(inner) = &option.ty else {
            return Err(mistake(
                option.span,
                format!("this is `{}`, which is always present", option.ty),
                "use it without `if let`",
            ));
        };
        let mut name = self.bind(pattern, Ty::clone(inner))?;
        if let (Kind::Variable(Variable { origin: Origin::Input(input), .. }), Origin::Local(number)) =
            (&option.kind, name.origin)
        {
            name.origin = Origin::Present(*input, number);
            self.scope.pop();
            self.scope.push(name.clone());
        }
        Ok((option, name))
    }

    /// Converts `exprs`, of which there is at least one, to the type of one of them.
    pub(super) fn unify(&self, exprs: &mut Vec<Expr>) -> Checked<Ty> {
        let mut types: Vec<_> = exprs.iter().map(|expr| expr.ty.clone()).collect();
        types.dedup();
        // A `Scalar` holds what a float does, and a float what an int does.
        types.sort_by_key(|ty| match ty {
            Ty::Scalar => 0,
            Ty::Late(_) => 2,
            _ => 1,
        });
        let attempt = |ty: &Ty| exprs.iter().map(|expr| self.coerce(expr.clone(), ty)).collect::<Checked<Vec<_>>>();
        if types.len() > 1 {
            *exprs = types.iter().find_map(|ty| attempt(ty).ok()).map_or_else(|| attempt(&types[0]), Ok)?;
        }
        Ok(exprs[0].ty.clone())
    }

    /// An expression whose value is needed now, so that one held in a tensor attribute is read.
    pub(super) fn plain(&mut self, syntax: &syn::Expr) -> Checked<Expr> {
        let expr = self.expr(syntax, Want::Anything)?;
        let ty = expr.ty.plain().clone();
        self.coerce(expr, &ty)
    }

    pub(super) fn coerce(&self, expr: Expr, to: &Ty) -> Checked<Expr> {
        let from = expr.ty.clone();
        let through = |expr, middle: &Ty| self.coerce(expr, middle).map(|expr| expr.convert(to.clone()));
        match (&from, to) {
            _ if from == *to => Ok(expr),
            (Ty::Late(_), _) if from == Ty::Float.late() && *to == Ty::Scalar.late() => Ok(expr.convert(to.clone())),
            (Ty::Late(_), _) if self.place == Place::Rule => Err(mistake(
                expr.span,
                "a rule cannot read an attribute that also accepts a tensor",
                "in a graph it has no value yet; pass it to an op that takes it as the same type, with `support_tensor`",
            )),
            (Ty::Late(inner), _) => self.coerce(expr.convert(Ty::clone(inner)), to),
            (Ty::Tensor, Ty::Late(_)) => Ok(expr.convert(to.clone())),
            (_, Ty::Late(inner) | Ty::Optional(inner)) => through(expr, inner),
            (Ty::Int, Ty::Float) if let Kind::Literal(literal) = &expr.kind => {
                Ok(Expr::from_literal(literal, to, expr.span))
            }
            (Ty::Int | Ty::Scalar, Ty::Float)
            | (Ty::Bool | Ty::Int | Ty::Float, Ty::Scalar)
            | (Ty::Int, Ty::Extent) => Ok(expr.convert(to.clone())),
            (Ty::List(item), Ty::Shape) if **item == Ty::Int => Ok(expr.convert(Ty::Shape)),
            (Ty::Str, Ty::Enum(_) | Ty::DType) if let Kind::Literal(literal) = &expr.kind => {
                crate::read::check_literal(literal, to, expr.span)?;
                Ok(Expr::from_literal(literal, to, expr.span))
            }
            _ => {
                let hint = match (&from, to) {
                    (Ty::Optional(_), _) => "it may be absent; use `if let Some(name) = ..`".to_owned(),
                    (Ty::Tensor, Ty::Bool) => "a tensor cannot be a condition here; use `where`".to_owned(),
                    (Ty::Tensor, Ty::Shape) => "write `shape(..)` of it".to_owned(),
                    _ => String::new(),
                };
                Err(mistake(expr.span, format!("expected `{to}`, but found `{from}`"), hint))
            }
        }
    }

    /// Anything but a block or an `if`, which pass what is wanted on to their ends.
    fn leaf(&mut self, syntax: &syn::Expr, want: Want) -> Checked<Expr> {
        let expr =
            self.value(syntax, if let Want::Type(ty) | Want::Declared(ty, _) = want { Some(ty) } else { None })?;
        let span = expr.span;
        match want {
            Want::Anything if expr.ty == Ty::Unit => {
                Err(mistake(span, "a built-in check has no value", "give it a line of its own in `check`"))
            }
            Want::Anything => Ok(expr),
            Want::Type(ty) => self.coerce(expr, ty),
            Want::Declared(ty, reason) => self.coerce(expr, ty).map_err(|mistake| mistake.or_hint(reason)),
            Want::Check if expr.ty == Ty::Unit => Ok(expr),
            Want::Check if matches!(expr.kind, Kind::Literal(Literal::Bool(true))) => {
                Ok(Expr::new(Kind::Nothing, Ty::Unit, span))
            }
            Want::Check => Ok(Expr::new(
                Kind::Require(self.coerce(expr, &Ty::Bool)?.into(), self.source_of(syntax)),
                Ty::Unit,
                span,
            )),
            Want::Gradient(_) if matches!(expr.kind, Kind::Literal(Literal::Int(0))) => {
                Ok(Expr::new(Kind::Nothing, Ty::Unit, span))
            }
            Want::Gradient(input) => {
                let is_list =
                    self.op.inputs().nth(input).is_some_and(|arg| arg.ty == expr.ty && arg.ty == Ty::Tensor.list());
                let hint = || "a gradient is a tensor, or `0` for none".to_owned();
                let gradient = if is_list {
                    expr
                } else {
                    self.coerce(expr, &Ty::Tensor).map_err(|mistake| mistake.or_hint(hint))?
                };
                Ok(Expr::new(Kind::SetGradient(input, gradient.into()), Ty::Unit, span))
            }
        }
    }

    fn value(&mut self, syntax: &syn::Expr, hint: Option<&Ty>) -> Checked<Expr> {
        let span = self.span(syntax);
        match syntax {
            syn::Expr::Lit(literal) => self.literal(&literal.lit, span),
            syn::Expr::Path(path) if let Some(name) = path.path.get_ident() => {
                self.name(&parse::name(name), hint, span)
            }
            syn::Expr::Array(array) => self.list(array.elems.iter().collect(), hint, span),
            syn::Expr::Tuple(tuple) if tuple.elems.len() > 1 => {
                let types = match hint {
                    Some(Ty::Tuple(types)) if types.len() == tuple.elems.len() => types.as_slice(),
                    _ => &[],
                };
                let want = |n: usize| types.get(n).map_or(Want::Anything, Want::Type);
                let items = tuple.elems.iter().enumerate().map(|(n, item)| self.expr(item, want(n))).collect();
                let items = self.all(items)?;
                let ty = Ty::Tuple(items.iter().map(|item| item.ty.clone()).collect());
                Ok(Expr::new(Kind::Tuple(items), ty, span))
            }
            syn::Expr::Index(index) => {
                let list = self.plain(&index.expr)?;
                let Ty::List(item) = list.ty.clone() else {
                    return Err(mistake(
                        list.span,
                        format!("`{}` cannot be indexed", list.ty),
                        "only a list can; for an extent write `dim(x, axis)`",
                    ));
                };
                Ok(Expr::new(
                    Kind::Index(list.into(), self.expr(&index.index, Want::Type(&Ty::Int))?.into()),
                    *item,
                    span,
                ))
            }
            syn::Expr::Field(field) => {
                let tuple = self.expr(&field.base, Want::Anything)?;
                match (&field.member, &tuple.ty.clone()) {
                    (syn::Member::Unnamed(n), Ty::Tuple(types)) if let Some(ty) = types.get(n.index as usize) => {
                        Ok(Expr::new(Kind::Field(tuple.into(), n.index as usize), ty.clone(), span))
                    }
                    (member, ty) => Err(mistake(
                        self.span(member),
                        format!("`{ty}` has no such field"),
                        "only a tuple has fields, from `.0`",
                    )),
                }
            }
            syn::Expr::Unary(unary) => self.unary(unary, span),
            syn::Expr::Binary(binary) => self.binary(binary, span),
            syn::Expr::Call(call) => self.call(call, hint, span),
            syn::Expr::MethodCall(call) => Err(mistake(
                self.span(&call.method),
                "a spec has no method calls",
                format!("write `{}({}, ..)`", parse::name(&call.method), self.source_of(&call.receiver)),
            )),
            _ => Err(mistake(
                span,
                "this kind of expression is not supported",
                "use literals, names, calls, operators, lists, tuples, `let` and `if`",
            )),
        }
    }

    fn literal(&self, literal: &syn::Lit, span: Span) -> Checked<Expr> {
        let (literal, ty) = match literal {
            syn::Lit::Bool(value) => (Literal::Bool(value.value), Ty::Bool),
            syn::Lit::Int(int) if let ("", Ok(value)) = (int.suffix(), int.base10_parse()) => {
                (Literal::Int(value), Ty::Int)
            }
            syn::Lit::Float(float) if let ("", Ok(value)) = (float.suffix(), float.base10_parse()) => {
                (Literal::Float(value), Ty::Float)
            }
            syn::Lit::Str(text) => (Literal::Str(text.value()), Ty::Str),
            _ => {
                return Err(mistake(
                    span,
                    "this literal is not supported",
                    "write a bool, a string, or a number that fits 64 bits, with no suffix",
                ));
            }
        };
        Ok(Expr::new(Kind::Literal(literal), ty, span))
    }

    fn name(&mut self, name: &str, hint: Option<&Ty>, span: Span) -> Checked<Expr> {
        if let Some(variable) = self.scope.iter().rfind(|variable| variable.name == name) {
            return Ok(Expr::variable(variable, span));
        }
        match (name, hint.map(Ty::plain)) {
            ("None", Some(ty @ Ty::Optional(_))) => {
                return Ok(Expr::new(Kind::Literal(Literal::None), ty.clone(), span));
            }
            ("None", _) => {
                return Err(mistake(
                    span,
                    "`None` stands where nothing is optional",
                    "use it as an optional argument, or test with `if let Some`",
                ));
            }
            ("inf", _) => return Ok(Expr::from_literal(&Literal::Float(f64::INFINITY), &Ty::Float, span)),
            _ => {}
        }
        if let Ok(dtype) = name.parse::<DType>() {
            return Ok(Expr::new(Kind::DType(dtype), Ty::DType, span));
        }
        self.excused |= self.broken_lets.iter().any(|broken| broken == name);
        let mut known: Vec<_> = self.scope.iter().map(|variable| variable.name.as_str()).collect();
        known.dedup();
        let is_function = builtins::find(name).is_some() || !self.catalog.named(name).is_empty();
        let hint = if is_function {
            format!("to call the function, write `{name}(..)`")
        } else {
            expected_one_of(name, known)
        };
        Err(mistake(span, format!("`{}` has no argument `{name}`", self.op.name), hint))
    }

    fn list(&mut self, items: Vec<&syn::Expr>, hint: Option<&Ty>, span: Span) -> Checked<Expr> {
        let (wanted, ty) = match hint.map(|hint| (hint, hint.present())) {
            Some((_, Ty::Shape)) => (Some(Ty::Extent), Some(Ty::Shape)),
            Some((late @ Ty::Late(inner), _)) if **inner == Ty::Int.list() => {
                (Some(Ty::Int.late()), Some(late.clone()))
            }
            Some((_, list @ Ty::List(item))) => (Some(Ty::clone(item)), Some(list.clone())),
            _ => (None, None),
        };
        let checked =
            items.iter().map(|item| self.expr(item, wanted.as_ref().map_or(Want::Anything, Want::Type))).collect();
        let mut items = self.all(checked)?;
        // A list that could hold tensors, and holds none, is a plain one.
        let plain_int = |item: &Expr| {
            if let Kind::Convert(inner) = &item.kind {
                Some(Expr::clone(inner)).filter(|inner| inner.ty == Ty::Int)
            } else {
                None
            }
        };
        if let (Some(Ty::Late(_)), Some(ints)) = (&ty, items.iter().map(plain_int).collect()) {
            return Ok(Expr::new(Kind::List(ints), Ty::Int.list(), span));
        }
        let ty = match ty {
            Some(ty) => ty,
            None if items.is_empty() => Ty::Int.list(),
            None => self.unify(&mut items)?.list(),
        };
        Ok(Expr::new(Kind::List(items), ty, span))
    }
}
