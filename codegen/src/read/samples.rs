//! Reads an op's samples, and makes one up where it has none.

use super::{check_literal, literal, position};
use crate::{
    diagnostic::{Checked, Diagnostics, mistake},
    model::{Sample, SampleTensor},
    signature::{Arg, Literal, Signature, Ty},
    yaml::Node,
};

/// Tests differentiate a sample numerically, so a large one would take very long.
const MAX_ELEMENTS: usize = 1 << 20;

pub(super) fn read(op: &Signature, node: Option<&Node>, errors: &mut Diagnostics) -> Vec<Sample> {
    let items = node.and_then(|node| errors.keep(node.list())).unwrap_or_default();
    if items.is_empty() {
        return vec![default_sample(op)];
    }
    items.iter().map(|item| sample(op, item, errors)).collect()
}

fn default_sample(op: &Signature) -> Sample {
    let tensor = SampleTensor::Seeded { shape: vec![3, 4], range: None };
    let tensors = |input: &Arg| vec![tensor.clone(); if let Ty::List(_) = input.ty { 2 } else { 1 }];
    let attr = |attr: &Arg| if attr.default.is_some() { Literal::None } else { made_up(&attr.ty) };
    Sample { inputs: op.inputs().map(tensors).collect(), attrs: op.attrs().map(attr).collect(), expected: Vec::new() }
}

fn made_up(ty: &Ty) -> Literal {
    match ty.present() {
        Ty::Bool => Literal::Bool(true),
        Ty::Float => Literal::Float(0.5),
        Ty::Scalar => Literal::Int(2),
        Ty::DType => Literal::Str("float64".to_owned()),
        Ty::Str => Literal::Str(String::new()),
        Ty::Enum(choices) => Literal::Str(choices.values[0].clone()),
        Ty::List(item) => Literal::List(vec![made_up(item)]),
        _ => Literal::Int(1),
    }
}

fn sample(op: &Signature, node: &Node, errors: &mut Diagnostics) -> Sample {
    let fields = node.fields(op.args.iter().map(|arg| arg.name.as_str()).chain(["expect"]), errors);
    let mut sample = default_sample(op);
    for (input, tensors) in op.inputs().zip(&mut sample.inputs) {
        let items = match (&input.ty, fields.get(&input.name).filter(|node| !node.is_null())) {
            (Ty::Optional(_), None) => &[],
            (_, None) => continue,
            (Ty::List(_), Some(list)) => errors.keep(list.list()).unwrap_or_default(),
            (_, Some(one)) => std::slice::from_ref(one),
        };
        *tensors = items.iter().filter_map(|item| tensor(item, errors)).collect();
    }
    for (attr, value) in op.attrs().zip(&mut sample.attrs) {
        let Some(node) = fields.get(&attr.name) else { continue };
        let checked =
            literal::from_node(node).and_then(|literal| check_literal(&literal, &attr.ty, node.span).map(|()| literal));
        *value = errors.keep(checked).unwrap_or(Literal::None);
    }
    for (name, node) in fields.pairs("expect", errors) {
        let output = errors.keep(position(name, &op.name, "output", op.visible().map(|output| output.name.as_str())));
        sample.expected.extend(output.zip(errors.keep(given(node))));
    }
    sample
}

fn tensor(node: &Node, errors: &mut Diagnostics) -> Option<SampleTensor> {
    if !node.is_map() {
        return Some(SampleTensor::Seeded { shape: errors.keep(shape(node))?, range: None });
    }
    let fields = node.fields(["shape", "range", "data"].into_iter(), errors);
    errors.keep(match (fields.get("data"), fields.get("shape"), fields.get("range")) {
        (Some(data), None, None) => given(data),
        (None, Some(extents), bounds) => {
            shape(extents).and_then(|shape| Ok(SampleTensor::Seeded { shape, range: bounds.map(range).transpose()? }))
        }
        _ => Err(mistake(node.span, "this is not a sample tensor", "give it `data`, or `shape` and perhaps `range`")),
    })
}

fn shape(node: &Node) -> Checked<Vec<usize>> {
    let extents = node.list().ok().filter(|_| node.is_list()).and_then(|items| {
        items.iter().map(|item| item.text().ok()?.value.parse().ok()).collect::<Option<Vec<usize>>>()
    });
    let fits = |shape: &Vec<usize>| {
        shape
            .iter()
            .try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)))
            .is_some_and(|count| count <= MAX_ELEMENTS)
    };
    extents.filter(fits).ok_or_else(|| {
        mistake(
            node.span,
            "this is not a sample's shape",
            format!("write one such as `[3, 4]`, of at most {MAX_ELEMENTS} elements; for values write `{{data: ..}}`"),
        )
    })
}

fn range(node: &Node) -> Checked<(f64, f64)> {
    let bound = |item: &Node| item.text().ok()?.value.parse().ok().filter(|bound: &f64| bound.is_finite());
    match node.list()?.iter().map(bound).collect::<Vec<_>>()[..] {
        [Some(low), Some(high)] if low <= high => Ok((low, high)),
        _ => {
            Err(mistake(node.span, "this is not a range", "write the lowest and the highest value, such as `[0.5, 2]`"))
        }
    }
}

/// Values in nested lists.
fn given(node: &Node) -> Checked<SampleTensor> {
    let (mut shape, mut values) = (Vec::new(), vec![literal::from_node(node)?]);
    while let Some(Literal::List(first)) = values.first() {
        let extent = first.len();
        let row =
            |row| if let Literal::List(items) = row { Some(items).filter(|items| items.len() == extent) } else { None };
        let rows: Option<Vec<_>> = values.into_iter().map(row).collect();
        values = rows
            .ok_or_else(|| {
                mistake(node.span, "these rows differ in length", "make the lists at each depth equally long")
            })?
            .concat();
        shape.push(extent);
    }
    values.iter().try_for_each(|value| check_literal(value, &Ty::Scalar, node.span))?;
    Ok(SampleTensor::Given { shape, values })
}
