//! Checks calls of ops and built-ins.

use super::{
    Checker, Expr, Kind, Place,
    builtins::{self, BUILTINS, Builtin, Param},
    parse,
    typing::Want,
};
use crate::{
    diagnostic::{Checked, expected_one_of, mistake},
    model::OpId,
    signature::{Arg, Ty, TypeRule},
    source::Span,
};

fn arguments(count: usize) -> String {
    format!("{count} argument{}", if count == 1 { "" } else { "s" })
}

impl Checker<'_> {
    pub(super) fn call(&mut self, syntax: &syn::ExprCall, hint: Option<&Ty>, span: Span) -> Checked<Expr> {
        let (args, at): (Vec<_>, _) = (syntax.args.iter().collect(), self.span(&syntax.func));
        let path: Vec<_> = match &*syntax.func {
            syn::Expr::Path(path) => path.path.segments.iter().map(|segment| parse::name(&segment.ident)).collect(),
            _ => Vec::new(),
        };
        let (namespace, name) = match path.as_slice() {
            [name] => (None, name.as_str()),
            [namespace, name] => (Some(namespace), name.as_str()),
            _ => return Err(mistake(at, "this cannot be called", "write an op's name, or `library::name`")),
        };
        let builtin = builtins::find(name).filter(|_| namespace.is_none());
        match (namespace, name, args.as_slice()) {
            (None, "Some", [value]) => {
                let value = self.expr(value, hint.map_or(Want::Anything, |hint| Want::Type(hint.present())))?;
                let ty = value.ty.clone().optional();
                return Ok(value.convert(ty));
            }
            (None, "map", [list, syn::Expr::Closure(closure)]) => return self.each("map", list, closure, hint, span),
            (None, "all_of", [list, syn::Expr::Closure(closure)]) => {
                return self.each("all_of", list, closure, None, span);
            }
            (None, "map" | "all_of", _) => {
                return Err(mistake(
                    span,
                    format!("`{name}` takes a list and a closure"),
                    format!("write `{name}(list, |item| ..)`"),
                ));
            }
            _ if let Some(builtin) = builtin.filter(|builtin| builtin.is_allowed(self.place)) => {
                return self.builtin(builtin, &args, span);
            }
            _ => {}
        }
        match (self.catalog.resolve(namespace.map(String::as_str), name, at)?, builtin) {
            (Some(id), _) if self.place.calls_ops() => self.op(id, &args, span),
            (_, Some(_)) if self.place == Place::Rule => Err(mistake(
                at,
                format!("a rule cannot use `{name}`, since it also runs where extents are unknown"),
                "use `sum_to`, `expand_like`, `reshape_like`, or a helper op with a `shape_only` input",
            )),
            (_, Some(builtin)) => {
                let home = if builtin.result == Param::Check { "`check`" } else { "`infer_meta`" };
                Err(mistake(at, format!("`{name}` cannot be used here"), format!("it belongs in {home}")))
            }
            (Some(_), None) => Err(mistake(
                at,
                format!("checks and shape rules cannot call the op `{name}`"),
                "use the built-ins, such as `dim` and `shape`",
            )),
            (None, None) => {
                self.excused |= self.catalog.broken.contains(name);
                let ops = self.catalog.all().map(|(_, op)| op.name.as_str()).filter(|_| self.place.calls_ops());
                let known = BUILTINS
                    .iter()
                    .filter(|builtin| builtin.is_allowed(self.place))
                    .map(|builtin| builtin.name)
                    .chain(ops);
                let hint = match namespace.filter(|namespace| !self.catalog.has_namespace(namespace)) {
                    Some(namespace) => format!("`{namespace}` must be a direct dependency that has a `links` key"),
                    None => expected_one_of(name, known),
                };
                Err(mistake(at, format!("there is no op or built-in `{}`", path.join("::")), hint))
            }
        }
    }

    fn op(&mut self, id: OpId, args: &[&syn::Expr], span: Span) -> Checked<Expr> {
        let op = self.catalog.signature(id);
        let required = op.args.iter().rposition(|arg| arg.default.is_none()).map_or(0, |last| last + 1);
        if !(required..=op.args.len()).contains(&args.len()) {
            let takes = if required == op.args.len() {
                arguments(required)
            } else {
                format!("{required} to {}", arguments(op.args.len()))
            };
            return Err(mistake(
                span,
                format!("`{}` takes {takes}, but got {}", op.name, args.len()),
                format!("it is `{op}`"),
            ));
        }
        let checked = (op.args.iter().enumerate())
            .map(|(position, param)| {
                let reason = || format!("`{}` of `{}` is `{}`", param.name, op.name, param.ty);
                match (args.get(position), &param.default) {
                    (Some(arg), _) if param.ty == Ty::Tensor => self
                        .expr(arg, Want::Anything)
                        .and_then(|arg| self.tensor_or_number(arg).map_err(|mistake| mistake.or_hint(reason))),
                    (Some(arg), _) => self.expr(arg, Want::Declared(&param.ty, &reason)),
                    (None, default) => Ok(Expr::from_literal(
                        default.as_ref().unwrap_or(&crate::signature::Literal::None),
                        &param.ty,
                        span,
                    )),
                }
            })
            .collect();
        let checked = self.all(checked)?;
        let is_data = |param: &Arg| param.is_input() && param.dtype == TypeRule::Data;
        let mut data = op.args.iter().zip(&checked).filter(|(param, _)| is_data(param)).peekable();
        if data.peek().is_some() && !data.any(|(_, arg)| arg.ty.holds_tensors()) {
            let hint = "a number takes the dtype of a tensor beside it; on attributes, use operators and the built-ins";
            return Err(mistake(span, format!("`{}` is called on numbers alone", op.name), hint));
        }
        Ok(Expr::new(Kind::Op(id, checked), op.result(), span))
    }

    fn builtin(&mut self, builtin: &'static Builtin, args: &[&syn::Expr], span: Span) -> Checked<Expr> {
        let Builtin { name, params, result, .. } = *builtin;
        if args.len() != params.len() {
            let types = params
                .iter()
                .map(|param| param.ty().map_or_else(|| format!("{param:?}").to_lowercase(), |ty| ty.to_string()));
            let message = format!("`{name}` takes {}, but got {}", arguments(params.len()), args.len());
            return Err(mistake(span, message, format!("it is `{name}({})`", crate::signature::joined(types))));
        }
        let checked = params.iter().zip(args).map(|(&param, arg)| self.builtin_arg(name, param, arg)).collect();
        let mut checked = self.all(checked)?;
        let ty = match result.ty() {
            Some(ty) => ty,
            None => self.unify(&mut checked)?,
        };
        Ok(Expr::new(
            Kind::Builtin(builtin, checked, args.first().map(|arg| self.source_of(arg)).unwrap_or_default()),
            ty,
            span,
        ))
    }

    fn builtin_arg(&mut self, name: &str, param: Param, syntax: &syn::Expr) -> Checked<Expr> {
        if let Some(ty) = param.ty().filter(|_| param != Param::DType) {
            return self.expr(syntax, Want::Declared(&ty, &|| format!("`{name}` takes `{ty}` here")));
        }
        let arg = self.expr(syntax, Want::Anything)?;
        match (param, arg.ty.plain(), builtins::find("dtype")) {
            (Param::DType, Ty::Tensor, Some(dtype)) => {
                let span = arg.span;
                Ok(Expr::new(Kind::Builtin(dtype, vec![arg], String::new()), Ty::DType, span))
            }
            (Param::DType, ..) => self.coerce(arg, &Ty::DType),
            // The length of a list is known even while its values are in a traced tensor.
            (Param::List, Ty::List(_), _) => Ok(arg),
            (Param::List, ty, _) => Err(mistake(
                arg.span,
                format!("expected a list, but found `{ty}`"),
                "for a tensor, use `rank` or `dim`",
            )),
            (_, Ty::Int, _) => self.coerce(arg, &Ty::Int),
            _ => self.coerce(arg, &Ty::Float),
        }
    }

    fn each(
        &mut self,
        function: &'static str,
        list: &syn::Expr,
        closure: &syn::ExprClosure,
        hint: Option<&Ty>,
        span: Span,
    ) -> Checked<Expr> {
        let list = self.plain(list)?;
        let (Ty::List(item), 1) = (&list.ty, closure.inputs.len()) else {
            return Err(mistake(
                span,
                format!("`{function}` takes a list and a closure of one item"),
                format!("write `{function}(list, |item| ..)`"),
            ));
        };
        let item = self.bind(&closure.inputs[0], Ty::clone(item))?;
        let want = match (function, hint.map(Ty::present)) {
            ("all_of", _) => Want::Type(&Ty::Bool),
            (_, Some(Ty::List(item))) => Want::Type(item),
            _ => Want::Anything,
        };
        let body = self.expr(&closure.body, want);
        self.scope.pop();
        let body = body?;
        let ty = if function == "all_of" { Ty::Bool } else { body.ty.clone().list() };
        Ok(Expr::new(Kind::Each { function, list: list.into(), item, body: body.into() }, ty, span))
    }
}
