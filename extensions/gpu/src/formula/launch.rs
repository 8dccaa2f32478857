//! Turns a finished formula into a program, its buffers and its parameters, and launches that.

use std::sync::Arc;

use cubecl::server::Handle;
use opsmith::{
    Result,
    runtime::{
        ensure,
        layout::{self, Extents, Strides},
    },
};

use super::{Draft, MAX_COUNT, Space, Walk};
use crate::{
    Stream,
    memory::Memory,
    shader::{Binding, Combine, Divisor, Elements, Node, Program, Reading},
};

/// CUDA passes at most 4 KiB of parameters.
const MAX_PARAMETERS: usize = 900;
/// From this many points on, a unit takes four of them at once.
const WIDE_FROM: usize = 4096;
/// A longer formula is bound by arithmetic, and four copies of it would only slow its compilation.
const WIDE_NODES: usize = 96;

/// Some of a space's axes, with those merged that every walk steps through as one.
struct Axes {
    extents: Extents,
    /// For each walk.
    strides: Vec<Strides>,
}

impl Axes {
    fn new(space: &Space, axes: &[usize], walks: &[Walk]) -> Self {
        let mut extents = axes.iter().map(|&axis| space.shape[axis]).collect();
        let mut strides: Vec<Strides> =
            walks.iter().map(|walk| axes.iter().map(|&axis| walk.strides[axis]).collect()).collect();
        if space.count(axes) > 1 {
            layout::merge_axes(&mut extents, &mut strides);
        } else {
            // A loop may count through no axis at all.
            (extents, strides) = ([1].into_iter().collect(), vec![[0].into_iter().collect(); walks.len()]);
        }
        Self { extents, strides }
    }

    /// How four neighbours along the last axis are read by the walk with this number.
    fn reading(&self, walk: usize, offset: isize, size: usize) -> Reading {
        match self.strides[walk].split_last() {
            Some((0, _)) => Reading::Once,
            Some((1, others)) if size <= 4 && offset % 4 == 0 && others.iter().all(|stride| stride % 4 == 0) => {
                Reading::Together
            }
            _ => Reading::Each,
        }
    }
}

/// The memories of a launch, each once for each way that it is declared.
#[derive(Default)]
struct Buffers<'a>(Vec<(&'a Memory, Binding)>);

impl<'a> Buffers<'a> {
    /// Makes `elements` name its place in this list, and no longer one in `memories`.
    fn bind(&mut self, memories: &'a [Arc<Memory>], elements: &mut Elements, binding: Binding) {
        let memory = &*memories[elements.buffer];
        let known = self.0.iter().position(|&(known, way)| std::ptr::eq(known, memory) && way == binding);
        elements.buffer = known.unwrap_or_else(|| {
            self.0.push((memory, binding));
            self.0.len() - 1
        });
    }

    fn memories(&self, are_read: bool) -> impl Iterator<Item = &'a Memory> {
        let wanted = move |(_, binding): &&(_, Binding)| matches!(binding, Binding::Read(_)) == are_read;
        self.0.iter().filter(wanted).map(|&(memory, _)| memory)
    }
}

pub(super) fn launch(stream: &'static Stream, space: &Space, draft: Draft) -> Result<()> {
    let Draft { mut nodes, memories, walks, constants, checks, slot, has_long, error } = draft;
    error.map_or(Ok(()), Err)?;
    let count = space.count(&space.outer);
    ensure!(
        count.max(space.count(&space.inner)) <= MAX_COUNT,
        Declined,
        "the GPU's kernels take at most {MAX_COUNT} elements"
    );
    ensure!(stream.limits.has_int64 || !has_long, Declined, "the device has no int64");
    let [outer, inner] = [&space.outer, &space.inner].map(|axes| Axes::new(space, axes, &walks));

    // Past the end, lanes in a row read padding, which must not reach a check.
    let is_plain =
        !nodes.iter().any(|node| matches!(node, Node::Repeat { .. } | Node::Place { .. } | Node::Require { .. }));
    let has_rows = matches!(outer.extents[..], [_]) || outer.extents.last().is_some_and(|extent| extent % 4 == 0);
    let is_in_rows = is_plain && has_rows && count >= WIDE_FROM && nodes.len() <= WIDE_NODES;
    // A unit stores whole words.
    let per_word = |node: &Node| if let Node::Store { to, .. } = node { 4 / to.dtype.size() } else { 1 };
    let lanes = if is_in_rows { 4 } else { nodes.iter().map(per_word).fold(1, usize::max) };

    let mut buffers = Buffers::default();
    for id in 0..nodes.len() {
        let (earlier, later) = nodes.split_at_mut(id);
        match &mut later[0] {
            Node::Load { from, position, reading } => {
                if let (true, &Node::Position(walk)) = (is_in_rows, &earlier[*position]) {
                    *reading = outer.reading(walk, walks[walk].offset, from.dtype.size());
                }
                let words = if *reading == Reading::Together { from.dtype.size() } else { 1 };
                buffers.bind(&memories, from, Binding::Read(words));
            }
            Node::Store { to, .. } => buffers.bind(&memories, to, Binding::Write((lanes * to.dtype.size() / 4).min(4))),
            Node::Place { to, combine: Combine::Assign, .. } if to.dtype.size() >= 4 => {
                buffers.bind(&memories, to, Binding::Write(1))
            }
            Node::Place { to, .. } => buffers.bind(&memories, to, Binding::Atomic),
            _ => {}
        }
    }
    let mut bindings: Vec<_> = buffers.0.iter().map(|&(_, binding)| binding).collect();
    bindings.extend(slot.map(|_| Binding::Atomic));
    ensure!(
        bindings.len() <= stream.limits.buffers,
        Declined,
        "the device's kernels take at most {} tensors",
        stream.limits.buffers
    );

    let mut parameters = vec![count as u32];
    parameters.extend(outer.extents.iter().chain(&inner.extents).flat_map(|&extent| Divisor::new(extent).0));
    for ((walk, outer), inner) in walks.iter().zip(&outer.strides).zip(&inner.strides) {
        parameters.extend([&walk.offset].into_iter().chain(outer).chain(inner).map(|&step| step as u32));
    }
    let first_constant = parameters.len();
    parameters.extend(&constants);
    ensure!(parameters.len() <= MAX_PARAMETERS, Declined, "the GPU's kernels take fewer axes");

    let ranks = [outer.extents.len(), inner.extents.len()];
    let program =
        Program { nodes, buffers: bindings, ranks, walks: walks.len(), constants: constants.len(), lanes, is_in_rows };
    let mut handles = buffers.0.iter().map(|(memory, _)| memory.buffer_for(stream)).collect::<Result<Vec<_>>>()?;
    let queue = |record: Option<(Handle, u32)>| {
        if let Some((constant, (record, first_word))) = slot.zip(record) {
            parameters[first_constant + constant] = first_word;
            handles.push(record);
        }
        // SAFETY: a formula's positions are within a view by construction, or are clamped or tested. Lanes past the end
        // stay in the padding of a buffer.
        unsafe { stream.launch(program, handles, &parameters, count.div_ceil(lanes)) }
    };
    Stream::deriving(buffers.memories(true), buffers.memories(false), |doubts| match checks.is_empty() {
        true => queue(None),
        false => stream.faults.checking(stream, checks, doubts, |record, first_word| queue(Some((record, first_word)))),
    })
}
