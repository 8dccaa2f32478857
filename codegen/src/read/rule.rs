//! Reads `backward.yaml`, and gives every op its gradient.

use std::collections::HashMap;

use super::{position, rust_path};
use crate::{
    diagnostic::{Checked, Diagnostics, expected_one_of, mistake},
    expr::{Checker, Expr, Kind, Origin, Place, Variable, builtins},
    model::{BackwardKernel, Body, Catalog, Gradient, Library, Op, Rule, ShapeRule, Shapes},
    signature::{Arg, Literal, Output, Signature, Ty, TypeRule},
    source::{Span, Text},
    yaml::{Fields, Node},
};

/// `entries` has the fields of each of the library's ops.
pub(super) fn attach(library: &mut Library, entries: &[Fields], rules: &[Fields], errors: &mut Diagnostics) {
    let mut ruled: HashMap<usize, Span> = HashMap::new();
    for fields in rules {
        let Some(name) = errors.keep(fields.required("backward_op", "softsign").and_then(Node::text)) else { continue };
        let Some(index) = library.catalog.own_index(name.value).filter(|&index| index < entries.len()) else {
            if !library.catalog.broken.contains(name.value) {
                let known = library.catalog.own.ops.iter().map(|op| op.name.as_str());
                errors.push(mistake(
                    name.span,
                    format!("this spec has no op `{}`", name.value),
                    expected_one_of(name.value, known),
                ));
            }
            continue;
        };
        if let Some(first) = ruled.insert(index, name.span) {
            errors.push(
                mistake(name.span, format!("`{}` has two rules", name.value), "remove this one")
                    .and(first, "the first is here"),
            );
        } else if let Some(mut rule) = rule(&library.catalog, index, name.span, fields, errors) {
            rule.kernel = kernel(library, index, &rule, fields, errors);
            library.ops[index].gradient = Gradient::Rule(rule);
        }
    }
    for (index, fields) in entries.iter().enumerate() {
        let differentiable = fields.flag("differentiable", errors).unwrap_or(true);
        let settled = settle(
            &library.catalog.own.ops[index],
            &mut library.ops[index],
            fields,
            differentiable,
            ruled.get(&index).copied(),
        );
        errors.keep(settled);
    }
}

/// Makes sure that no gradient is dropped silently.
fn settle(
    signature: &Signature,
    op: &mut Op,
    fields: &Fields,
    differentiable: bool,
    rule: Option<Span>,
) -> Checked<()> {
    let name = &signature.name;
    let has_gradient = signature.inputs().any(|input| signature.needs_gradient(input))
        && signature.visible().any(|output| signature.may_be_differentiable(&output.dtype));
    match rule {
        Some(rule) if !differentiable => {
            Err(mistake(rule, format!("`{name}` has a rule, but is not differentiable"), "remove this rule")
                .and(fields.key_span("differentiable"), "or remove this"))
        }
        Some(_) => Ok(()),
        None if !differentiable || !has_gradient || signature.unimplemented => Ok(()),
        None if fields.get("composite").is_none() => {
            let hint = "add a rule to backward.yaml, a `composite`, or `differentiable: false`";
            let keys = ["composite", "differentiable", "unimplemented"];
            Err(fields.lacks(&keys, mistake(op.span, format!("`{name}` has no gradient"), hint)))
        }
        None if fields.get("no_grad").is_some() => Err(mistake(
            fields.key_span("no_grad"),
            "a composite differentiates in every input",
            "write a rule, or remove this",
        )),
        None => {
            op.gradient = Gradient::Composite;
            Ok(())
        }
    }
}

fn rule(catalog: &Catalog, index: usize, span: Span, fields: &Fields, errors: &mut Diagnostics) -> Option<Rule> {
    let (op, before) = (&catalog.own.ops[index], errors.count());
    let mut checker = Checker::new(catalog, op, Place::Rule);
    let mut names: Vec<_> = checker.variables().iter().map(|variable| variable.name.clone()).collect();
    names.sort();
    if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
        errors.push(mistake(
            span,
            format!("`{name}` is both an argument of `{}` and an output's gradient", op.name),
            "rename the argument or the output",
        ));
        return None;
    }
    let mut rule = Rule { lets: Vec::new(), gradients: Vec::new(), kernel: None, fusable: false };
    let mut complete = true;
    for (name, node) in fields.pairs("let", errors) {
        let shared = checker.shared(name, rule.lets.len(), node, errors);
        complete &= shared.is_some();
        rule.lets.extend(shared);
    }
    let given = errors.keep(fields.required("grad", "{x: out_grad}"))?.pairs(errors);
    for &(name, node) in &given {
        let gradient =
            errors.keep(target(op, name)).and_then(|input| Some((input, checker.gradient(input, node, errors)?)));
        complete &= gradient.is_some();
        rule.gradients.extend(gradient);
    }
    for input in
        op.inputs().filter(|input| op.needs_gradient(input) && !given.iter().any(|(name, _)| name.value == input.name))
    {
        let message = format!("the rule of `{}` has no gradient for `{}`", op.name, input.name);
        errors.push(mistake(fields.key_span("grad"), message, "add one, or list the input in the op's `no_grad`"));
    }
    rule.gradients.sort_by_key(|&(input, _)| input);
    (complete && errors.count() == before).then_some(rule)
}

fn target(op: &Signature, name: Text) -> Checked<usize> {
    let at = position(name, &op.name, "tensor input", op.inputs().map(|input| input.name.as_str()))?;
    match op.inputs().nth(at).is_some_and(|input| op.needs_gradient(input)) {
        true => Ok(at),
        false => Err(mistake(
            name.span,
            format!("`{}` has no gradient", name.value),
            "it is never float or complex, or is `shape_only` or `no_grad`; remove this",
        )),
    }
}

/// Adds the op that runs a rule's kernel, so that graphs and backends see it as they do any other.
fn kernel(
    library: &mut Library,
    index: usize,
    rule: &Rule,
    fields: &Fields,
    errors: &mut Diagnostics,
) -> Option<BackwardKernel> {
    let Some(path) = fields.text("kernel", errors) else {
        errors.keep(fields.get("reads").map_or(Ok(()), |_| {
            Err(mistake(fields.key_span("reads"), "the rule has no `kernel` to read these", "add one, or remove this"))
        }));
        return None;
    };
    let (catalog, forward) = (&library.catalog, &library.catalog.own.ops[index]);
    let name = format!("{}_backward", forward.name);
    if catalog.own_index(&name).is_some() {
        errors.push(mistake(
            path.span,
            format!("the op `{name}` exists already"),
            "a backward kernel runs as an op of that name; rename the other",
        ));
        return None;
    }
    let targets: Vec<_> = rule.gradients.iter().map(|&(input, _)| input).collect();
    let inputs: Vec<_> = forward.inputs().collect();
    if forward.outputs[0].list
        || targets.iter().any(|&input| matches!(inputs[input].ty, Ty::List(_)))
        || targets.is_empty()
    {
        errors.push(mistake(
            path.span,
            "a backward kernel gives the gradients of single tensors",
            "remove it; the rule alone will do",
        ));
        return None;
    }
    let reads = reads(catalog, forward, rule, fields, errors)?;
    let read_arg = |variable: &Variable| match variable.origin {
        Origin::Input(input) => Arg { no_grad: false, ..inputs[input].clone() },
        Origin::Output(output) | Origin::Grad(output) => {
            // An input cannot say `real` or `sum`, so the kernel takes such a tensor at any dtype.
            let rule = &forward.outputs[output].dtype;
            let dtype = if matches!(rule, TypeRule::Data | TypeRule::Wide | TypeRule::Exactly(_)) {
                rule.clone()
            } else {
                TypeRule::Any
            };
            Arg { dtype, ..Arg::new(&variable.name, Ty::Tensor) }
        }
        _ => unreachable!("only tensors are read"),
    };
    let like = |&input: &usize| Arg {
        dtype: inputs[input].dtype.clone(),
        shape_only: true,
        ..Arg::new(format!("{}_like", inputs[input].name), Ty::Tensor.optional())
    };
    let gradient = |&input: &usize| Output {
        name: format!("{}_grad", inputs[input].name),
        dtype: inputs[input].dtype.clone(),
        ..Output::default()
    };
    let signature = Signature {
        name,
        args: reads.iter().map(read_arg).chain(targets.iter().map(like)).chain(forward.attrs().cloned()).collect(),
        outputs: targets.iter().map(gradient).collect(),
        dtypes: forward.dtypes.iter().filter(|dtype| dtype.is_differentiable()).collect(),
        promotes: false,
        fusable: false,
        operator: None,
        view: false,
        unimplemented: false,
        backward_kernel: true,
    };
    let likes = signature.inputs().enumerate().skip(reads.len());
    let op = Op {
        span: path.span,
        doc: format!(
            "Runs the backward kernel of `{}`. A gradient is computed where its `_like` is given.",
            forward.name
        ),
        family: library.ops[index].family.clone(),
        version: library.ops[index].version,
        shapes: Shapes::Each(likes.map(|(input, like)| shape_if_given(input, like, path.span)).collect()),
        body: Body::Kernel(errors.keep(rust_path(path, None))?),
        ..Op::default()
    };
    library.ops.push(op);
    Some(BackwardKernel { op: library.catalog.add(signature).index, reads, targets })
}

fn reads(
    catalog: &Catalog,
    op: &Signature,
    rule: &Rule,
    fields: &Fields,
    errors: &mut Diagnostics,
) -> Option<Vec<Variable>> {
    let checker = Checker::new(catalog, op, Place::Rule);
    let tensors: Vec<_> = checker.variables().iter().filter(|variable| variable.ty.holds_tensors()).collect();
    if fields.get("reads").is_none() {
        let read: Vec<_> =
            rule.gradients.iter().flat_map(|(_, gradient)| rule.data_read_by(&gradient.expr, catalog)).collect();
        let is_intermediate = |origin| matches!(origin, Origin::Output(output) if op.outputs[output].intermediate);
        return Some(
            tensors
                .into_iter()
                .filter(|tensor| read.contains(&tensor.origin) || is_intermediate(tensor.origin))
                .cloned()
                .collect(),
        );
    }
    let find = |name| {
        position(name, &op.name, "tensor", tensors.iter().map(|tensor| tensor.name.as_str()))
            .map(|at| tensors[at].clone())
    };
    let found: Vec<_> = fields.names("reads", errors).into_iter().map(|name| errors.keep(find(name))).collect();
    found.into_iter().collect()
}

/// `if let Some(like) = like { shape(like) } else { [0] }`
fn shape_if_given(input: usize, like: &Arg, span: Span) -> ShapeRule {
    let option = Variable { name: like.name.clone(), origin: Origin::Input(input), ty: like.ty.clone() };
    let name = Variable { origin: Origin::Present(input, 0), ty: Ty::Tensor, ..option.clone() };
    let shape = builtins::find("shape").expect("`shape` is a built-in");
    let then =
        Expr::new(Kind::Builtin(shape, vec![Expr::variable(&name, span)], String::new()), Ty::Shape, span).into();
    let otherwise = Expr::new(
        Kind::List(vec![Expr::from_literal(&Literal::Int(0), &Ty::Int, span).convert(Ty::Extent)]),
        Ty::Shape,
        span,
    )
    .into();
    ShapeRule::Expr(
        Expr::new(
            Kind::IfSome { name, option: Expr::variable(&option, span).into(), then, otherwise },
            Ty::Shape,
            span,
        )
        .into(),
    )
}
