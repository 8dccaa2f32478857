//! Closes dtypes: runs each composite and rule on dtypes alone, so that no call can miss a kernel at run time.

use std::collections::BTreeMap;

use opsmith_core::{DType, DTypeSet, Scalar};

use crate::{
    diagnostic::{Checked, Diagnostics, mistake},
    expr::{Expr, Kind, Origin, Variable},
    model::{Catalog, Gradient, Library},
    signature::{Literal, Signature, Ty, TypeRule},
    source::Span,
};

/// What is known of a value once the op's dtype is.
#[derive(Clone, Debug, PartialEq)]
enum Known {
    /// A tensor, an optional one or a list of them, of this dtype; or that dtype itself.
    DType(DType),
    Bool(bool),
    Number(Scalar),
    Tuple(Vec<Known>),
    Unknown,
}

impl Known {
    fn dtype(&self) -> Option<DType> {
        if let Self::DType(dtype) = self { Some(*dtype) } else { None }
    }

    fn of(dtype: Option<DType>) -> Self {
        dtype.map_or(Self::Unknown, Self::DType)
    }
}

struct Run<'a> {
    catalog: &'a Catalog,
    op: &'a Signature,
    dtype: DType,
    bound: BTreeMap<Origin, Known>,
    /// A rule's `let`s, which run only where a gradient reaches them.
    lets: Vec<&'a Expr>,
}

pub(super) fn check(library: &Library, errors: &mut Diagnostics) {
    for (signature, op) in library.entries() {
        let run = |dtype, lets| Run { catalog: &library.catalog, op: signature, dtype, bound: BTreeMap::new(), lets };
        // A SelectedRows holds floats.
        for (body, reaching) in
            [(&op.composite, DTypeSet::ALL), (&op.sparse, DTypeSet::FLOAT), (&op.inference, DTypeSet::ALL)]
        {
            let mut dtypes = signature.dtypes.iter().filter(|&dtype| reaching.contains(dtype));
            errors.keep(
                body.as_ref()
                    .map_or(Ok(()), |body| dtypes.try_for_each(|dtype| run(dtype, Vec::new()).body(&body.expr))),
            );
        }
        let Gradient::Rule(rule) = &op.gradient else { continue };
        for (_, gradient) in &rule.gradients {
            let mut dtypes = signature.dtypes.iter().filter(|dtype| dtype.is_differentiable());
            let lets = || rule.lets.iter().map(|(_, value)| &value.expr).collect();
            errors.keep(dtypes.try_for_each(|dtype| run(dtype, lets()).eval(&gradient.expr).map(drop)));
        }
    }
}

impl Run<'_> {
    fn fail<T>(&self, span: Span, problem: String, hint: String) -> Checked<T> {
        Err(mistake(span, format!("for {} `{}`, {problem}", self.dtype, self.op.name), hint))
    }

    /// Checks a composite, and that its results have the dtypes that the op declares.
    fn body(&mut self, expr: &Expr) -> Checked<()> {
        let results = match self.eval(expr)? {
            Known::Tuple(results) => results,
            result => vec![result],
        };
        for (output, result) in self.op.outputs.iter().zip(results) {
            if let Some((declared, got)) =
                output.dtype.resolve(self.dtype).zip(result.dtype()).filter(|(declared, got)| declared != got)
            {
                let hint = format!("it is declared as {declared}; cast it, or give its dtype in `types`");
                return self.fail(expr.span, format!("`{}` comes out as {got}", output.name), hint);
            }
        }
        Ok(())
    }

    fn variable(&mut self, variable: &Variable) -> Checked<Known> {
        let of = |rule: Option<&TypeRule>| {
            Known::of(
                rule.and_then(|rule| rule.resolve(self.dtype).or((*rule == TypeRule::Index).then_some(DType::Int64))),
            )
        };
        Ok(match variable.origin {
            Origin::Input(input) | Origin::Present(input, _) => {
                of(self.op.inputs().nth(input).map(|input| &input.dtype))
            }
            Origin::Output(output) | Origin::Grad(output) => of(Some(&self.op.outputs[output].dtype)),
            Origin::Attr => {
                Known::of(self.op.dtype_attr().filter(|attr| attr.name == variable.name).map(|_| self.dtype))
            }
            Origin::Shared(number) if !self.bound.contains_key(&variable.origin) => {
                let value = self.eval(self.lets[number])?;
                self.bound.entry(variable.origin).or_insert(value).clone()
            }
            origin => self.bound.get(&origin).cloned().unwrap_or(Known::Unknown),
        })
    }

    fn either(&mut self, a: &Expr, b: &Expr) -> Checked<Known> {
        let (a, b) = (self.eval(a)?, self.eval(b)?);
        Ok(if a == b { a } else { Known::Unknown })
    }

    fn eval_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Checked<Vec<Known>> {
        exprs.into_iter().map(|expr| self.eval(expr)).collect()
    }

    fn eval(&mut self, expr: &Expr) -> Checked<Known> {
        Ok(match &expr.kind {
            Kind::Literal(Literal::Bool(value)) => Known::Bool(*value),
            Kind::Literal(Literal::Int(value)) => Known::Number(Scalar::Int(*value)),
            Kind::Literal(Literal::Float(value)) => Known::Number(Scalar::Float(*value)),
            Kind::DType(dtype) => Known::DType(*dtype),
            Kind::Variable(variable) => self.variable(variable)?,
            Kind::Tuple(items) => Known::Tuple(self.eval_all(items)?),
            Kind::List(items) => {
                let dtypes: Option<Vec<_>> = self.eval_all(items)?.iter().map(Known::dtype).collect();
                Known::of(dtypes.and_then(|dtypes| dtypes.into_iter().reduce(DType::promote)))
            }
            Kind::Field(tuple, n) => {
                if let Known::Tuple(items) = self.eval(tuple)? {
                    items[*n].clone()
                } else {
                    Known::Unknown
                }
            }
            Kind::Convert(inner) | Kind::Index(inner, _) => self.eval(inner)?,
            Kind::Unary(_, operand) => {
                if let Known::Bool(value) = self.eval(operand)? {
                    Known::Bool(!value)
                } else {
                    Known::Unknown
                }
            }
            Kind::Binary(symbol, a, b) => match (*symbol, self.eval(a)?, self.eval(b)?) {
                ("==" | "!=", Known::DType(a), Known::DType(b)) => Known::Bool((a == b) == (*symbol == "==")),
                ("&&", Known::Bool(false), _)
                | ("&&", _, Known::Bool(false))
                | ("||", Known::Bool(false), Known::Bool(false)) => Known::Bool(false),
                ("||", Known::Bool(true), _)
                | ("||", _, Known::Bool(true))
                | ("&&", Known::Bool(true), Known::Bool(true)) => Known::Bool(true),
                _ => Known::Unknown,
            },
            Kind::Builtin(builtin, args, _) => {
                match (builtin.name, self.eval_all(args)?.first().and_then(Known::dtype)) {
                    ("dtype", dtype) => Known::of(dtype),
                    ("wide", Some(dtype)) => Known::DType(dtype.wide()),
                    ("is_int", Some(dtype)) => Known::Bool(dtype.is_int()),
                    ("is_float", Some(dtype)) => Known::Bool(dtype.is_float()),
                    ("is_half", Some(dtype)) => Known::Bool(dtype.is_half()),
                    ("is_complex", Some(dtype)) => Known::Bool(dtype.is_complex()),
                    _ => Known::Unknown,
                }
            }
            Kind::Each { list, item, body, .. } => {
                let items = self.eval(list)?;
                self.bound.insert(item.origin, items);
                Known::of(self.eval(body)?.dtype())
            }
            Kind::Let { names, value, body } => {
                let values = match self.eval(value)? {
                    Known::Tuple(values) if names.len() > 1 => values,
                    value => vec![value],
                };
                self.bound.extend(names.iter().map(|name| name.origin).zip(values));
                self.eval(body)?
            }
            Kind::If { condition, then, otherwise } => match self.eval(condition)? {
                Known::Bool(true) => self.eval(then)?,
                Known::Bool(false) => self.eval(otherwise)?,
                _ => self.either(then, otherwise)?,
            },
            Kind::IfSome { name, option, then, otherwise } => {
                let value = self.eval(option)?;
                self.bound.insert(name.origin, value);
                self.either(then, otherwise)?
            }
            Kind::Op(id, args) => {
                let known = self.eval_all(args)?;
                self.call(self.catalog.signature(*id), args, &known, expr.span)?
            }
            _ => self.eval_all(expr.children()).map(|_| Known::Unknown)?,
        })
    }

    fn call(&self, callee: &Signature, args: &[Expr], known: &[Known], span: Span) -> Checked<Known> {
        let given = || {
            callee
                .args
                .iter()
                .zip(args)
                .zip(known)
                .filter(|((_, arg), _)| !matches!(arg.kind, Kind::Literal(Literal::None)))
        };
        let attr = |name: &str| given().find(|((param, _), _)| param.name == name).and_then(|(_, known)| known.dtype());
        let data: Vec<_> = given()
            .filter(|((param, arg), _)| param.dtype == TypeRule::Data && param.is_input() && arg.ty.holds_tensors())
            .map(|(_, known)| known.dtype())
            .collect();
        let distinct: DTypeSet = data.iter().flatten().copied().collect();
        if distinct.iter().count() > 1 && !callee.promotes {
            return self.fail(
                span,
                format!("`{}` gets a mix of {distinct}", callee.name),
                "it takes one dtype; cast its operands".to_owned(),
            );
        }
        let dtype = match (data.contains(&None), callee.dtype_attr()) {
            (true, _) => None,
            (_, Some(param)) => attr(&param.name),
            (_, None) => distinct.iter().reduce(DType::promote).or(callee.dtypes.iter().next()),
        };
        if let Some(dtype) = dtype.filter(|&dtype| !callee.dtypes.contains(dtype)) {
            return self.fail(
                span,
                format!("`{}` is called on {dtype}", callee.name),
                format!("it takes {}; narrow `dtypes`, or cast", callee.dtypes),
            );
        }
        for ((param, arg), known) in given().filter(|((param, _), _)| param.is_input()) {
            let Some(accepted) = dtype.map(|dtype| param.dtype.accepts(dtype)) else { break };
            let problem = match known {
                Known::DType(got) if param.dtype != TypeRule::Data && !accepted.contains(*got) => format!("is {got}"),
                Known::Number(number) if accepted.iter().all(|dtype| number.to_dtype(dtype).is_err()) => {
                    format!("is {number}")
                }
                _ => continue,
            };
            return self.fail(
                arg.span,
                format!("`{}` of `{}` {problem}", param.name, callee.name),
                format!("it must be {accepted}"),
            );
        }
        let result = |rule: &TypeRule| match rule {
            TypeRule::Attr(name) => attr(name),
            TypeRule::Exactly(dtype) => Some(*dtype),
            rule => rule.resolve(dtype?),
        };
        let mut results: Vec<_> = callee.visible().map(|output| Known::of(result(&output.dtype))).collect();
        Ok(if let Ty::Tuple(_) = callee.result() { Known::Tuple(results) } else { results.remove(0) })
    }
}
