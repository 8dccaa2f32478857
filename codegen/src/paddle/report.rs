//! The report: what became of each op, and how it compares with opsmith's.

use std::collections::BTreeMap;

use serde_json::json;

use super::{MARK, Outcome, constant::as_float, entry::PLACE, spec::SpecFile};
use crate::{
    Interface,
    emit::{self, prose::code},
    signature::{Arg, Literal, Output, Signature, joined},
};

pub(super) fn render(files: &[SpecFile], outcomes: &[Outcome], imported: &Interface, built_in: &Interface) -> String {
    let (mut left_out, mut same, mut different, mut missing, mut noted) = (vec![], vec![], vec![], vec![], vec![]);
    let mut signatures = imported.ops.iter();
    let mut other_keys: BTreeMap<String, usize> = BTreeMap::new();
    for Outcome { file, op, entry } in outcomes {
        let origin = format!("`{}` in {}", op.name, code(&file.name));
        let entry = match entry {
            Ok(entry) => entry,
            Err(reason) => {
                left_out.push(json!({"origin": origin, "reason": reason}));
                continue;
            }
        };
        let signature = signatures.next().expect("each entry has a signature, in order");
        let name = code(&entry.name);
        // PaddlePaddle ends the name of an op that works in place with `_`.
        let is_counterpart = |ours: &&Signature| ours.name == op.name.trim_end_matches('_') && !ours.backward_kernel;
        match built_in.ops.iter().find(is_counterpart).filter(|_| file.tensor_kind().is_none()) {
            None => missing.push(name.clone()),
            Some(ours) => {
                let places = op.args.iter().filter(|arg| arg.ty == PLACE).map(|arg| format!("{PLACE} {}", arg.name));
                match differences(signature, places.collect(), ours) {
                    found if found.is_empty() => same.push(name.clone()),
                    found => different.push(json!({
                        "name": name,
                        "theirs": code(&signature.to_string()),
                        "ours": code(&ours.to_string()),
                        "differences": found,
                    })),
                }
            }
        }
        if !entry.notes.is_empty() {
            noted.push(json!({"name": name, "origin": origin, "notes": entry.notes}));
        }
        let is_kept = |name: &&String| name.ends_with("SideEffectTrait") || name.ends_with("ForwardOnlyTrait");
        let traits = op.traits.iter().filter(|name| !is_kept(name)).map(|name| format!("traits: {name}"));
        op.other_keys.iter().cloned().chain(traits).for_each(|key| *other_keys.entry(code(&key)).or_default() += 1);
    }
    let file = |file: &SpecFile| {
        let backward: Vec<_> = file.backward.iter().map(|name| code(name)).collect();
        json!({"name": code(&file.name), "ops": file.ops.len(), "backward": backward})
    };
    let values = json!({
        "mark": MARK,
        "total": outcomes.len(),
        "imported": imported.ops.len(),
        "files": files.iter().map(file).collect::<Vec<_>>(),
        "left_out": left_out,
        "same": same,
        "different": different,
        "missing": missing,
        "noted": noted,
        "other_keys": other_keys.iter().map(|(key, ops)| json!({"key": key, "ops": ops})).collect::<Vec<_>>(),
    });
    emit::render(include_str!("../../templates/paddle_report.md"), &values)
}

/// How `theirs`, which also had the arguments `omitted`, differs from `ours`: sentences in Markdown.
fn differences(theirs: &Signature, omitted: Vec<String>, ours: &Signature) -> Vec<String> {
    let mut found = Vec::new();
    for (library, op, other, extra) in [("PaddlePaddle", theirs, ours, omitted), ("opsmith", ours, theirs, vec![])] {
        let own = op.args.iter().filter(|arg| named(other, arg).is_none()).map(Arg::to_string).chain(extra);
        let own: Vec<_> = own.map(|arg| code(&arg)).collect();
        found.extend((!own.is_empty()).then(|| format!("Only {library} takes {}.", joined(own))));
    }
    let mut contrast = |what: &str, theirs: String, ours: String| {
        found.push(format!("{what} {} in PaddlePaddle, and {} in opsmith.", code(&theirs), code(&ours)));
    };
    for (a, b) in theirs.args.iter().filter_map(|arg| Some((arg, named(ours, arg)?))) {
        // The display of a type hides the choices of a `str`, which PaddlePaddle does not list.
        if a.ty.to_string() != b.ty.to_string() || a.is_late() != b.is_late() || !same_default(a, b) {
            contrast("It is", a.to_string(), b.to_string());
        }
    }
    let order = |op: &Signature, other| joined(op.args.iter().filter_map(|arg| Some(&named(other, arg)?.name)));
    let output = |output: &Output| format!("{}({})", output.ty(), output.name);
    let outputs = |op: &Signature| joined(op.visible().map(output));
    for (what, a, b) in
        [("The order is", order(theirs, ours), order(ours, theirs)), ("It gives", outputs(theirs), outputs(ours))]
    {
        if a != b {
            contrast(what, a, b);
        }
    }
    found
}

fn named<'a>(op: &'a Signature, arg: &Arg) -> Option<&'a Arg> {
    op.args.iter().find(|other| other.name == arg.name)
}

/// `1` and `1.0` are the same default.
fn same_default(a: &Arg, b: &Arg) -> bool {
    match (&a.default, &b.default) {
        (Some(Literal::Float(float)), Some(other)) | (Some(other), Some(Literal::Float(float))) => {
            as_float(other) == Some(*float)
        }
        (a, b) => a == b,
    }
}
