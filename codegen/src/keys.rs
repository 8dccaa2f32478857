//! The keys of the spec files. The reader accepts exactly these, and the JSON Schemas are made from them.

use serde_json::{Value, json};

/// What a key's value looks like.
#[derive(Clone, Copy)]
enum Form {
    Text,
    Flag,
    Count,
    /// A name, or a list of them.
    Names,
    FlagOrNames,
    DTypes,
    OneOf(&'static [&'static str]),
    Expression,
    Expressions,
    /// One expression, or one for each name.
    ShapeRule,
    MapOf(&'static Form),
    Samples,
}

pub(crate) struct Key {
    pub name: &'static str,
    form: Form,
    required: bool,
    doc: &'static str,
}

const fn key(name: &'static str, form: Form, doc: &'static str) -> Key {
    Key { name, form, required: false, doc }
}

const fn required(name: &'static str, form: Form, doc: &'static str) -> Key {
    Key { name, form, required: true, doc }
}

pub(crate) const DTYPE_CLASSES: [&str; 4] = ["int", "float", "complex", "all"];
pub(crate) const EFFECTS: &[&str] = &["random", "ordered"];
pub(crate) const SPARSE_PARTS: &[&str] = &["rows", "values", "join"];
pub(crate) const OPERATORS: &[&str] = &["+", "-", "*", "/", "%", "&", "|", "^", "!", "==", "!=", "<", "<=", ">", ">="];

use Form::*;

pub(crate) const OP: &[Key] = &[
    required("op", Text, "The name, in snake_case."),
    key("doc", Text, "Plain text for rustdoc and the op's page. Backticks mark code."),
    key("family", Text, "The op's module and docs page."),
    required("args", Text, "The signature, such as `(Tensor x, int axis = -1)`."),
    key("output", Text, "The outputs, such as `Tensor(out), Tensor(indices)`."),
    key("output_count", Expression, "The length of a list output, for when its shapes cannot be inferred yet."),
    required("dtypes", DTypes, "The dtypes that the op dispatches on."),
    key("types", MapOf(&Text), "The dtypes of single inputs and outputs."),
    key("promote", Flag, "Whether data inputs of different dtypes are promoted."),
    key("choices", MapOf(&Names), "The values of each `str` attribute."),
    key("support_tensor", Names, "Attributes that also accept a tensor."),
    key("shape_only", Names, "Inputs whose data is never read."),
    key("check", Expressions, "Conditions on attributes and shapes."),
    key("infer_meta", ShapeRule, "The shape of each output: an expression, or a hand-written rule's path."),
    key("identity", Expression, "When the result is the first input itself."),
    key("elementwise", Text, "The functor, or `convert` for a cast."),
    key("kernel", Text, "The path of the CPU kernel."),
    key("composite", Expression, "The op as an expression of other ops."),
    key("sparse", Expression, "The op as an expression, where an input is a SelectedRows."),
    key("sparse_part", OneOf(SPARSE_PARTS), "The op takes a SelectedRows apart, or joins one."),
    key("view", MapOf(&Text), "Which output shares which input's memory."),
    key("inplace", MapOf(&Text), "Which output may take over which input's buffer."),
    key("intermediate", Names, "Outputs kept for the backward kernel and hidden from callers."),
    key("effect", OneOf(EFFECTS), "What keeps graph passes from merging, dropping or reordering calls."),
    key("on_error", Text, "The path of a function that gets the error of each call that fails outside a trace."),
    key("inference", Expression, "What replaces the op in an inference graph."),
    key("differentiable", Flag, "`false` if the op has no gradient."),
    key("no_grad", Names, "Inputs that have no gradient."),
    key("samples", Samples, "Inputs for the generated tests."),
    key("operator", OneOf(OPERATORS), "The operator that calls the op."),
    key("method", Flag, "`false` for a free function with no method on `Tensor`."),
    key("version", Count, "The op's version in saved graphs."),
    key("unimplemented", Flag, "`true` if the op has no kernel yet."),
];

pub(crate) const BACKWARD: &[Key] = &[
    required("backward_op", Text, "The op that this differentiates."),
    key("let", MapOf(&Expression), "Values that several gradients share."),
    required("grad", MapOf(&Expression), "The gradient of each differentiable input."),
    key("kernel", Text, "The path of a kernel for the first derivative."),
    key("reads", Names, "The tensors that the kernel takes, in order."),
];

pub(crate) const KERNEL: &[Key] = &[
    key("op", Text, "The op, as `name` or `library::name`. The kernel takes its arguments."),
    key("ops", Names, "Ops that share one generic kernel, which takes the op's struct in the place of its attributes."),
    required("dtypes", DTypes, "The dtypes that the kernel takes."),
    required("kernel", Text, "The path of the kernel."),
    key("when", Expressions, "Conditions on attributes and shapes, under which the kernel takes a call."),
    key("contiguous", FlagOrNames, "The inputs that must be contiguous, or `true` for all."),
    key("untyped", Flag, "The kernel is not generic, and takes every tensor as a `&DeviceTensor`."),
];

pub(crate) fn names(keys: &'static [Key]) -> impl Iterator<Item = &'static str> + Clone {
    keys.iter().map(|key| key.name)
}

impl Form {
    fn schema(self) -> Value {
        let one_or_many = |item: Value| json!({"anyOf": [item, {"type": "array", "items": item}]});
        match self {
            Text => json!({"type": "string"}),
            Flag => json!({"type": "boolean"}),
            Count => json!({"type": "integer", "minimum": 1}),
            Names => one_or_many(Text.schema()),
            FlagOrNames => json!({"anyOf": [Flag.schema(), Names.schema()]}),
            DTypes => {
                let names: Vec<_> =
                    DTYPE_CLASSES.into_iter().chain(opsmith_core::DType::ALL.map(|dtype| dtype.name())).collect();
                one_or_many(json!({"enum": names}))
            }
            OneOf(choices) => json!({"enum": choices}),
            Expression => json!({"type": ["string", "number", "boolean", "array"]}),
            Expressions => one_or_many(Expression.schema()),
            ShapeRule => json!({"anyOf": [Expression.schema(), MapOf(&Expression).schema()]}),
            MapOf(form) => json!({"type": "object", "additionalProperties": form.schema()}),
            Samples => json!({"type": "array", "items": {"type": "object"}}),
        }
    }
}

/// The JSON Schema of a file that lists entries with these keys.
pub(crate) fn schema(title: &str, keys: &[Key]) -> String {
    let property = |key: &Key| {
        let mut schema = key.form.schema();
        schema["description"] = key.doc.into();
        (key.name.to_owned(), schema)
    };
    let required: Vec<_> = keys.iter().filter(|key| key.required).map(|key| key.name).collect();
    let properties: serde_json::Map<_, _> = keys.iter().map(property).collect();
    let entry =
        json!({"type": "object", "required": required, "additionalProperties": false, "properties": properties});
    let schema =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": title, "type": "array", "items": entry});
    format!("{schema:#}\n")
}
