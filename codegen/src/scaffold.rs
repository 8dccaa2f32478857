//! Starts a new built-in op: an entry, a rule and a kernel that work as they are, to be filled in.

use std::path::Path;

use crate::{Error, Files, ROOT_NAMESPACE, Source, Spec, emit::render, names};

/// The files of the repository at `root` with an op called `name` added. Nothing is written.
pub fn new_op(root: &Path, name: &str) -> Result<Files, Error> {
    if !names::is_snake_case(name) || names::is_keyword(name) {
        return Err(Error::new(format!(
            "`{name}` cannot name an op and its module; use snake_case, and no Rust keyword"
        )));
    }
    let kernel = format!("kernels/src/{name}.rs");
    if root.join(&kernel).exists() {
        return Err(Error::new(format!("{kernel} exists already")));
    }
    let fill = |template| render(template, &serde_json::json!({"name": name}));
    let append = |source: &Source, template| {
        Source::new(&source.name, &format!("{}\n\n{}", source.text.trim_end(), fill(template)))
    };
    let old = Spec::read(ROOT_NAMESPACE, root)?;
    let backward = old.backward.clone().unwrap_or_else(|| Source::new("backward.yaml", ""));
    let (ops, backward) = (
        append(&old.ops, include_str!("../templates/new_op.yaml")),
        append(&backward, include_str!("../templates/new_rule.yaml")),
    );
    Spec { ops: ops.clone(), backward: Some(backward.clone()), ..old }.check()?;

    let modules = "kernels/src/lib.rs";
    let (lib, line) = (Source::read(modules, &root.join(modules))?.text, format!("pub mod {name};"));
    let mut lines: Vec<_> = lib.lines().collect();
    // In order, as rustfmt wants them.
    let is_module = |other: &&str| other.starts_with("pub mod ") && other.ends_with(';');
    let before =
        lines.iter().rposition(|other| is_module(other) && other.trim_end_matches(';') < line.trim_end_matches(';'));
    lines.insert(before.map(|at| at + 1).or(lines.iter().position(is_module)).unwrap_or(lines.len()), &line);

    let mut files = Files::default();
    files.insert(modules, lines.join("\n") + "\n");
    files.insert(kernel, fill(include_str!("../templates/new_kernel.rs.tera")));
    files.insert(ops.name, ops.text);
    files.insert(backward.name, backward.text);
    Ok(files)
}
