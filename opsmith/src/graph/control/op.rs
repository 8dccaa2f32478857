//! The two ops that hold graphs.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use super::{check_predicate, check_single, gradient};
use crate::{
    DType, Dim, Meta, Result, SUPPORT, Shape, Tensor,
    graph::{Executor, Graph, replay::downcast},
    runtime::{
        Args, Arity, Backward, Body, Composite, DTypeSet, Effect, Gradient, InputDef, InputType, Metas, Op, OpDef,
        OutputDef, Outputs, Reads, Rule, Taken, bail, ensure, error,
    },
};

/// How deep branches and loops may nest in a graph.
pub const MAX_NESTING: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Takes a selector and operands, and runs the region with that number on the operands.
    Switch,
    /// Takes a state and operands. Its regions, a condition and a body, take both.
    Loop,
}

const fn tensors(name: &'static str, arity: Arity) -> InputDef {
    InputDef { arity, dtype: InputType::OneOf(DTypeSet::ALL), ..InputDef::new(name) }
}

const fn def(name: &'static str, inputs: &'static [InputDef], reads: &'static [Reads]) -> OpDef {
    OpDef {
        inputs,
        outputs: const { &[OutputDef { list: true, ..OutputDef::new("out") }] },
        body: Body::Composite,
        composite: Composite::General,
        gradient: Gradient::Rule(Rule { reads, kernel: None, elementwise: false }),
        ..OpDef::new("opsmith", name, |_| Err(error!(Unsupported, "the op is made only by tracing")), &SUPPORT)
    }
}

static SWITCH: OpDef = def(
    "switch",
    &[tensors("selector", Arity::One), tensors("operands", Arity::List)],
    &[Reads { inputs: 0b11, outputs: 0b1 }; 2],
);
static LOOP: OpDef = def(
    "while_loop",
    &[tensors("state", Arity::List), tensors("operands", Arity::List)],
    &[Reads { inputs: 0, outputs: 0 }; 2],
);

impl Flow {
    pub const ALL: [Self; 2] = [Self::Switch, Self::Loop];

    pub fn def(self) -> &'static OpDef {
        match self {
            Self::Switch => &SWITCH,
            Self::Loop => &LOOP,
        }
    }
}

struct Region {
    graph: Graph,
    /// Made when the region first runs.
    executor: OnceLock<Result<Executor>>,
}

impl Region {
    fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.executor.get_or_init(|| Executor::new(&self.graph)).as_ref().map_err(Clone::clone)?.run_donating(inputs)
    }

    /// What the region gives for `inputs`. One that refuses their shapes may never be asked to run on them.
    fn results(&self, inputs: &[&Meta]) -> Vec<Meta> {
        let as_traced = self.graph.inputs.iter().map(|(_, id)| &self.graph.values[id.0]).eq(inputs.iter().copied());
        let specialized = (!as_traced).then(|| self.graph.specialized(inputs.iter().copied()).ok()).flatten();
        specialized.as_ref().unwrap_or(&self.graph).outputs().into_iter().map(|port| port.meta).collect()
    }
}

#[derive(Clone)]
pub struct Control {
    pub flow: Flow,
    regions: Arc<[Region]>,
    /// The strongest effect of any op inside.
    effect: Effect,
    depth: usize,
}

/// What a call of `op` does besides computing, counting the ops in its regions.
pub fn effect(op: &dyn Op) -> Effect {
    downcast::<Control>(op).map_or(op.def().effect, |control| control.effect)
}

/// The graphs that `op` holds.
pub fn regions(op: &dyn Op) -> impl Iterator<Item = &Graph> {
    downcast::<Control>(op).into_iter().flat_map(|control| control.regions.iter()).map(|region| &region.graph)
}

/// What is known of a tensor that is `a` or `b`.
pub fn either(a: &Meta, b: &Meta) -> Meta {
    let shape = match (a.dims(), b.dims()) {
        (Ok(a), Ok(b)) if a.len() == b.len() => {
            a.iter().zip(b).map(|(&a, &b)| if a == b { a } else { Dim::UNKNOWN }).collect()
        }
        _ => Shape::unknown(),
    };
    Meta { shape, ..a.clone() }
}

fn types(metas: impl IntoIterator<Item = Meta>) -> Vec<Meta> {
    metas.into_iter().map(|meta| Meta { shape: Shape::unknown(), ..meta }).collect()
}

impl Control {
    pub fn new(flow: Flow, graphs: Vec<Graph>) -> Result<Self> {
        let results = |graph: &Graph| types(graph.outputs().into_iter().map(|port| port.meta));
        match (flow, graphs.as_slice()) {
            (Flow::Switch, [first, rest @ ..]) => {
                ensure!(rest.iter().all(|other| results(other) == results(first)), DType, "the branches disagree");
            }
            (Flow::Loop, [condition, _]) if let [predicate] = condition.outputs().as_slice() => {
                check_predicate(&predicate.meta)?;
            }
            _ => bail!(Argument, "the graphs inside `{}` do not have its form", flow.def().name),
        }
        let ops = || graphs.iter().flat_map(|graph| &graph.nodes).map(|node| &*node.op);
        let depth = 1 + ops().filter_map(downcast::<Self>).map(|inner| inner.depth).max().unwrap_or(0);
        ensure!(depth <= MAX_NESTING, Unsupported, "branches and loops nest over {MAX_NESTING} deep; use `case`");
        let has = |wanted: &Effect| ops().any(|op| effect(op) == *wanted);
        let effect = [Effect::Ordered, Effect::Random].into_iter().find(has).unwrap_or(Effect::None);
        let regions = graphs.into_iter().map(|graph| Region { graph, executor: OnceLock::new() }).collect();
        Ok(Self { flow, regions, effect, depth })
    }

    fn run_switch(&self, selector: &Tensor, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let number: i64 = selector.item()?;
        let branch = usize::try_from(number).ok().and_then(|number| self.regions.get(number));
        let outputs = branch.ok_or_else(|| error!(Index, "there is no branch {number}"))?.run(operands)?;
        // A branch with no operands cannot tell where it runs.
        outputs.iter().map(|out| if out.is_traced() { Ok(out.clone()) } else { out.to(selector.device()) }).collect()
    }

    fn run_loop(&self, mut state: Vec<Tensor>, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let (condition, body) = (&self.regions[0], &self.regions[1]);
        while condition.run([&state, operands].concat())?[0].item()? {
            state.extend_from_slice(operands);
            state = body.run(state)?;
        }
        Ok(state)
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.def().name).field(&regions(self).collect::<Vec<_>>()).finish()
    }
}

impl Op for Control {
    fn def(&self) -> &'static OpDef {
        self.flow.def()
    }

    fn boxed(&self) -> Box<dyn Op> {
        Box::new(self.clone())
    }

    fn infer_meta(&self, _: DType, inputs: Args<&Meta>, outputs: &mut Metas) -> Result<()> {
        let passed = if self.flow == Flow::Switch { inputs.list(1) } else { inputs.items };
        let given = types(passed.iter().copied().cloned());
        for graph in regions(self) {
            let taken = types(graph.inputs().into_iter().map(|port| port.meta));
            ensure!(given == taken, DType, "a graph inside takes {taken:?}, but is given {given:?}");
        }
        if self.flow == Flow::Switch {
            check_single("the selector", inputs.one(0), DTypeSet::INT)?;
            let merge = |a: Vec<Meta>, b: Vec<Meta>| a.iter().zip(&b).map(|(a, b)| either(a, b)).collect();
            outputs.extend(self.regions.iter().map(|branch| branch.results(passed)).reduce(merge).unwrap_or_default());
            return Ok(());
        }
        let (state, body) = (inputs.list(0), &self.regions[1]);
        let next = body.results(passed);
        ensure!(types(next.clone()) == given[..state.len()], DType, "the body gives {next:?} for the state {state:?}");
        if next.iter().eq(state.iter().copied()) {
            outputs.extend(next);
        } else {
            outputs.extend(state.iter().zip(body.graph.outputs()).map(|(first, later)| either(first, &later.meta)));
        }
        Ok(())
    }

    fn composite(&self, mut inputs: Taken) -> Result<Outputs> {
        let outputs = match self.flow {
            Flow::Switch => self.run_switch(&inputs.one(0)?, inputs.list(1)),
            Flow::Loop => self.run_loop(inputs.list(0), &inputs.list(1)),
        };
        Ok(outputs?.into_iter().map(Into::into).collect())
    }

    fn backward(&self, cx: &mut Backward) -> Result<()> {
        ensure!(
            self.flow == Flow::Switch,
            Gradient,
            "a traced loop has no gradient; unroll it with a Rust loop, or `detach` its result"
        );
        gradient::of_switch(self, cx)
    }
}
