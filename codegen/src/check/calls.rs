//! Which composites call which: finds cycles, and what can be fused.

use crate::{
    diagnostic::{Diagnostics, mistake},
    expr::{Expr, Kind, builtins::Reads},
    model::{Body, Catalog, Gradient, Library, OpId},
    signature::Ty,
    source::Span,
};

/// Composites run each other recursively.
const MAX_NESTING: usize = 64;

fn callees(library: &Library, index: usize) -> Vec<(usize, Span)> {
    let mut found = Vec::new();
    if let Some(composite) = &library.ops[index].composite {
        composite.expr.visit(&mut |expr| {
            if let Kind::Op(OpId { import: None, index }, _) = expr.kind {
                found.push((index, expr.span));
            }
        });
    }
    found
}

/// Every op, after those that its composite calls.
pub(super) fn callees_first(library: &Library, errors: &mut Diagnostics) -> Vec<usize> {
    let name = |index: usize| library.catalog.own.ops[index].name.as_str();
    let (mut order, mut nesting) = (Vec::new(), vec![None; library.ops.len()]);
    let mut on_path = vec![false; library.ops.len()];
    for root in 0..library.ops.len() {
        let mut path = Vec::from_iter(nesting[root].is_none().then(|| (root, callees(library, root), 0)));
        while let Some((index, calls, next)) = path.last_mut() {
            on_path[*index] = true;
            let Some(&(callee, span)) = calls.get(*next) else {
                let depth = calls
                    .iter()
                    .filter_map(|&(callee, _)| nesting[callee])
                    .max()
                    .map_or(0, |deepest: usize| deepest + 1);
                if depth == MAX_NESTING + 1 {
                    errors.push(mistake(
                        library.ops[*index].span,
                        "composites are nested too deeply",
                        format!("the limit is {MAX_NESTING} levels"),
                    ));
                }
                (nesting[*index], on_path[*index]) = (Some(depth), false);
                order.push(*index);
                path.pop();
                continue;
            };
            *next += 1;
            if on_path[callee] {
                let cycle = path.iter().map(|&(index, ..)| index).skip_while(|&index| index != callee).chain([callee]);
                let message = format!(
                    "composites call each other in a cycle: {}",
                    cycle.map(name).collect::<Vec<_>>().join(" -> ")
                );
                errors.push(mistake(span, message, "write one of them without the others, or give it only a kernel"));
            } else if nesting[callee].is_none() {
                path.push((callee, callees(library, callee), 0));
            }
        }
    }
    order
}

/// Whether `expr` can run on the lanes of a fused program, which have a dtype and no shape.
fn runs_on_lanes(expr: &Expr, catalog: &Catalog) -> bool {
    !expr.any(|expr| match expr.kind {
        Kind::Op(id, _) => !catalog.signature(id).fusable,
        Kind::Builtin(builtin, ..) => builtin.reads > Reads::Attributes,
        _ => matches!((&expr.kind, &expr.ty), (Kind::Convert(inner), Ty::Late(_)) if inner.ty == Ty::Tensor),
    })
}

impl crate::model::Op {
    /// Whether the composite calls elementwise ops alone.
    pub(crate) fn has_elementwise_composite(&self, signature: &crate::signature::Signature, catalog: &Catalog) -> bool {
        let is_plain =
            signature.inputs().all(|input| !input.shape_only && !input.sparse) && signature.inputs().next().is_some();
        is_plain && self.composite.as_ref().is_some_and(|composite| runs_on_lanes(&composite.expr, catalog))
    }
}

pub(super) fn mark_fusable(library: &mut Library, callees_first: &[usize]) {
    for &index in callees_first {
        let (catalog, op) = (&library.catalog, &library.ops[index]);
        let is_elementwise = match op.body {
            Body::Functor(_) | Body::Convert => true,
            Body::Composite => op.has_elementwise_composite(&catalog.own.ops[index], catalog),
            _ => false,
        };
        // Inside a fused program, a check on shapes could never be decided.
        let fusable =
            is_elementwise && op.effect.is_none() && op.checks.iter().all(|check| runs_on_lanes(&check.expr, catalog));
        library.catalog.own.ops[index].fusable = fusable;
    }
    for op in &mut library.ops {
        if let Gradient::Rule(rule) = &mut op.gradient {
            let mut exprs =
                rule.lets.iter().map(|(_, value)| value).chain(rule.gradients.iter().map(|(_, gradient)| gradient));
            let computes = exprs.clone().any(|written| written.expr.any(|expr| matches!(expr.kind, Kind::Op(..))));
            rule.fusable = computes && exprs.all(|written| runs_on_lanes(&written.expr, &library.catalog));
        }
    }
}
