//! Reads the keys of an entry that say what the op does.

use super::{check_name, one_of, position, rust_path, samples};
use crate::{
    diagnostic::{Checked, Diagnostics, mistake},
    expr::{Checker, Kind, Place, builtins::Call},
    keys,
    model::{Body, Catalog, Op, ShapeRule, Shapes},
    names,
    signature::{Signature, Ty, TypeRule},
    source::{Span, Text},
    yaml::{Fields, Node},
};

pub(super) fn op(
    catalog: &Catalog,
    signature: &Signature,
    span: Span,
    fields: &Fields,
    errors: &mut Diagnostics,
) -> Op {
    let typed = |key, place, ty: Ty, errors: &mut Diagnostics| {
        Checker::new(catalog, signature, place).typed(fields.get(key)?, &ty, errors)
    };
    let every_output = match signature.outputs.as_slice() {
        [only] => only.ty(),
        several => Ty::Tuple(several.iter().map(|output| output.ty()).collect()),
    };
    let mut checker = Checker::new(catalog, signature, Place::Check);
    let family = fields.text("family", errors).and_then(|family| errors.keep(self::family(family)));
    let op = Op {
        span,
        doc: fields.text("doc", errors).map(|doc| doc.value.trim().to_owned()).unwrap_or_default(),
        family: family.unwrap_or("misc").to_owned(),
        version: fields.text("version", errors).and_then(|text| errors.keep(version(text))).unwrap_or(1),
        method: fields.flag("method", errors).unwrap_or(true),
        effect: fields.text("effect", errors).and_then(|text| errors.keep(one_of(text, "an effect", keys::EFFECTS))),
        on_error: fields.text("on_error", errors).and_then(|text| errors.keep(rust_path(text, None))),
        checks: fields
            .get("check")
            .map_or(&[][..], |node| node.expressions(errors))
            .iter()
            .filter_map(|node| checker.check(node, errors))
            .collect(),
        shapes: shapes(catalog, signature, fields, errors),
        output_count: typed("output_count", Place::ShapeRule, Ty::Int, errors).map(|written| written.expr),
        identity: typed("identity", Place::ShapeRule, Ty::Bool, errors).map(|written| written.expr),
        body: body(signature, fields, errors),
        composite: typed("composite", Place::Composite, every_output, errors),
        sparse: typed("sparse", Place::Composite, signature.result(), errors),
        inference: typed("inference", Place::Composite, signature.result(), errors),
        gradient: Default::default(),
        samples: samples::read(signature, fields.get("samples"), errors),
    };
    errors.keep(check_keys_agree(signature, &op.body, fields));
    op
}

fn family(name: Text<'_>) -> Checked<&str> {
    check_name(name.value, name.span)?;
    if names::is_keyword(name.value) || name.value == "readme" {
        return Err(mistake(
            name.span,
            format!("`{}` cannot name a module and a page", name.value),
            "choose another family",
        ));
    }
    Ok(name.value)
}

fn version(text: Text) -> Checked<u32> {
    let version = text.value.parse().ok().filter(|&version| version > 0);
    version
        .ok_or_else(|| mistake(text.span, format!("`{}` is not a version", text.value), "write a whole number from 1"))
}

fn shapes(catalog: &Catalog, op: &Signature, fields: &Fields, errors: &mut Diagnostics) -> Shapes {
    let Some(node) = fields.get("infer_meta") else { return Shapes::Implied };
    let ty = if op.outputs[0].list { Ty::Shape.list() } else { Ty::Shape };
    let rule = |node: &Node, errors: &mut Diagnostics| {
        let is_argument = |text: &Text| {
            op.args.iter().any(|arg| arg.name == text.value && (arg.is_input() || *arg.ty.plain() == Ty::Int.list()))
        };
        match node.text().ok().filter(|text| !is_argument(text)).and_then(|text| rust_path(text, Some("infer")).ok()) {
            Some(path) => Some(ShapeRule::HandWritten(path)),
            None => Checker::new(catalog, op, Place::ShapeRule)
                .typed(node, &ty, errors)
                .map(|written| ShapeRule::Expr(written.expr.into())),
        }
    };
    if !node.is_map() {
        return rule(node, errors).map_or(Shapes::Implied, Shapes::Common);
    }
    let (mut rules, before) = (vec![None; op.outputs.len()], errors.count());
    for (name, node) in node.pairs(errors) {
        if let Some(at) =
            errors.keep(position(name, &op.name, "output", op.outputs.iter().map(|output| output.name.as_str())))
        {
            rules[at] = rule(node, errors);
        }
    }
    if let Some(missing) = rules.iter().position(Option::is_none).filter(|_| errors.count() == before) {
        let name = &op.outputs[missing].name;
        errors.push(mistake(
            fields.key_span("infer_meta"),
            format!("`{name}` has no shape rule"),
            format!("add one, such as `{name}: shape(x)`"),
        ));
    }
    rules.into_iter().collect::<Option<_>>().map_or(Shapes::Implied, Shapes::Each)
}

/// Notes in the signature which outputs have an extent that the kernel sets.
pub(super) fn mark_late_outputs(op: &Op, signature: &mut Signature) {
    for (at, output) in signature.outputs.iter_mut().enumerate() {
        let rule = match &op.shapes {
            Shapes::Implied => continue,
            Shapes::Common(rule) => rule,
            Shapes::Each(rules) => &rules[at],
        };
        let is_late = |expr: &crate::expr::Expr| matches!(expr.kind, Kind::Builtin(builtin, ..) if builtin.call == Call::UnknownExtent);
        output.late = matches!(rule, ShapeRule::Expr(expr) if expr.any(is_late));
    }
}

fn body(op: &Signature, fields: &Fields, errors: &mut Diagnostics) -> Body {
    let unimplemented = op.unimplemented;
    let mut given = ["elementwise", "kernel", "sparse_part"].into_iter().filter(|key| fields.get(key).is_some());
    let (first, second) = (given.next(), given.next());
    if let Some((first, second)) =
        first.or(fields.get("composite").map(|_| "composite")).zip(second.or(unimplemented.then_some("unimplemented")))
    {
        let message = format!("`{first}` and `{second}` exclude each other");
        errors.push(
            mistake(fields.key_span(second), message, "remove one").and(fields.key_span(first), "the other is here"),
        );
    }
    let body = match (first, first.and_then(|key| fields.text(key, errors))) {
        (Some("elementwise"), Some(Text { value: "convert", .. })) => Ok(Body::Convert),
        (Some("elementwise"), Some(path)) => rust_path(path, Some("functors")).map(Body::Functor),
        (Some("kernel"), Some(path)) if fields.get("view").is_some() => rust_path(path, None).map(Body::View),
        (Some("kernel"), Some(path)) => rust_path(path, None).map(Body::Kernel),
        (Some(_), Some(part)) => one_of(part, "a part of a SelectedRows", keys::SPARSE_PARTS).map(Body::SparsePart),
        (None, _) if fields.get("composite").is_some() => Ok(Body::Composite),
        (None, _) if !unimplemented => {
            let hint = "add `composite`, `elementwise`, `kernel` or `unimplemented: true`";
            let keys = ["composite", "elementwise", "kernel", "unimplemented"];
            Err(fields.lacks(&keys, mistake(fields.span, format!("nothing computes `{}`", op.name), hint)))
        }
        _ => Ok(Body::Unimplemented),
    };
    for (output, input) in fields.pairs("view", errors) {
        errors.keep(position(output, &op.name, "output", op.outputs.iter().map(|output| output.name.as_str())));
        errors.keep(
            input.text().and_then(|input| {
                position(input, &op.name, "tensor input", op.inputs().map(|input| input.name.as_str()))
            }),
        );
    }
    errors.keep(body).unwrap_or_default()
}

fn check_keys_agree(op: &Signature, body: &Body, fields: &Fields) -> Checked<()> {
    let has = |key| fields.get(key).is_some();
    let fail = |key, message: &str, hint: &str| Err(mistake(fields.key_span(key), message, hint));
    let (inputs, data_inputs) = (op.inputs().count(), op.inputs().filter(|input| !input.shape_only).count());
    let starts_with_data = op.inputs().next().is_some_and(|input| input.ty == Ty::Tensor && !input.shape_only);
    let is_plain = |input: &crate::signature::Arg| {
        input.ty == Ty::Tensor
            && !input.shape_only
            && !input.sparse
            && !matches!(input.dtype, TypeRule::Index | TypeRule::Any)
    };
    let single_output = op.outputs.len() == 1 && !op.outputs[0].list;
    match body {
        Body::Functor(_) | Body::Convert
            if !(1..=4).contains(&inputs) || !op.inputs().all(is_plain) || !single_output =>
        {
            fail(
                "elementwise",
                "a functor takes one to four plain tensors, and gives one",
                "use a `composite` or a `kernel` for this signature",
            )
        }
        Body::Functor(_) if matches!(op.outputs[0].dtype, TypeRule::Attr(_)) => {
            fail("types", "an attribute cannot pick a functor's result type", "call `cast` in a composite")
        }
        Body::Functor(_) if op.attrs().any(|attr| matches!(attr.ty.present(), Ty::List(_) | Ty::Str)) => {
            fail("args", "a functor's attributes are numbers, bools and choices", "use a `kernel` for lists and text")
        }
        Body::Convert if inputs != 1 => fail("elementwise", "`convert` takes one tensor", "remove the others"),
        Body::Functor(_) | Body::Convert if has("infer_meta") => {
            fail("infer_meta", "an elementwise op's shape is that of its broadcast inputs", "remove this")
        }
        Body::View(_)
            if data_inputs != 1
                || !starts_with_data
                || op.outputs.len() != 1
                || op.outputs[0].dtype != TypeRule::Data =>
        {
            fail("view", "a view has one output, of its first input's dtype", "make any other input `shape_only`")
        }
        Body::SparsePart(part) if inputs < 1 + usize::from(part == "join") || !single_output => {
            fail("sparse_part", "the signature does not fit this part", "see the built-in ops that use it")
        }
        Body::Kernel(_) | Body::View(_) | Body::SparsePart(_) if !has("infer_meta") && !has("composite") => {
            let hint = "add one, such as `infer_meta: shape(x)`";
            Err(fields.lacks(
                &["infer_meta", "composite"],
                mistake(fields.span, format!("`{}` has no shape rule", op.name), hint),
            ))
        }
        Body::Functor(_) | Body::Convert | Body::Composite if has("view") => {
            fail("view", "a view needs a `kernel` that computes its strides", "add one, or remove this")
        }
        Body::View(_) if has("inplace") => fail("inplace", "a view has no buffer of its own", "remove this"),
        _ if has("identity") && !(starts_with_data && single_output) => {
            fail("identity", "only an op from a tensor to one tensor can be the identity", "remove this")
        }
        _ if has("output_count") && !op.outputs[0].list => {
            fail("output_count", "the op has no list output", "remove this")
        }
        _ => Ok(()),
    }
}
