//! Runs a graph many times, with a plan for each set of input shapes.

mod compile;
pub(super) mod plan;
mod product;
mod run;

use std::{
    borrow::Borrow,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use self::plan::Plan;
pub use self::plan::PlanSummary;
use super::{Graph, replay};
use crate::{
    Cpu, Device, Error, Result, Tensor,
    runtime::{Data, Value, ensure, trace},
};

/// How an [`Executor`] plans.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether elementwise ops are joined with each other, their sums and the products before them, into single passes
    /// over memory. The default is `true`.
    pub fuse: bool,
    /// Whether memory is used again within a run. The default is `true`.
    pub reuse: bool,
    /// How many plans are kept; the one that was used longest ago makes room. The default is 16.
    pub max_plans: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { fuse: true, reuse: true, max_plans: 16 }
    }
}

/// An optimised graph, ready to run from any number of threads at once.
///
/// On the CPU, the first run with new input shapes makes a plan: fused steps, with every temporary at a fixed place in
/// one arena, and row-major results. On another device the ops are called in turn, and elementwise ones are fused if its backend can. Results are off the tape.
pub struct Executor {
    graph: Graph,
    options: Options,
    /// The most recently used comes first.
    plans: Mutex<Vec<Arc<Plan>>>,
    /// The constants on each device that the graph has run on.
    uploads: Mutex<Vec<(Device, Vec<Value>)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Executor {
    /// An executor with the default options.
    pub fn new(graph: &Graph) -> Result<Self> {
        Self::with_options(graph, Options::default())
    }

    /// An executor with these options.
    pub fn with_options(graph: &Graph, options: Options) -> Result<Self> {
        Ok(Self { graph: graph.optimized()?, options, plans: Mutex::default(), uploads: Mutex::default() })
    }

    /// The graph after the standard passes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Runs the graph on a tensor for each of its inputs, in order. None of them is overwritten.
    pub fn run(&self, inputs: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        run::with_slots(|slots| {
            slots.extend(inputs.iter().map(|input| Some(input.borrow().data().clone())));
            self.run_on(slots)
        })
    }

    /// [`run`](Self::run), which may write results over those inputs that nothing else holds. A training step that is
    /// given its parameters this way updates them in place.
    pub fn run_donating(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        run::with_slots(|slots| {
            slots.extend(inputs.into_iter().map(|input| Some(Value::from(input).into_data())));
            self.run_on(slots)
        })
    }

    fn run_on(&self, slots: &mut Vec<Option<Data>>) -> Result<Vec<Tensor>> {
        if is_for_cpu(slots) && !trace::is_active() {
            let cpu = Cpu::current();
            return self.plan(&cpu, slots).map_err(|error| self.refuse(error))?.run(&cpu, slots);
        }
        let inputs: Vec<Value> = slots.drain(..).flatten().map(Value::from).collect();
        self.graph.check_inputs(inputs.iter().map(Value::meta)).map_err(|error| self.refuse(error))?;
        let device = replay::device_of(&inputs);
        let fuses = self.options.fuse && device.fuses() && !trace::is_active();
        let interpret = if fuses { Graph::interpret_fusing } else { Graph::interpret };
        let outputs = interpret(&self.graph, inputs, self.constants_on(&device)?, &device)?;
        Ok(outputs.into_iter().map(Tensor::from).collect())
    }

    /// A run that cannot start is a failure of its first op that wants to know of one.
    fn refuse(&self, error: Error) -> Error {
        match self.graph.nodes.iter().map(|node| node.op.def()).find(|def| def.on_error.is_some()) {
            Some(def) => def.fail(error),
            None => error,
        }
    }

    fn constants_on(&self, device: &Device) -> Result<Vec<Value>> {
        if trace::is_active() {
            return self.graph.constants_on(device);
        }
        let mut uploads = lock(&self.uploads);
        if let Some((_, constants)) = uploads.iter().find(|(known, _)| known == device) {
            return Ok(constants.clone());
        }
        // As weights, they are packed once for all plans.
        let constants: Vec<_> = self.graph.constants_on(device)?.into_iter().map(Value::into_weight).collect();
        uploads.push((device.clone(), constants.clone()));
        Ok(constants)
    }

    fn plan(&self, cpu: &Cpu, inputs: &[Option<Data>]) -> Result<Arc<Plan>> {
        let mut plans = lock(&self.plans);
        if let Some(position) = plans.iter().position(|plan| plan.is_for(cpu, inputs)) {
            plans[..=position].rotate_right(1);
            return Ok(plans[0].clone());
        }
        // Other threads go on running while this one compiles.
        drop(plans);
        let inputs_only: Vec<_> = inputs.iter().flatten().collect();
        let constants = self.constants_on(&Device::CPU)?;
        let plan = Arc::new(compile::compile(&self.graph, constants, cpu, &inputs_only, self.options)?);
        let mut plans = lock(&self.plans);
        plans.retain(|other| !other.is_for(cpu, inputs));
        plans.insert(0, plan.clone());
        plans.truncate(self.options.max_plans);
        Ok(plan)
    }

    /// Makes the plan for CPU tensors like `inputs` without running it, and describes it.
    pub fn prepare(&self, inputs: &[impl Borrow<Tensor>]) -> Result<PlanSummary> {
        let inputs: Vec<_> = inputs.iter().map(|input| Some(input.borrow().data().clone())).collect();
        ensure!(is_for_cpu(&inputs), Device, "only a run on tensors with data on the CPU has a plan");
        Ok(trace::suspended(|| self.plan(&Cpu::current(), &inputs))?.summary())
    }

    /// How many plans are kept now.
    pub fn cached_plans(&self) -> usize {
        lock(&self.plans).len()
    }
}

fn is_for_cpu(inputs: &[Option<Data>]) -> bool {
    inputs.iter().all(|input| matches!(input, Some(Data::Dense(_) | Data::Rows(_))))
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("graph", &self.graph).field("options", &self.options).finish_non_exhaustive()
    }
}
