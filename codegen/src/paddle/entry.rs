//! One PaddlePaddle op as an entry of `ops.yaml`, with a note for all that the entry cannot say.

use std::{collections::HashSet, fmt};

use super::{
    rename,
    spec::{self, SpecFile},
    types,
};
use crate::{
    Interface,
    emit::prose::code,
    names,
    signature::{Arg, Literal, Output, Ty, joined},
};

/// Where a tensor is, which opsmith takes from the inputs or from `call_on`.
pub(super) const PLACE: &str = "Place";

#[derive(Default)]
pub(super) struct Entry {
    pub name: String,
    /// Sentences in Markdown.
    pub notes: Vec<String>,
    /// Each with its name in PaddlePaddle.
    args: Vec<(String, Arg)>,
    outputs: Vec<(String, Output)>,
    /// The keys after `op`, with their values as YAML.
    keys: Vec<(&'static str, String)>,
}

impl Entry {
    /// The entry, or the reason that there can be none.
    pub fn new(file: &SpecFile, op: &spec::Op, name: String, built_in: &Interface) -> Result<Self, String> {
        let mut entry = Self { name, ..Self::default() };
        if entry.name != op.name {
            entry.notes.push(match file.tensor_kind() {
                Some(kind) => format!("It takes {kind} tensors in PaddlePaddle, and its name says so."),
                None => format!("It is renamed, since `{}` is taken or not valid in Rust.", op.name),
            });
        }
        let mut taken = HashSet::new();
        op.args.iter().try_for_each(|arg| entry.add_arg(op, arg, &mut taken))?;
        op.outputs.iter().try_for_each(|output| entry.add_output(op, output, &mut taken))?;
        entry.note_unknown_names(op);
        entry.order_outputs();
        entry.add_signature(op);
        let inplace = entry.add_pairs("inplace", &op.inplace);
        entry.add_pairs("view", &op.view);
        entry.add_dtypes(op, &inplace);
        entry.add_shape_only(op, &inplace);
        entry.add_flags(op, built_in);

        let doc = [format!("`{}` of PaddlePaddle.", op.name)].into_iter().chain(entry.notes.iter().cloned());
        let family = file.tensor_kind().or(Some(&*file.topic).filter(|&topic| topic == "fused")).unwrap_or("dense");
        entry.keys.splice(0..0, [("family", family.to_owned()), ("doc", scalar(&doc.collect::<Vec<_>>().join(" ")))]);
        Ok(entry)
    }

    fn claim_name(&mut self, what: &str, written: &str, suffix: &str, taken: &mut HashSet<String>) -> String {
        let name = rename::first_free(&rename::snake_case(written), suffix, |name| taken.insert(name.to_owned()));
        if name != written {
            self.notes.push(format!("The {what} `{written}` is renamed to `{name}`."));
        }
        name
    }

    fn add_arg(&mut self, op: &spec::Op, arg: &spec::Arg, taken: &mut HashSet<String>) -> Result<(), String> {
        let spec::Arg { name, ty: written_ty, default: written } = arg;
        if written_ty == PLACE {
            let default = written.as_ref().map(|default| format!(" = {default}")).unwrap_or_default();
            let argument = code(&format!("{PLACE} {name}{default}"));
            self.notes.push(format!("{argument} is left out: the device comes from the inputs or from `call_on`."));
            return Ok(());
        }
        let unknown = || format!("The type {} of `{name}` has no counterpart.", code(written_ty));
        let declared = types::ty(written_ty).ok_or_else(unknown)?;
        let mut ty = declared.plain().clone();
        let default = written.as_ref().and_then(|written| types::default(written, &ty));
        if let (Some(written), None) = (written, &default) {
            self.notes.push(format!("The default {} of `{name}` cannot be expressed, so it has none.", code(written)));
        }

        let asks_for_tensor = op.support_tensor.contains(name) || written_ty.starts_with("Scalar");
        let late = declared != ty || asks_for_tensor && (ty.is_number() || ty == Ty::Int.list());
        if asks_for_tensor && !late {
            self.notes.push(format!("`{name}` takes no tensors, as no `{ty}` attribute can."));
        }
        if op.optional.contains(name) && ty == Ty::Tensor.list() {
            self.notes.push(format!("`{name}` is optional: pass an empty list for none."));
        } else if op.optional.contains(name) || default == Some(Literal::None) {
            ty = ty.optional();
        }
        let converted = Arg::new(self.claim_name("argument", name, "arg", taken), if late { ty.late() } else { ty });
        self.args.push((name.clone(), Arg { default, ..converted }));
        Ok(())
    }

    fn add_output(&mut self, op: &spec::Op, output: &spec::Output, taken: &mut HashSet<String>) -> Result<(), String> {
        let written = output.name.clone().unwrap_or_else(|| "out".to_owned());
        let ty = types::ty(&output.ty).filter(Ty::holds_tensors);
        let ty = ty.ok_or_else(|| format!("The type `{}` of the output `{written}` is not a tensor.", output.ty))?;
        let (name, intermediate) =
            (self.claim_name("output", &written, "out", taken), op.intermediate.contains(&written));
        self.outputs.push((written, Output { name, list: ty != Ty::Tensor, intermediate, ..Output::default() }));
        Ok(())
    }

    fn arg(&self, written: &str) -> Option<&Arg> {
        self.args.iter().find(|(name, _)| name == written).map(|(_, arg)| arg)
    }

    fn output(&self, written: &str) -> Option<&Output> {
        self.outputs.iter().find(|(name, _)| name == written).map(|(_, output)| output)
    }

    fn note_unknown_names(&mut self, op: &spec::Op) {
        let (outputs, args): (Vec<_>, Vec<_>) = op.optional.iter().partition(|name| self.output(name).is_some());
        let outputs: Vec<_> =
            outputs.into_iter().filter(|name| self.arg(name).is_none()).map(|name| code(name)).collect();
        if !outputs.is_empty() {
            self.notes.push(format!("An output cannot be optional, so these are always given: {}.", joined(outputs)));
        }
        let named = args.into_iter().map(|name| ("optional", name));
        let named = named.chain(op.support_tensor.iter().map(|name| ("support_tensor", name)));
        let unknown = named.filter(|(_, name)| self.arg(name).is_none()).map(|(key, name)| (key, name, "argument"));
        let hidden = op.intermediate.iter().filter(|name| self.output(name).is_none());
        let notes: Vec<_> = (unknown.chain(hidden.map(|name| ("intermediate", name, "output"))))
            .map(|(key, name, what)| format!("`{key}` lists `{name}`, which is no {what} of the op."))
            .collect();
        self.notes.extend(notes);
    }

    /// The spec has intermediates last, after at least one other output.
    fn order_outputs(&mut self) {
        if !self.outputs.is_sorted_by_key(|(_, output)| output.intermediate) {
            let before = joined(self.outputs.iter().map(|(name, _)| code(name)));
            self.notes.push(format!("The intermediates are moved to the end of the outputs, which were {before}."));
            self.outputs.sort_by_key(|(_, output)| output.intermediate);
        }
        if let Some((name, first)) = self.outputs.first_mut().filter(|(_, first)| first.intermediate) {
            first.intermediate = false;
            self.notes.push(format!("`{name}` is no intermediate here, as the op would give nothing."));
        }
    }

    fn add_signature(&mut self, op: &spec::Op) {
        let args = self.args.iter().map(|(_, arg)| Arg { ty: arg.ty.plain().clone(), ..arg.clone() });
        let outputs = self.outputs.iter().map(|(_, output)| format!("{}({})", output.ty(), output.name));
        self.keys.extend([("args", scalar(&format!("({})", joined(args)))), ("output", scalar(&joined(outputs)))]);
        for spec::Output { name, size, .. } in &op.outputs {
            let Some(size) = size else { continue };
            match self.output_count(size) {
                Some(count) => self.keys.push(("output_count", count)),
                None => self.notes.push(format!("`{}` has {} tensors.", name.as_deref().unwrap_or("out"), code(size))),
            }
        }
        self.add_list(
            "support_tensor",
            self.args.iter().filter(|(_, arg)| arg.is_late()).map(|(_, arg)| arg.name.clone()).collect(),
        );
        let hidden = self.outputs.iter().filter(|(_, output)| output.intermediate);
        self.add_list("intermediate", hidden.map(|(_, output)| output.name.clone()).collect());
    }

    /// The C++ length of the only output as an expression, if it is an attribute or the length of a list.
    fn output_count(&self, size: &str) -> Option<String> {
        let list = size.strip_suffix(".size()");
        let arg = self.arg(list.unwrap_or(size)).filter(|arg| !names::is_keyword(&arg.name))?;
        match (self.outputs.as_slice(), arg.ty.plain(), list) {
            ([(_, Output { list: true, .. })], Ty::List(_), Some(_)) => Some(format!("len({})", arg.name)),
            ([(_, Output { list: true, .. })], Ty::Int, None) => Some(scalar(&arg.name)),
            _ => None,
        }
    }

    /// Adds the pairs under `key`, and returns their inputs.
    fn add_pairs(&mut self, key: &'static str, pairs: &[(String, String)]) -> Vec<String> {
        let mut kept: Vec<(String, String)> = Vec::new();
        for (from, to) in pairs {
            let reason = match (self.arg(from).filter(|arg| arg.is_input()), self.output(to)) {
                (None, _) => format!("`{from}` is no tensor input of the op"),
                (_, None) => format!("`{to}` is no output of the op"),
                (Some(input), Some(output)) if *input.ty.present() != output.ty() => "only one is a list".to_owned(),
                (Some(input), Some(output)) => {
                    let is_used = |(a, b): &(_, _)| *a == output.name || *b == input.name && key == "inplace";
                    if !kept.iter().any(is_used) {
                        kept.push((output.name.clone(), input.name.clone()));
                        continue;
                    }
                    "an earlier pair has one of them".to_owned()
                }
            };
            self.notes.push(format!("The `{key}` pair `{from} -> {to}` is left out: {reason}."));
        }
        self.add_map(key, &kept);
        kept.into_iter().map(|(_, input)| input).collect()
    }

    /// PaddlePaddle's specs list no dtypes, so the entry allows what it can. An output shares its input's dtype.
    fn add_dtypes(&mut self, op: &spec::Op, inplace: &[String]) {
        let inputs = || self.args.iter().map(|(_, arg)| arg).filter(|arg| arg.is_input());
        let preferred = op.data_type.iter().filter_map(|name| self.arg(name)).chain(inputs());
        let data = preferred.filter(|arg| arg.is_input()).min_by_key(|arg| matches!(arg.ty, Ty::Optional(_)));
        let is_data = |arg: &Arg| data.is_some_and(|data| data.name == arg.name) || inplace.contains(&arg.name);
        let others: Vec<_> = inputs().filter(|arg| !is_data(arg)).map(|arg| (arg.name.clone(), "any".into())).collect();
        let dispatches = data.is_some() || self.args.iter().any(|(_, arg)| arg.ty == Ty::DType);
        if !dispatches {
            self.notes.push("No argument picks a dtype, so `float32` stands in.".to_owned());
        }
        self.keys.push(("dtypes", if dispatches { "[all]" } else { "[float32]" }.to_owned()));
        self.add_map("types", &others);
    }

    fn add_shape_only(&mut self, op: &spec::Op, inplace: &[String]) {
        let mut kept = Vec::new();
        for name in &op.no_need_buffer {
            match self.arg(name).filter(|arg| arg.is_input() && !inplace.contains(&arg.name)) {
                Some(input) => kept.push(input.name.clone()),
                None => self.notes.push(format!("`no_need_buffer` lists `{name}`, which cannot be `shape_only`.")),
            }
        }
        self.add_list("shape_only", kept);
    }

    fn add_flags(&mut self, op: &spec::Op, built_in: &Interface) {
        let is_method =
            names::TAKEN_METHODS.contains(&self.name.as_str()) || built_in.ops.iter().any(|op| op.name == self.name);
        let flags = [
            ("effect", "ordered", op.traits.iter().any(|name| name.ends_with("SideEffectTrait"))),
            ("differentiable", "false", !op.has_backward),
            ("method", "false", is_method),
            ("unimplemented", "true", true),
        ];
        self.keys.extend(flags.into_iter().filter(|&(.., set)| set).map(|(key, value, _)| (key, value.to_owned())));
    }

    fn add_list(&mut self, key: &'static str, names: Vec<String>) {
        if !names.is_empty() {
            self.keys.push((key, format!("[{}]", joined(names.iter().map(|name| scalar(name))))));
        }
    }

    fn add_map(&mut self, key: &'static str, pairs: &[(String, String)]) {
        if !pairs.is_empty() {
            let pairs = pairs.iter().map(|(key, value)| format!("{}: {}", scalar(key), scalar(value)));
            self.keys.push((key, format!("{{{}}}", joined(pairs))));
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "- op: {}", scalar(&self.name))?;
        self.keys.iter().try_for_each(|(key, value)| writeln!(f, "  {key}: {value}"))
    }
}

/// `text` as a YAML value that is read back as that text. JSON's strings are YAML's too.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '(')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " _()[]?=,.+-\"".contains(c))
        && !matches!(text, "null" | "true" | "false");
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
