//! Notes the time and the bytes of each call while a profiler is on. Off, it costs a call one relaxed load.

use std::{
    cell::Cell,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use opsmith_core::{Meta, Result, ensure};

/// Bounds the memory of a profiler that is left on.
pub const MAX_EVENTS: usize = 1 << 22;

/// One call.
#[derive(Clone, Debug)]
pub struct Event {
    /// The op's name.
    pub op: &'static str,
    /// Whether this is the op's gradient rule, as opposed to the op.
    pub backward: bool,
    /// A number for the calling thread.
    pub thread: usize,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub total: Duration,
    /// That, without the calls inside it, such as those of a composite.
    pub own: Duration,
    /// The size of its inputs and outputs.
    pub bytes: usize,
}

/// The events so far, and how many more there were no room for.
type Log = (Vec<Event>, usize);

static ON: AtomicBool = AtomicBool::new(false);

fn log() -> MutexGuard<'static, Log> {
    static LOG: Mutex<Log> = Mutex::new((Vec::new(), 0));
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    static THREAD: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Relaxed)
    };
    /// The time of the finished calls inside the one that is running.
    static NESTED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Whether calls are being noted.
#[inline]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Starts noting the calls of every thread. It is an error if that is being done already.
pub fn start() -> Result<()> {
    ensure!(!ON.swap(true, Relaxed), Argument, "a profiler is running already");
    *log() = Log::default();
    Ok(())
}

/// Stops, and returns the events with the number of those past [`MAX_EVENTS`].
pub fn stop() -> Log {
    ON.store(false, Relaxed);
    std::mem::take(&mut log())
}

/// The size of the elements of these tensors.
pub fn bytes<'a>(tensors: impl IntoIterator<Item = &'a Meta>) -> usize {
    let size = |meta: &Meta| meta.shape.count().get().unwrap_or(0).saturating_mul(meta.dtype.size());
    tensors.into_iter().map(size).fold(0, usize::saturating_add)
}

/// Runs `call` and notes it, with the `bytes` of its result.
pub fn measure<R>(op: &'static str, backward: bool, call: impl FnOnce() -> R, bytes: impl FnOnce(&R) -> usize) -> R {
    let (siblings, start) = (NESTED.take(), Instant::now());
    let result = call();
    let total = start.elapsed();
    let own = total.saturating_sub(NESTED.replace(siblings + total));
    let event = Event { op, backward, thread: THREAD.with(usize::clone), start, total, own, bytes: bytes(&result) };
    match &mut *log() {
        (events, _) if events.len() < MAX_EVENTS => events.push(event),
        (_, dropped) => *dropped += 1,
    }
    result
}
