//! Errors that a kernel finds in its data, such as an index out of range.
//!
//! Nothing waits for them. A launch that finds one writes it to its own slot of the stream's record, which is read along
//! with the next value. A tensor notes the slots that it depends on, so that it is never read as if it were good, on any
//! thread, and no other tensor is spoiled.

use std::{
    sync::{Arc, Mutex, OnceLock},
    thread::{self, ThreadId},
};

use cubecl::server::Handle;
use opsmith::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::{Stream, lock, memory::Memory};

/// What a kernel [requires](crate::Formula::require) of its data, in the words of its error.
#[derive(Clone, Debug)]
pub struct Check {
    /// The kind of the error.
    pub kind: ErrorKind,
    /// The op to blame, since the error comes from a later call.
    pub op: &'static str,
    /// The argument that holds the value.
    pub argument: &'static str,
    /// What the value should have been.
    pub expected: String,
}

/// After this many checked launches with no value read, the next one reads the record, which bounds what tensors note.
const SLOTS: usize = 1024;
/// A slot has a flag, the number of the launch's check, and the value's two halves.
const SLOT_WORDS: usize = 4;

/// The checked launches of one stream, until somebody reads their record.
struct Batch {
    stream: &'static Stream,
    thread: ThreadId,
    record: Memory,
    /// The checks of each slot. It is held while a launch is queued, so that none comes after the reading.
    checks: Mutex<Vec<Vec<Check>>>,
    /// The slots that have a fault.
    verdict: OnceLock<Vec<(usize, Error)>>,
}

impl Batch {
    fn verdict(&self) -> &[(usize, Error)] {
        let checks = lock(&self.checks);
        let fault = |(slot, (bytes, checks)): (usize, (&[u8], &Vec<Check>))| {
            let [flag, number, low, high] = [0, 1, 2, 3].map(|word| u32::from_ne_bytes(bytes.as_chunks().0[word]));
            let Check { kind, op, argument, expected } = checks.get(number as usize).filter(|_| flag != 0)?;
            let value = i64::from(high) << 32 | i64::from(low);
            Some((slot, Error::new(*kind, format!("`{argument}` holds {value}; expected {expected}")).in_op(op)))
        };
        self.verdict.get_or_init(|| {
            match self.record.buffer_for(self.stream).and_then(|record| self.stream.download(record)) {
                Ok(bytes) => bytes.chunks(4 * SLOT_WORDS).zip(&*checks).enumerate().filter_map(fault).collect(),
                Err(error) => (0..checks.len()).map(|slot| (slot, error.clone())).collect(),
            }
        })
    }
}

/// A bit for each slot.
type Slots = [u64; SLOTS / 64];
const EVERY_SLOT: Slots = [u64::MAX; SLOTS / 64];

/// The first fault among `slots`.
fn acquit(verdict: &[(usize, Error)], slots: &Slots) -> Result<()> {
    let fault = verdict.iter().find(|(slot, _)| slots[slot / 64] >> (slot % 64) & 1 == 1);
    fault.map_or(Ok(()), |(_, error)| Err(error.clone()))
}

/// The checked launches that a tensor depends on.
#[derive(Clone, Default)]
pub struct Doubts(SmallVec<[(Arc<Batch>, Slots); 1]>);

impl Doubts {
    fn slots(&mut self, batch: &Arc<Batch>) -> &mut Slots {
        let position = self.0.iter().position(|(known, _)| Arc::ptr_eq(known, batch)).unwrap_or_else(|| {
            self.0.push((batch.clone(), Slots::default()));
            self.0.len() - 1
        });
        &mut self.0[position].1
    }

    /// Takes on those of `other` that are still open. One that is known to have failed is an error.
    pub fn inherit(&mut self, other: &Self) -> Result<()> {
        for (batch, slots) in &other.0 {
            match batch.verdict.get() {
                Some(verdict) => acquit(verdict, slots)?,
                None => self.slots(batch).iter_mut().zip(slots).for_each(|(own, more)| *own |= more),
            }
        }
        Ok(())
    }

    /// Waits for the checks.
    pub fn settle(&self) -> Result<()> {
        self.0.iter().try_for_each(|(batch, slots)| acquit(batch.verdict(), slots))
    }
}

/// A stream's checks that its thread has not heard the result of.
#[derive(Default)]
pub struct Faults {
    open: Mutex<Option<Arc<Batch>>>,
    /// The first fault of the batches before that one.
    unreported: Mutex<Option<(ThreadId, Error)>>,
}

impl Faults {
    /// Runs `launch` with the record and the first word of a slot for its `checks`, and adds the slot to `doubts`.
    pub fn checking(
        &self,
        stream: &'static Stream,
        checks: Vec<Check>,
        doubts: &mut Doubts,
        launch: impl FnOnce(Handle, u32) -> Result<()>,
    ) -> Result<()> {
        let thread = thread::current().id();
        loop {
            let open = lock(&self.open).clone().filter(|batch| batch.thread == thread);
            if let Some(batch) = open {
                let mut slots = lock(&batch.checks);
                if let (None, slot @ ..SLOTS) = (batch.verdict.get(), slots.len()) {
                    slots.push(checks);
                    doubts.slots(&batch)[slot / 64] |= 1 << (slot % 64);
                    return launch(batch.record.buffer_for(stream)?, (slot * SLOT_WORDS) as u32);
                }
            }
            let fault = self.report().err();
            *lock(&self.unreported) = fault.map(|error| (thread, error));
            let record = Memory::upload(stream, &[0; 4 * SLOT_WORDS * SLOTS])?;
            let batch = Batch { stream, thread, record, checks: Mutex::default(), verdict: OnceLock::new() };
            *lock(&self.open) = Some(Arc::new(batch));
        }
    }

    /// Waits for this thread's checks, and gives their first error, once.
    pub fn report(&self) -> Result<()> {
        let thread = thread::current().id();
        let open = lock(&self.open).take().filter(|batch| batch.thread == thread);
        let latest = open.map_or(Ok(()), |batch| acquit(batch.verdict(), &EVERY_SLOT));
        let earlier = lock(&self.unreported).take().filter(|(owner, _)| *owner == thread);
        earlier.map_or(latest, |(_, error)| Err(error))
    }
}
