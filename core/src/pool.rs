//! The process's fork-join pool. Workers spin briefly, so that back-to-back ops start in a fraction of a microsecond,
//! and then park.

use std::{
    any::Any,
    hint,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicPtr, Ordering::*},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

/// How long an idle worker polls before it parks. Waking it again costs tens of microseconds.
const SPIN: Duration = Duration::from_micros(200);

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn run(&self, thread: usize) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (self.work)(thread))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

const IDLE: *mut Job<'static> = ptr::null_mut();
const RUNNING: *mut Job<'static> = ptr::without_provenance_mut(1);

/// One worker's state, on a cache line of its own: `IDLE`, then a posted job, then `RUNNING`, then `IDLE` again.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    job: AtomicPtr<Job<'static>>,
    parked: AtomicBool,
}

impl Mailbox {
    fn serve(&self, thread: usize) -> ! {
        loop {
            let job = self.wait();
            if self.job.compare_exchange(job, RUNNING, Acquire, Relaxed).is_ok() {
                // SAFETY: the poster keeps a job alive until it has withdrawn it or seen the mailbox idle again.
                unsafe { &*job }.run(thread);
                self.job.store(IDLE, Release);
            }
        }
    }

    fn wait(&self) -> *mut Job<'static> {
        let mut since = Instant::now();
        loop {
            for _ in 0..256 {
                match self.job.load(Relaxed) {
                    IDLE => hint::spin_loop(),
                    job => return job,
                }
            }
            if since.elapsed() > SPIN {
                // Sequentially consistent with `post`: either it sees the flag, or this sees its job.
                self.parked.store(true, SeqCst);
                if self.job.load(SeqCst) == IDLE {
                    thread::park();
                }
                self.parked.store(false, Relaxed);
                since = Instant::now();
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

    fn post(&self, job: *mut Job<'static>) {
        self.mailbox.job.store(job, SeqCst);
        if self.mailbox.parked.load(SeqCst) && self.mailbox.parked.swap(false, Relaxed) {
            self.thread.unpark();
        }
    }

    /// Takes back a job that the worker has not started, or waits for it to finish.
    fn join(&self, job: *mut Job<'static>) {
        for polls in 0u64.. {
            match self.mailbox.job.load(Acquire) {
                IDLE => return,
                RUNNING if polls < 1 << 12 => hint::spin_loop(),
                // The worker may have lost its core to another thread.
                RUNNING => thread::yield_now(),
                _ => drop(self.mailbox.job.compare_exchange(job, IDLE, Relaxed, Relaxed)),
            }
        }
    }
}

/// Calls `work(0)` here, and `work(1..threads)` on those workers that get to it before that returns.
/// A caller that finds the pool busy works alone.
pub(crate) fn broadcast(threads: usize, work: &(dyn Fn(usize) + Sync)) {
    static WORKERS: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
    let Ok(mut workers) = WORKERS.try_lock() else { return work(0) };
    while workers.len() + 1 < threads {
        let Some(worker) = Worker::spawn(workers.len() + 1) else { break };
        workers.push(worker);
    }
    let job = Job { work, panic: Mutex::new(None) };
    let posted = ptr::from_ref(&job).cast_mut().cast();
    workers.iter().take(threads - 1).for_each(|worker| worker.post(posted));
    job.run(0);
    workers.iter().take(threads - 1).for_each(|worker| worker.join(posted));
    drop(workers);
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        panic::resume_unwind(payload);
    }
}
