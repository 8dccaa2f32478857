//! Reads the keys of an entry that make up its signature.

use std::collections::HashMap;

use opsmith_core::{DType, DTypeSet};

use super::{args, check_literal, one_of, position};
use crate::{
    diagnostic::{Checked, Diagnostics, expected_one_of, mistake},
    keys, names,
    signature::{Arg, Choices, Output, Signature, Ty, TypeRule},
    source::{Span, Text},
    yaml::{Fields, Node},
};

/// The enums so far. Attributes with the same name and choices share one, so that a rule can pass it to a helper op.
#[derive(Default)]
pub(super) struct Enums(HashMap<(String, Vec<String>), Choices>);

/// The signature, or `None` if it is too damaged to check calls against.
pub(super) fn signature(
    name: &str,
    fields: &Fields,
    namespace: &str,
    enums: &mut Enums,
    errors: &mut Diagnostics,
) -> Option<Signature> {
    let declared = errors
        .keep(fields.required("args", "(Tensor x)").and_then(Node::text))
        .and_then(|text| args::args(text, errors));
    let outputs = match fields.get("output") {
        Some(node) => errors.keep(node.text()).and_then(|text| args::outputs(text, errors)),
        None => Some(vec![(Output { name: "out".to_owned(), ..Output::default() }, fields.span)]),
    };
    let dtypes = errors.keep(fields.required("dtypes", "[float]")).and_then(|node| dtypes(node, errors));
    let (declared, outputs) = declared.zip(outputs)?;
    let names = declared.iter().map(|declared| (declared.arg.name.as_str(), declared.name));
    errors.keep(distinct(outputs.iter().map(|(output, span)| (output.name.as_str(), *span)).chain(names)))?;

    let mut op = Signature {
        name: name.to_owned(),
        args: declared.iter().map(|declared| declared.arg.clone()).collect(),
        outputs: outputs.into_iter().map(|(output, _)| output).collect(),
        dtypes: dtypes.unwrap_or_default(),
        promotes: fields.flag("promote", errors).unwrap_or(fields.get("elementwise").is_some()),
        fusable: false,
        operator: fields
            .text("operator", errors)
            .and_then(|text| errors.keep(one_of(text, "an operator", keys::OPERATORS))),
        view: fields.get("view").is_some(),
        unimplemented: fields.flag("unimplemented", errors) == Some(true),
        backward_kernel: false,
    };
    for (attr, values) in fields.pairs("choices", errors) {
        let outcome = add_choices(&mut op, attr, values, namespace, enums);
        errors.keep(outcome);
    }
    for (arg, declared) in op.args.iter_mut().zip(&declared) {
        let checked = arg.default.as_ref().map(|default| check_literal(default, &arg.ty, declared.default));
        arg.default = arg.default.take().filter(|_| checked.and_then(|checked| errors.keep(checked)).is_some());
    }
    let each = |key, errors: &mut Diagnostics, op: &mut Signature, apply: fn(&mut Signature, Text) -> Checked<()>| {
        for name in fields.names(key, errors) {
            errors.keep(apply(op, name));
        }
    };
    each("support_tensor", errors, &mut op, support_tensor);
    each("shape_only", errors, &mut op, |op, name| input(op, name).map(|arg| arg.shape_only = true));
    each("no_grad", errors, &mut op, |op, name| input(op, name).map(|arg| arg.no_grad = true));
    each("intermediate", errors, &mut op, |op, name| output(op, name).map(|output| output.intermediate = true));
    for (name, rule) in fields.pairs("types", errors) {
        errors.keep(rule.text().and_then(|rule| set_type(&mut op, name, rule)));
    }
    for (name, source) in fields.pairs("inplace", errors) {
        errors.keep(source.text().and_then(|source| set_inplace(&mut op, name, source)));
    }
    errors.keep(check_whole(&op, fields))?;
    dtypes.map(|_| op)
}

pub(crate) fn dtypes(node: &Node, errors: &mut Diagnostics) -> Option<DTypeSet> {
    let class = |item: &Node| match item.text()? {
        Text { value: "int", .. } => Ok(DTypeSet::INT),
        Text { value: "float", .. } => Ok(DTypeSet::FLOAT),
        Text { value: "complex", .. } => Ok(DTypeSet::COMPLEX),
        Text { value: "all", .. } => Ok(DTypeSet::ALL),
        Text { value, span, .. } => value.parse().map(|dtype| DTypeSet::of(&[dtype])).map_err(|_| {
            let known = keys::DTYPE_CLASSES.into_iter().chain(DType::ALL.map(DType::name));
            mistake(span, format!("`{value}` is not a dtype or a class of them"), expected_one_of(value, known))
        }),
    };
    let sets: Vec<_> = node.items().iter().map(|item| errors.keep(class(item))).collect();
    let all = sets.into_iter().try_fold(DTypeSet::default(), |all, set| Some(all.union(set?)))?;
    errors.keep(if all.is_empty() {
        Err(mistake(node.span, "no dtype is listed", "list some, such as `[float]`"))
    } else {
        Ok(all)
    })
}

fn distinct<'a>(names: impl Iterator<Item = (&'a str, Span)>) -> Checked<()> {
    let mut seen = HashMap::new();
    for (name, span) in names {
        for rust_name in [names::ident(name), names::setter(name)] {
            match *seen.entry(rust_name.to_string()).or_insert((name, span)) {
                (_, first) if first == span => {}
                (other, first) if other == name => {
                    return Err(mistake(span, format!("the name `{name}` is used twice"), "rename this one")
                        .and(first, "it is also used here"));
                }
                (other, first) => {
                    return Err(mistake(
                        span,
                        format!("`{name}` and `{other}` are both `{rust_name}` in Rust"),
                        "rename this one",
                    )
                    .and(first, "the other is here"));
                }
            }
        }
    }
    Ok(())
}

fn select<'a>(op: &'a mut Signature, name: Text, what: &str, keep: fn(&Arg) -> bool) -> Checked<&'a mut Arg> {
    let found = position(name, &op.name, what, op.args.iter().filter(|arg| keep(arg)).map(|arg| arg.name.as_str()))?;
    Ok(op.args.iter_mut().filter(|arg| keep(arg)).nth(found).expect("the position was just found"))
}

fn input<'a>(op: &'a mut Signature, name: Text) -> Checked<&'a mut Arg> {
    select(op, name, "tensor input", Arg::is_input)
}

fn output<'a>(op: &'a mut Signature, name: Text) -> Checked<&'a mut Output> {
    let found = position(name, &op.name, "output", op.outputs.iter().map(|output| output.name.as_str()))?;
    Ok(&mut op.outputs[found])
}

fn add_choices(op: &mut Signature, attr: Text, values: &Node, namespace: &str, enums: &mut Enums) -> Checked<()> {
    let mut variants = HashMap::new();
    let mut value = |item: &Node| {
        let Text { value, span, .. } = item.text()?;
        let variant = names::type_name(value);
        if !variant.starts_with(|c: char| c.is_ascii_alphabetic())
            || !value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            || variant == "Self"
        {
            return Err(mistake(
                span,
                format!("`{value}` cannot name a variant of a Rust enum"),
                "use letters, digits, `_` and `-`, starting with a letter",
            ));
        }
        match variants.insert(variant.clone(), span) {
            Some(first) => {
                Err(mistake(span, format!("two choices are both `{variant}` in Rust"), "rename or remove this one")
                    .and(first, "the other is here"))
            }
            None => Ok(value.to_owned()),
        }
    };
    let list = values.list()?.iter().map(&mut value).collect::<Checked<Vec<_>>>()?;
    if list.is_empty() {
        return Err(mistake(values.span, format!("`{}` has no choices", attr.value), "list at least one"));
    }
    let rust_name = names::type_name(&format!("{}_{}", op.name, attr.value));
    let arg = select(op, attr, "`str` attribute", |arg| *arg.ty.present() == Ty::Str)?;
    let shared = enums.0.entry((arg.name.clone(), list.clone()));
    let ty = Ty::Enum(
        shared.or_insert_with(|| Choices { namespace: namespace.to_owned(), rust_name, values: list }).clone(),
    );
    arg.ty = if arg.ty == Ty::Str { ty } else { ty.optional() };
    Ok(())
}

fn support_tensor(op: &mut Signature, name: Text) -> Checked<()> {
    if op.inputs().any(|input| input.name == name.value) {
        return Err(mistake(
            name.span,
            format!("`{}` is a tensor, not an attribute", name.value),
            "`support_tensor` lists attributes that also accept one",
        ));
    }
    let arg = select(op, name, "attribute", |arg| !arg.is_input())?;
    if !(arg.ty.present().is_number() || *arg.ty.present() == Ty::Int.list()) {
        return Err(mistake(
            name.span,
            format!("a tensor cannot stand for `{}`", arg.ty),
            "only `int`, `float`, `Scalar` and `int[]` attributes accept one",
        ));
    }
    arg.ty = arg.ty.plain().clone().late();
    Ok(())
}

fn set_type(op: &mut Signature, name: Text, rule: Text) -> Checked<()> {
    let tensors =
        op.inputs().map(|input| input.name.as_str()).chain(op.outputs.iter().map(|output| output.name.as_str()));
    let is_input = position(name, &op.name, "input or output", tensors)? < op.inputs().count();
    let mut rules = vec![("wide".to_owned(), TypeRule::Wide)];
    if is_input {
        rules.extend([("index".into(), TypeRule::Index), ("any".into(), TypeRule::Any)]);
    } else {
        rules.extend([
            ("real".into(), TypeRule::Real),
            ("complex".into(), TypeRule::Complex),
            ("sum".into(), TypeRule::Sum),
        ]);
        rules.extend(
            op.attrs()
                .filter(|attr| attr.ty == Ty::DType)
                .map(|attr| (attr.name.clone(), TypeRule::Attr(attr.name.clone()))),
        );
    }
    let Some(found) = rule
        .value
        .parse()
        .map(TypeRule::Exactly)
        .ok()
        .or_else(|| Some(rules.iter().find(|(name, _)| name == rule.value)?.1.clone()))
    else {
        let hint =
            format!("expected a dtype or one of {}", crate::diagnostic::quoted(rules.iter().map(|(name, _)| name)));
        return Err(mistake(rule.span, format!("`{}` cannot be the dtype of `{}`", rule.value, name.value), hint));
    };
    if is_input {
        input(op, name).map(|input| input.dtype = found)
    } else {
        output(op, name).map(|output| output.dtype = found)
    }
}

fn set_inplace(op: &mut Signature, name: Text, source: Text) -> Checked<()> {
    let at = position(source, &op.name, "tensor input", op.inputs().map(|input| input.name.as_str()))?;
    let (Arg { ty, dtype, shape_only, .. }, taken) =
        (input(op, source)?.clone(), op.outputs.iter().any(|output| output.inplace == Some(at)));
    let (declared_only, output) = (op.unimplemented, output(op, name)?);
    // With no kernel to bind, an optional input or a pair of lists may be declared too.
    let fits = if declared_only { *ty.present() == output.ty() } else { ty == Ty::Tensor && !output.list };
    if !fits || shape_only || output.dtype != dtype || taken {
        let hint = "both must be single tensors of one dtype, and an input has one buffer to give";
        return Err(mistake(
            source.span,
            format!("`{}` cannot take over the buffer of `{}`", name.value, source.value),
            hint,
        ));
    }
    output.inplace = Some(at);
    Ok(())
}

fn check_whole(op: &Signature, fields: &Fields) -> Checked<()> {
    let fail = |key, message: &str, hint: &str| Err(mistake(fields.key_span(key), message, hint));
    if op.outputs.len() > 1 && op.outputs.iter().any(|output| output.list) && !op.unimplemented {
        return fail("output", "a list output must be the only one", "return the others from another op");
    }
    if op.outputs[0].intermediate || !op.outputs.is_sorted_by_key(|output| output.intermediate) {
        return fail(
            "intermediate",
            "intermediate outputs must come after the others",
            "move them to the end of `output`, after at least one other",
        );
    }
    let mut data = op.inputs().filter(|input| input.dtype == TypeRule::Data).peekable();
    let decided = data.peek().is_some() || op.dtype_attr().is_some() || op.dtypes.iter().count() <= 1;
    if !decided {
        return fail(
            "dtypes",
            "nothing picks one of these dtypes",
            "add a data input or a `DType` attribute, or list a single dtype",
        );
    }
    let unary = |operator| op.args.len() == 1 && matches!(operator, "-" | "!");
    match op.operator.as_deref() {
        Some(operator)
            if op.args.iter().any(|arg| arg.ty != Ty::Tensor)
                || op.result() != Ty::Tensor
                || !(unary(operator) || op.args.len() == 2 && operator != "!") =>
        {
            fail(
                "operator",
                &format!("`{}` cannot be the operator `{operator}`", op.name),
                "it must take just that operator's tensors, and return one",
            )
        }
        _ => Ok(()),
    }
}
