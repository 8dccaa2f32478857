//! In-place reuse: lets a step write over an input that it is the last to read, and packs the temporaries of a plan
//! into an arena, where those that are never alive together share memory.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result,
    graph::executor::plan::{Action, Buffer, Home, Plan, Step},
    runtime::{error, layout::checked_count},
};

/// Free ranges of an arena, found by size and joined by offset.
#[derive(Default)]
struct Arena {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Arena {
    fn unlist(&mut self, offset: usize, size: usize) {
        self.by_offset.remove(&offset);
        self.by_size.remove(&(size, offset));
    }

    /// The smallest free range that fits, or else new room at the end.
    fn take(&mut self, size: usize) -> Result<usize> {
        if let Some(&(room, offset)) = self.by_size.range((size, 0)..).next() {
            self.unlist(offset, room);
            self.free(offset + size, room - size);
            return Ok(offset);
        }
        let tail = self.by_offset.last_key_value().filter(|&(offset, room)| offset + room == self.end);
        let offset = tail.map_or(self.end, |(&offset, _)| offset);
        self.unlist(offset, self.end - offset);
        self.end = offset.checked_add(size).ok_or_else(|| error!(Memory, "the graph's temporaries overflow a size"))?;
        Ok(offset)
    }

    fn free(&mut self, mut offset: usize, mut size: usize) {
        if size == 0 {
            return;
        }
        if let Some(&after) = self.by_offset.get(&(offset + size)) {
            self.unlist(offset + size, after);
            size += after;
        }
        if let Some((&before, &room)) = self.by_offset.range(..offset).next_back()
            && before + room == offset
        {
            self.unlist(before, room);
            (offset, size) = (before, size + room);
        }
        self.by_offset.insert(offset, size);
        self.by_size.insert((size, offset));
    }
}

/// Whole cache lines. Large buffers get a few more, so that their streams do not all meet in the same cache sets.
fn padded_size(buffer: &Buffer) -> Result<usize> {
    let dtype = buffer.meta.dtype;
    let bytes = checked_count(buffer.meta.shape.known().unwrap_or_default(), dtype)? * dtype.size();
    Ok(bytes.max(1).next_multiple_of(64) + if bytes >= 16 << 10 { 5 * 64 } else { 0 })
}

/// The input of `step`, which is number `now`, that its output number `output` may be written over.
fn donor(step: &Step, now: usize, output: usize, buffers: &[Buffer]) -> Option<usize> {
    let write = &step.writes[output];
    let target = &buffers[write.buffer];
    let allowed = match &step.action {
        Action::Fused(fused) if *write.shape == *fused.shape => 0..step.reads.len(),
        Action::Kernel { op, counts, .. } => {
            let input = op.def().output(output).inplace?;
            let first = counts[..input].iter().sum();
            first..first + counts[input]
        }
        _ => return None,
    };
    allowed.into_iter().find(|&input| {
        let read = &step.reads[input];
        let source = &buffers[read.buffer];
        let is_replaceable = match (&source.home, &target.home) {
            (Home::Arena(..), Home::Arena(..)) => source.meta.shape.count() == target.meta.shape.count(),
            (Home::Slot(_), Home::Slot(_)) => read.is_whole,
            _ => false,
        };
        is_replaceable
            && source.last_use == now
            && read.is_contiguous
            && read.meta == target.meta
            && step.reads.iter().filter(|other| other.buffer == read.buffer).count() == 1
            && step.writes.iter().all(|other| other.over != Some(input))
    })
}

/// Gives every buffer in an arena its offset, and each step the slots to empty. Without `reuse`, nothing is shared.
pub fn assign_memory(plan: &mut Plan, reuse: bool) -> Result<()> {
    let mut dying = vec![Vec::new(); plan.steps.len()];
    for (number, buffer) in plan.buffers.iter().enumerate().filter(|_| reuse) {
        dying.get_mut(buffer.last_use).into_iter().for_each(|dying| dying.push(number));
    }
    let mut arenas: [Arena; 3] = Default::default();
    for (now, (step, mut dying)) in plan.steps.iter_mut().zip(dying).enumerate() {
        for output in 0..step.writes.len() {
            let over = donor(step, now, output, &plan.buffers).filter(|_| reuse);
            step.writes[output].over = over;
            let number = step.writes[output].buffer;
            let buffer = &plan.buffers[number];
            plan.buffers[number].home = match (&buffer.home, over.map(|input| step.reads[input].buffer)) {
                (Home::Arena(..), Some(donor)) => {
                    dying.retain(|&dead| dead != donor);
                    plan.buffers[donor].home.clone()
                }
                (&Home::Arena(part, _), None) => Home::Arena(part, arenas[part as usize].take(padded_size(buffer)?)?),
                _ => continue,
            };
        }
        for buffer in dying.into_iter().map(|number| &plan.buffers[number]) {
            match buffer.home {
                Home::Arena(part, offset) => arenas[part as usize].free(offset, padded_size(buffer)?),
                Home::Slot(slot) => step.spent.push(slot),
                Home::Constant(_) => {}
            }
        }
    }
    plan.arena_bytes = arenas.map(|arena| arena.end);
    Ok(())
}
