//! The process's fork-join pool. Workers spin briefly, so that back-to-back ops start in a fraction of a microsecond,
//! and then park.
//!
//! Most of that time is cache lines crossing between cores one after another, so a job is posted in a single line, and
//! a worker asks for all that the job refers to at once.

use std::{
    any::Any,
    cell::UnsafeCell,
    hint,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, Ordering::*},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

/// How long an idle worker polls before it parks. Waking it again costs tens of microseconds.
const SPIN: Duration = Duration::from_micros(200);

#[cfg(target_arch = "x86_64")]
const PREFETCHED_LINES: usize = 16;

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Panic = Box<dyn Any + Send>;

fn run(work: Work, thread: usize) -> Option<Panic> {
    panic::catch_unwind(AssertUnwindSafe(|| work(thread))).err()
}

const IDLE: *mut u8 = ptr::null_mut();
const RUNNING: *mut u8 = ptr::without_provenance_mut(1);

/// What the poster and the worker take turns to own. The poster has it while `state` is `IDLE`, and the worker while it
/// is `RUNNING`. In between, `state` is the address of the work on the poster's stack, and whoever changes that first wins.
#[derive(Default)]
#[repr(align(128))]
struct Job {
    state: AtomicPtr<u8>,
    work: UnsafeCell<Option<Work<'static>>>,
    panic: UnsafeCell<Option<Panic>>,
}

// SAFETY: `state` hands the cells from one thread to the other.
unsafe impl Sync for Job {}

#[derive(Default)]
struct Mailbox {
    job: Job,
    /// On a line of its own, which the poster finds in its cache while the worker is awake.
    parked: AtomicBool,
}

/// Starts to fetch the poster's innermost frames, where the job's closures and what they borrow are.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch_frames(frame: *const u8) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..PREFETCHED_LINES {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing, and is ignored at an address that is not mapped.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(frame.wrapping_add(64 * line).cast()) };
    }
}

impl Mailbox {
    fn serve(&self, thread: usize) -> ! {
        loop {
            let frame = self.wait();
            prefetch_frames(frame);
            if self.job.state.compare_exchange(frame, RUNNING, Acquire, Relaxed).is_ok() {
                // SAFETY: the job is ours, and the poster keeps the work alive until it has seen it idle again.
                unsafe {
                    if let Some(panic) = (*self.job.work.get()).and_then(|work| run(work, thread)) {
                        *self.job.panic.get() = Some(panic);
                    }
                }
                self.job.state.store(IDLE, Release);
            }
        }
    }

    fn wait(&self) -> *mut u8 {
        let mut since = None;
        loop {
            for _ in 0..256 {
                match self.job.state.load(Relaxed) {
                    IDLE => hint::spin_loop(),
                    frame => return frame,
                }
            }
            // A job that is posted just now and missed is run by its poster, and the next one wakes this thread.
            if since.get_or_insert_with(Instant::now).elapsed() > SPIN {
                self.parked.store(true, Relaxed);
                thread::park();
                self.parked.store(false, Relaxed);
                since = None;
            } else {
                // The poster may be waiting for this very core.
                thread::yield_now();
            }
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: Thread,
}

impl Worker {
    fn spawn(number: usize) -> Option<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let served = Arc::clone(&mailbox);
        let spawned = thread::Builder::new().name(format!("opsmith-{number}")).spawn(move || served.serve(number));
        Some(Self { mailbox, thread: spawned.ok()?.thread().clone() })
    }

    /// # Safety
    /// The job must be idle, and [`join`](Self::join) must be called before `work` ends.
    unsafe fn post(&self, work: Work, frame: *mut u8) {
        let Mailbox { job, parked } = &*self.mailbox;
        // SAFETY: the caller's promises.
        unsafe { *job.work.get() = Some(std::mem::transmute::<Work<'_>, Work<'static>>(work)) };
        job.state.store(frame, Release);
        if parked.load(Relaxed) && parked.swap(false, Relaxed) {
            self.thread.unpark();
        }
    }

    /// Waits for the job to finish, or runs it here if the worker has not started it.
    fn join(&self, work: Work, thread: usize) -> Option<Panic> {
        let (job, mut polls) = (&self.mailbox.job, 0u64);
        loop {
            match job.state.load(Acquire) {
                // SAFETY: the job is the poster's again. It is written only after a panic, so the line stays shared.
                IDLE => return unsafe { (*job.panic.get()).is_some().then(|| (*job.panic.get()).take())? },
                RUNNING if polls < 1 << 12 => hint::spin_loop(),
                // The worker may have lost its core to another thread.
                RUNNING => thread::yield_now(),
                frame if job.state.compare_exchange(frame, IDLE, Relaxed, Relaxed).is_ok() => return run(work, thread),
                _ => {}
            }
            polls += 1;
        }
    }
}

/// Calls `work`, which must not be zero-sized, once with each number below `threads`: with 0 here, and with the others on workers, if they get to it
/// in time. A caller that finds the pool busy makes all the calls itself.
pub(crate) fn broadcast(threads: usize, work: Work) {
    static WORKERS: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
    let Ok(mut workers) = WORKERS.try_lock() else { return (0..threads).for_each(work) };
    while workers.len() + 1 < threads {
        let Some(worker) = Worker::spawn(workers.len() + 1) else { break };
        workers.push(worker);
    }
    let helpers = &workers[..workers.len().min(threads - 1)];
    // SAFETY: every job was joined when the lock was last held, and is joined below, with panics caught until then.
    helpers.iter().for_each(|worker| unsafe { worker.post(work, ptr::from_ref(work).cast_mut().cast()) });
    let first = run(work, 0);
    let panic = helpers.iter().zip(1..).map(|(worker, thread)| worker.join(work, thread)).fold(first, Option::or);
    let unstaffed = helpers.len() + 1..threads;
    drop(workers);
    if let Some(payload) = panic {
        panic::resume_unwind(payload);
    }
    unstaffed.for_each(work);
}
