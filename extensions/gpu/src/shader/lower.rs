//! Walks a program's nodes, and emits each for each lane.

use std::ops::Range;

use cubecl::{ir::ManagedVariable, prelude::*};
use opsmith::DType;

use super::{
    Binding, Elements, Id, Node, Program, Reading, UNITS,
    arithmetic::{self, Value},
    storage::{self, Bits, Word},
};

#[cube]
fn first_point(#[comptime] units: u32, #[comptime] lanes: u32) -> u32 {
    ((CUBE_POS_Y * CUBE_COUNT_X + CUBE_POS_X) * units + UNIT_POS_X) * lanes
}

#[cube]
fn stop_past(point: u32, count: u32) {
    if point >= count {
        terminate!();
    }
}

/// `first + lane`, held at the last place, and whether it did not need holding.
#[cube]
fn advance(first: u32, count: u32, #[comptime] lane: u32) -> (u32, bool) {
    (min(first + lane, count - 1), first + lane < count)
}

#[cube]
fn divide(number: u32, extent: u32, factor: u32, shift: u32) -> (u32, u32) {
    let quotient = (u32::mul_hi(number, factor) + number) >> shift;
    (quotient, number - quotient * extent)
}

#[cube]
fn step(position: u32, coordinate: u32, stride: u32) -> u32 {
    position + coordinate * stride
}

/// The coordinates of a point in row-major order.
fn coordinates(scope: &mut Scope, mut point: Word, axes: &[[Word; 3]]) -> Vec<Word> {
    let mut coordinates = vec![point.clone(); axes.len()];
    for (coordinate, [extent, factor, shift]) in coordinates.iter_mut().zip(axes.iter().cloned()).skip(1).rev() {
        (point, *coordinate) = divide::expand(scope, point, extent, factor, shift);
    }
    coordinates[0] = point;
    coordinates
}

/// What all the lanes of a unit share.
struct Unit<'a> {
    program: &'a Program,
    buffers: Vec<ManagedVariable>,
    inner_axes: Vec<[Word; 3]>,
    walks: Vec<Vec<Word>>,
    constants: Vec<Word>,
    /// For each node: what the first lane loaded for all, or what each lane has to store.
    shared: Vec<Vec<Bits>>,
}

struct Lane {
    number: usize,
    /// Along the outer axes, and within a loop along the inner ones too.
    coordinates: Vec<Word>,
    /// A lane past the end repeats the last point, or reads padding.
    is_live: NativeExpand<bool>,
    values: Vec<Option<Value>>,
}

impl Lane {
    fn get(&self, id: Id) -> Value {
        self.values[id].clone().expect("an operand is an earlier node with a value")
    }
}

pub fn program(program: &Program, builder: &mut KernelBuilder) {
    let declare = |&binding: &Binding| match binding {
        Binding::Read(_) => builder.input_array(binding.element()),
        _ => builder.output_array(binding.element()),
    };
    let buffers = program.buffers.iter().map(declare).collect();
    let mut next = || Word::from(builder.scalar(u32::as_type_native_unchecked().storage_type()));
    let count = next();
    let [outer_axes, inner_axes] =
        program.ranks.map(|rank| Vec::from_iter((0..rank).map(|_| [next(), next(), next()])));
    let walks = (0..program.walks).map(|_| (0..=program.ranks.iter().sum()).map(|_: usize| next()).collect()).collect();
    let constants = (0..program.constants).map(|_| next()).collect();
    let mut unit =
        Unit { program, buffers, inner_axes, walks, constants, shared: vec![Vec::new(); program.nodes.len()] };

    let scope = &mut builder.scope;
    let first = first_point::expand(scope, UNITS as u32, program.lanes as u32);
    stop_past::expand(scope, first.clone(), count.clone());
    let start = coordinates(scope, first.clone(), &outer_axes);
    for number in 0..program.lanes {
        let (point, is_live) = advance::expand(scope, first.clone(), count.clone(), number as u32);
        let mut own = start.clone();
        match own.last_mut().zip(outer_axes.last()) {
            _ if number == 0 => {}
            Some((last, [extent, ..])) if program.is_in_rows => {
                *last = advance::expand(scope, last.clone(), extent.clone(), number as u32).0;
            }
            _ => own = coordinates(scope, point, &outer_axes),
        }
        let mut lane = Lane { number, coordinates: own, is_live, values: vec![None; program.nodes.len()] };
        unit.emit(scope, &mut lane, 0..program.nodes.len());
    }
    for (node, elements) in program.nodes.iter().zip(&unit.shared) {
        if let Node::Store { to, .. } = node {
            storage::store_together(scope, &unit.buffers[to.buffer], to.dtype, first.clone(), elements);
        }
    }
}

impl Unit<'_> {
    fn emit(&mut self, scope: &mut Scope, lane: &mut Lane, mut ids: Range<Id>) {
        while let Some(id) = ids.next() {
            match &self.program.nodes[id] {
                Node::Repeat { range, len, updates } => {
                    ids.start += len;
                    self.repeat(scope, lane, id..ids.start, *range, updates);
                }
                _ => lane.values[id] = self.node(scope, lane, id),
            }
        }
    }

    /// `ids` are those of the loop and its body.
    fn repeat(&mut self, scope: &mut Scope, lane: &mut Lane, ids: Range<Id>, range: [Id; 3], updates: &[[Id; 2]]) {
        let [start, end, step] = range.map(|id| lane.get(id).word(scope));
        let outer = lane.coordinates.len();
        branch::for_expand(
            scope,
            RangeExpand::new(start, end, false).__expand_step_by_method(step),
            false,
            |scope, turn| {
                lane.coordinates.extend(coordinates(scope, turn.clone(), &self.inner_axes));
                lane.values[ids.start] = Some(Value::position(scope, turn));
                self.emit(scope, lane, ids.start + 1..ids.end);
                updates.iter().for_each(|&[state, next]| lane.get(state).assign(scope, lane.get(next)));
            },
        );
        lane.coordinates.truncate(outer);
    }

    fn node(&mut self, scope: &mut Scope, lane: &Lane, id: Id) -> Option<Value> {
        Some(match self.program.nodes[id] {
            Node::Constant(kind, first) => {
                let high = self.constants.get(first + 1).unwrap_or(&self.constants[first]);
                storage::decode(scope, kind.dtype(), [self.constants[first].clone(), high.clone()])
            }
            Node::Position(walk) => {
                let (mut position, strides) = (self.walks[walk][0].clone(), &self.walks[walk][1..]);
                for (coordinate, stride) in lane.coordinates.iter().zip(strides) {
                    position = step::expand(scope, position, coordinate.clone(), stride.clone());
                }
                Value::position(scope, position)
            }
            Node::Load { from: Elements { buffer, dtype }, position, reading } => {
                if reading == Reading::Each || lane.number == 0 {
                    let (buffer, position) = (&self.buffers[buffer], lane.get(position).word(scope));
                    self.shared[id] = match reading {
                        Reading::Together => storage::load_together(scope, buffer, dtype, position),
                        _ => vec![storage::load(scope, buffer, dtype, position)],
                    };
                }
                let own = if reading == Reading::Together { lane.number } else { 0 };
                storage::decode(scope, dtype, self.shared[id][own].clone())
            }
            Node::Unary(function, x) => arithmetic::unary(scope, function, lane.get(x)),
            Node::Binary(function, x, y) => arithmetic::binary(scope, function, lane.get(x), lane.get(y)),
            Node::Select(condition, x, y) => arithmetic::choose(scope, lane.get(condition), lane.get(x), lane.get(y)),
            Node::Convert(x, dtype) => arithmetic::convert(scope, lane.get(x), dtype),
            Node::State(start) => lane.get(start).into_variable(scope),
            Node::Store { to, value } => {
                self.shared[id].push(storage::encode(scope, to.dtype, lane.get(value)));
                return None;
            }
            Node::Place { to, position, last, value, combine } => {
                let (position, last) = (lane.get(position).word(scope), lane.get(last).word(scope));
                let is_inside = le::expand(scope, position.clone(), last);
                let writes = and::expand(scope, is_inside, lane.is_live.clone());
                branch::if_expand(scope, writes, |scope| {
                    let bits = storage::encode(scope, to.dtype, lane.get(value));
                    storage::place(scope, &self.buffers[to.buffer], to.dtype, position, bits, combine);
                });
                return None;
            }
            Node::Require { holds, shown, slot, check } => {
                let [low, high] = storage::encode(scope, DType::Int64, lane.get(shown));
                let (record, slot) =
                    (self.buffers[self.buffers.len() - 1].clone().into(), self.constants[slot].clone());
                require::expand(scope, record, lane.get(holds).into(), slot, check.into(), low, high);
                return None;
            }
            Node::Repeat { .. } => return None,
        })
    }
}

/// The first unit to raise the slot's flag fills in the rest.
#[cube]
fn require(record: &mut Array<Atomic<u32>>, holds: bool, slot: u32, check: u32, low: u32, high: u32) {
    if !holds {
        let was_raised = record[slot as usize].swap(1);
        if was_raised == 0 {
            record[(slot + 1) as usize].store(check);
            record[(slot + 2) as usize].store(low);
            record[(slot + 3) as usize].store(high);
        }
    }
}
