//! A graph as text, and for Graphviz.

use std::fmt::{self, Write};

use super::{Graph, control::regions, ir};
use crate::{
    Arg,
    runtime::{Data, Value},
};

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn constant(value: &Value) -> String {
    match value.data() {
        Data::Dense(dense) if dense.len() == 1 => format!("constant({})", joined(dense.view().scalar_at(0))),
        Data::Hollow(_) => "shape_only".into(),
        _ => "constant".into(),
    }
}

/// As in `sum(%3, axis = [0], keepdim = false)`.
fn call(node: &ir::Node) -> String {
    let def = node.op.def();
    let inputs = node.inputs.iter().enumerate().map(|(position, id)| match node.detached.contains(&position) {
        true => format!("detach({id})"),
        false => id.to_string(),
    });
    let given = def.attrs.iter().zip(node.attrs()).filter(|(_, value)| !matches!(value, Arg::None));
    let attrs = given.map(|(attr, value)| format!("{} = {}", attr.name, value.display(&|id| joined(*id))));
    let name = if def.namespace == "opsmith" { def.name.to_owned() } else { def.to_string() };
    format!("{name}({})", joined(inputs.chain(attrs)))
}

impl Graph {
    fn typed(&self, id: ir::ValueId) -> String {
        format!("{id}: {}", self.values[id.0])
    }

    fn write_text(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        let inputs = self.inputs.iter().map(|(name, id)| format!("{} = {}", name.escape_debug(), self.typed(*id)));
        writeln!(f, "{indent}graph({}) {{", joined(inputs))?;
        for (id, value) in &self.constants {
            writeln!(f, "{indent}    {} = {}", self.typed(*id), constant(value))?;
        }
        for node in &self.nodes {
            writeln!(f, "{indent}    {} = {}", joined(node.outputs.iter().map(|&id| self.typed(id))), call(node))?;
            for region in regions(&*node.op) {
                region.write_text(f, &format!("{indent}        "))?;
                writeln!(f)?;
            }
        }
        let outputs = self.outputs.iter().map(|(name, id)| format!("{} = {id}", name.escape_debug()));
        write!(f, "{indent}    return {}\n{indent}}}", joined(outputs))
    }

    /// The graph in Graphviz's `dot` language. Each branch or loop body is a cluster.
    pub fn to_dot(&self) -> String {
        fmt::from_fn(|f| {
            writeln!(f, "digraph {{")?;
            self.write_dot(f, "g")?;
            writeln!(f, "}}")
        })
        .to_string()
    }

    fn write_dot(&self, f: &mut impl Write, prefix: &str) -> fmt::Result {
        fn vertex(f: &mut impl Write, name: &str, shape: &str, label: &str) -> fmt::Result {
            let label = label.replace('&', "&amp;").replace('\\', "\\\\").replace('"', "\\\"");
            writeln!(f, "  {name} [shape={shape}, label=\"{label}\"];")
        }
        let mut sources: Vec<_> = (0..self.values.len()).map(|id| format!("{prefix}_v{id}")).collect();
        for (name, id) in &self.inputs {
            vertex(f, &sources[id.0], "invhouse", &name.escape_debug().to_string())?;
        }
        for (id, value) in &self.constants {
            vertex(f, &sources[id.0], "note", &constant(value))?;
        }
        for (position, node) in self.nodes.iter().enumerate() {
            let name = format!("{prefix}_n{position}");
            vertex(f, &name, "box", &call(node))?;
            for id in node.uses() {
                writeln!(f, "  {} -> {name} [label=\"{}\"];", sources[id.0], self.typed(id))?;
            }
            for (number, region) in regions(&*node.op).enumerate() {
                let label = format!("{} {number}", node.op.def().name);
                writeln!(f, "  subgraph cluster_{name}_{number} {{\n  label=\"{label}\";")?;
                region.write_dot(f, &format!("{name}_{number}"))?;
                writeln!(f, "  }}")?;
                for output in 0..region.outputs.len() {
                    writeln!(f, "  {name}_{number}_o{output} -> {name} [style=dashed];")?;
                }
            }
            node.outputs.iter().for_each(|id| sources[id.0].clone_from(&name));
        }
        for (position, (name, id)) in self.outputs.iter().enumerate() {
            vertex(f, &format!("{prefix}_o{position}"), "house", &name.escape_debug().to_string())?;
            writeln!(f, "  {} -> {prefix}_o{position} [label=\"{}\"];", sources[id.0], self.typed(*id))?;
        }
        Ok(())
    }
}

/// One line for each constant and node.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(f, "")
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(f, "")
    }
}
