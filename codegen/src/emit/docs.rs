//! The pages of `docs/ops/`.

use opsmith_core::{DType, DTypeSet};
use serde_json::{Value, json};

use super::{Entry, prose};
use crate::{
    Files,
    files::MARK,
    model::{Body, Gradient, Kernels, Library},
    names,
    signature::{Ty, TypeRule, joined},
};

/// Fills one of this crate's templates. Values are inserted as they are, and never read as templates themselves.
pub(crate) fn render(template: &str, values: &Value) -> String {
    let context = tera::Context::from_serialize(values).expect("the values are a map");
    tera::Tera::one_off(template, &context, false).expect("the crate's templates are valid").trim_end().to_owned()
        + "\n"
}

/// The set in words, with whole classes by their names.
pub(super) fn dtypes(set: DTypeSet) -> String {
    let classes =
        [(DTypeSet::ALL, "all"), (DTypeSet::INT, "int"), (DTypeSet::FLOAT, "float"), (DTypeSet::COMPLEX, "complex")];
    let name = |dtype: DType| {
        classes
            .iter()
            .find(|(class, _)| class.contains(dtype) && set.union(*class) == set)
            .map_or(dtype.name(), |(_, name)| name)
    };
    let mut names: Vec<_> = set.iter().map(name).collect();
    names.dedup();
    joined(names)
}

fn describe(rule: &TypeRule) -> Option<String> {
    Some(match rule {
        TypeRule::Data => return None,
        TypeRule::Wide => "float32 beside half types".to_owned(),
        TypeRule::Real => "real".to_owned(),
        TypeRule::Complex => "complex".to_owned(),
        TypeRule::Sum => "int64 for ints and bool".to_owned(),
        TypeRule::Index => "int32 or int64".to_owned(),
        TypeRule::Any => "of any dtype".to_owned(),
        TypeRule::Exactly(dtype) => dtype.to_string(),
        TypeRule::Attr(name) => format!("of `{name}`"),
    })
}

impl Entry<'_> {
    fn facts(self) -> Vec<String> {
        let Self { signature, op, .. } = self;
        let choices = signature.attrs().filter_map(|attr| match attr.ty.present() {
            Ty::Enum(choices) => Some(format!(
                "`{}`: {} (`{}`)",
                attr.name,
                joined(choices.values.iter().map(|value| format!("`\"{value}\"`"))),
                choices.rust_name
            )),
            _ => None,
        });
        let checks = (!op.checks.is_empty())
            .then(|| format!("Checks: {}", joined(op.checks.iter().map(|check| prose::code(&check.text)))));
        let inplace = signature.visible().filter_map(|output| {
            Some(format!(
                "`{}` takes over the buffer of `{}` when that is passed by value",
                output.name,
                signature.inputs().nth(output.inplace?)?.name
            ))
        });
        let no_grad =
            signature.inputs().filter(|input| input.no_grad).map(|input| format!("No gradient in `{}`", input.name));
        let notes = [
            (matches!(op.body, Body::View(_)), "A view where the strides allow"),
            (matches!(op.body, Body::Unimplemented), "Declared only: calling it is an error"),
            (op.sparse.is_some(), "Also takes a SelectedRows"),
            (matches!(op.gradient, Gradient::None), "No gradient"),
            (matches!(op.gradient, Gradient::Composite), "Its gradient is that of the ops in it"),
            (op.rule().is_some_and(|rule| rule.kernel.is_some()), "Has a backward kernel"),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
        choices.chain(checks).chain(inplace).chain(no_grad).chain(notes).collect()
    }

    fn page_entry(self) -> Value {
        let Self { signature, op, .. } = self;
        let (name, function) = (&signature.name, names::ident(&signature.name));
        let tensors = signature
            .inputs()
            .map(|input| (&input.name, &input.dtype))
            .chain(signature.visible().map(|output| (&output.name, &output.dtype)));
        let special = tensors.filter_map(|(name, rule)| Some(format!("; `{name}` is {}", describe(rule)?)));
        let rule = op.rule().map(|rule| {
            let lets = rule.lets.iter().map(|(variable, value)| format!("let {} = {}", variable.name, value.text));
            let gradients = rule.gradients.iter().filter_map(|(input, gradient)| {
                Some(format!("{}_grad = {}", signature.inputs().nth(*input)?.name, gradient.text))
            });
            prose::block(&lets.chain(gradients).collect::<Vec<_>>().join("\n"))
        });
        let calls = [
            op.method.then(|| format!("`Tensor::{function}`")),
            Some(format!("`ops::{function}`")),
            Some(format!("`ops::{}`", self.struct_name())),
        ];
        json!({
            "name": name,
            "signature": prose::block(&signature.to_string()),
            "doc": prose::lines(&op.doc).join("\n"),
            "rust": joined(calls.into_iter().flatten()),
            "dtypes": dtypes(signature.dtypes) + &special.collect::<String>(),
            "facts": self.facts(),
            "composite": op.composite.as_ref().map(|composite| prose::block(&composite.text)),
            "rule": rule,
        })
    }

    fn table_row(self, backends: &[(&str, Kernels)]) -> Value {
        let Self { signature, op, .. } = self;
        let runs = |dtype| signature.dtypes.contains(dtype) && !matches!(op.body, Body::Unimplemented);
        let cell = |dtype| {
            let binds = |kernels: &Kernels| {
                let mut bindings = kernels.bindings.iter().filter(|binding| binding.dtypes.contains(dtype));
                bindings.any(|binding| kernels.library.catalog.signature(binding.op).name == signature.name)
            };
            let others = backends.iter().filter(|(_, kernels)| binds(kernels)).map(|&(name, _)| name);
            Vec::from_iter(runs(dtype).then_some("cpu").into_iter().chain(others)).join(" ")
        };
        let elsewhere = match op.body {
            Body::Unimplemented => "",
            Body::View(_) => "view",
            _ if op.composite.is_some() => "composite",
            _ => "CPU fallback",
        };
        json!({"name": signature.name, "family": op.family, "backends": DType::ALL.map(cell), "elsewhere": elsewhere})
    }
}

impl Library {
    /// A page for each family, and a table of all ops by dtype and backend.
    pub fn docs(&self) -> Files {
        self.docs_with(&[])
    }

    /// [`docs`](Self::docs), whose table also has the kernels that these named backends bind to this library's ops.
    pub fn docs_with(&self, backends: &[(&str, Kernels)]) -> Files {
        let (families, mut files) = (self.families(), Files::default());
        let members =
            |family| self.each().filter(move |entry| entry.op.family == family && !entry.signature.backward_kernel);
        for &family in &families {
            let ops: Vec<_> = members(family).map(Entry::page_entry).collect();
            files.insert(
                format!("{family}.md"),
                render(include_str!("../../templates/family.md"), &json!({"mark": MARK, "family": family, "ops": ops})),
            );
        }
        let ops: Vec<_> =
            families.iter().flat_map(|&family| members(family)).map(|entry| entry.table_row(backends)).collect();
        let values = json!({"mark": MARK, "families": families, "dtypes": DType::ALL.map(DType::name), "ops": ops});
        files.insert("README.md", render(include_str!("../../templates/index.md"), &values));
        files
    }
}
