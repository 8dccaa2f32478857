//! A graph compiled for inputs of one shape and layout.

use std::sync::Arc;

use smallvec::SmallVec;

use super::product::Product;
use crate::{
    Cpu, DType, Isa, Meta,
    graph::ir,
    kernels::driver::fuse::Repeated,
    runtime::{
        Data, Op,
        layout::{Extents, Placement},
        program::{Program, Reg},
    },
};

/// Where a buffer is during a run.
#[derive(Clone)]
pub enum Home {
    /// At this offset in a part of the arena.
    Arena(Part, usize),
    /// In a tensor of its own, which the run holds in this slot: an input, an output, or what an eager call needs.
    Slot(usize),
    Constant(Data),
}

/// The memory of one value, and of all views of it.
pub struct Buffer {
    pub home: Home,
    pub meta: Meta,
    /// The last step that needs it, or `usize::MAX` if an output does.
    pub last_use: usize,
}

/// The parts of a plan's arena.
#[derive(Clone, Copy)]
pub enum Part {
    /// Buffers that threads share. With no small ones among them to shift them, a buffer tends to lie exactly where an
    /// earlier one of its size did, so each thread finds its share in its own cache.
    Large,
    Small,
    /// Any bytes are a valid element, but for bools.
    Bools,
}

impl Home {
    /// In the arena, at an offset that is yet to be chosen.
    pub fn temporary(meta: &Meta) -> Self {
        let part = match meta.shape.count().get() {
            _ if meta.dtype == DType::Bool => Part::Bools,
            Some(..16384) => Part::Small,
            _ => Part::Large,
        };
        Self::Arena(part, 0)
    }
}

/// A value as it lies in a buffer.
#[derive(Clone)]
pub struct Read {
    pub buffer: usize,
    pub meta: Meta,
    pub placement: Placement,
    pub is_contiguous: bool,
    /// Whether it is the buffer's own tensor, as opposed to a view.
    pub is_whole: bool,
}

/// A row-major buffer that a step fills.
pub struct Write {
    pub buffer: usize,
    /// The shape that the step sees, which for a fused sum keeps the summed axes.
    pub shape: Extents,
    /// The read whose buffer it takes over. One in a slot is taken only if nothing else turns out to hold it.
    pub over: Option<usize>,
}

pub struct Fused {
    pub program: Program,
    pub shape: Extents,
    /// The value for each write.
    pub results: Vec<Reg>,
    pub engine: Repeated,
    pub ops: Vec<&'static str>,
}

pub enum Action {
    Fused(Box<Fused>),
    Product(Box<Product>),
    /// `counts` leaves out the inputs that are `shape_only`.
    Kernel {
        op: Arc<dyn Op>,
        dtype: DType,
        counts: SmallVec<[usize; 8]>,
    },
    /// Makes a row-major copy.
    Pack,
    /// An ordinary call, for a node whose shapes or attributes depend on data. It reads the node's uses.
    Eager(ir::Node),
}

pub struct Step {
    pub action: Action,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// The slots that nothing needs after it.
    pub spent: Vec<usize>,
}

pub struct Plan {
    pub isa: Isa,
    /// These are the first buffers, in the first slots.
    pub inputs: Vec<Read>,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Read>,
    pub slots: usize,
    /// For each [`Part`].
    pub arena_bytes: [usize; 3],
}

/// What a run does for inputs of one shape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanSummary {
    /// Each step in order: a kernel as `matmul`, a fused group as `fused(add, relu)` or `fused(matmul, add)`, and an op
    /// whose shapes or attributes depend on data as `eager(nonzero)`. A view is no step.
    pub steps: Vec<String>,
    /// The size of the arena, which holds the temporaries.
    pub arena_bytes: usize,
    /// How many results may be written over an input of their step.
    pub in_place: usize,
}

impl Step {
    pub fn name(&self) -> &'static str {
        match &self.action {
            Action::Fused(fused) if let [only] = fused.ops[..] => only,
            Action::Fused(_) => "fused",
            Action::Product(product) => product.ops[0],
            Action::Kernel { op, .. } | Action::Eager(ir::Node { op, .. }) => op.def().name,
            Action::Pack => "contiguous",
        }
    }

    pub fn describe(&self) -> String {
        match &self.action {
            Action::Fused(fused) if fused.ops.len() > 1 => format!("fused({})", fused.ops.join(", ")),
            Action::Product(product) => format!("fused({})", product.ops.join(", ")),
            Action::Eager(_) => format!("eager({})", self.name()),
            _ => self.name().into(),
        }
    }
}

impl Plan {
    /// Whether the plan was made for this context, and inputs of these dtypes, shapes and strides.
    pub fn is_for(&self, cpu: &Cpu, inputs: &[Option<Data>]) -> bool {
        let fits = |(planned, given): (&Read, &Option<Data>)| match given {
            Some(Data::Dense(dense)) => {
                *dense.meta() == planned.meta
                    && dense.is_contiguous() == planned.is_contiguous
                    && (planned.is_contiguous || *dense.geometry().strides == *planned.placement.strides)
            }
            other => other.as_ref().is_some_and(|data| *data.meta() == planned.meta),
        };
        self.isa == cpu.isa_limit() && self.inputs.len() == inputs.len() && self.inputs.iter().zip(inputs).all(fits)
    }

    pub fn summary(&self) -> PlanSummary {
        PlanSummary {
            steps: self.steps.iter().map(Step::describe).collect(),
            arena_bytes: self.arena_bytes.into_iter().fold(0, usize::saturating_add),
            in_place: self.steps.iter().flat_map(|step| &step.writes).filter(|write| write.over.is_some()).count(),
        }
    }
}
