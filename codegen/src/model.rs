//! The checked spec: what each op means, and nothing of how Rust spells it.

use std::collections::{BTreeSet, HashMap};

use opsmith_core::DTypeSet;

use crate::{
    diagnostic::{Checked, mistake, quoted},
    expr::{Expr, Origin, Variable},
    signature::{Interface, Literal, Signature},
    source::Span,
};

/// Another crate's ops, which a spec may call.
#[derive(Clone, Debug)]
pub struct Import {
    /// The crate's name in Rust code.
    pub crate_name: String,
    /// Its ops.
    pub interface: Interface,
}

/// An op of this library, or of one of its imports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OpId {
    pub import: Option<usize>,
    pub index: usize,
}

/// Every op that a spec's expressions can call.
#[derive(Debug)]
pub(crate) struct Catalog {
    pub own: Interface,
    pub imports: Vec<Import>,
    by_name: HashMap<String, Vec<OpId>>,
    /// Ops whose entries are too damaged to have a signature. Calls to them are not reported again.
    pub broken: BTreeSet<String>,
}

impl Catalog {
    pub fn new(namespace: &str, imports: Vec<Import>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (number, import) in imports.iter().enumerate() {
            for (index, op) in import.interface.ops.iter().enumerate() {
                by_name.entry(op.name.clone()).or_default().push(OpId { import: Some(number), index });
            }
        }
        Self {
            own: Interface { namespace: namespace.to_owned(), ops: Vec::new() },
            imports,
            by_name,
            broken: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, signature: Signature) -> OpId {
        let id = OpId { import: None, index: self.own.ops.len() };
        self.by_name.entry(signature.name.clone()).or_default().insert(0, id);
        self.own.ops.push(signature);
        id
    }

    pub fn interface(&self, import: Option<usize>) -> &Interface {
        import.map_or(&self.own, |number| &self.imports[number].interface)
    }

    pub fn signature(&self, id: OpId) -> &Signature {
        &self.interface(id.import).ops[id.index]
    }

    /// The ops called `name`, this library's own first.
    pub fn named(&self, name: &str) -> &[OpId] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The op that `name` or `namespace::name` means at `span`. This library's own hides those of others.
    pub fn resolve(&self, namespace: Option<&str>, name: &str, span: Span) -> Checked<Option<OpId>> {
        let home = |id: &OpId| self.interface(id.import).namespace.as_str();
        let found: Vec<_> = self.named(name).iter().filter(|id| namespace.is_none_or(|it| home(id) == it)).collect();
        match found[..] {
            [] => Ok(None),
            [id] | [id @ OpId { import: None, .. }, ..] => Ok(Some(*id)),
            _ => {
                let choices = quoted(found.into_iter().map(|id| format!("{}::{name}", home(id))));
                Err(mistake(span, format!("`{name}` is ambiguous"), format!("write one of {choices}")))
            }
        }
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.own.namespace == namespace || self.imports.iter().any(|import| import.interface.namespace == namespace)
    }

    pub fn own_index(&self, name: &str) -> Option<usize> {
        self.named(name).first().filter(|id| id.import.is_none()).map(|id| id.index)
    }

    /// Every op, imports first.
    pub fn all(&self) -> impl Iterator<Item = (OpId, &Signature)> {
        let libraries = (0..self.imports.len()).map(Some).chain([None]);
        libraries.flat_map(|import| {
            self.interface(import).ops.iter().enumerate().map(move |(index, op)| (OpId { import, index }, op))
        })
    }
}

/// An expression with the text that it came from.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub expr: Expr,
    pub text: String,
}

/// The path of hand-written Rust, relative to the crate's kernels unless it starts at `crate` or `::`.
#[derive(Clone, Debug)]
pub(crate) struct RustPath(pub String);

#[derive(Clone, Debug)]
pub(crate) enum ShapeRule {
    Expr(Box<Expr>),
    HandWritten(RustPath),
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Shapes {
    /// Those of the functor or the composite, or unknown for an op that has neither.
    #[default]
    Implied,
    Common(ShapeRule),
    Each(Vec<ShapeRule>),
}

/// What computes an op on the CPU.
#[derive(Clone, Debug, Default)]
pub(crate) enum Body {
    Functor(RustPath),
    Convert,
    View(RustPath),
    Kernel(RustPath),
    Composite,
    SparsePart(String),
    #[default]
    Unimplemented,
}

impl Body {
    /// The hand-written Rust, if there is any.
    pub fn path(&self) -> Option<&RustPath> {
        if let Self::Functor(path) | Self::View(path) | Self::Kernel(path) = self { Some(path) } else { None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub lets: Vec<(Variable, Written)>,
    /// The statement that sets each input's gradient, with the input's position.
    pub gradients: Vec<(usize, Written)>,
    pub kernel: Option<BackwardKernel>,
    pub fusable: bool,
}

/// The op that was made from a rule's `kernel`, and the tensors that it is given.
#[derive(Clone, Debug)]
pub(crate) struct BackwardKernel {
    pub op: usize,
    pub reads: Vec<Variable>,
    /// The inputs whose gradients it gives.
    pub targets: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Gradient {
    #[default]
    None,
    Composite,
    Rule(Rule),
}

/// One tensor of a sample.
#[derive(Clone, Debug)]
pub(crate) enum SampleTensor {
    Seeded { shape: Vec<usize>, range: Option<(f64, f64)> },
    Given { shape: Vec<usize>, values: Vec<Literal> },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// The tensors of each declared input.
    pub inputs: Vec<Vec<SampleTensor>>,
    /// Each attribute, or `None` for its default.
    pub attrs: Vec<Literal>,
    /// Outputs, by position, with the values that they must have.
    pub expected: Vec<(usize, SampleTensor)>,
}

/// All of an op but its signature, which is in the [`Catalog`] at the same position.
#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub span: Span,
    pub doc: String,
    pub family: String,
    pub version: u32,
    pub method: bool,
    pub effect: Option<String>,
    pub on_error: Option<RustPath>,
    pub checks: Vec<Written>,
    pub shapes: Shapes,
    pub output_count: Option<Expr>,
    pub identity: Option<Expr>,
    pub body: Body,
    pub composite: Option<Written>,
    pub sparse: Option<Written>,
    pub inference: Option<Written>,
    pub gradient: Gradient,
    pub samples: Vec<Sample>,
}

impl Rule {
    /// The inputs and outputs whose data `expr` reads, itself or through the rule's `let`s.
    pub fn data_read_by(&self, expr: &Expr, catalog: &Catalog) -> BTreeSet<Origin> {
        let (mut read, mut pending) = (BTreeSet::new(), vec![expr]);
        while let Some(expr) = pending.pop() {
            expr.visit_data(catalog, &mut |origin| {
                if read.insert(origin)
                    && let Origin::Shared(number) = origin
                {
                    pending.push(&self.lets[number].1.expr);
                }
            });
        }
        read
    }
}

/// A checked spec, from which nothing can fail to be emitted.
#[derive(Debug)]
pub struct Library {
    pub(crate) catalog: Catalog,
    pub(crate) ops: Vec<Op>,
}

impl Library {
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Signature, &Op)> + Clone {
        self.catalog.own.ops.iter().zip(&self.ops)
    }

    /// Whether this is the library that defines `Tensor`, whose ops are that type's own methods.
    pub(crate) fn is_root(&self) -> bool {
        self.catalog.imports.is_empty()
    }

    /// The families, in the order that they first appear.
    pub(crate) fn families(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.ops.iter().map(|op| op.family.as_str()).filter(|&family| seen.insert(family)).collect()
    }

    /// The ops whose methods a built-in op's would hide, since Rust prefers a type's own method to a trait's.
    pub(crate) fn hidden_methods(&self) -> impl Iterator<Item = &str> {
        let is_built_in = |id: &OpId| self.catalog.interface(id.import).namespace == crate::ROOT_NAMESPACE;
        let methods = self.entries().filter(|(signature, op)| op.method && !signature.unimplemented);
        let names = methods.map(|(signature, _)| signature.name.as_str());
        names.filter(move |name| self.catalog.named(name).iter().any(is_built_in))
    }

    /// What another crate's spec needs to call these ops.
    pub fn interface(&self) -> &Interface {
        &self.catalog.own
    }

    /// A line for each op, with its resolved signature and dtypes.
    pub fn summary(&self) -> String {
        let declared = self.catalog.own.ops.iter().filter(|op| !op.backward_kernel);
        declared.map(|op| format!("{op}: {}\n", op.dtypes)).collect()
    }
}

/// A backend's kernel for one op.
#[derive(Debug)]
pub(crate) struct Binding {
    pub span: Span,
    pub op: OpId,
    pub dtypes: DTypeSet,
    pub kernel: RustPath,
    /// Whether the kernel serves several ops, and so takes the op's struct in the place of its attributes.
    pub takes_op: bool,
    /// Whether it takes every tensor as a `DeviceTensor`, in the place of being generic.
    pub untyped: bool,
    /// The positions of the inputs that must be contiguous.
    pub contiguous: Vec<usize>,
    pub conditions: Vec<Written>,
}

/// A checked `kernels.yaml`.
#[derive(Debug)]
pub struct Kernels<'a> {
    pub(crate) library: &'a Library,
    pub(crate) bindings: Vec<Binding>,
}
