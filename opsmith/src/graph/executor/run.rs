//! Runs a plan.

use std::{cell::Cell, sync::Arc};

use smallvec::SmallVec;

use super::plan::{Action, Fused, Home, Plan, Read, Step, Write};
use crate::{
    Cpu, Device, Result, Tensor,
    graph::{ir, replay},
    kernels::DRIVERS,
    ops,
    runtime::{
        AnyOut, AnyView, Args, Data, Dense, KernelCall, Slot, Value, bail, ensure, error, profile,
        program::{Sink, Source},
    },
};

/// Lends an empty list, whose memory the thread keeps between runs.
pub fn with_slots<R>(f: impl FnOnce(&mut Vec<Option<Data>>) -> R) -> R {
    thread_local! {
        static SPARE: Cell<Vec<Option<Data>>> = const { Cell::new(Vec::new()) };
    }
    let mut slots = SPARE.take();
    let result = f(&mut slots);
    slots.clear();
    SPARE.set(slots);
    result
}

/// The memory of one run.
struct Frame<'a> {
    plan: &'a Plan,
    cpu: &'a Cpu,
    arenas: [*mut u8; 3],
    slots: &'a mut [Option<Data>],
}

impl Plan {
    /// `slots` holds inputs that the plan [is for](Self::is_for).
    pub fn run(&self, cpu: &Cpu, slots: &mut Vec<Option<Data>>) -> Result<Vec<Tensor>> {
        slots.resize(self.slots, None);
        let [large, small, bools] = self.arena_bytes;
        let (mut large, mut small) = (cpu.plain_scratch::<u8>(large)?, cpu.plain_scratch::<u8>(small)?);
        let mut bools = cpu.scratch::<bool>(bools)?;
        let arenas = [large.as_mut_ptr(), small.as_mut_ptr(), bools.as_mut_ptr().cast()];
        let mut frame = Frame { plan: self, cpu, arenas, slots };
        for step in &self.steps {
            match &step.action {
                Action::Eager(node) => frame.call(step, node)?,
                _ if profile::is_on() => {
                    profile::measure(step.name(), false, || frame.launch(step), |_| self.traffic(step))?
                }
                _ => frame.launch(step)?,
            }
            frame.release(step);
        }
        let mut outputs = Vec::with_capacity(self.outputs.len());
        for output in &self.outputs {
            outputs.push(row_major(frame.tensor(output)?)?.into());
        }
        Ok(outputs)
    }

    /// The bytes that `step` reads and writes.
    fn traffic(&self, step: &Step) -> usize {
        let written = step.writes.iter().map(|write| &self.buffers[write.buffer].meta);
        profile::bytes(step.reads.iter().map(|read| &read.meta).chain(written))
    }
}

fn row_major(value: Value) -> Result<Value> {
    match value.data() {
        Data::Dense(dense) if !dense.is_contiguous() => ops::contiguous(value).map(Value::from),
        _ => Ok(value),
    }
}

impl<'a> Frame<'a> {
    fn data(&self, buffer: usize) -> Option<&Data> {
        match &self.plan.buffers[buffer].home {
            Home::Slot(slot) => self.slots[*slot].as_ref(),
            Home::Constant(data) => Some(data),
            Home::Arena(..) => None,
        }
    }

    fn first_element(&self, number: usize) -> Result<*mut u8> {
        match (&self.plan.buffers[number].home, self.data(number)) {
            (&Home::Arena(part, offset), _) => Ok(self.arenas[part as usize].wrapping_add(offset)),
            (_, Some(Data::Dense(dense))) => Ok(dense.view().as_ptr().cast_mut()),
            _ => bail!(Argument, "only the shape of an input was kept"),
        }
    }

    fn view(&self, read: &'a Read) -> Result<AnyView<'a>> {
        let (dtype, shape) = (read.meta.dtype, read.meta.shape.known().unwrap_or_default());
        if let Home::Constant(Data::Dense(dense)) = &self.plan.buffers[read.buffer].home {
            // This way it keeps its packed forms.
            return if read.is_whole { Ok(dense.view()) } else { dense.view().place(shape, &read.placement) };
        }
        let first = self.first_element(read.buffer)?.wrapping_offset(read.placement.offset * dtype.size() as isize);
        // SAFETY: the buffer has the layout that the plan was made for, within which the placement was checked. It
        // outlives the step, and the step writes to it only where it takes the buffer over and makes no view.
        Ok(unsafe {
            match read.is_contiguous {
                true => AnyView::from_raw_row_major(dtype, first, shape),
                false => AnyView::from_raw(dtype, first, shape, &read.placement.strides),
            }
        })
    }

    /// The memory of a result, and the read whose values it holds if it has taken that over.
    fn out(&mut self, step: &Step, write: &'a Write) -> Result<(AnyOut<'a>, Option<usize>)> {
        let (buffer, mut over) = (&self.plan.buffers[write.buffer], write.over);
        if let Home::Slot(slot) = buffer.home {
            let is_spare = |data: &mut Data| match data {
                Data::Dense(dense) => Arc::get_mut(dense).is_some_and(Dense::is_writable),
                _ => false,
            };
            let taken = over.and_then(|read| match self.plan.buffers[step.reads[read].buffer].home {
                Home::Slot(donor) => self.slots[donor].take_if(is_spare),
                _ => None,
            });
            over = over.filter(|_| taken.is_some());
            let new = || Dense::allocate(buffer.meta.dtype, buffer.meta.shape.clone()).map(Arc::new).map(Data::Dense);
            self.slots[slot] = Some(taken.map_or_else(new, Ok)?);
        }
        // SAFETY: the buffer has this many valid elements. It is new, or was given up, or lies in a part of the arena
        // that no other live buffer has.
        Ok((unsafe { AnyOut::from_raw(buffer.meta.dtype, self.first_element(write.buffer)?, &write.shape) }, over))
    }

    fn launch(&mut self, step: &'a Step) -> Result<()> {
        self.compute(step).map_err(|error| match &step.action {
            Action::Fused(fused) if fused.ops.len() > 1 => error.context(step.describe()),
            Action::Product(_) => error.context(step.describe()),
            _ => error.in_op(step.name()),
        })
    }

    fn compute(&mut self, step: &'a Step) -> Result<()> {
        match &step.action {
            Action::Fused(fused) => self.fused(step, fused),
            Action::Product(product) => {
                let reads = step.reads.iter().map(|read| self.view(read)).collect::<Result<SmallVec<[_; 12]>>>()?;
                product.run(self.cpu, &reads, self.out(step, &step.writes[0])?.0)
            }
            Action::Kernel { op, dtype, counts } => {
                let (mut outs, mut taken) = (SmallVec::<[Slot; 4]>::new(), SmallVec::<[usize; 4]>::new());
                let mut present: SmallVec<[usize; 8]> = SmallVec::from_slice(counts);
                for (output, write) in step.writes.iter().enumerate() {
                    let (out, over) = self.out(step, write)?;
                    outs.push(out.into());
                    if let Some((read, input)) = over.zip(op.def().output(output).inplace) {
                        taken.push(read);
                        present[input] = 0;
                    }
                }
                let mut views: SmallVec<[AnyView; 12]> = SmallVec::new();
                for (_, read) in step.reads.iter().enumerate().filter(|(number, _)| !taken.contains(number)) {
                    views.push(self.view(read)?);
                }
                op.kernel(*dtype, KernelCall::new(self.cpu, Args::new(&views, &present), &mut outs))
            }
            _ => (DRIVERS.copy)(self.cpu, self.view(&step.reads[0])?, self.out(step, &step.writes[0])?.0),
        }
    }

    fn fused(&mut self, step: &'a Step, fused: &Fused) -> Result<()> {
        let mut sinks: SmallVec<[Sink; 12]> = SmallVec::new();
        let mut taken: SmallVec<[Option<usize>; 12]> = SmallVec::new();
        for (write, &result) in step.writes.iter().zip(&fused.results) {
            let (out, over) = self.out(step, write)?;
            sinks.push((result, out));
            taken.push(over);
        }
        let mut sources: SmallVec<[Source; 16]> = SmallVec::new();
        for (number, read) in step.reads.iter().enumerate() {
            sources.push(match taken.iter().position(|&over| over == Some(number)) {
                Some(sink) => Source::Output(sink),
                None => Source::View(self.view(read)?),
            });
        }
        // SAFETY: a step's operands have the same layouts in every run.
        unsafe { fused.engine.run(self.cpu, &fused.program, &fused.shape, &sources, &mut sinks) }
    }

    fn tensor(&self, read: &Read) -> Result<Value> {
        let whole =
            Value::from(self.data(read.buffer).ok_or_else(|| error!(Argument, "a value has no tensor"))?.clone());
        if read.is_whole {
            return Ok(whole);
        }
        Ok(Dense::place(whole.dense()?, read.meta.shape.clone(), read.placement.clone())?.into())
    }

    fn call(&mut self, step: &Step, node: &ir::Node) -> Result<()> {
        let (inputs, attrs) = step.reads.split_at(node.inputs.len());
        let mut attrs = attrs.iter();
        let op =
            replay::bound(node, |id| self.tensor(attrs.next().ok_or_else(|| error!(Argument, "{id} is missing"))?))?;
        let inputs = inputs.iter().map(|read| self.tensor(read)).collect::<Result<SmallVec<[_; 6]>>>()?;
        // So that the op may write over an input that it is the last to read.
        self.release(step);
        let outputs = replay::call(&*op, inputs, &node.counts, &Device::CPU)?;
        for (write, mut output) in step.writes.iter().zip(outputs) {
            let buffer = &self.plan.buffers[write.buffer];
            // Later steps were planned for this shape, in row-major order.
            if buffer.meta.shape.known().is_some() {
                let (name, got, planned) = (op.def().name, output.meta(), &buffer.meta);
                ensure!(got == planned, Shape, "`{name}` gave {got}, but its shape rule gave {planned}");
                output = row_major(output)?;
            }
            if let Home::Slot(slot) = buffer.home {
                self.slots[slot] = Some(output.into_data());
            }
        }
        Ok(())
    }

    fn release(&mut self, step: &Step) {
        step.spent.iter().for_each(|&slot| self.slots[slot] = None);
    }
}
