//! Checks operators: ops on tensors, and arithmetic on attributes.

use quote::ToTokens;

use super::{Checker, Expr, Kind, typing::Want};
use crate::{
    diagnostic::{Checked, mistake},
    keys::OPERATORS,
    signature::{Literal, Ty},
    source::Span,
};

impl Checker<'_> {
    pub(super) fn unary(&mut self, syntax: &syn::ExprUnary, span: Span) -> Checked<Expr> {
        let symbol = match syntax.op {
            syn::UnOp::Neg(_) => "-",
            syn::UnOp::Not(_) => "!",
            _ => return Err(mistake(self.span(&syntax.op), "a spec has no references", "remove this")),
        };
        let operand = self.plain(&syntax.expr)?;
        let literal = |literal| Ok(Expr::new(Kind::Literal(literal), operand.ty.clone(), span));
        let ty = match (symbol, &operand.ty, &operand.kind) {
            (_, Ty::Tensor, _) => return self.tensor_operator(symbol, vec![operand], span),
            ("-", _, Kind::Literal(Literal::Int(int))) => return literal(Literal::Int(-int)),
            ("-", _, Kind::Literal(Literal::Float(float))) => return literal(Literal::Float(-float)),
            ("-", Ty::Int, _) => Ty::Int,
            ("-", ..) => Ty::Float,
            _ => Ty::Bool,
        };
        Ok(Expr::new(Kind::Unary(symbol, self.coerce(operand, &ty)?.into()), ty, span))
    }

    pub(super) fn binary(&mut self, syntax: &syn::ExprBinary, span: Span) -> Checked<Expr> {
        let (written, at) = (syntax.op.to_token_stream().to_string(), self.span(&syntax.op));
        let Some(&symbol) = OPERATORS.iter().chain(&["&&", "||"]).find(|&&symbol| symbol == written) else {
            return Err(mistake(
                at,
                format!("the operator `{written}` is not supported"),
                "use arithmetic, comparisons or logic",
            ));
        };
        let operands = if matches!(symbol, "&&" | "||") {
            [&syntax.left, &syntax.right].map(|operand| self.expr(operand, Want::Type(&Ty::Bool)))
        } else {
            [&syntax.left, &syntax.right].map(|operand| self.plain(operand))
        };
        let mut operands = self.all(operands.into())?;
        if operands.iter().any(|operand| operand.ty == Ty::Tensor) {
            return self.tensor_operator(symbol, operands, span);
        }
        let common = self.unify(&mut operands)?;
        let (operand, ty) = match (symbol, common) {
            ("==" | "!=", common) if !common.holds_tensors() && common != Ty::Shape => (common, Ty::Bool),
            ("<" | "<=" | ">" | ">=", common) if common.is_number() => (common, Ty::Bool),
            ("&&" | "||" | "&" | "|" | "^", Ty::Bool) => (Ty::Bool, Ty::Bool),
            ("+" | "-" | "*" | "/" | "%", Ty::Int) => (Ty::Int, Ty::Int),
            ("+" | "-" | "*" | "/" | "%", Ty::Float | Ty::Scalar) => (Ty::Float, Ty::Float),
            (_, common) => {
                let hint = if common == Ty::Shape {
                    "compare shapes with `has_shape` or `same_shape`"
                } else {
                    "it takes numbers or tensors"
                };
                return Err(mistake(at, format!("`{symbol}` does not apply to `{common}`"), hint));
            }
        };
        let (right, left) = (self.coerce(operands.remove(1), &operand)?, self.coerce(operands.remove(0), &operand)?);
        Ok(Expr::new(Kind::Binary(symbol, left.into(), right.into()), ty, span))
    }

    fn tensor_operator(&self, symbol: &str, operands: Vec<Expr>, span: Span) -> Checked<Expr> {
        if !self.place.calls_ops() {
            return Err(mistake(
                span,
                "checks and shape rules cannot compute with tensors",
                "use `dim`, `rank` or `shape` of it",
            ));
        }
        let mut ops = self.catalog.all();
        let Some((id, op)) =
            ops.find(|(_, op)| op.operator.as_deref() == Some(symbol) && op.args.len() == operands.len())
        else {
            return Err(mistake(span, format!("no op is the operator `{symbol}`"), "call an op by its name"));
        };
        let operands = operands.into_iter().map(|operand| self.tensor_or_number(operand)).collect::<Checked<_>>()?;
        Ok(Expr::new(Kind::Op(id, operands), op.result(), span))
    }

    pub(super) fn tensor_or_number(&self, operand: Expr) -> Checked<Expr> {
        let plain = operand.ty.plain().clone();
        self.coerce(operand, if plain.is_number() || plain == Ty::Bool { &plain } else { &Ty::Tensor })
    }
}
