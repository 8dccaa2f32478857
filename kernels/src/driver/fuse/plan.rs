//! Checks a program against its operands, and gives each value a place: a slot of L1 scratch, or an output.

use opsmith_core::{
    AnyView, Cpu, DType, Element, Result, Scalar, bail, ensure,
    layout::{self, Extents, Strides},
    match_dtype,
    program::{MAX_ARITY, Node, Program, Reg, Sink, Source, Step},
};
use smallvec::{SmallVec, smallvec};

use super::{
    halves::absorb_casts,
    sum::{Partials, Sum},
    walk::{Access, Input, Walk, gather},
};
use crate::driver::{
    convert,
    copy::{self, Axis},
    splat::OVERSHOOT,
    stream,
};

/// The bytes of one value in a block. Several such must fit the L1 cache beside the streams that pass through.
const SLOT_BYTES: usize = 4096;
/// The same for the L2 cache, where a block is a band of rows of a transposed input.
const BAND_BYTES: usize = 128 << 10;
/// The rows of a tile that is transposed in registers.
const TILE_ROWS: usize = 16;

/// Whether the transposed `view` is better gathered band by band than packed whole, which takes a pass of its own.
/// A long program would lose more by leaving the L1 cache, and the order of a sum must not depend on strides.
pub(super) fn reads_in_bands(view: &AnyView, program: &Program, shape: &[usize], sinks: &[Sink]) -> bool {
    let (&[.., height, width], &[.., 1, _]) = (view.shape(), &view.strides()[..]) else { return false };
    // A tile of small elements stores parts of lines, and at such widths those lines evict each other.
    let suits_tiles = match view.dtype().size() {
        1 => false,
        2 => width % 256 != 0,
        _ => true,
    };
    suits_tiles
        && height.min(width) >= TILE_ROWS
        && width <= BAND_BYTES / (2 * TILE_ROWS * view.dtype().wide().size())
        && program.nodes().len() <= 12
        && sinks.iter().all(|(_, out)| out.shape() == shape)
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Slot(usize),
    Output(usize),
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
    /// `slot` must be one of the plan's, and `len` at most the length of a block.
    pub unsafe fn fill(&self, cpu: &Cpu, slot: *mut u8, len: usize) {
        let mut element = [0u8; 16];
        // SAFETY: no element is larger than `element`, and the caller's promise is that of `gather`.
        unsafe {
            match_dtype!(self.dtype, T => element.as_mut_ptr().cast::<T>().write_unaligned(T::from_scalar(self.value)));
            let (from, size) = (element.as_ptr(), self.dtype.size());
            let columns = Axis { extent: len, from: 0, to: size as isize };
            gather(cpu, copy::Block { from, to: slot, size, planes: Axis::NONE, rows: Axis::NONE, columns });
        }
    }
}

/// A value that is copied to an output when its block is done.
pub(super) struct Store {
    pub node: usize,
    pub sink: usize,
    pub size: usize,
    pub in_place: bool,
}

pub(super) struct Plan {
    pub walk: Walk,
    pub inputs: SmallVec<[Input; 4]>,
    pub constants: SmallVec<[Constant; 4]>,
    pub actions: SmallVec<[Action; 6]>,
    pub stores: SmallVec<[Store; 4]>,
    pub sums: SmallVec<[Sum; 1]>,
    pub nodes: usize,
    pub slots: usize,
    pub slot_bytes: usize,
    pub streams: bool,
    /// The work per element.
    pub cost: usize,
}

/// Marks a value that no sink needs.
const DEAD: usize = 0;
/// Marks a value that must last to the end of its block.
const KEPT: usize = usize::MAX;

/// For each node, the last node that reads it, or `DEAD` or `KEPT`.
fn last_uses(nodes: &[(Node, DType)], kept: &[usize]) -> SmallVec<[usize; 16]> {
    let mut last_use: SmallVec<[usize; 16]> = smallvec![DEAD; nodes.len()];
    kept.iter().for_each(|&node| last_use[node] = KEPT);
    for (position, (node, _)) in nodes.iter().enumerate().rev() {
        if last_use[position] != DEAD {
            node.operands().iter().for_each(|reg| last_use[reg.index()] = last_use[reg.index()].max(position));
        }
    }
    last_use
}

/// Whether everything that reads the node `input` can take one element of it for a whole block.
fn is_read_as_uniform(nodes: &[(Node, DType)], last_use: &[usize], input: usize) -> bool {
    let mut live = nodes.iter().zip(last_use).filter(|&(_, &last_use)| last_use != DEAD);
    last_use[input] != KEPT
        && live.all(|((node, _), _)| {
            let mut reads = node.operands().iter().enumerate().filter(|(_, reg)| reg.index() == input);
            reads.all(|(operand, _)| matches!(node, Node::Apply(step, _) if step.on_uniform(operand).is_some()))
        })
}

/// The node whose values `sink` takes. A half type is summed before it is rounded.
fn kept_node(nodes: &[(Node, DType)], (reg, out): &Sink, shape: &[usize]) -> Result<usize> {
    match nodes.get(reg.index()).filter(|(_, dtype)| *dtype == out.dtype()) {
        Some(&(Node::Convert(from), dtype))
            if dtype.is_half() && nodes[from.index()].1 == dtype.wide() && out.shape() != shape =>
        {
            Ok(from.index())
        }
        Some(_) => Ok(reg.index()),
        None => bail!(Argument, "the output {} does not match its value in the program", out.meta()),
    }
}

impl Plan {
    /// `shape` is not empty.
    pub fn new(cpu: &Cpu, program: &Program, shape: &[usize], sources: &[Source], sinks: &[Sink]) -> Result<Self> {
        let mut nodes = program.nodes();
        let kept: SmallVec<[usize; 4]> =
            sinks.iter().map(|sink| kept_node(nodes, sink, shape)).collect::<Result<_>>()?;
        let absorbed;
        if nodes.iter().any(|(_, dtype)| dtype.is_half()) {
            absorbed = absorb_casts(nodes, &kept);
            nodes = &absorbed;
        }
        let last_use = last_uses(nodes, &kept);
        let live = || nodes.iter().enumerate().filter(|&(position, _)| last_use[position] != DEAD);
        let widest = live().map(|(_, (_, dtype))| dtype.size()).max().unwrap_or(1);
        layout::checked_count(shape, DType::UInt8)?;

        let mut inputs: SmallVec<[Input; 4]> = SmallVec::new();
        let mut strides: SmallVec<[Strides; 4]> = SmallVec::new();
        let mut traffic: usize = sinks.iter().map(|(_, out)| out.len() * out.dtype().size()).sum();
        for (node, &(kind, dtype)) in live() {
            let Node::Input(number) = kind else { continue };
            let view = match sources.get(number) {
                Some(Source::View(view)) => *view,
                Some(&Source::Output(sink))
                    if sinks.get(sink).is_some_and(|(_, out)| out.shape() == shape) && last_use[node] != KEPT =>
                {
                    sinks[sink].1.as_view()
                }
                _ => bail!(Argument, "input {number} of the program is missing, or is both overwritten and kept"),
            };
            ensure!(view.dtype() == dtype, DType, "input {number} is {}; expected {dtype}", view.dtype());
            strides.push(layout::broadcast_strides(view.shape(), &view.strides(), shape)?);
            traffic = traffic.saturating_add(view.len() * dtype.size());
            let (source, size, access) = (number, dtype.size(), Access::Contiguous);
            inputs.push(Input { node, source, size, strides: Strides::new(), access, slot: 0 });
        }
        for (_, out) in sinks.iter().filter(|(_, out)| out.shape() != shape) {
            strides.push(layout::broadcast_strides(out.shape(), &layout::row_major(out.shape()), shape)?);
        }
        let mut merged = Extents::from_slice(shape);
        layout::merge_axes(&mut merged, &mut strides);
        let mut limit = SLOT_BYTES / widest;
        if sources.iter().any(|source| matches!(source, Source::View(view) if copy::is_transposed(view))) {
            let width = merged[merged.len() - 1];
            limit = limit.max((BAND_BYTES / widest / width / TILE_ROWS).clamp(1, 4) * TILE_ROWS * width);
        }
        let walk = Walk::new(merged, limit);
        let mut plan = Self {
            slot_bytes: (walk.block_len() * widest).next_multiple_of(64) + OVERSHOOT,
            walk,
            inputs,
            constants: SmallVec::new(),
            actions: SmallVec::new(),
            stores: SmallVec::new(),
            sums: SmallVec::new(),
            nodes: nodes.len(),
            slots: 0,
            streams: stream::pays(traffic),
            cost: 0,
        };
        let mut strides = strides.into_iter();
        for (input, strides) in plan.inputs.iter_mut().zip(&mut strides) {
            (input.access, input.slot) = (plan.walk.access(&strides), plan.slots);
            if input.access == Access::Uniform && !is_read_as_uniform(nodes, &last_use, input.node) {
                input.access = Access::Gathered;
            }
            if input.access == Access::Gathered {
                plan.slots += 1;
                plan.cost += if matches!(strides.last(), Some(0 | 1)) { 0 } else { 4 };
            }
            input.strides = strides;
        }
        for (sink, ((_, out), node)) in sinks.iter().zip(kept).enumerate() {
            let in_place = sources.iter().any(|source| matches!(source, Source::Output(number) if *number == sink));
            let store = Store { node, sink, size: nodes[node].1.size(), in_place };
            if out.shape() != shape {
                let sum = Sum::new(node, sink, nodes[node].1, &mut plan.walk, &strides.next().unwrap_or_default());
                let is_stored = sum.partials == Partials::None;
                plan.sums.push(sum);
                if !is_stored {
                    continue;
                }
            }
            plan.stores.push(store);
        }
        plan.place_values(cpu, nodes, &last_use);
        plan.cost = (plan.cost + plan.stores.len() + plan.sums.len()).max(1) * widest.div_ceil(4);
        if plan.slots == 0 && plan.sums.is_empty() && plan.actions.len() <= 1 {
            plan.walk.lift_block_limit();
        }
        Ok(plan)
    }

    /// Whether each sink that overwrites one of `sources` was planned to.
    pub fn allows_overwriting(&self, sources: &[Source]) -> bool {
        sources.iter().all(|source| match *source {
            Source::View(_) => true,
            Source::Output(sink) => self.stores.iter().any(|store| store.sink == sink && store.in_place),
        })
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
                Node::Apply(mut step, operands) => {
                    for input in self.inputs.iter().filter(|input| input.access == Access::Uniform) {
                        for (operand, _) in
                            kind.operands().iter().enumerate().filter(|(_, reg)| reg.index() == input.node)
                        {
                            step = step.on_uniform(operand).expect("`is_read_as_uniform` has checked this");
                        }
                    }
                    (step, operands)
                }
            };
            let direct = self.stores.iter().position(|store| store.node == node && !store.in_place && !self.streams);
            let place = if let Some(store) = direct {
                Place::Output(self.stores.remove(store).sink)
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
