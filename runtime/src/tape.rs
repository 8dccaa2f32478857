//! The tape: a node for each call on tracked tensors, holding only what that op's gradient reads.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use opsmith_core::{Cpu, Meta, Result, bail, error};
use smallvec::{SmallVec, smallvec};

use crate::{
    Backward, Data, Device, Gradient, Hollow, Op, Operand, Outputs, Reads, Rule, Value, fusion, profile, rule::Slots,
    trace::Traced,
};

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
}

/// Whether calls on tracked tensors are put on the tape, on this thread.
#[inline]
pub fn is_recording() -> bool {
    RECORDING.get()
}

/// Runs `f` with recording on or off, on this thread.
pub fn with_recording<R>(on: bool, f: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            RECORDING.set(self.0);
        }
    }
    let _restore = Restore(RECORDING.replace(on));
    f()
}

/// One output of a node.
#[derive(Clone)]
pub struct Edge {
    /// The node.
    pub node: Arc<Node>,
    /// The position among its outputs.
    pub output: usize,
}

/// What the tape remembers of a tensor whose data it does not keep.
#[derive(Clone)]
pub enum Outline {
    /// Its description.
    Eager(Hollow),
    /// The graph's value itself, whose shape may be known only when the graph runs.
    Traced(Arc<Traced>),
}

impl Outline {
    #[inline(always)]
    fn of(data: &Data) -> Self {
        match data {
            Data::Traced(traced) => Self::Traced(traced.clone()),
            _ => Self::Eager(Hollow { meta: data.meta().clone(), device: data.device().clone() }),
        }
    }

    /// The dtype and shape.
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Eager(hollow) => &hollow.meta,
            Self::Traced(traced) => &traced.meta,
        }
    }

    /// Where the tensor was.
    pub fn device(&self) -> &Device {
        if let Self::Eager(hollow) = self { &hollow.device } else { const { &Device::CPU } }
    }

    /// A value that can stand for the tensor in a `shape_only` argument.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Eager(hollow) => Data::Hollow(Arc::new(hollow.clone())).into(),
            Self::Traced(traced) => Data::Traced(traced.clone()).into(),
        }
    }
}

/// One tensor that went into a node.
pub struct Input {
    /// Where its gradient goes, if it is tracked.
    pub edge: Option<Edge>,
    /// The shape, dtype and device that its gradient must have.
    pub outline: Outline,
}

/// The data of the inputs and then the outputs, where a gradient reads it. A tensor itself would be a cycle.
type Saved = SmallVec<[Option<Data>; 3]>;

/// One call on the tape. A node with no op is a leaf, or passes its gradient on to its one input.
pub struct Node {
    order: u64,
    op: Option<Box<dyn Op>>,
    counts: SmallVec<[usize; 2]>,
    inputs: SmallVec<[Input; 2]>,
    outputs: SmallVec<[Outline; 1]>,
    /// `None` once `backward` has consumed the node.
    saved: Mutex<Option<Saved>>,
}

/// Unlinks a chain in a loop, since recursion would overflow the stack on a long one.
impl Drop for Node {
    fn drop(&mut self) {
        let mut unlinked: SmallVec<[Arc<Node>; 8]> = SmallVec::new();
        let unlink = |node: &mut Node, unlinked: &mut SmallVec<_>| {
            unlinked.extend(node.inputs.iter_mut().filter_map(|input| Some(input.edge.take()?.node)));
        };
        unlink(self, &mut unlinked);
        while let Some(shared) = unlinked.pop() {
            if let Some(mut node) = Arc::into_inner(shared) {
                unlink(&mut node, &mut unlinked);
            }
        }
    }
}

fn next_order() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// `data` at a new place on the tape, whose gradient goes on to `source` if that is tracked.
fn mark(source: &Value, data: Data) -> Value {
    let inputs = source.edge.iter().map(|edge| Input { edge: Some(edge.clone()), outline: Outline::of(&source.data) });
    let node = Node {
        order: next_order(),
        op: None,
        counts: SmallVec::new(),
        inputs: inputs.collect(),
        outputs: smallvec![Outline::of(&data)],
        saved: Mutex::new(None),
    };
    Value { data, edge: Some(Edge { node: Arc::new(node), output: 0 }) }
}

/// The same tensor at a new place on the tape, so that a gradient can be taken in this use of it alone.
/// An int or bool tensor is a constant, and stays untracked.
pub fn watch(value: &Value) -> Value {
    if value.dtype().is_differentiable() { mark(value, value.data.clone()) } else { value.clone() }
}

/// `data`, which is `source` moved elsewhere, tracked if that is.
pub(crate) fn follow(source: &Value, data: Data) -> Value {
    if source.is_tracked() && is_recording() { mark(source, data) } else { data.into() }
}

/// The result of an op that returns its input.
#[inline]
pub(crate) fn pass_through(value: Value) -> Value {
    if value.is_tracked() && !is_recording() { value.data.into() } else { value }
}

/// Runs `compute` for a call on tracked tensors, and puts the call on the tape. Saving an input's data beforehand is
/// what keeps the op from overwriting it.
pub(crate) fn record(
    op: &dyn Op,
    operands: &mut [Operand],
    counts: &[usize],
    outputs: &mut Outputs,
    compute: &mut dyn FnMut(&mut [Operand], &mut Outputs) -> Result<()>,
) -> Result<()> {
    let def = op.def();
    let tensors = || def.each_input(counts).zip(operands.iter().filter_map(Operand::value));
    let mut reads = Reads::default();
    if let Gradient::Rule(rule) = def.gradient {
        let tracked = tensors().filter(|(_, value)| value.is_tracked()).map(|((declared, _), _)| rule.reads[declared]);
        for more in tracked.chain(rule.kernel.map(|(_, reads)| reads)) {
            (reads.inputs, reads.outputs) = (reads.inputs | more.inputs, reads.outputs | more.outputs);
        }
    }
    // Filled where it will stay, since moving a node shows in a small op's time.
    let mut shared = Arc::new(Node {
        order: next_order(),
        op: Some(op.boxed()),
        counts: SmallVec::new(),
        inputs: SmallVec::new(),
        outputs: SmallVec::new(),
        saved: Mutex::new(None),
    });
    let node = Arc::get_mut(&mut shared).expect("the node is new");
    let saved = node.saved.get_mut().unwrap_or_else(PoisonError::into_inner).insert(Saved::new());
    counts.iter().for_each(|&count| node.counts.push(count));
    for ((declared, input), value) in tensors() {
        node.inputs
            .push(Input { edge: value.edge.clone().filter(|_| !input.shape_only), outline: Outline::of(&value.data) });
        saved.push((reads.inputs >> declared & 1 == 1).then(|| value.data.clone()));
    }
    compute(operands, outputs)?;
    for (position, output) in outputs.iter().enumerate() {
        node.outputs.push(Outline::of(&output.data));
        saved.push((reads.outputs >> position.min(def.outputs.len() - 1) & 1 == 1).then(|| output.data.clone()));
    }
    for (position, output) in outputs.iter_mut().enumerate() {
        output.edge = output.dtype().is_differentiable().then(|| Edge { node: shared.clone(), output: position });
    }
    Ok(())
}

/// Below this many elements, building a fused program costs more than it saves.
const FUSE_FROM: usize = 1024;

impl Node {
    /// A number that is larger than those of all the nodes that this one depends on, and unique.
    pub fn order(&self) -> u64 {
        self.order
    }

    /// The op, unless this is a leaf or only passes its gradient on.
    pub fn op(&self) -> Option<&dyn Op> {
        self.op.as_deref()
    }

    /// The tensors that went in.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The tensors that came out, intermediates included.
    pub fn outputs(&self) -> &[Outline] {
        &self.outputs
    }

    /// The gradient of each `wanted` input, or `None` where it is zero. It may be larger than the input by
    /// broadcasting, and of another dtype.
    ///
    /// `grads` has a gradient for each visible float or complex output. With `consume`, what was saved is freed. The
    /// rule is recorded if this thread is recording; otherwise it is fused, or the backward kernel runs.
    pub fn gradients(self: &Arc<Self>, mut grads: Slots, wanted: &[bool], consume: bool) -> Result<Slots> {
        let Some(op) = self.op() else {
            grads.truncate(self.inputs.len());
            return Ok(grads);
        };
        let rule = || self.outputs[0].device().as_home(|| self.run_rule(op, grads, wanted, consume));
        let moved = |_: &_| {
            profile::bytes(self.inputs.iter().map(|input| &input.outline).chain(&self.outputs).map(Outline::meta))
        };
        let gradients = if profile::is_on() { profile::measure(op.def().name, true, rule, moved) } else { rule() };
        gradients.map_err(|error| error.in_op(op.def().name))
    }

    fn run_rule(self: &Arc<Self>, op: &dyn Op, grads: Slots, wanted: &[bool], consume: bool) -> Result<Slots> {
        let Gradient::Rule(rule) = op.def().gradient else {
            bail!(Gradient, "the op has no gradient; `detach` its result, or call it under `no_grad`");
        };
        if let Some(((_, input), _)) =
            op.def().each_input(&self.counts).zip(wanted).find(|((_, input), wanted)| input.no_grad && **wanted)
        {
            bail!(Gradient, "the op has no gradient in `{}`; `detach` that input", input.name);
        }
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let data = if consume { saved.take() } else { saved.clone() };
        drop(saved);
        let data = data
            .ok_or_else(|| error!(Gradient, "an earlier `backward` consumed this part of the tape; `grad` keeps it"))?;

        let recording = is_recording();
        let edge = |position: usize| match self.inputs.get(position) {
            Some(input) => input.edge.clone(),
            None => Some(Edge { node: self.clone(), output: position - self.inputs.len() }),
        };
        let outlines = self.inputs.iter().map(|input| &input.outline).chain(&self.outputs);
        let restored = data.into_iter().zip(outlines).enumerate().map(|(position, (data, outline))| match data {
            Some(data) => Value {
                edge: (recording && data.meta().dtype.is_differentiable()).then(|| edge(position)).flatten(),
                data,
            },
            None => outline.to_value(),
        });
        let mut cx = Backward {
            counts: &self.counts,
            tensors: restored.map(Some).chain(grads).collect(),
            outputs: self.outputs.len(),
            wanted,
            gradients: smallvec![None; wanted.len()],
        };
        match rule {
            Rule { kernel: Some(_), .. } if !recording && self.outputs[0].device().runs_backward_kernel(op) => {
                op.backward_kernel(&mut cx)?
            }
            Rule { elementwise: true, .. } if !recording && pays_to_fuse(&cx) => self.run_fused(op, &mut cx)?,
            _ => op.backward(&mut cx)?,
        }
        Ok(cx.gradients)
    }

    fn run_fused(&self, op: &dyn Op, cx: &mut Backward) -> Result<()> {
        let present: SmallVec<[usize; 8]> =
            (0..cx.tensors.len()).filter(|&position| cx.tensors[position].is_some()).collect();
        let mut operands: SmallVec<[Operand; 6]> =
            cx.tensors.iter_mut().filter_map(Option::take).map(Operand::Owned).collect();
        let (sums, device) = (RefCell::default(), self.outputs[0].device());
        let rule = |lanes: SmallVec<[Value; 4]>| {
            present.iter().zip(lanes).for_each(|(&position, lane)| cx.tensors[position] = Some(lane));
            op.backward(cx)?;
            let set = || cx.gradients.iter().zip(&self.inputs).filter_map(|(lane, input)| Some((lane.clone()?, input)));
            sums.replace(set().map(|(_, input)| input.outline.meta().shape.clone()).collect());
            Ok(set().map(|(lane, _)| lane).collect())
        };
        let results = match device.is_cpu() {
            true => fusion::run_summing(op.def(), &Cpu::current(), &mut operands, &sums, rule)?,
            false => fusion::run_on_device(op.def(), device, &operands, rule)?,
        };
        cx.gradients.iter_mut().flatten().zip(results).for_each(|(lane, result)| *lane = result);
        Ok(())
    }
}

fn pays_to_fuse(cx: &Backward) -> bool {
    let mut pays = false;
    for value in cx.tensors.iter().flatten() {
        match &value.data {
            // Fused, a half type rounds once.
            Data::Dense(dense) => pays |= dense.len() >= FUSE_FROM || dense.dtype().is_half(),
            Data::Device(tensor) if tensor.device().fuses() => pays = true,
            Data::Hollow(hollow) if hollow.device.is_cpu() || hollow.device.fuses() => {}
            _ => return false,
        }
    }
    pays
}
