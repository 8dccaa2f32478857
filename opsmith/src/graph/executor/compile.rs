//! Turns a graph into a plan. Views become strides here, and cost a run nothing.

use smallvec::SmallVec;

use super::{
    Options,
    plan::{Action, Buffer, Fused, Home, Plan, Read, Step, Write},
    product::{Kernel, Product},
};
use crate::{
    Cpu, Meta, Result,
    graph::{
        Graph,
        ir::{self, Node, ValueId},
        passes::{
            self,
            fuse::{self, Group, Task},
            reuse,
        },
    },
    kernels::matmul::Epilogue,
    ops,
    runtime::{
        Body, Data, Value, ensure, error,
        fusion::Lane,
        layout::{self, Geometry, Placement},
        program::{Program, Reg},
    },
};

/// `constants` are those of `graph`, on the CPU.
pub fn compile(graph: &Graph, constants: Vec<Value>, cpu: &Cpu, inputs: &[&Data], options: Options) -> Result<Plan> {
    let mut plain = ir::Graph::clone(graph);
    plain.constants.iter_mut().zip(constants).for_each(|((_, constant), on_cpu)| *constant = on_cpu);
    // No gradient is taken from here on, so calls that differ only in that can be merged.
    plain.nodes.iter_mut().for_each(|node| node.detached.clear());
    let graph = Graph(plain.into()).specialized(inputs.iter().map(|input| input.meta()))?.after(passes::FOR_CPU)?;
    let tasks = fuse::schedule(&graph, options.fuse);

    let mut compiler = Compiler::new(&graph, cpu, inputs, &tasks);
    for task in &tasks {
        match *task {
            Task::Fused(ref group) => compiler.fused(group, options.fuse)?,
            Task::Node(position) => compiler.node(&graph.nodes[position])?,
        }
    }
    for &(_, id) in &graph.outputs {
        let output = compiler.tensor(id)?;
        compiler.plan.buffers[output.buffer].last_use = usize::MAX;
        compiler.plan.outputs.push(output);
    }
    let mut plan = compiler.plan;
    reuse::assign_memory(&mut plan, options.reuse)?;
    Ok(plan)
}

struct Compiler<'a> {
    graph: &'a Graph,
    cpu: &'a Cpu,
    plan: Plan,
    /// Where each value is, once it has been computed.
    places: Vec<Option<Read>>,
    /// How many times each value is read outside the group that computes it.
    readers: Vec<usize>,
    /// The first result of the last kernel, as opposed to a view of it.
    last_result: Option<ValueId>,
}

fn extents(meta: &Meta) -> &[usize] {
    meta.shape.known().unwrap_or_default()
}

impl<'a> Compiler<'a> {
    fn new(graph: &'a Graph, cpu: &'a Cpu, inputs: &[&Data], tasks: &[Task]) -> Self {
        let mut readers = vec![0; graph.values.len()];
        graph.outputs.iter().for_each(|(_, id)| readers[id.0] += 1);
        for task in tasks {
            match task {
                Task::Fused(group) => group.sources.iter().for_each(|id| readers[id.0] += 1),
                Task::Node(position) => graph.nodes[*position].uses().iter().for_each(|id| readers[id.0] += 1),
            }
        }
        let plan = Plan {
            isa: cpu.isa_limit(),
            inputs: Vec::new(),
            buffers: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            slots: inputs.len(),
            arena_bytes: [0; 3],
        };
        let mut compiler =
            Self { graph, cpu, plan, places: vec![None; graph.values.len()], readers, last_result: None };
        for (slot, (&(_, id), input)) in graph.inputs.iter().zip(inputs).enumerate() {
            let read = compiler.given(id, input, Home::Slot(slot));
            compiler.plan.inputs.push(read);
        }
        for (id, constant) in &graph.constants {
            compiler.given(*id, constant.data(), Home::Constant(constant.clone().into_weight().into_data()));
        }
        compiler
    }

    /// A new, row-major buffer, which the next step is the first to use.
    fn buffer(&mut self, meta: &Meta, home: Home) -> Read {
        self.plan.buffers.push(Buffer { home, meta: meta.clone(), last_use: self.plan.steps.len() });
        let (buffer, placement) = (self.plan.buffers.len() - 1, Placement::new(layout::row_major(extents(meta))));
        Read { buffer, meta: meta.clone(), placement, is_contiguous: true, is_whole: true }
    }

    fn given(&mut self, id: ValueId, data: &Data, home: Home) -> Read {
        let mut read = self.buffer(data.meta(), home);
        if let Data::Dense(dense) = data
            && !dense.is_contiguous()
        {
            (read.placement, read.is_contiguous) = (Placement::new(dense.geometry().strides.into()), false);
        }
        self.places[id.0].insert(read).clone()
    }

    fn read(&self, id: ValueId) -> Result<Read> {
        self.places[id.0].clone().ok_or_else(|| error!(Argument, "{id} is read before it is computed"))
    }

    /// [`read`](Self::read) for a value that is needed as a tensor, which cannot lie in the arena.
    fn tensor(&mut self, id: ValueId) -> Result<Read> {
        let read = self.read(id)?;
        self.give_slot(read.buffer);
        Ok(read)
    }

    fn give_slot(&mut self, buffer: usize) {
        if let home @ Home::Arena(..) = &mut self.plan.buffers[buffer].home {
            *home = Home::Slot(self.plan.slots);
            self.plan.slots += 1;
        }
    }

    fn write(&mut self, id: ValueId) -> Result<Write> {
        let meta = &self.graph.values[id.0];
        layout::checked_count(extents(meta), meta.dtype)?;
        let read = self.buffer(meta, Home::temporary(meta));
        Ok(Write { buffer: self.places[id.0].insert(read).buffer, shape: extents(meta).into(), over: None })
    }

    fn push(&mut self, action: Action, reads: Vec<Read>, writes: Vec<Write>) {
        reads.iter().for_each(|read| self.plan.buffers[read.buffer].last_use = self.plan.steps.len());
        self.plan.steps.push(Step { action, reads, writes, spent: Vec::new() });
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let def = node.op.def();
        let is_static = fuse::is_static(self.graph, node);
        if is_static && def.body == Body::View {
            return self.view(node).map_err(|error| error.in_op(def.name));
        }
        let writes = node.outputs.iter().map(|&id| self.write(id)).collect::<Result<Vec<_>>>();
        let writes = writes.map_err(|error| error.in_op(def.name))?;
        if !is_static {
            writes.iter().for_each(|write| self.give_slot(write.buffer));
            let reads = node.uses().into_iter().map(|id| self.tensor(id)).collect::<Result<_>>()?;
            self.push(Action::Eager(node.clone()), reads, writes);
            return Ok(());
        }
        let passed = def.each_input(&node.counts).zip(&node.inputs).filter(|((_, input), _)| !input.shape_only);
        let reads = passed.map(|(_, &id)| self.read(id)).collect::<Result<_>>()?;
        let counts =
            def.inputs.iter().zip(&node.counts).map(|(input, &count)| if input.shape_only { 0 } else { count });
        self.push(Action::Kernel { op: node.op.clone(), dtype: node.dtype, counts: counts.collect() }, reads, writes);
        self.last_result = node.outputs.first().copied();
        Ok(())
    }

    fn view(&mut self, node: &Node) -> Result<()> {
        let mut base = self.read(node.inputs[0])?;
        for (piece, id) in node.outputs.iter().enumerate() {
            let meta = &self.graph.values[id.0];
            let mut view = place(&base, node, piece, meta)?;
            if view.is_none() {
                let packed = self.buffer(&base.meta, Home::temporary(&base.meta));
                let write = Write { buffer: packed.buffer, shape: extents(&base.meta).into(), over: None };
                self.push(Action::Pack, vec![std::mem::replace(&mut base, packed)], vec![write]);
                view = place(&base, node, piece, meta)?;
            }
            ensure!(view.is_some(), Unsupported, "the view kernel refused a row-major input");
            self.places[id.0] = view;
        }
        Ok(())
    }

    fn fused(&mut self, group: &Group, joins: bool) -> Result<()> {
        let (graph, mut program) = (self.graph, Program::default());
        let reads = group.sources.iter().map(|&id| self.read(id)).collect::<Result<Vec<_>>>()?;
        let mut lanes: Vec<_> = (group.sources.iter().enumerate())
            .map(|(number, &id)| (id, Lane::input(&mut program, number, graph.values[id.0].dtype)))
            .collect();
        // Each value that is written, and for a sum the shape that the step sees.
        let (mut results, mut stored) = (Vec::new(), Vec::new());
        let nodes = || group.nodes.iter().map(|&position| &graph.nodes[position]);
        for node in nodes() {
            let lane = |id: &ValueId| {
                let found = lanes.iter().find(|(known, _)| known == id);
                found.map(|&(_, lane)| lane).ok_or_else(|| error!(Argument, "{id} is missing from its group"))
            };
            let result = node.outputs[0];
            if let Some(shape) = fuse::summed_shape(graph, node) {
                results.push(lane(&node.inputs[0])?.stored(&mut program));
                stored.push((result, Some(shape)));
                continue;
            }
            let operands = node.inputs.iter().map(lane).collect::<Result<SmallVec<[_; 4]>>>()?;
            let applied = Lane::apply(&mut program, self.cpu, &*node.op, node.dtype, &operands);
            let mut lane = applied.map_err(|error| error.in_op(node.op.def().name))?;
            // A half type skips its rounding only where no one could tell: not if it is also stored, or compared.
            let dtype = graph.values[result.0].dtype;
            let changes_dtype =
                |user: &Node| user.inputs.contains(&result) && graph.values[user.outputs[0].0].dtype != dtype;
            if dtype.is_half() && (self.readers[result.0] > 0 || nodes().any(changes_dtype)) {
                lane = Lane::apply(&mut program, self.cpu, &ops::Cast { dtype }, dtype, &[lane])?;
            }
            if self.readers[result.0] > 0 {
                results.push(lane.stored(&mut program));
                stored.push((result, None));
            }
            lanes.push((result, lane));
        }
        let (shape, mut ops) = (group.shape.clone(), nodes().map(|node| node.op.def().name).collect::<Vec<_>>());
        if let (true, &[(id, None)], &[result]) = (joins, &stored[..], &results[..])
            && let Some((kernel, input)) = self.product_before(group, &reads, result, id)
            && let Some(mut step) = self.plan.steps.pop()
        {
            ops.insert(0, step.name());
            let (operands, mut reads) = (step.reads.len(), reads);
            self.places[id.0] = Some(reads.remove(input));
            step.reads.extend(reads);
            let product = Product { kernel, operands, program, input, result, ops };
            self.push(Action::Product(Box::new(product)), step.reads, step.writes);
            return Ok(());
        }
        let mut writes = Vec::new();
        for (id, summed) in stored {
            let write = self.write(id)?;
            writes.push(Write { shape: summed.unwrap_or(write.shape), ..write });
        }
        self.push(
            Action::Fused(Box::new(Fused { program, shape, results, engine: Default::default(), ops })),
            reads,
            writes,
        );
        Ok(())
    }

    /// The kernel of the last step and which of `reads` is its result, if `group` can be its epilogue: nothing else
    /// reads that result, and `id`, the group's only one, can take its place.
    fn product_before(&self, group: &Group, reads: &[Read], result: Reg, id: ValueId) -> Option<(Kernel, usize)> {
        let (Step { action: Action::Kernel { op, .. }, writes, .. }, meta) =
            (self.plan.steps.last()?, &self.graph.values[id.0])
        else {
            return None;
        };
        let (kernel, buffer) = (Kernel::of(&**op).filter(|kernel| kernel.repays_epilogue(meta))?, writes[0].buffer);
        let input = reads.iter().position(|read| read.buffer == buffer)?;
        let is_private = self.last_result == Some(group.sources[input]) && self.readers[group.sources[input].0] == 1;
        // On its own, the group could write a result of the graph over a donated input.
        let could_donate = reads.iter().any(|read| read.buffer < self.plan.inputs.len() && read.meta == *meta)
            && self.graph.outputs.iter().any(|&(_, output)| output == id);
        let layouts: Vec<_> = reads
            .iter()
            .map(|read| Geometry { shape: extents(&read.meta), strides: &read.placement.strides })
            .collect();
        let suits = reads[input].meta == *meta && Epilogue::suits(result, &group.shape, &layouts);
        (is_private && !could_donate && suits).then_some((kernel, input))
    }
}

/// Output number `piece` of the view `node`, unless `base` must be packed first.
fn place(base: &Read, node: &Node, piece: usize, meta: &Meta) -> Result<Option<Read>> {
    let (geometry, shape) = (Geometry { shape: extents(&base.meta), strides: &base.placement.strides }, extents(meta));
    let count = layout::checked_count(shape, meta.dtype)?;
    let Some(mut placement) = node.op.place(geometry, piece, shape)? else { return Ok(None) };
    placement.check(shape, layout::reach(geometry.shape, geometry.strides).unwrap_or(0..0))?;
    placement.offset = if count == 0 { 0 } else { placement.offset + base.placement.offset };
    let is_contiguous = layout::is_row_major(shape, &placement.strides);
    let is_whole = base.is_whole && *meta == base.meta && placement == base.placement;
    Ok(Some(Read { buffer: base.buffer, meta: meta.clone(), placement, is_contiguous, is_whole }))
}
