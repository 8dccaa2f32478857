//! The fusion engine: runs a [`Program`] block by block, so that its temporaries never leave the L1 cache.
//!
//! A single op, a cast, a composite, a gradient rule and a fused part of a graph all run here.

mod halves;
mod plan;
mod sum;
mod walk;

use std::{ops::Range, ptr, sync::OnceLock};

use opsmith_core::{
    Cpu, Dense, Result,
    program::{MAX_ARITY, Program, Sink, Source},
};
use smallvec::SmallVec;

use self::{
    plan::{Action, Place, Plan},
    walk::Block,
};
use super::{
    copy::{copy, is_transposed},
    stream::Stream,
};

/// Runs `program` over the shape of its first sink.
pub fn run(cpu: &Cpu, program: &Program, sources: &[Source], sinks: &mut [Sink]) -> Result<()> {
    sinks.first().map(|(_, out)| out.shape()).map_or(Ok(()), |shape| run_summing(cpu, program, shape, sources, sinks))
}

/// Runs `program` over `shape`. A sink that is smaller, and broadcasts to that shape, takes its value's sums.
pub fn run_summing(
    cpu: &Cpu,
    program: &Program,
    shape: &[usize],
    sources: &[Source],
    sinks: &mut [Sink],
) -> Result<()> {
    run_planned(cpu, program, shape, sources, sinks, None)
}

/// Keeps the plan of a program that runs many times on operands of the same layouts, as in a graph.
#[derive(Default)]
pub struct Repeated(OnceLock<Box<Plan>>);

impl Repeated {
    /// [`run_summing`], planned only the first time.
    ///
    /// # Safety
    /// Every call must have the same program and shape, and operands of the same dtypes, shapes and strides.
    pub unsafe fn run(
        &self,
        cpu: &Cpu,
        program: &Program,
        shape: &[usize],
        sources: &[Source],
        sinks: &mut [Sink],
    ) -> Result<()> {
        run_planned(cpu, program, shape, sources, sinks, Some(self))
    }
}

fn run_planned(
    cpu: &Cpu,
    program: &Program,
    shape: &[usize],
    sources: &[Source],
    sinks: &mut [Sink],
    repeated: Option<&Repeated>,
) -> Result<()> {
    if shape.contains(&0) {
        return sinks.iter_mut().try_for_each(|(_, out)| sum::of_nothing(cpu, shape, out.reborrow()));
    }
    // Walking a transposed input would use one element of each cache line that it loads, unless blocks are tall.
    for (number, source) in sources.iter().enumerate() {
        if let Source::View(view) = source
            && !view.is_contiguous()
            && is_transposed(view)
            && !plan::reads_in_bands(view, program, shape, sinks)
        {
            let (mut packed, mut sources) =
                (Dense::allocate(view.dtype(), view.shape().into())?, SmallVec::<[_; 16]>::from(sources));
            copy(cpu, *view, packed.out()?)?;
            sources[number] = Source::View(packed.view());
            return run_planned(cpu, program, shape, &sources, sinks, repeated);
        }
    }
    let fresh;
    let plan = match repeated.map(|kept| (&kept.0, kept.0.get())) {
        Some((_, Some(plan))) if plan.allows_overwriting(sources) => plan,
        Some((kept, None)) => {
            // Another thread's plan may get there first, so it is checked like any other.
            let _ = kept.set(Box::new(Plan::new(cpu, program, shape, sources, sinks)?));
            return run_planned(cpu, program, shape, sources, sinks, repeated);
        }
        _ => {
            fresh = Plan::new(cpu, program, shape, sources, sinks)?;
            &fresh
        }
    };
    let mut memory = Memory { sources: SmallVec::new(), sinks: SmallVec::new() };
    sinks.iter_mut().for_each(|(_, out)| memory.sinks.push(out.as_mut_ptr()));
    for input in &plan.inputs {
        memory.sources.push(match sources[input.source] {
            Source::View(view) => view.as_ptr(),
            Source::Output(sink) => memory.sinks[sink],
        });
    }
    let mut partials: SmallVec<[Dense; 4]> = SmallVec::new();
    for sum in &plan.sums {
        let mut sums = sum.allocate()?;
        memory.sinks[sum.sink] = sums.out()?.as_mut_ptr();
        partials.push(sums);
    }
    let (units, together) = (plan.walk.units(), plan.walk.units_per_stripe());
    let (stripes, work) = (units.div_ceil(together), plan.cost.saturating_mul(plan.walk.len()));
    cpu.for_each(stripes, work / stripes, |stripes| {
        run_units(cpu, plan, &memory, stripes.start * together..units.min(stripes.end * together))
    })?;
    plan.sums.iter().zip(&partials).try_for_each(|(sum, partials)| sum.finish(cpu, partials, &mut sinks[sum.sink].1))
}

/// Where one run's operands start.
struct Memory {
    /// For each of the plan's inputs.
    sources: SmallVec<[*const u8; 16]>,
    /// For each sink: its elements, or its partial sums.
    sinks: SmallVec<[*mut u8; 16]>,
}

// SAFETY: the inputs are only read, and threads write disjoint blocks of the outputs.
unsafe impl Sync for Memory {}

fn run_units(cpu: &Cpu, plan: &Plan, memory: &Memory, units: Range<usize>) -> Result<()> {
    let mut scratch = cpu.plain_scratch::<u8>(plan.slots * plan.slot_bytes)?;
    let first_slot = scratch.as_mut_ptr();
    let slot = |number: usize| first_slot.wrapping_add(number * plan.slot_bytes);
    // Where each node's values are in the current block.
    let mut values: SmallVec<[*const u8; 128]> = SmallVec::new();
    values.resize(plan.nodes, ptr::null());
    let mut readers: SmallVec<[_; 16]> = SmallVec::new();
    for (input, &first) in plan.inputs.iter().zip(&memory.sources) {
        readers.push(plan.walk.reader(input, first));
    }
    let stream = plan.streams.then(|| Stream::new(cpu));

    for constant in &plan.constants {
        // SAFETY: a slot holds a whole block of any of the program's dtypes.
        unsafe { constant.fill(cpu, slot(constant.slot), plan.walk.block_len()) };
        values[constant.node] = slot(constant.slot);
    }
    for block @ Block { start, len, .. } in plan.walk.blocks(units) {
        for (input, reader) in plan.inputs.iter().zip(&mut readers) {
            // SAFETY: the block is one of the walk's, and the slot is the input's own.
            values[input.node] = unsafe { reader.read(cpu, block, slot(input.slot)) };
        }
        for Action { node, step, operands, place } in &plan.actions {
            let out = match *place {
                Place::Slot(number) => slot(number),
                Place::Output(sink) => memory.sinks[sink].wrapping_add(start * step.output().size()),
            };
            let operands: [_; MAX_ARITY] = std::array::from_fn(|i| values[operands[i].index()]);
            // SAFETY: the program matches operands to steps by dtype, and the plan gives a step a place that none of
            // its operands has. No other thread has this block.
            unsafe { step.run(&operands, out, len)? };
            values[*node] = out;
        }
        for sum in &plan.sums {
            // SAFETY: the value is kept to the end of the block, and threads take whole stripes.
            unsafe { sum.add(cpu, &plan.walk, block, values[sum.node], memory.sinks[sum.sink]) };
        }
        for store in &plan.stores {
            let (from, to, bytes) =
                (values[store.node], memory.sinks[store.sink].wrapping_add(start * store.size), len * store.size);
            // SAFETY: this block of the output is ours, and the plan keeps every stored value out of the outputs that
            // are stored to.
            unsafe {
                match &stream {
                    Some(stream) if !store.in_place => stream.write(from, to, bytes),
                    _ => ptr::copy_nonoverlapping(from, to, bytes),
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
