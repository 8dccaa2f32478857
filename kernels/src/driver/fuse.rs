//! The fusion engine: runs a [`Program`] block by block, so that its temporaries never leave the L1 cache.
//!
//! A single op, a cast, a composite, a gradient rule and a fused part of a graph all run here.

mod plan;
mod sum;
mod walk;

use std::{ops::Range, ptr};

use opsmith_core::{
    Cpu, Dense, Result,
    program::{MAX_ARITY, Program, Sink, Source},
};
use smallvec::{SmallVec, smallvec};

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
    if shape.contains(&0) {
        return sinks.iter_mut().try_for_each(|(_, out)| sum::of_nothing(cpu, shape, out.reborrow()));
    }
    // Walking a transposed input would use one element of each cache line that it loads.
    for (number, source) in sources.iter().enumerate() {
        if let Source::View(view) = source
            && !view.is_contiguous()
            && is_transposed(view)
        {
            let (mut packed, mut sources) =
                (Dense::allocate(view.dtype(), view.shape().into())?, SmallVec::<[_; 8]>::from(sources));
            copy(cpu, *view, packed.out()?)?;
            sources[number] = Source::View(packed.view());
            return run_summing(cpu, program, shape, &sources, sinks);
        }
    }
    let plan = Plan::new(cpu, program, shape, sources, sinks)?;
    let (units, together) = (plan.walk.units(), plan.walk.units_per_stripe());
    let (stripes, work) = (units.div_ceil(together), plan.cost.saturating_mul(plan.walk.len()));
    cpu.for_each(stripes, work / stripes, |stripes| {
        run_units(cpu, &plan, stripes.start * together..units.min(stripes.end * together))
    })?;
    plan.sums.iter().try_for_each(|sum| sum.finish(cpu, &mut sinks[sum.sink].1))
}

fn run_units(cpu: &Cpu, plan: &Plan, units: Range<usize>) -> Result<()> {
    let mut memory = cpu.plain_scratch::<u8>(plan.slots * plan.slot_bytes)?;
    let first_slot = memory.as_mut_ptr();
    let slot = |number: usize| first_slot.wrapping_add(number * plan.slot_bytes);
    // Where each node's values are in the current block.
    let mut values: SmallVec<[*const u8; 16]> = smallvec![ptr::null(); plan.nodes];
    let mut readers: SmallVec<[_; 4]> = plan.inputs.iter().map(|input| plan.walk.reader(input, units.start)).collect();
    let stream = plan.streams.then(|| Stream::new(cpu));

    for constant in &plan.constants {
        // SAFETY: a slot holds a whole block of any of the program's dtypes.
        unsafe { constant.fill(slot(constant.slot), plan.walk.block_len()) };
        values[constant.node] = slot(constant.slot);
    }
    for block @ Block { start, len, .. } in plan.walk.blocks(units) {
        for (input, reader) in plan.inputs.iter().zip(&mut readers) {
            // SAFETY: the blocks come in order from the reader's first unit, and the slot is the input's own.
            values[input.node] = unsafe { reader.read(block, slot(input.slot)) };
        }
        for Action { node, step, operands, place } in &plan.actions {
            let out = match *place {
                Place::Slot(number) => slot(number),
                Place::Output(first) => first.wrapping_add(start * step.output().size()),
            };
            let operands: [_; MAX_ARITY] = std::array::from_fn(|i| values[operands[i].index()]);
            // SAFETY: the program matches operands to steps by dtype, and the plan gives a step a place that none of
            // its operands has. No other thread has this block.
            unsafe { step.run(&operands, out, len)? };
            values[*node] = out;
        }
        for sum in &plan.sums {
            // SAFETY: the value is kept to the end of the block, and threads take whole stripes.
            unsafe { sum.add(cpu, &plan.walk, block, values[sum.node]) };
        }
        for store in &plan.stores {
            let (from, to, bytes) =
                (values[store.node], store.first.wrapping_add(start * store.size), len * store.size);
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
