//! The same ops as a static program: traced, differentiated, optimised, saved and served.
//!
//! ```
//! use opsmith::{graph::{Executor, Graph, Port}, prelude::*};
//!
//! let weight = Tensor::from_vec(vec![1.0f32, 2.0], [2])?;
//! let graph = Graph::trace([Port::new("x", DType::Float32, [-1, 2])], |inputs| {
//!     Ok([("loss", (&inputs[0] * &weight)?.square()?.sum([], false)?)])
//! })?;
//! let executor = Executor::new(&graph.with_gradients("loss", &["x"])?)?;
//!
//! let outputs = executor.run(&[Tensor::from_vec(vec![3.0f32, 1.0], [1, 2])?])?;
//! assert_eq!(outputs[0].item::<f32>()?, 13.0);
//! assert_eq!(outputs[1].to_vec::<f32>()?, [6.0, 8.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```

mod control;
mod executor;
mod file;
pub mod passes;
mod predictor;
mod replay;
mod tensors;
mod text;
mod verify;

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

pub use self::{
    control::{Branch, MAX_NESTING, case, cond, switch_case, while_loop},
    executor::{Executor, Options, PlanSummary},
    predictor::Predictor,
    replay::Call,
    tensors::Tensors,
};
pub use crate::runtime::graph as ir;
use crate::{
    DType, Dim, Meta, Result, Tensor,
    autograd::grad,
    runtime::{
        Value, ensure, error, nearest_name, tape,
        trace::{self, Trace},
    },
};

/// The name, dtype and shape of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The name.
    pub name: String,
    /// The dtype, and the shape as far as it is known.
    pub meta: Meta,
}

impl Port {
    /// A dense tensor. A negative extent is one that is known only when the graph runs.
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl AsRef<[i64]>) -> Self {
        let dims = shape.as_ref().iter().map(|&extent| usize::try_from(extent).map_or(Dim::UNKNOWN, Dim::new));
        Self { name: name.into(), meta: Meta::new(dtype, dims.collect::<crate::Shape>()) }
    }

    /// A tensor with exactly the dtype and shape of `example`.
    pub fn like(name: impl Into<String>, example: &Tensor) -> Self {
        Self { name: name.into(), meta: example.meta().clone() }
    }
}

/// As in `x: float32[?, 4]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.meta)
    }
}

/// A checked program in single-assignment form. It never changes, and cloning it copies nothing.
///
/// It dereferences to its [nodes and values](ir::Graph), and prints as text.
#[derive(Clone)]
pub struct Graph(Arc<ir::Graph>);

impl Deref for Graph {
    type Target = ir::Graph;

    fn deref(&self) -> &ir::Graph {
        &self.0
    }
}

/// Takes a graph that was put together by hand, if it [verifies](Graph::verify).
impl TryFrom<ir::Graph> for Graph {
    type Error = crate::Error;

    fn try_from(graph: ir::Graph) -> Result<Self> {
        let graph = Self(graph.into());
        graph.verify().map(|()| graph)
    }
}

impl Graph {
    /// Runs `body` once on a traced tensor for each of `inputs`, and records the ops that it calls.
    ///
    /// `body` names its results. Any other tensor that it uses, such as a weight, becomes a constant of the graph.
    pub fn trace<N: Into<String>, O: IntoIterator<Item = (N, Tensor)>>(
        inputs: impl IntoIterator<Item = Port>,
        body: impl FnOnce(&[Tensor]) -> Result<O>,
    ) -> Result<Self> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        inputs.iter().try_for_each(verify::port)?;
        let graph = Self::record(inputs, |inputs| {
            let outputs = body(&inputs.into_iter().map(Tensor::from).collect::<Vec<_>>())?;
            Ok(outputs.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect())
        })?;
        verify::names(&graph).map(|()| graph)
    }

    /// [`trace`](Self::trace) on inputs that are checked already. It does not depend on any trace or `no_grad` around it.
    fn record(inputs: Vec<Port>, body: impl FnOnce(Vec<Value>) -> Result<Vec<(String, Value)>>) -> Result<Self> {
        let record = || {
            let trace = Trace::start();
            let outputs = body(inputs.into_iter().map(|port| trace.input(&port.name, port.meta)).collect())?;
            Ok(Self(trace.finish(outputs.iter().map(|(name, value)| (name.clone(), value)))?.0.into()))
        };
        trace::suspended(|| tape::with_recording(true, record))
    }

    /// The inputs, in the order that a run takes them.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports(&self.inputs)
    }

    /// The outputs, in the order that a run gives them.
    pub fn outputs(&self) -> Vec<Port> {
        self.ports(&self.outputs)
    }

    fn ports(&self, named: &[(String, ir::ValueId)]) -> Vec<Port> {
        named.iter().map(|(name, id)| Port { name: name.clone(), meta: self.values[id.0].clone() }).collect()
    }

    /// Calls the graph's ops one by one, like a function. So it can be differentiated, or become part of another trace.
    pub fn call(&self, inputs: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        let inputs: Vec<Value> = inputs.iter().map(|input| input.borrow().clone().into()).collect();
        self.check_inputs(inputs.iter().map(Value::meta))?;
        let device = replay::device_of(&inputs);
        let outputs = self.interpret(inputs, self.constants_on(&device)?, &device)?;
        Ok(outputs.into_iter().map(Tensor::from).collect())
    }

    fn check_inputs<'a>(&self, given: impl ExactSizeIterator<Item = &'a Meta>) -> Result<()> {
        let (got, expected) = (given.len(), self.inputs.len());
        ensure!(got == expected, Argument, "got {got} inputs; expected {expected}: {}", listed(&self.inputs));
        for ((name, id), got) in self.inputs.iter().zip(given) {
            let meta = &self.values[id.0];
            ensure!(
                (got.dtype, got.kind) == (meta.dtype, meta.kind),
                DType,
                "input `{name}` is {got}; expected {meta}"
            );
            ensure!(got.shape.unify(&meta.shape).is_some(), Shape, "input `{name}` is {got}; expected {meta}");
        }
        Ok(())
    }

    /// This graph with one more output for each input in `wrt`: the gradient of the output `loss`, which has one
    /// element. That of `y` in `x` is called `dy/dx`, and can be differentiated in turn.
    pub fn with_gradients(&self, loss: &str, wrt: &[&str]) -> Result<Self> {
        let at = position("output", &self.outputs, loss)?;
        let meta = &self.values[self.outputs[at].1.0];
        ensure!(meta.shape.count().get() == Some(1), Gradient, "`{loss}` is {meta}; expected one element, so sum it");
        let wrt = wrt.iter().map(|name| position("input", &self.inputs, name)).collect::<Result<Vec<_>>>()?;
        Self::trace(self.inputs(), |inputs| {
            let mut inputs = inputs.to_vec();
            wrt.iter().for_each(|&input| inputs[input] = inputs[input].clone().requires_grad());
            let outputs = self.call(&inputs)?;
            let gradients = grad(&outputs[at], wrt.iter().map(|&input| &inputs[input]).collect::<Vec<_>>())?;
            let names = self.outputs.iter().map(|(name, _)| name.clone());
            let names = names.chain(wrt.iter().map(|&input| format!("d{loss}/d{}", self.inputs[input].0)));
            Ok(names.zip(outputs.into_iter().chain(gradients)).collect::<Vec<_>>())
        })
    }

    /// This graph with only the outputs that are named, in that order, and without what only the others needed.
    pub fn with_outputs(&self, names: &[&str]) -> Result<Self> {
        let kept = names.iter().map(|name| position("output", &self.outputs, name)).collect::<Result<Vec<_>>>()?;
        let graph = ir::Graph {
            outputs: kept.iter().map(|&at| self.outputs[at].clone()).collect(),
            detached: (0..kept.len()).filter(|&new| self.detached.contains(&kept[new])).collect(),
            ..ir::Graph::clone(self)
        };
        verify::names(&graph)?;
        passes::remove_dead_code(&Self(graph.into()))
    }

    /// This graph after the [standard passes](passes::STANDARD). An [`Executor`] runs them itself.
    pub fn optimized(&self) -> Result<Self> {
        self.after(passes::STANDARD)
    }

    /// This graph after each of `passes` in turn.
    pub fn after(&self, passes: &[passes::Pass]) -> Result<Self> {
        passes.iter().try_fold(self.clone(), |graph, pass| pass(&graph))
    }
}

/// Where the input or output called `name` is.
fn position(what: &str, ports: &[(String, ir::ValueId)], name: &str) -> Result<usize> {
    ports.iter().position(|(known, _)| known == name).ok_or_else(|| {
        let nearest = nearest_name(name, ports.iter().map(|(known, _)| known.as_str()));
        let hint = nearest.map_or_else(|| "it has none".into(), |nearest| format!("the nearest is `{nearest}`"));
        error!(Argument, "the graph has no {what} `{name}`; {hint}")
    })
}

fn listed(ports: &[(String, ir::ValueId)]) -> String {
    format!("[{}]", ports.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", "))
}
