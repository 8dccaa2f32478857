//! Reads `kernels.yaml`: the kernels that a backend binds to anyone's ops.

use opsmith_core::{DType, DTypeSet};

use super::{declaration, entries, position, rust_path};
use crate::{
    diagnostic::{Checked, Diagnostics, expected_one_of, mistake},
    expr::{Checker, Place},
    keys,
    model::{Binding, Catalog, OpId},
    signature::{Signature, Ty},
    source::Text,
    yaml::{Fields, Node},
};

pub(crate) fn bindings(root: &Node, catalog: &Catalog, errors: &mut Diagnostics) -> Vec<Binding> {
    let mut bindings: Vec<Binding> = Vec::new();
    for fields in entries(root, keys::KERNEL, errors) {
        let names = match (fields.get("op"), fields.get("ops")) {
            (Some(_), None) => Vec::from_iter(fields.text("op", errors)),
            (None, Some(_)) => fields.names("ops", errors),
            _ => {
                errors.push(mistake(fields.span, "an entry has either `op` or `ops`", "write one, such as `op: add`"));
                continue;
            }
        };
        let dtypes = errors.keep(fields.required("dtypes", "[float32]"));
        let dtypes = dtypes.and_then(|node| declaration::dtypes(node, errors));
        let kernel = fields.required("kernel", "matmul").and_then(Node::text).and_then(|path| rust_path(path, None));
        let kernel = errors.keep(kernel);
        let untyped = fields.get("untyped").and_then(|node| errors.keep(node.flag())).unwrap_or(false);
        for name in names {
            let Some(op) = errors.keep(find(catalog, name)) else { continue };
            let signature = catalog.signature(op);
            let mut checker = Checker::new(catalog, signature, Place::ShapeRule);
            let before = errors.count();
            let conditions = fields.get("when").map_or(&[][..], |node| node.expressions(errors));
            let conditions = conditions.iter().filter_map(|node| checker.typed(node, &Ty::Bool, errors)).collect();
            let contiguous = contiguous(signature, &fields, errors);
            let dtypes = dtypes.and_then(|listed| errors.keep(narrow(listed, signature, name, &fields)));
            let Some((dtypes, kernel)) = dtypes.zip(kernel.clone()).filter(|_| errors.count() == before) else {
                continue;
            };
            let takes_op = fields.get("ops").is_some();
            let binding = Binding { span: name.span, op, dtypes, kernel, takes_op, untyped, contiguous, conditions };
            errors.keep(bindings.iter().try_for_each(|earlier| is_reached(&binding, earlier, name)));
            bindings.push(binding);
        }
    }
    bindings
}

fn find(catalog: &Catalog, name: Text) -> Checked<OpId> {
    let (namespace, bare) = name.value.split_once("::").map_or((None, name.value), |(left, bare)| (Some(left), bare));
    let Some(id) = catalog.resolve(namespace, bare, name.span)? else {
        let known = catalog.all().map(|(_, op)| op.name.as_str());
        return Err(mistake(name.span, format!("there is no op `{}`", name.value), expected_one_of(bare, known)));
    };
    let op = catalog.signature(id);
    let obstacle = if op.view {
        "it is a view, which runs on every device; implement `Backend::pack` for those that need a copy"
    } else if op.outputs.iter().any(|output| output.late) {
        "the size of its output depends on the data, so it runs on the CPU"
    } else if op.inputs().any(|input| input.sparse) || op.outputs.iter().any(|output| output.sparse) {
        "a SelectedRows lives on the CPU"
    } else if op.unimplemented {
        "it is `unimplemented`; give it a CPU kernel or a composite, as the reference for tests"
    } else {
        return Ok(id);
    };
    Err(mistake(name.span, format!("a backend cannot bind `{}`", name.value), obstacle))
}

/// Those of the `listed` dtypes that the op takes. An entry for one op may not name any other.
fn narrow(listed: DTypeSet, op: &Signature, name: Text, fields: &Fields) -> Checked<DTypeSet> {
    let hint = format!("it takes {}", op.dtypes);
    let named = fields.get("dtypes").filter(|_| fields.get("op").is_some()).map_or(&[][..], Node::items);
    for item in named.iter().filter_map(|item| item.text().ok()) {
        if item.value.parse().is_ok_and(|dtype: DType| !op.dtypes.contains(dtype)) {
            return Err(mistake(item.span, format!("`{}` does not take {}", op.name, item.value), hint));
        }
    }
    let dtypes: DTypeSet = listed.iter().filter(|&dtype| op.dtypes.contains(dtype)).collect();
    match dtypes.is_empty() {
        true => Err(mistake(name.span, format!("`{}` takes none of these dtypes", op.name), hint)),
        false => Ok(dtypes),
    }
}

fn contiguous(op: &Signature, fields: &Fields, errors: &mut Diagnostics) -> Vec<usize> {
    let read = || op.inputs().enumerate().filter(|(_, input)| !input.shape_only);
    let chosen: Vec<_> = match fields.get("contiguous").map(Node::flag) {
        Some(Ok(all)) => (0..read().count()).filter(|_| all).collect(),
        _ => {
            let find = |name| position(name, &op.name, "tensor input", read().map(|(_, input)| input.name.as_str()));
            fields.names("contiguous", errors).into_iter().filter_map(|name| errors.keep(find(name))).collect()
        }
    };
    read().enumerate().filter(|(n, _)| chosen.contains(n)).map(|(_, (input, _))| input).collect()
}

/// Fails if `earlier` takes, for some dtype, every call that `binding` would.
fn is_reached(binding: &Binding, earlier: &Binding, name: Text) -> Checked<()> {
    let hides = earlier.op == binding.op
        && earlier.contiguous.iter().all(|input| binding.contiguous.contains(input))
        && earlier.conditions.iter().all(|first| binding.conditions.iter().any(|second| first.text == second.text));
    match binding.dtypes.iter().find(|&dtype| hides && earlier.dtypes.contains(dtype)) {
        None => Ok(()),
        Some(dtype) => Err(mistake(
            name.span,
            format!("`{}` has a kernel for {dtype} registered twice", name.value),
            "this one would never run; put the one with more conditions first",
        )
        .and(earlier.span, "the first is here")),
    }
}
