//! Checks a program against its operands, and gives each value a place: a slot of L1 scratch, or an output.

use opsmith_core::{
    Cpu, DType, Element, Result, Scalar, bail, ensure,
    layout::{self, Extents, Strides},
    match_dtype,
    program::{MAX_ARITY, Node, Program, Reg, Sink, Source, Step},
};
use smallvec::{SmallVec, smallvec};

use super::walk::{Access, Input, Walk};
use crate::driver::{convert, stream};

/// The bytes of one value in a block. Several such must fit the L1 cache beside the streams that pass through.
const SLOT_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Slot(usize),
    Output(*mut u8),
}

pub(super) struct Action {
    pub node: usize,
    pub step: Step,
    pub operands: [Reg; MAX_ARITY],
    pub place: Place,
}

pub(super) struct Constant {
    pub node: usize,
    pub slot: usize,
    value: Scalar,
    dtype: DType,
}

impl Constant {
    /// # Safety
    /// `slot` must be aligned, and have room for `len` elements.
    pub unsafe fn fill(&self, slot: *mut u8, len: usize) {
        match_dtype!(self.dtype, T => {
            let value = T::from_scalar(self.value);
            // SAFETY: the caller's promise.
            (0..len).for_each(|i| unsafe { slot.cast::<T>().add(i).write(value) });
        });
    }
}

/// A value that is copied to an output when its block is done.
pub(super) struct Store {
    pub node: usize,
    pub first: *mut u8,
    pub size: usize,
    pub in_place: bool,
}

pub(super) struct Plan {
    pub walk: Walk,
    pub inputs: SmallVec<[Input; 4]>,
    pub constants: SmallVec<[Constant; 4]>,
    pub actions: SmallVec<[Action; 6]>,
    pub stores: SmallVec<[Store; 4]>,
    pub nodes: usize,
    pub slots: usize,
    pub slot_bytes: usize,
    pub streams: bool,
    /// The work per element.
    pub cost: usize,
}

// SAFETY: the inputs are only read, and threads write disjoint blocks of the outputs.
unsafe impl Sync for Plan {}

/// Marks a value that no sink needs.
const DEAD: usize = 0;
/// Marks a value that must last to the end of its block.
const KEPT: usize = usize::MAX;

fn operands(node: &Node) -> &[Reg] {
    match node {
        Node::Input(_) | Node::Constant(_) => &[],
        Node::Convert(from) => std::slice::from_ref(from),
        Node::Apply(step, operands) => &operands[..step.inputs().len()],
    }
}

/// For each node, the last node that reads it, or `DEAD` or `KEPT`.
fn last_uses(nodes: &[(Node, DType)], sinks: &[Sink]) -> SmallVec<[usize; 16]> {
    let mut last_use: SmallVec<[usize; 16]> = smallvec![DEAD; nodes.len()];
    sinks.iter().for_each(|(reg, _)| last_use[reg.index()] = KEPT);
    for (position, (node, _)) in nodes.iter().enumerate().rev() {
        if last_use[position] != DEAD {
            operands(node).iter().for_each(|reg| last_use[reg.index()] = last_use[reg.index()].max(position));
        }
    }
    last_use
}

impl Plan {
    /// `None` if there is nothing to compute.
    pub fn new(cpu: &Cpu, program: &Program, sources: &[Source], sinks: &mut [Sink]) -> Result<Option<Self>> {
        let (nodes, Some((_, leader))) = (program.nodes(), sinks.first()) else { return Ok(None) };
        let (shape, len) = (leader.shape(), leader.len());
        for (reg, out) in sinks.iter() {
            let fits = nodes.get(reg.index()).is_some_and(|&(_, dtype)| dtype == out.dtype()) && out.shape() == shape;
            ensure!(fits, Argument, "the output {} does not match its value in a program over {shape:?}", out.meta());
        }
        if len == 0 {
            return Ok(None);
        }
        let last_use = last_uses(nodes, sinks);
        let live = || nodes.iter().enumerate().filter(|&(position, _)| last_use[position] != DEAD);

        let mut inputs: SmallVec<[Input; 4]> = SmallVec::new();
        let mut strides: SmallVec<[Strides; 4]> = SmallVec::new();
        let mut traffic: usize = sinks.iter().map(|(_, out)| len * out.dtype().size()).sum();
        for (node, &(kind, dtype)) in live() {
            let Node::Input(number) = kind else { continue };
            let (view, first) = match sources.get(number) {
                Some(Source::View(view)) => (*view, view.as_ptr()),
                Some(&Source::Output(sink)) if sink < sinks.len() && last_use[node] != KEPT => {
                    let first = sinks[sink].1.as_mut_ptr().cast_const();
                    (sinks[sink].1.as_view(), first)
                }
                _ => bail!(Argument, "input {number} of the program is missing, or is both overwritten and kept"),
            };
            ensure!(view.dtype() == dtype, DType, "input {number} is {}; expected {dtype}", view.dtype());
            strides.push(layout::broadcast_strides(view.shape(), &view.strides(), shape)?);
            traffic = traffic.saturating_add(view.len() * dtype.size());
            let (size, access) = (dtype.size(), Access::Contiguous);
            inputs.push(Input { node, first, size, strides: Strides::new(), access, slot: 0 });
        }
        let mut merged = Extents::from_slice(shape);
        layout::merge_axes(&mut merged, &mut strides);
        let widest = live().map(|(_, (_, dtype))| dtype.size()).max().unwrap_or(1);
        let walk = Walk::new(merged, SLOT_BYTES / widest);
        let mut plan = Self {
            slot_bytes: (walk.block_len() * widest).next_multiple_of(64),
            walk,
            inputs,
            constants: SmallVec::new(),
            actions: SmallVec::new(),
            stores: SmallVec::new(),
            nodes: nodes.len(),
            slots: 0,
            streams: stream::pays(traffic),
            cost: 0,
        };
        for (input, strides) in plan.inputs.iter_mut().zip(strides) {
            (input.access, input.slot) = (plan.walk.access(&strides), plan.slots);
            if input.access == Access::Gathered {
                plan.slots += 1;
                plan.cost += if matches!(strides.last(), Some(0 | 1)) { 0 } else { 4 };
            }
            input.strides = strides;
        }
        for (sink, (reg, out)) in sinks.iter_mut().enumerate() {
            let in_place = sources.iter().any(|source| matches!(source, Source::Output(number) if *number == sink));
            plan.stores.push(Store { node: reg.index(), first: out.as_mut_ptr(), size: out.dtype().size(), in_place });
        }
        plan.place_values(cpu, nodes, &last_use);
        plan.cost = (plan.cost + plan.stores.len()).max(1) * widest.div_ceil(4);
        if plan.slots == 0 {
            plan.walk.lift_block_limit();
        }
        Ok(Some(plan))
    }

    fn place_values(&mut self, cpu: &Cpu, nodes: &[(Node, DType)], last_use: &[usize]) {
        // Each slot that a step has written, with the last node that reads what it holds.
        let mut temporaries: SmallVec<[(usize, usize); 8]> = SmallVec::new();
        for (node, &(kind, dtype)) in nodes.iter().enumerate().filter(|&(node, _)| last_use[node] != DEAD) {
            let (step, operands) = match kind {
                Node::Input(_) => continue,
                Node::Constant(value) => {
                    self.constants.push(Constant { node, slot: self.slots, value, dtype });
                    self.slots += 1;
                    continue;
                }
                Node::Convert(from) => (convert::step(cpu, nodes[from.index()].1, dtype), [from; MAX_ARITY]),
                Node::Apply(step, operands) => (step, operands),
            };
            let direct = self.stores.iter().position(|store| store.node == node && !store.in_place && !self.streams);
            let place = if let Some(store) = direct {
                Place::Output(self.stores.remove(store).first)
            } else if let Some((slot, until)) = temporaries.iter_mut().find(|(_, until)| *until < node) {
                *until = last_use[node];
                Place::Slot(*slot)
            } else {
                temporaries.push((self.slots, last_use[node]));
                self.slots += 1;
                Place::Slot(self.slots - 1)
            };
            self.cost += step.cost();
            self.actions.push(Action { node, step, operands, place });
        }
    }
}
