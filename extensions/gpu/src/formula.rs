//! Describes a kernel as a formula that is evaluated at every point of a shape.
//!
//! Strides, broadcasting, dtypes, vector loads and the grid are all handled here, once. A kernel says only what is read,
//! computed and written.

mod contraction;
mod launch;
mod reduction;
mod term;

use std::{cell::RefCell, sync::Arc};

use opsmith::{
    DType, Element, Error, Result, Scalar,
    runtime::{
        error,
        layout::{Extents, Strides},
        match_dtype,
    },
};
use smallvec::SmallVec;

pub(crate) use self::contraction::{Contraction, Factor, Role};
pub use self::{
    reduction::{Reducer, Reduction},
    term::{Operand, Term},
};
use crate::{
    Check, Stream, View,
    memory::Memory,
    shader::{Combine, Elements, Id, Kind, Node, Reading},
};

/// Positions are 32-bit ints.
const MAX_COUNT: usize = i32::MAX as usize;

/// Where along one of its axes a tensor is read or written.
#[derive(Clone, Copy)]
pub enum At<'f> {
    /// At the coordinate along this axis of the formula's shape, or at 0 if the tensor's extent is 1.
    Axis(usize),
    /// At a computed int. If that is out of range, a read gives some other element, and a write may change one.
    Index(Term<'f>),
}

pub(crate) type Place<'f> = SmallVec<[At<'f>; 6]>;

/// The points of a launch.
#[derive(Clone)]
struct Space {
    shape: Extents,
    /// How many axes the formula's author knows of. A reduction adds its own after them.
    rank: usize,
    /// The axes that are spread over the units, from the slowest to the fastest.
    outer: Extents,
    /// The axes that a unit's loop counts through.
    inner: Extents,
}

impl Space {
    fn count(&self, axes: &[usize]) -> usize {
        axes.iter().fold(1, |count, &axis| count.saturating_mul(self.shape[axis]))
    }
}

/// A position that is linear in the coordinates.
struct Walk {
    offset: isize,
    strides: Strides,
}

#[derive(Default)]
struct Draft {
    /// Until the launch, a node's buffer is a position in `memories`.
    nodes: Vec<Node>,
    memories: Vec<Arc<Memory>>,
    walks: Vec<Walk>,
    constants: Vec<u32>,
    checks: Vec<Check>,
    /// The constant that the launch sets to its slot of the record of faults.
    slot: Option<usize>,
    has_long: bool,
    /// The first mistake. Keeping it for the launch lets terms have operators.
    error: Option<Error>,
}

/// A kernel that is being described. See [`Stream::map`].
pub struct Formula {
    space: Space,
    draft: RefCell<Draft>,
}

impl Stream {
    /// Launches a kernel that does what `describe` says at every point of `shape`.
    ///
    /// It is [declined](opsmith::ErrorKind::Declined) if the device cannot run it: for float64, complex numbers, or more
    /// than `2^31` elements.
    pub fn map(&'static self, shape: &[usize], describe: &dyn Fn(&Formula)) -> Result<()> {
        self.map_in(shape, &Extents::from_iter(0..shape.len()), describe)
    }

    /// [`map`](Self::map) over those axes that are in `order`, for an output that lies in that order.
    pub(crate) fn map_in(&'static self, shape: &[usize], order: &[usize], describe: &dyn Fn(&Formula)) -> Result<()> {
        self.run(Space { shape: shape.into(), rank: shape.len(), outer: order.into(), inner: Extents::new() }, describe)
    }

    fn run(&'static self, space: Space, describe: &dyn Fn(&Formula)) -> Result<()> {
        if space.count(&space.outer) == 0 {
            return Ok(());
        }
        let formula = Formula { space, draft: RefCell::default() };
        describe(&formula);
        launch::launch(self, &formula.space, formula.draft.into_inner())
    }

    /// Copies `x` to `out`, bit for bit.
    pub(crate) fn copy(&'static self, x: &View, out: &View) -> Result<()> {
        self.map(&out.shape, &|f| f.store(out.clone().bits(), f.load(x.clone().bits())))
    }

    /// Copies `x` to `out`, with a cast.
    pub(crate) fn convert(&'static self, x: &View, out: &View) -> Result<()> {
        self.map(&out.shape, &|f| f.store(out, f.load(x)))
    }
}

impl Formula {
    /// Makes the launch fail, unless something else has.
    pub(crate) fn fail(&self, error: Error) {
        self.draft.borrow_mut().error.get_or_insert(error);
    }

    fn push(&self, node: Node) -> Id {
        let nodes = &mut self.draft.borrow_mut().nodes;
        nodes.push(node);
        nodes.len() - 1
    }

    fn term(&self, node: Node, kind: Kind) -> Term<'_> {
        self.draft.borrow_mut().has_long |= kind == Kind::Long;
        Term { formula: self, id: self.push(node), kind }
    }

    fn kind(&self, dtype: DType) -> Kind {
        Kind::of(dtype).unwrap_or_else(|| {
            self.fail(error!(Declined, "the GPU's kernels do not compute in {dtype}"));
            Kind::Float
        })
    }

    fn words(&self, kind: Kind, words: &[u32]) -> Term<'_> {
        let first = self.draft.borrow().constants.len();
        self.draft.borrow_mut().constants.extend(words);
        self.term(Node::Constant(kind, first), kind)
    }

    /// A number, as a term of `dtype` is held: a half type's is a float32. Another number needs no new compilation.
    pub fn constant(&self, value: impl Into<Scalar>, dtype: DType) -> Term<'_> {
        let (value, kind) = (value.into(), self.kind(dtype));
        let long = i64::from_scalar(value);
        match kind {
            Kind::Bool => self.words(kind, &[value.is_nonzero().into()]),
            Kind::Float => self.words(kind, &[f32::from_scalar(value).to_bits()]),
            Kind::Long => self.words(kind, &[long as u32, (long >> 32) as u32]),
            Kind::Int => {
                if i32::try_from(long).is_err() {
                    self.fail(error!(Declined, "{long} is too large for the GPU's 32-bit positions"));
                }
                self.words(kind, &[long as u32])
            }
        }
    }

    pub(crate) fn float(&self, value: f64) -> Term<'_> {
        self.constant(value, DType::Float32)
    }

    pub(crate) fn int(&self, value: usize) -> Term<'_> {
        self.constant(i64::try_from(value).unwrap_or(i64::MAX), DType::Int32)
    }

    fn walk(&self, walk: Walk) -> Term<'_> {
        let number = self.draft.borrow().walks.len();
        self.draft.borrow_mut().walks.push(walk);
        self.term(Node::Position(number), Kind::Int)
    }

    /// The point's coordinate along `axis`, as an int32.
    pub fn coordinate(&self, axis: usize) -> Term<'_> {
        self.flat_coordinate(&[axis])
    }

    /// The point's position among those that differ only along `axes`, in row-major order.
    pub(crate) fn flat_coordinate(&self, axes: &[usize]) -> Term<'_> {
        let (mut strides, mut stride) = (Strides::from_elem(0, self.space.shape.len()), 1isize);
        for &axis in axes.iter().rev() {
            match self.space.shape.get(axis) {
                Some(&extent) => (strides[axis], stride) = (stride, stride.wrapping_mul(extent as isize)),
                None => self.fail(error!(Argument, "the formula has no axis {axis}")),
            }
        }
        self.walk(Walk { offset: 0, strides })
    }

    /// The place that broadcasts a tensor of `rank` axes to the formula's shape.
    pub(crate) fn broadcasting(&self, rank: usize) -> Place<'_> {
        (self.space.rank.saturating_sub(rank)..).take(rank).map(At::Axis).collect()
    }

    /// [`broadcasting`](Self::broadcasting), but at `index` along `axis`.
    pub(crate) fn along<'f>(&'f self, rank: usize, axis: usize, index: Term<'f>) -> Place<'f> {
        let mut place = self.broadcasting(rank);
        place[axis] = At::Index(index);
        place
    }

    /// The position of an element in its memory, and whether that is sure to be within `view`.
    fn locate<'f>(&'f self, view: &View, place: &[At<'f>]) -> (Term<'f>, bool) {
        if place.len() != view.shape.len() {
            self.fail(error!(Argument, "a tensor of shape {:?} is given {} coordinates", view.shape, place.len()));
        }
        let mut walk = Walk { offset: view.offset, strides: Strides::from_elem(0, self.space.shape.len()) };
        let (mut steps, mut is_within) = (SmallVec::<[Term; 4]>::new(), true);
        for ((&at, &extent), &stride) in place.iter().zip(&view.shape).zip(&view.strides) {
            match at {
                At::Index(index) => steps.push(index.cast(DType::Int32) * self.words(Kind::Int, &[stride as u32])),
                At::Axis(_) if extent == 1 => {}
                At::Axis(axis) if let Some(&points) = self.space.shape.get(axis) => {
                    walk.strides[axis] = walk.strides[axis].wrapping_add(stride);
                    is_within &= points <= extent;
                }
                At::Axis(axis) => self.fail(error!(Argument, "the formula has no axis {axis}")),
            }
        }
        let is_within = is_within && steps.is_empty() && !view.shape.contains(&0);
        (steps.into_iter().fold(self.walk(walk), |position, step| position + step), is_within)
    }

    fn elements(&self, view: &View) -> Elements {
        if view.memory.len / view.dtype.size() > MAX_COUNT {
            self.fail(error!(Declined, "the GPU's kernels take at most {MAX_COUNT} elements"));
        }
        let memories = &mut self.draft.borrow_mut().memories;
        memories.push(view.memory.clone());
        Elements { buffer: memories.len() - 1, dtype: view.dtype }
    }

    /// The last position in a view's memory. An empty one has a buffer too.
    fn last(&self, view: &View) -> Term<'_> {
        self.int((view.memory.len / view.dtype.size()).saturating_sub(1))
    }

    /// The element of `x` at this point, where `x` broadcasts to the formula's shape.
    pub fn load(&self, x: impl Into<View>) -> Term<'_> {
        let x = x.into();
        self.read_view(&x, &self.broadcasting(x.shape.len()))
    }

    /// The element of `x` at `place`, which has an entry for each of its axes.
    pub fn read<'f>(&'f self, x: impl Into<View>, place: &[At<'f>]) -> Term<'f> {
        self.read_view(&x.into(), place)
    }

    fn read_view<'f>(&'f self, x: &View, place: &[At<'f>]) -> Term<'f> {
        let size = x.dtype.size();
        if let Some(bytes) = x.memory.host.as_ref().filter(|bytes| bytes.len() == size) {
            let number = match_dtype!(x.dtype, [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32], T => {
                bytemuck::pod_read_unaligned::<T>(bytes).to_scalar()
            }, else Scalar::Bool(bytes[0] != 0));
            return self.constant(number, x.dtype);
        }
        let (mut position, is_within) = self.locate(x, place);
        if !is_within {
            position = position.clamp(0, self.last(x));
        }
        self.term(
            Node::Load { from: self.elements(x), position: position.id, reading: Reading::Each },
            self.kind(x.dtype),
        )
    }

    /// Makes `value` the element of `out` at this point, with a cast. A formula does not read what it writes.
    pub fn store<'f>(&'f self, out: impl Into<View>, value: Term<'f>) {
        let out = out.into();
        let aligned = out.raised(self.space.rank);
        let is_dense = |axis: usize| self.space.shape.get(axis) == aligned.shape.get(axis);
        if !(self.space.outer.iter().all(|&axis| is_dense(axis)) && aligned.fills_in(&self.space.outer)) {
            return self.place(&out, &self.broadcasting(out.shape.len()), value, Combine::Assign, None);
        }
        self.push(Node::Store { to: self.writable(&out), value: value.for_storing(out.dtype).id });
    }

    /// Combines `value` with the element of `out` at `place`, if `condition` holds or there is none.
    pub fn write<'f>(
        &'f self,
        out: impl Into<View>,
        place: &[At<'f>],
        value: Term<'f>,
        combine: Combine,
        condition: Option<Term<'f>>,
    ) {
        self.place(&out.into(), place, value, combine, condition);
    }

    fn place<'f>(
        &'f self,
        out: &View,
        place: &[At<'f>],
        value: Term<'f>,
        combine: Combine,
        condition: Option<Term<'f>>,
    ) {
        let fits = match combine {
            Combine::Assign => true,
            Combine::Add => matches!(out.dtype, DType::Float32 | DType::Int32 | DType::Int64),
            Combine::Max => out.dtype == DType::Int32,
        };
        if !fits {
            self.fail(error!(DType, "a formula cannot combine {} by `{combine:?}`", out.dtype));
        }
        let position = self.locate(out, place).0;
        let position = condition.map_or(position, |condition| condition.select(position, -1)).id;
        let (to, last, value) = (self.writable(out), self.last(out).id, value.for_storing(out.dtype).id);
        self.push(Node::Place { to, position, last, value, combine });
    }

    fn writable(&self, out: &View) -> Elements {
        if out.memory.host.is_some() {
            self.fail(error!(Argument, "a formula writes only to a kernel's outputs and to temporaries"));
        }
        self.elements(out)
    }

    /// Makes it an error, which shows the int `shown`, if `holds` is false at any point. The error comes later, from
    /// reading any value that depends on this launch.
    pub fn require<'f>(&'f self, holds: Term<'f>, shown: Term<'f>, check: Check) {
        let shown = if shown.kind == Kind::Int { shown } else { shown.cast(DType::Int64) };
        let (holds, mut draft) = (holds.cast(DType::Bool).id, self.draft.borrow_mut());
        let Draft { nodes, constants, checks, slot, .. } = &mut *draft;
        let slot = *slot.get_or_insert_with(|| {
            constants.push(0);
            constants.len() - 1
        });
        nodes.push(Node::Require { holds, shown: shown.id, slot, check: checks.len() as u32 });
        checks.push(check);
    }

    /// A loop over the ints from `start` to below `end` by `step`. `body` takes the turn and the state, and gives the
    /// next state. Its terms mean nothing after the loop.
    ///
    /// Mesa's lavapipe ends a unit's loops after 65,535 turns in all, so a long one belongs in a [`Reduction`].
    pub(crate) fn repeat<'f, const N: usize>(
        &'f self,
        [start, end, step]: [Term<'f>; 3],
        first: [Term<'f>; N],
        body: impl FnOnce(Term<'f>, [Term<'f>; N]) -> [Term<'f>; N],
    ) -> [Term<'f>; N] {
        let states = first.map(|first| self.term(Node::State(first.id), first.kind));
        let repeat = |len, updates| Node::Repeat { range: [start.id, end.id, step.id], len, updates };
        let turn = self.term(repeat(0, Vec::new()), Kind::Int);
        let nexts = body(turn, states);
        let updates = states.iter().zip(nexts).map(|(state, next)| [state.id, state.fitted(next).id]).collect();
        let nodes = &mut self.draft.borrow_mut().nodes;
        nodes[turn.id] = repeat(nodes.len() - turn.id - 1, updates);
        states
    }
}
