//! Errors that a kernel finds in its data, such as an index out of range.
//!
//! Nothing waits for them. The first kernel of a stream to find one writes it to the stream's record, which is read
//! along with the next value. A tensor notes the checks that it depends on, so that it is never read as if it were good,
//! on any thread.

use std::{
    sync::{Arc, Mutex, OnceLock},
    thread::{self, ThreadId},
};

use cubecl::server::Handle;
use opsmith::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::{Stream, lock, memory::Memory};

/// What a kernel [requires](crate::Formula::require) of its data, in the words of its error.
#[derive(Clone, Debug, PartialEq)]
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

/// The record has the launch's token, the number of the check, and the value's two halves.
const RECORD_BYTES: usize = 16;

/// The checked launches of one stream, until somebody reads their record.
struct Batch {
    stream: &'static Stream,
    thread: ThreadId,
    record: Memory,
    /// Held while a launch is queued, so that none comes after the reading.
    log: Mutex<Log>,
    /// The token of the first launch that failed, and why.
    verdict: OnceLock<Option<(u32, Error)>>,
}

struct Log {
    checks: Vec<Check>,
    /// Tokens count down, so that the record's atomic maximum keeps the first.
    next_token: u32,
}

impl Batch {
    fn verdict(&self) -> &Option<(u32, Error)> {
        let log = lock(&self.log);
        let read = || {
            let bytes = self.stream.download(self.record.buffer_for(self.stream)?)?;
            let [token, check, low, high] = [0, 1, 2, 3].map(|word| u32::from_ne_bytes(bytes.as_chunks().0[word]));
            let value = i64::from(high) << 32 | i64::from(low);
            Ok(log.checks.get(check as usize).filter(|_| token != 0).map(|Check { kind, op, argument, expected }| {
                (token, Error::new(*kind, format!("`{argument}` holds {value}; expected {expected}")).in_op(op))
            }))
        };
        self.verdict.get_or_init(|| read().unwrap_or_else(|error| Some((u32::MAX, error))))
    }
}

/// For each batch that a tensor depends on, the token of the last launch that it does.
#[derive(Clone, Default)]
pub struct Doubts(SmallVec<[(Arc<Batch>, u32); 1]>);

fn acquit(verdict: &Option<(u32, Error)>, token: u32) -> Result<()> {
    verdict.as_ref().filter(|(first, _)| token <= *first).map_or(Ok(()), |(_, error)| Err(error.clone()))
}

impl Doubts {
    fn add(&mut self, batch: &Arc<Batch>, token: u32) {
        match self.0.iter_mut().find(|(known, _)| Arc::ptr_eq(known, batch)) {
            Some((_, last)) => *last = token.min(*last),
            None => self.0.push((batch.clone(), token)),
        }
    }

    /// Takes on those of `other` that are still open. One that is known to have failed is an error.
    pub fn inherit(&mut self, other: &Self) -> Result<()> {
        for (batch, token) in &other.0 {
            match batch.verdict.get() {
                Some(verdict) => acquit(verdict, *token)?,
                None => self.add(batch, *token),
            }
        }
        Ok(())
    }

    /// Waits for the checks.
    pub fn settle(&self) -> Result<()> {
        self.0.iter().try_for_each(|(batch, token)| acquit(batch.verdict(), *token))
    }
}

/// A stream's open batch.
#[derive(Default)]
pub struct Faults(Mutex<Option<Arc<Batch>>>);

/// What a checked launch is given.
pub struct Ticket<'a> {
    pub record: Handle,
    pub token: u32,
    log: &'a mut Log,
}

impl Ticket<'_> {
    /// The number by which the record names `check`.
    pub fn number(&mut self, check: &Check) -> u32 {
        let checks = &mut self.log.checks;
        let known = checks.iter().rposition(|known| known == check);
        known.unwrap_or_else(|| {
            checks.push(check.clone());
            checks.len() - 1
        }) as u32
    }
}

impl Faults {
    /// Runs `launch`, and adds its checks to `doubts`.
    pub fn checking(
        &self,
        stream: &'static Stream,
        doubts: &mut Doubts,
        launch: impl FnOnce(Ticket) -> Result<()>,
    ) -> Result<()> {
        let thread = thread::current().id();
        loop {
            let open = lock(&self.0).clone().filter(|batch| batch.thread == thread);
            if let Some(batch) = open {
                let mut log = lock(&batch.log);
                if batch.verdict.get().is_none() {
                    let token = log.next_token;
                    // Past four billion launches, later ones share a token and so share their errors.
                    log.next_token = (token - 1).max(1);
                    doubts.add(&batch, token);
                    return launch(Ticket { record: batch.record.buffer_for(stream)?, token, log: &mut log });
                }
            }
            let (record, log) =
                (Memory::upload(stream, &[0; RECORD_BYTES])?, Log { checks: Vec::new(), next_token: u32::MAX });
            let batch = Batch { stream, thread, record, log: Mutex::new(log), verdict: OnceLock::new() };
            *lock(&self.0) = Some(Arc::new(batch));
        }
    }

    /// Waits for this thread's checks, and gives their first error, once.
    pub fn report(&self) -> Result<()> {
        let open = lock(&self.0).take().filter(|batch| batch.thread == thread::current().id());
        open.map_or(Ok(()), |batch| acquit(batch.verdict(), 0))
    }
}
