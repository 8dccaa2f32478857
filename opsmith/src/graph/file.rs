//! A graph on disk: one safetensors file, with the constants as its tensors and the program as JSON in its metadata.
//!
//! Loading traces the graph again, so a file gets every check that a program does, and holds no shape that is trusted.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Graph, Port,
    control::{Control, Flow, regions},
    ir, replay, verify,
};
use crate::{
    Arg, C128, Device, Dim, Meta, Registry, Result, Scalar, Shape, Tensor,
    checkpoint::{self, Checkpoint, Metadata},
    runtime::{Arity, Data, Kind, Named, Op, OpDef, Value, bail, ensure, error, trace},
};

const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "opsmith.graph.format";
const GRAPH_KEY: &str = "opsmith.graph";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    /// The version of each op, by its qualified name.
    ops: BTreeMap<String, u32>,
    graph: Program,
}

/// Values are numbered in the order that they appear: the inputs, the constants, and then each node's results.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Program {
    inputs: Vec<(String, Type)>,
    constants: Vec<Constant>,
    nodes: Vec<Node>,
    outputs: Vec<(String, Argument)>,
}

/// `null` is an unknown extent, or an unknown rank.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Type {
    dtype: String,
    shape: Option<Vec<Option<usize>>>,
    selected_rows: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Constant {
    /// The name of a tensor in the file.
    Tensor(String),
    ShapeOnly(Type),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    op: String,
    /// By name, so that an op may gain arguments that have defaults.
    args: BTreeMap<String, Argument>,
    results: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    regions: Vec<Program>,
}

/// Floats are text, since JSON has no NaN or infinity.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Argument {
    None,
    Bool(bool),
    Int(i64),
    Float(String),
    Complex(String, String),
    Str(String),
    List(Vec<Self>),
    Value(usize),
    Detached(usize),
}

impl Type {
    fn new(meta: &Meta) -> Self {
        let shape = meta.dims().ok().map(|dims| dims.iter().map(|dim| dim.get()).collect());
        Self { dtype: meta.dtype.name().into(), shape, selected_rows: meta.kind == Kind::SelectedRows }
    }

    fn port(&self, name: &str) -> Result<Port> {
        let dims = |extents: &Vec<Option<usize>>| extents.iter().map(|n| n.map_or(Dim::UNKNOWN, Dim::new)).collect();
        let (dtype, shape) = (self.dtype.parse()?, self.shape.as_ref().map_or(Shape::unknown(), dims));
        let kind = if self.selected_rows { Kind::SelectedRows } else { Kind::Dense };
        let port = Port { name: name.into(), meta: Meta { dtype, shape, kind } };
        verify::port(&port).map(|()| port)
    }
}

impl Argument {
    fn new(arg: Arg<Option<ir::ValueId>>, numbers: &[usize]) -> Result<Self> {
        let text = |float: f64| format!("{float:?}");
        Ok(match arg {
            Arg::None => Self::None,
            Arg::Scalar(Scalar::Bool(value)) => Self::Bool(value),
            Arg::Scalar(Scalar::Int(value)) => Self::Int(value),
            Arg::Scalar(Scalar::Float(value)) => Self::Float(text(value)),
            Arg::Scalar(Scalar::Complex(z)) => Self::Complex(text(z.re), text(z.im)),
            Arg::Str(text) => Self::Str(text),
            Arg::List(items) => {
                Self::List(items.into_iter().map(|item| Self::new(item, numbers)).collect::<Result<_>>()?)
            }
            Arg::Tensor(Some(id)) => Self::Value(numbers[id.0]),
            Arg::Tensor(None) => bail!(Unsupported, "an attribute holds a tensor that is not a value of the graph"),
        })
    }

    fn value(number: usize, position: usize, detached: &[usize]) -> Self {
        if detached.binary_search(&position).is_ok() { Self::Detached(number) } else { Self::Value(number) }
    }

    fn arg(&self, values: &[Value]) -> Result<Arg> {
        let float = |text: &str| text.parse::<f64>().map_err(|_| error!(File, "{text:?} is not a float"));
        let value = |&number: &usize| values.get(number).ok_or_else(|| error!(File, "value {number} is not defined"));
        Ok(match self {
            Self::None => Arg::None,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(text) => float(text)?.into(),
            Self::Complex(re, im) => C128::new(float(re)?, float(im)?).into(),
            Self::Str(text) => text.as_str().into(),
            Self::List(items) => Arg::List(items.iter().map(|item| item.arg(values)).collect::<Result<_>>()?),
            Self::Value(number) => value(number)?.clone().into(),
            Self::Detached(number) => trace::detached(value(number)?).into(),
        })
    }
}

fn tensor(arg: Arg) -> Result<Value> {
    if let Arg::Tensor(tensor) = arg { Ok(tensor) } else { bail!(File, "expected a value of the graph, but got {arg}") }
}

#[derive(Default)]
struct Writer {
    ops: BTreeMap<String, u32>,
    tensors: Vec<(String, Tensor)>,
    /// The position of each tensor by its address, so that a weight that several regions use is stored once.
    stored: HashMap<*const (), usize>,
}

impl Writer {
    fn constant(&mut self, value: &Value) -> Result<Constant> {
        let address = match value.data() {
            Data::Hollow(hollow) => return Ok(Constant::ShapeOnly(Type::new(&hollow.meta))),
            Data::Device(tensor) => Arc::as_ptr(tensor).cast(),
            _ => Arc::as_ptr(value.dense().map_err(|error| error.context("a constant"))?).cast(),
        };
        let position = *self.stored.entry(address).or_insert_with(|| {
            self.tensors.push((format!("constant{}", self.tensors.len()), value.clone().into()));
            self.tensors.len() - 1
        });
        Ok(Constant::Tensor(self.tensors[position].0.clone()))
    }

    fn node(&mut self, node: &ir::Node, numbers: &[usize]) -> Result<Node> {
        let def = node.op.def();
        self.ops.insert(def.to_string(), def.version);
        let mut inputs = node.inputs.iter().zip(0..).map(|(id, at)| Argument::value(numbers[id.0], at, &node.detached));
        let mut args = BTreeMap::new();
        for (input, &count) in def.inputs.iter().zip(&node.counts) {
            let mut items: Vec<_> = inputs.by_ref().take(count).collect();
            let arg = if input.arity == Arity::List { Some(Argument::List(items)) } else { items.pop() };
            args.extend(arg.map(|arg| (input.name.to_owned(), arg)));
        }
        for (attr, value) in def.attrs.iter().zip(node.attrs()) {
            args.insert(attr.name.to_owned(), Argument::new(value, numbers)?);
        }
        let regions = regions(&*node.op).map(|region| self.program(region)).collect::<Result<_>>()?;
        Ok(Node { op: def.to_string(), args, results: node.outputs.len(), regions })
    }

    fn program(&mut self, graph: &Graph) -> Result<Program> {
        let mut numbers = vec![0; graph.values.len()];
        let given = graph.inputs.iter().map(|(_, id)| id).chain(graph.constants.iter().map(|(id, _)| id));
        given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).zip(0..).for_each(|(id, n)| numbers[id.0] = n);
        let output = |((name, id), at): (&(String, ir::ValueId), _)| {
            (name.clone(), Argument::value(numbers[id.0], at, &graph.detached))
        };
        Ok(Program {
            inputs: graph.inputs().into_iter().map(|port| (port.name, Type::new(&port.meta))).collect(),
            constants: graph.constants.iter().map(|(_, value)| self.constant(value)).collect::<Result<_>>()?,
            nodes: graph.nodes.iter().map(|node| self.node(node, &numbers)).collect::<Result<_>>()?,
            outputs: graph.outputs.iter().zip(0..).map(output).collect(),
        })
    }
}

struct Reader<'a> {
    file: &'a Checkpoint,
    ops: HashMap<&'a str, &'static OpDef>,
    tensors: HashMap<&'a str, Value>,
}

/// The op called `name`, if this program has it at `version` or a later one.
fn find_op(registry: &Registry, name: &str, version: u32) -> Result<&'static OpDef> {
    let control = Flow::ALL.into_iter().map(Flow::def).find(|def| def.to_string() == name);
    let def = control.or_else(|| registry.get(name).ok()).ok_or_else(|| {
        error!(Unsupported, "it needs the op `{name}`, which is not in the registry; add its crate's `OPS`")
    })?;
    let own = def.version;
    ensure!(version <= own, Unsupported, "it needs version {version} of `{name}`, but this program has version {own}");
    Ok(def)
}

impl<'a> Reader<'a> {
    fn constant(&mut self, constant: &'a Constant) -> Result<Value> {
        match constant {
            Constant::ShapeOnly(of) => {
                let meta = of.port("a constant")?.meta;
                ensure!(meta.shape.known().is_some(), File, "a constant is {meta}; expected a known shape");
                Ok(Value::hollow(meta, Device::CPU))
            }
            Constant::Tensor(name) if let Some(tensor) = self.tensors.get(name.as_str()) => Ok(tensor.clone()),
            Constant::Tensor(name) => {
                ensure!(self.file.contains(name), File, "the tensor `{name}` is missing");
                Ok(self.tensors.entry(name).or_insert(self.file.tensor(name)?.into()).clone())
            }
        }
    }

    fn node(&mut self, node: &'a Node, values: &mut Vec<Value>) -> Result<()> {
        let Node { op: name, args, results, regions } = node;
        let def = *self.ops.get(name.as_str()).ok_or_else(|| error!(File, "the version of `{name}` is missing"))?;
        let args = args.iter().map(|(name, argument)| Ok((name.as_str(), argument.arg(values)?)));
        let Named { attrs, inputs, counts, .. } = Named::new(def, args.collect::<Result<Vec<_>>>()?)?;
        let op: Box<dyn Op> = match Flow::ALL.into_iter().find(|flow| flow.def() == def) {
            Some(flow) => {
                let regions = regions.iter().map(|region| self.program(region)).collect::<Result<_>>()?;
                Box::new(Control::new(flow, regions)?)
            }
            None => def.build(attrs)?,
        };
        let inputs = inputs.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let outputs = replay::call(&*op, inputs, &counts, &Device::CPU)?;
        ensure!(outputs.len() == *results, File, "`{name}` gives {} results; expected {results}", outputs.len());
        values.extend(outputs);
        Ok(())
    }

    fn program(&mut self, program: &'a Program) -> Result<Graph> {
        let inputs = program.inputs.iter().map(|(name, of)| of.port(name)).collect::<Result<_>>()?;
        let graph = Graph::record(inputs, |mut values| {
            for constant in &program.constants {
                values.push(trace::admitted(&self.constant(constant)?)?);
            }
            for (position, node) in program.nodes.iter().enumerate() {
                self.node(node, &mut values).map_err(|error| error.context(format_args!("node {position}")))?;
            }
            program.outputs.iter().map(|(name, output)| Ok((name.clone(), tensor(output.arg(&values)?)?))).collect()
        })?;
        verify::names(&graph).map(|()| graph)
    }
}

fn read(file: &Checkpoint, registry: &Registry) -> Result<Graph> {
    let (Some(format), Some(text)) = (file.metadata().get(FORMAT_KEY), file.metadata().get(GRAPH_KEY)) else {
        bail!(File, "it holds tensors, but no graph");
    };
    ensure!(format.parse() == Ok(FORMAT), File, "it has graph format {format:?}, but this program reads {FORMAT}");
    let document: Document =
        serde_json::from_str(text).map_err(|error| error!(File, "its graph is damaged: {error}"))?;
    let ops = document.ops.iter().map(|(name, &version)| Ok((name.as_str(), find_op(registry, name, version)?)));
    Reader { file, ops: ops.collect::<Result<_>>()?, tensors: HashMap::new() }.program(&document.graph)
}

impl Graph {
    /// Writes the graph and its constants as one safetensors file, which appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut writer = Writer::default();
        let graph = writer.program(self)?;
        let text =
            serde_json::to_string(&Document { ops: writer.ops, graph }).map_err(|error| error!(File, "{error}"))?;
        let metadata = Metadata::from([(FORMAT_KEY.into(), FORMAT.to_string()), (GRAPH_KEY.into(), text)]);
        checkpoint::save(path, writer.tensors, &metadata)
    }

    /// Reads what [`save`](Self::save) wrote. An op that `registry` lacks, or has in an older version, is an error.
    pub fn load(path: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        let file = Checkpoint::open(&path)?;
        read(&file, registry).map_err(checkpoint::in_file(path.as_ref()))
    }
}
