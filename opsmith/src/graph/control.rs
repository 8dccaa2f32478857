//! Branches and loops. On tensors with data they are Rust's own; in a trace each is one node that holds graphs.

mod gradient;
mod op;

pub use self::op::MAX_NESTING;
pub(super) use self::op::{Control, Flow, effect, regions};
use super::{Graph, Tensors, ir, replay};
use crate::{
    DType, Device, Meta, Result, Tensor, ops,
    runtime::{
        DTypeSet, Effect, Value, ensure,
        trace::{self, Trace},
    },
};

/// One branch of [`case`] or [`switch_case`]: a reference to a closure.
pub type Branch<'a, T> = &'a dyn Fn() -> Result<T>;

type Body<'a> = Box<dyn FnOnce() -> Result<Vec<Tensor>> + 'a>;

fn body<'a, T: Tensors>(branch: impl FnOnce() -> Result<T> + 'a) -> Body<'a> {
    Box::new(|| branch().map(T::into_vec))
}

fn check_single(name: &str, meta: &Meta, dtypes: DTypeSet) -> Result<()> {
    ensure!(dtypes.contains(meta.dtype), DType, "{name} is {meta}; expected {dtypes}");
    ensure!(meta.shape.count().get().is_none_or(|count| count == 1), Shape, "{name} is {meta}; expected one element");
    Ok(())
}

fn check_predicate(predicate: &Meta) -> Result<()> {
    check_single("the predicate", predicate, DTypeSet::of(&[DType::Bool]))
}

/// The predicate's value, unless it is traced.
fn decide(predicate: &Tensor) -> Result<Option<bool>> {
    check_predicate(predicate.meta())?;
    (!predicate.is_traced()).then(|| predicate.item()).transpose()
}

/// Runs `then` if `predicate`, a bool with one element, is true, and otherwise `otherwise`.
///
/// In a graph too, only the branch that is taken runs. Both are traced, so they must agree in the number, dtypes and
/// ranks of their results. Gradients of any order flow to the tensors that the branches use.
pub fn cond<T: Tensors>(
    predicate: &Tensor,
    then: impl FnOnce() -> Result<T>,
    otherwise: impl FnOnce() -> Result<T>,
) -> Result<T> {
    first_true("cond", vec![(predicate.clone(), body(then))], body(otherwise))
}

/// Runs the first branch whose predicate is true, or else `default`. See [`cond`].
pub fn case<T: Tensors>(branches: &[(&Tensor, Branch<T>)], default: impl FnOnce() -> Result<T>) -> Result<T> {
    let branches = branches.iter().map(|&(predicate, branch)| (predicate.clone(), body(branch)));
    first_true("case", branches.collect(), body(default))
}

/// Runs the branch whose key equals `index`, an int with one element, or else `default`. See [`cond`].
pub fn switch_case<T: Tensors>(
    index: &Tensor,
    branches: &[(i64, Branch<T>)],
    default: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let guarded = || {
        check_single("the index", index.meta(), DTypeSet::INT)?;
        let (index, mut keys) = (index.cast(DType::Int64)?, std::collections::HashSet::new());
        let guard = |&(key, branch)| {
            ensure!(keys.insert(key), Argument, "two branches have the key {key}; expected distinct keys");
            Ok((ops::equal(&index, key)?, body(branch)))
        };
        branches.iter().map(guard).collect::<Result<_>>()
    };
    first_true("switch_case", guarded().map_err(|error| error.in_op("switch_case"))?, body(default))
}

fn first_true<'a, T: Tensors>(
    name: &'static str,
    guarded: Vec<(Tensor, Body<'a>)>,
    mut default: Body<'a>,
) -> Result<T> {
    let decisions = guarded.iter().map(|(predicate, _)| decide(predicate)).collect::<Result<Vec<_>>>();
    let (mut predicates, mut branches) = (Vec::new(), Vec::new());
    for (decision, (predicate, branch)) in decisions.map_err(|error| error.in_op(name))?.into_iter().zip(guarded) {
        match decision {
            Some(false) => {}
            Some(true) => {
                default = branch;
                break;
            }
            None => {
                predicates.push(predicate);
                branches.push(branch);
            }
        }
    }
    if branches.is_empty() {
        return T::from_vec(default()?);
    }
    branches.push(default);
    let last = Tensor::scalar(predicates.len() as i64);
    let pick = |later: Tensor, (position, predicate)| ops::r#where(predicate, position as i64, later);
    let selector = predicates.iter().enumerate().rev().try_fold(last, pick)?;
    T::from_vec(trace_switch(selector, branches).map_err(|error| error.in_op(name))?)
}

/// A branch or a loop body as it was traced, with the tensors from outside that its last inputs stand for.
struct Traced {
    graph: ir::Graph,
    captured: Vec<Value>,
}

impl Traced {
    fn new(inputs: &[Meta], body: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>) -> Result<Self> {
        let trace = Trace::start_region();
        let inputs = inputs.iter().enumerate().map(|(n, meta)| trace.input(&format!("state{n}"), meta.clone()).into());
        let outputs = body(inputs.collect())?;
        let (graph, captured) = trace.finish(outputs.iter().enumerate().map(|(n, out)| (format!("out{n}"), &**out)))?;
        Ok(Self { graph, captured })
    }

    fn results(&self) -> Vec<&Meta> {
        self.graph.outputs.iter().map(|(_, id)| &self.graph.values[id.0]).collect()
    }
}

fn add_value(graph: &mut ir::Graph, meta: &Meta) -> ir::ValueId {
    graph.values.push(meta.clone());
    ir::ValueId(graph.values.len() - 1)
}

/// Gives every region the same inputs: its own, and then what each of them captured. Returns those tensors too.
fn share_captures(regions: Vec<Traced>) -> (Vec<ir::Graph>, Vec<Value>) {
    let all: Vec<Value> = regions.iter().flat_map(|region| region.captured.clone()).collect();
    let mut start = 0;
    let widen = |Traced { mut graph, captured }| {
        let own = graph.inputs.split_off(graph.inputs.len() - captured.len());
        for (position, value) in all.iter().enumerate() {
            let own = position.checked_sub(start).and_then(|at| own.get(at));
            let id = own.map_or_else(|| add_value(&mut graph, value.meta()), |&(_, id)| id);
            graph.inputs.push((format!("captured{position}"), id));
        }
        start += captured.len();
        graph
    };
    (regions.into_iter().map(widen).collect(), all)
}

fn check_agreement(what: [&str; 2], first: &[&Meta], second: &[&Meta]) -> Result<()> {
    let ([one, other], counts) = (what, (first.len(), second.len()));
    ensure!(counts.0 == counts.1, Argument, "{one} has {} tensors, but {other} has {}", counts.0, counts.1);
    for (position, (a, b)) in first.iter().zip(second).enumerate() {
        let differ = format_args!("tensor {position} is {a} in {one}, but {b} in {other}");
        ensure!((a.dtype, a.kind) == (b.dtype, b.kind), DType, "{differ}; expected one dtype");
        ensure!(a.shape.rank().zip(b.shape.rank()).is_none_or(|(a, b)| a == b), Shape, "{differ}; expected one rank");
    }
    Ok(())
}

/// Adds each result of an op with an effect to the outputs, where other branches give an empty tensor. The gradient
/// runs its branch again, and must find the same random numbers.
fn export_effects(branches: &mut [ir::Graph]) -> Result<()> {
    let mut exported = Vec::new();
    for (owner, branch) in branches.iter().enumerate() {
        let results =
            branch.nodes.iter().filter(|node| effect(&*node.op) != Effect::None).flat_map(|node| &node.outputs);
        exported.extend(results.map(|&id| (owner, id, branch.values[id.0].dtype)));
    }
    for (number, branch) in branches.iter_mut().enumerate() {
        for &(owner, mut id, dtype) in &exported {
            if owner != number {
                let empty = Value::from(crate::runtime::Dense::allocate(dtype, [0].into())?);
                id = add_value(branch, empty.meta());
                branch.constants.push((id, empty));
            }
            branch.outputs.push((format!("out{}", branch.outputs.len()), id));
        }
    }
    Ok(())
}

fn trace_switch(selector: Tensor, branches: Vec<Body>) -> Result<Vec<Tensor>> {
    let branches = branches.into_iter().map(|branch| Traced::new(&[], |_| branch())).collect::<Result<Vec<_>>>()?;
    let results = branches[0].results();
    for (number, branch) in branches.iter().enumerate().skip(1) {
        check_agreement(["branch 0", &format!("branch {number}")], &results, &branch.results())?;
    }
    let visible = results.len();
    let (mut branches, captured) = share_captures(branches);
    export_effects(&mut branches)?;
    let outputs = call(Flow::Switch, branches, vec![selector.into()], captured)?;
    Ok(outputs.into_iter().take(visible).collect())
}

fn call(flow: Flow, regions: Vec<ir::Graph>, first: Vec<Value>, captured: Vec<Value>) -> Result<Vec<Tensor>> {
    let op = Control::new(flow, regions.into_iter().map(|region| Graph(region.into())).collect())?;
    let counts = [first.len(), captured.len()];
    Ok(replay::call(&op, first.into_iter().chain(captured), &counts, &Device::CPU)?
        .into_iter()
        .map(Tensor::from)
        .collect())
}

/// Replaces `state` by `body` of it, for as long as `condition` of it, a bool with one element, is true.
///
/// In a trace the loop is one node, and has no gradient. Each tensor of its state keeps its dtype and rank, and its
/// extents may change.
pub fn while_loop<T: Tensors>(
    mut state: T,
    mut condition: impl FnMut(&T) -> Result<Tensor>,
    mut body: impl FnMut(T) -> Result<T>,
) -> Result<T> {
    let blame = |error: crate::Error| error.in_op("while_loop");
    if trace::is_active() {
        let condition = |state| Ok(vec![condition(&T::from_vec(state)?)?]);
        let body = |state| body(T::from_vec(state)?).map(T::into_vec);
        return T::from_vec(trace_loop(state.into_vec(), condition, body).map_err(blame)?);
    }
    loop {
        let predicate = condition(&state)?;
        if !check_predicate(predicate.meta()).and_then(|()| predicate.item::<bool>()).map_err(blame)? {
            return Ok(state);
        }
        state = body(state)?;
    }
}

fn trace_loop(
    state: Vec<Tensor>,
    condition: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    mut body: impl FnMut(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let mut carried: Vec<_> = state.iter().map(|tensor| tensor.meta().clone()).collect();
    // Each round that changes an extent forgets it, so this ends.
    let body = loop {
        let traced = Traced::new(&carried, &mut body)?;
        let results = traced.results();
        check_agreement(["the state", "the body's result"], &carried.iter().collect::<Vec<_>>(), &results)?;
        let general: Vec<_> = carried.iter().zip(results).map(|(before, after)| op::either(before, after)).collect();
        if general == carried {
            break traced;
        }
        carried = general;
    };
    let (regions, captured) = share_captures(vec![Traced::new(&carried, condition)?, body]);
    // As constants, so that the loop is recorded even if nothing in it is traced.
    let state = state.iter().map(|tensor| trace::admitted(tensor)).collect::<Result<_>>()?;
    call(Flow::Loop, regions, state, captured)
}
