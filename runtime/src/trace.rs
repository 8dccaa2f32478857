//! Records ordinary op calls into a [`Graph`].

use std::{
    cell::RefCell,
    collections::HashMap,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use opsmith_core::{DType, Meta, Result, bail, ensure, error};

use crate::{
    Args, Data, Metas, Op, Operand, Outputs, Value,
    call::metas,
    graph::{Graph, Node, ValueId},
    rebind, tape,
};

/// A value of a graph that is being traced.
#[derive(Debug)]
pub struct Traced {
    /// What is known of it.
    pub meta: Meta,
    /// Its place in the graph.
    pub id: ValueId,
    trace: u64,
    /// Whether the graph must stop gradients where this handle to the value is used.
    detached: bool,
}

/// What identifies a tensor from outside a trace.
#[derive(PartialEq, Eq, Hash)]
enum Outsider {
    Traced(u64, ValueId, bool),
    Stored(*const ()),
}

/// A node's order, and one of its outputs.
type TapePosition = (u64, usize);

/// Where a value comes from, with its position among the graph's constants or nodes.
#[derive(Clone, Copy)]
enum Origin {
    Input,
    Constant(usize),
    Node(usize),
}

#[derive(Default)]
struct Builder {
    id: u64,
    graph: Graph,
    origins: Vec<Origin>,
    /// Tensors from outside, each with the input that stands for it.
    captured: Vec<(Value, ValueId)>,
    /// Holds each tensor too, so that its address is not reused.
    seen: HashMap<(Outsider, Option<TapePosition>), (ValueId, Value)>,
    /// Whether a tracked tensor from outside becomes an input, so that its gradient can flow out of the graph.
    captures_tracked: bool,
}

thread_local! {
    /// The traces in progress, the innermost last.
    static TRACES: RefCell<Vec<Builder>> = const { RefCell::new(Vec::new()) };
}

impl Builder {
    fn add_value(&mut self, meta: Meta, origin: Origin) -> ValueId {
        self.origins.push(origin);
        self.graph.values.push(meta);
        ValueId(self.graph.values.len() - 1)
    }

    fn traced(&self, id: ValueId, detached: bool) -> Value {
        Data::Traced(Arc::new(Traced { meta: self.graph.values[id.0].clone(), id, trace: self.id, detached })).into()
    }

    /// The graph's value for `value`: itself, a capture or a constant.
    fn admit(&mut self, value: &Value, outer: &[Builder]) -> Result<ValueId> {
        let outsider = match &value.data {
            Data::Traced(traced) if traced.trace == self.id => return Ok(traced.id),
            Data::Traced(traced) => {
                ensure!(outer.iter().any(|builder| builder.id == traced.trace), Argument, "{}", ESCAPED);
                Outsider::Traced(traced.trace, traced.id, traced.detached)
            }
            Data::Dense(dense) => Outsider::Stored(Arc::as_ptr(dense).cast()),
            Data::Rows(rows) => Outsider::Stored(Arc::as_ptr(rows).cast()),
            Data::Device(tensor) => Outsider::Stored(Arc::as_ptr(tensor).cast()),
            Data::Hollow(hollow) => Outsider::Stored(Arc::as_ptr(hollow).cast()),
            Data::Lane(_) => bail!(Argument, "a fused value cannot enter a graph"),
        };
        let edge = value.edge().filter(|_| self.captures_tracked).map(|edge| (edge.node.order(), edge.output));
        let key = (outsider, edge);
        if let Some(&(id, _)) = self.seen.get(&key) {
            return Ok(id);
        }
        let is_captured = value.is_traced() || edge.is_some();
        let origin = if is_captured { Origin::Input } else { Origin::Constant(self.graph.constants.len()) };
        let id = self.add_value(value.meta().clone(), origin);
        self.seen.insert(key, (id, value.data.clone().into()));
        if is_captured {
            self.captured.push((value.clone(), id));
        } else {
            self.graph.constants.push((id, value.data.clone().into()));
        }
        Ok(id)
    }
}

const ESCAPED: &str = "a traced tensor is used after its trace has ended, or on another thread";

/// Whether this thread is tracing.
pub fn is_active() -> bool {
    TRACES.with_borrow(|traces| !traces.is_empty())
}

/// Runs `f` as if this thread were not tracing.
pub fn suspended<R>(f: impl FnOnce() -> R) -> R {
    struct Restore(Vec<Builder>);
    impl Drop for Restore {
        fn drop(&mut self) {
            TRACES.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(TRACES.take());
    f()
}

/// The same tensor off the tape. A graph remembers that, for the gradients that are appended to it later.
#[inline]
pub fn detached(value: &Value) -> Value {
    match &value.data {
        Data::Traced(traced) if !traced.detached => {
            Data::Traced(Arc::new(Traced { meta: traced.meta.clone(), detached: true, ..**traced })).into()
        }
        data => data.clone().into(),
    }
}

/// Whether `value` is a traced tensor that has been [`detached`].
pub fn is_detached(value: &Value) -> bool {
    matches!(&value.data, Data::Traced(traced) if traced.detached)
}

/// Runs `f` on where `value` comes from, if it belongs to the innermost trace.
fn with_origin<R>(value: &Value, f: impl FnOnce(&Builder, Origin) -> Option<R>) -> Option<R> {
    let Data::Traced(traced) = &value.data else { return None };
    TRACES.with_borrow(|traces| {
        let builder = traces.last().filter(|builder| builder.id == traced.trace)?;
        f(builder, builder.origins[traced.id.0])
    })
}

/// The tensor that `value` stands for, if it is a constant of the innermost trace.
pub fn constant(value: &Value) -> Option<Value> {
    with_origin(value, |builder, origin| match origin {
        Origin::Constant(position) => Some(builder.graph.constants[position].1.clone()),
        _ => None,
    })
}

/// The call of the innermost trace whose first result is `value`, and its inputs. They are detached if `value` is.
pub fn producer(value: &Value) -> Option<(Node, Vec<Value>)> {
    with_origin(value, |builder, origin| {
        let (Origin::Node(position), Data::Traced(traced)) = (origin, &value.data) else { return None };
        let node = &builder.graph.nodes[position];
        let input = |(at, &id)| builder.traced(id, traced.detached || node.detached.contains(&at));
        (node.outputs[0] == traced.id).then(|| (node.clone(), node.inputs.iter().enumerate().map(input).collect()))
    })
}

/// The positions of those of `values` that could have a gradient, but must not get one.
fn stops<'a>(values: impl Iterator<Item = &'a Value>) -> Vec<usize> {
    let stops = |value: &Value| value.dtype().is_differentiable() && (is_detached(value) || !tape::is_recording());
    values.enumerate().filter_map(|(position, value)| stops(value).then_some(position)).collect()
}

/// Runs `f` on the innermost trace and those around it.
fn innermost<R>(f: impl FnOnce(&mut Builder, &[Builder]) -> Result<R>) -> Result<R> {
    TRACES.with_borrow_mut(|traces| {
        let (builder, outer) = traces.split_last_mut().ok_or_else(|| error!(Argument, "{ESCAPED}"))?;
        f(builder, outer)
    })
}

/// Adds a checked call to the innermost trace.
pub(crate) fn record(op: &dyn Op, dtype: DType, operands: &[Operand], counts: &[usize]) -> Result<Outputs> {
    let mut results = Metas::new();
    op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut results)?;
    let op = match op.has_tensor_attrs() {
        true => rebind(op, |tensor| if tensor.is_traced() { admitted(&tensor.data.into()) } else { Ok(tensor) })?,
        false => op.boxed(),
    };
    innermost(|builder, outer| {
        let inputs = operands.iter().map(|operand| builder.admit(operand.tensor()?, outer)).collect::<Result<_>>()?;
        let (origin, detached) =
            (Origin::Node(builder.graph.nodes.len()), stops(operands.iter().filter_map(Operand::value)));
        let outputs: smallvec::SmallVec<_> = results.into_iter().map(|meta| builder.add_value(meta, origin)).collect();
        let values = outputs.iter().map(|&id| builder.traced(id, false)).collect();
        builder.graph.nodes.push(Node { op: op.into(), dtype, inputs, counts: counts.into(), outputs, detached });
        Ok(values)
    })
}

/// `value` as a traced value of the innermost trace, with its place on the tape. A tensor with data becomes a constant.
pub fn admitted(value: &Value) -> Result<Value> {
    innermost(|builder, outer| {
        let id = builder.admit(value, outer)?;
        Ok(Value { edge: value.edge.clone(), ..builder.traced(id, is_detached(value)) })
    })
}

/// A trace in progress on this thread. Until it is finished or dropped, ops on traced tensors are recorded in it, and
/// so are ops that take no tensor or have an effect.
pub struct Trace {
    id: u64,
    this_thread: PhantomData<*const ()>,
}

impl Trace {
    /// Starts a trace, inside any that is in progress. Tensors with data that it meets become constants.
    pub fn start() -> Self {
        Self::push(false)
    }

    /// Starts the trace of a branch or a loop body. It captures tracked tensors too, as it does traced ones.
    pub fn start_region() -> Self {
        Self::push(true)
    }

    fn push(captures_tracked: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        TRACES.with_borrow_mut(|traces| traces.push(Builder { id, captures_tracked, ..Builder::default() }));
        Self { id, this_thread: PhantomData }
    }

    /// Adds an input to the graph.
    pub fn input(&self, name: &str, meta: Meta) -> Value {
        TRACES.with_borrow_mut(|traces| {
            let builder =
                traces.iter_mut().rfind(|builder| builder.id == self.id).expect("a trace lasts until it is dropped");
            let id = builder.add_value(meta, Origin::Input);
            builder.graph.inputs.push((name.to_owned(), id));
            builder.traced(id, false)
        })
    }

    /// Ends the trace. Returns the graph, and the tensors that it captured from outside: its last inputs stand for those.
    pub fn finish<'a>(self, outputs: impl IntoIterator<Item = (String, &'a Value)>) -> Result<(Graph, Vec<Value>)> {
        let outputs: Vec<_> = outputs.into_iter().collect();
        innermost(|builder, outer| {
            ensure!(builder.id == self.id, Argument, "a trace cannot end while another is in progress inside it");
            builder.graph.detached = stops(outputs.iter().map(|&(_, value)| value));
            for (name, value) in outputs {
                let id = builder.admit(value, outer)?;
                builder.graph.outputs.push((name, id));
            }
            let (captured, ids): (Vec<_>, Vec<_>) = std::mem::take(&mut builder.captured).into_iter().unzip();
            builder.graph.inputs.extend(ids.into_iter().enumerate().map(|(n, id)| (format!("captured{n}"), id)));
            Ok((std::mem::take(&mut builder.graph), captured))
        })
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ended: Vec<_> =
            TRACES.with_borrow_mut(|traces| traces.extract_if(.., |builder| builder.id == self.id).collect());
    }
}
