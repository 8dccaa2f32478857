//! Fusion: groups elementwise nodes of one shape, and the sums that end them, so that each group is one pass over memory.
//!
//! Every node sinks into the first group that reads it. Then each group that can, rises into an earlier one whose data
//! it shares. A group runs at the position of one of its nodes, and all other nodes keep their order, so both steps
//! are linear and neither can make a cycle.

use smallvec::SmallVec;

use crate::{
    Cpu, Meta,
    graph::{
        Graph,
        ir::{Node, ValueId},
        replay::downcast,
    },
    ops,
    runtime::{Body, Effect, Kind, layout::Extents, resolve_axes},
};

/// The limits of a group keep its blocks in the L1 cache, and its bookkeeping off the heap.
const MAX_NODES: usize = 40;
const MAX_SOURCES: usize = 12;
const MAX_SINKS: usize = 12;
const MAX_SUMS: usize = 4;
/// A cheap value is computed again in up to this many groups, in the place of being stored.
const MAX_COPIES: usize = 4;
/// From this size on, a node is not delayed if that would keep several tensors alive in the place of one.
const LARGE_BYTES: usize = 256 << 10;

/// Nodes that run together.
pub struct Group {
    /// Their positions in the graph, in order.
    pub nodes: Vec<usize>,
    /// The shape that they run over.
    pub shape: Extents,
    /// The values that they read from memory.
    pub sources: SmallVec<[ValueId; 8]>,
    position: usize,
    /// At least the number of values that they write.
    sinks: usize,
    sums: usize,
}

pub enum Task {
    /// The node at this position.
    Node(usize),
    Fused(Group),
}

/// Whether all that `node` does is settled before the graph runs.
pub fn is_static(graph: &Graph, node: &Node) -> bool {
    let is_plain = |id: &ValueId| graph.values[id.0].kind == Kind::Dense && graph.values[id.0].shape.known().is_some();
    let def = node.op.def();
    node.inputs.iter().chain(&node.outputs).all(is_plain)
        && !node.op.has_tensor_attrs()
        && !def.outputs.iter().any(|output| output.late)
        && (def.body == Body::Kernel
            || def.effect == Effect::None && (def.body == Body::View || def.body.is_elementwise()))
}

/// The shape that `node` sums its input down to, if it is a sum of floats.
pub fn summed_shape(graph: &Graph, node: &Node) -> Option<Extents> {
    let shape = |id: ValueId| graph.values[id.0].shape.known().filter(|_| node.dtype.is_float());
    if *node.op.def() == ops::SUM_TO_DEF {
        return shape(node.outputs[0]).map(Extents::from_slice);
    }
    let (axis, extents) = (downcast::<ops::Sum>(&*node.op)?.axis.known().ok()?, shape(node.inputs[0])?);
    let axes = if axis.is_empty() { u64::MAX } else { resolve_axes("axis", axis, extents.len()).ok()? };
    Some(extents.iter().zip(0..).map(|(&extent, i)| if axes >> i & 1 == 1 { 1 } else { extent }).collect())
}

/// Where a value is read: when, and in which group if it could be handed over there without a store.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    position: usize,
    group: Option<usize>,
}

struct Fuser<'a> {
    graph: &'a Graph,
    groups: Vec<Group>,
    /// Whether each node is in a group.
    grouped: Vec<bool>,
}

/// The graph's work in the order that it runs. Without `join`, each elementwise node is a group of its own.
pub fn schedule(graph: &Graph, join: bool) -> Vec<Task> {
    let mut fuser = Fuser { graph, groups: Vec::new(), grouped: vec![false; graph.nodes.len()] };
    fuser.sink_nodes(join);
    if join {
        fuser.raise_groups();
    }
    let mut tasks: Vec<_> = (0..graph.nodes.len()).map(|at| (!fuser.grouped[at]).then_some(Task::Node(at))).collect();
    for mut group in fuser.groups.into_iter().filter(|group| !group.nodes.is_empty()) {
        group.nodes.sort_unstable();
        let position = group.position;
        tasks[position] = Some(if group.is_lone_sum() { Task::Node(position) } else { Task::Fused(group) });
    }
    tasks.into_iter().flatten().collect()
}

impl Group {
    /// The reduction kernel runs this best.
    fn is_lone_sum(&self) -> bool {
        self.sums == self.nodes.len()
    }

    fn add_sources(&mut self, sources: &[ValueId]) {
        for source in sources {
            if !self.sources.contains(source) {
                self.sources.push(*source);
            }
        }
    }
}

impl<'a> Fuser<'a> {
    fn meta(&self, id: ValueId) -> &'a Meta {
        &self.graph.values[id.0]
    }

    fn shape(&self, id: ValueId) -> &'a [usize] {
        self.meta(id).shape.known().unwrap_or_default()
    }

    fn start_group(&mut self, position: usize, shape: &[usize], sums: usize) -> usize {
        let (nodes, sources) = (Vec::new(), SmallVec::new());
        self.groups.push(Group { nodes, shape: shape.into(), sources, position, sinks: 0, sums });
        self.groups.len() - 1
    }

    fn sink_nodes(&mut self, join: bool) {
        let graph = self.graph;
        let mut sites: Vec<SmallVec<[Site; 2]>> = vec![SmallVec::new(); graph.values.len()];
        graph.outputs.iter().for_each(|(_, id)| sites[id.0].push(Site { position: usize::MAX, group: None }));
        let lifetimes = Lifetimes::new(graph);
        for (position, node) in graph.nodes.iter().enumerate().rev() {
            let is_static = is_static(graph, node);
            let (is_lane, mut homes) = (node.op.def().body.is_elementwise(), SmallVec::<[usize; MAX_COPIES]>::new());
            let (mut is_stored, inputs) =
                (true, if is_lane { &node.inputs[..] } else { node.inputs.get(..1).unwrap_or_default() });
            if is_static && is_lane {
                let sites = &mut sites[node.outputs[0].0];
                sites.sort_unstable();
                sites.dedup();
                if join {
                    homes = self.homes(position, sites, &lifetimes);
                }
                is_stored = homes.is_empty() || homes.len() < sites.len();
                if homes.is_empty() {
                    homes.push(self.start_group(position, self.shape(node.outputs[0]), 0));
                }
            } else if is_static && summed_shape(graph, node).is_some() {
                homes.push(self.start_group(position, self.shape(inputs[0]), 1));
            } else {
                node.uses().iter().for_each(|id| sites[id.0].push(Site { position, group: None }));
            }
            for home in homes {
                let group = &mut self.groups[home];
                group.nodes.push(position);
                group.sinks += usize::from(is_stored);
                group.sources.retain(|source| *source != node.outputs[0]);
                group.add_sources(inputs);
                inputs.iter().for_each(|id| sites[id.0].push(Site { position: group.position, group: Some(home) }));
                self.grouped[position] = true;
            }
        }
    }

    /// The groups that the elementwise node at `position` joins, given the `sites` that read it, in order.
    fn homes(&self, position: usize, sites: &[Site], lifetimes: &Lifetimes) -> SmallVec<[usize; MAX_COPIES]> {
        let node = &self.graph.nodes[position];
        let (result, shape) = (self.meta(node.outputs[0]), self.shape(node.outputs[0]));
        let open = |site: &Site| {
            site.group.filter(|&group| {
                let group = &self.groups[group];
                let has_room = group.nodes.len() < MAX_NODES && group.sinks < MAX_SINKS;
                *group.shape == *shape && has_room && group.sources.len() + node.inputs.len() <= MAX_SOURCES + 1
            })
        };
        let full_size = || node.inputs.iter().filter(|&&id| self.shape(id) == shape);
        // A half type is left out, since each copy might be rounded at another point.
        let is_cheap = || {
            let step = node.op.step(&Cpu::current(), node.dtype);
            !node.dtype.is_half() && full_size().count() == 1 && step.is_ok_and(|step| step.cost() <= 1)
        };
        if (2..=MAX_COPIES).contains(&sites.len())
            && let Some(homes) = sites.iter().map(open).collect()
            && is_cheap()
        {
            return homes;
        }
        let hoards = |site: &Site| {
            shape.iter().fold(result.dtype.size(), |bytes, &extent| bytes.saturating_mul(extent)) >= LARGE_BYTES
                && lifetimes.kernels_before[site.position] > lifetimes.kernels_before[position]
                && full_size().filter(|id| lifetimes.dies_at[id.0] == Some(position)).count() > 1
        };
        sites.first().and_then(|site| open(site).filter(|_| !hoards(site))).into_iter().collect()
    }

    fn raise_groups(&mut self) {
        let graph = self.graph;
        // Where each computed value is written, and the group that read it last.
        let mut written: Vec<Option<Site>> = vec![None; graph.values.len()];
        let mut reader: Vec<Option<usize>> = vec![None; graph.values.len()];
        for (position, node) in graph.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|id| written[id.0] = Some(Site { position, group: None }));
        }
        for number in (0..self.groups.len()).rev() {
            let group = &self.groups[number];
            let sites = || group.sources.iter().filter_map(|id| written[id.0]);
            let shared = group.sources.iter().filter(|&&id| self.shape(id) == &*group.shape && !group.is_lone_sum());
            let candidates = sites().filter_map(|site| site.group).chain(shared.filter_map(|id| reader[id.0]));
            let fits = |&candidate: &usize| {
                let host = &self.groups[candidate];
                sites().all(|site| site.position < host.position || site.group == Some(candidate))
                    && host.shape == group.shape
                    && host.nodes.len() + group.nodes.len() <= MAX_NODES
                    && host.sinks + group.sinks <= MAX_SINKS
                    && host.sums + group.sums <= MAX_SUMS
                    && host.sources.len() + group.sources.iter().filter(|id| !host.sources.contains(id)).count()
                        <= MAX_SOURCES + 1
            };
            let home = candidates.filter(fits).max_by_key(|&host| self.groups[host].position).unwrap_or(number);
            let (nodes, mut sources) = (group.nodes.clone(), group.sources.clone());
            if home != number {
                let (sinks, sums) = (group.sinks, group.sums);
                self.groups[number].nodes.clear();
                sources.retain(|id| written[id.0].is_none_or(|site| site.group != Some(home)));
                let host = &mut self.groups[home];
                (host.sinks, host.sums) = (host.sinks + sinks, host.sums + sums);
                host.add_sources(&sources);
                host.nodes.extend(&nodes);
                host.nodes.sort_unstable();
                host.nodes.dedup();
            }
            for node in nodes.iter().map(|&position| &graph.nodes[position]) {
                let group = node.op.def().body.is_elementwise().then_some(home);
                written[node.outputs[0].0] = Some(Site { position: self.groups[home].position, group });
            }
            if !self.groups[home].is_lone_sum() {
                sources.iter().for_each(|id| reader[id.0] = Some(home));
            }
        }
    }
}

/// What delaying a node would cost in memory.
struct Lifetimes {
    /// The position of the last node that reads each temporary.
    dies_at: Vec<Option<usize>>,
    /// How many kernels come before each position.
    kernels_before: Vec<usize>,
}

impl Lifetimes {
    fn new(graph: &Graph) -> Self {
        let (mut dies_at, mut kernels_before, mut kernels) = (vec![None; graph.values.len()], Vec::new(), 0);
        for (position, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|id| dies_at[id.0] = dies_at[id.0].and(Some(position)));
            node.outputs.iter().for_each(|id| dies_at[id.0] = Some(position));
            kernels_before.push(kernels);
            kernels += usize::from(node.op.def().body == Body::Kernel);
        }
        graph.outputs.iter().for_each(|(_, id)| dies_at[id.0] = None);
        Self { dies_at, kernels_before }
    }
}
