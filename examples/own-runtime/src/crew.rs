//! The runtime's threads, which it lends to kernels.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Barrier, Mutex, RwLock},
    thread,
};

use opsmith_runtime::Threads;

/// The work, and the number of threads that it wants.
type Job = (&'static (dyn Fn(usize) + Sync), usize);

struct Shared {
    /// `None` tells the workers to end.
    job: RwLock<Option<Job>>,
    /// Everyone meets here before a job, and again after it.
    barrier: Barrier,
}

impl Shared {
    /// Does this thread's part of the next job, if there is one.
    fn work(&self, thread: usize) -> bool {
        self.barrier.wait();
        let Some((work, threads)) = *self.job.read().unwrap() else { return false };
        // Unwinding would leave the other threads waiting, or working on a closure that is gone.
        if thread < threads && catch_unwind(AssertUnwindSafe(|| work(thread))).is_err() {
            std::process::abort();
        }
        self.barrier.wait();
        true
    }
}

pub struct Crew {
    count: usize,
    shared: Arc<Shared>,
    busy: Mutex<()>,
}

impl Crew {
    /// The calling thread and `workers` others.
    pub fn new(workers: usize) -> Self {
        let shared = Arc::new(Shared { job: RwLock::new(None), barrier: Barrier::new(workers + 1) });
        for thread in 1..=workers {
            let shared = shared.clone();
            thread::spawn(move || while shared.work(thread) {});
        }
        Self { count: workers + 1, shared, busy: Mutex::new(()) }
    }
}

impl Threads for Crew {
    fn count(&self) -> usize {
        self.count
    }

    fn broadcast(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
        // A kernel does itself whatever is left out, so a busy crew has nothing to do.
        let Ok(_busy) = self.busy.try_lock() else { return };
        // SAFETY: every thread is done with `work` when `Shared::work` returns here, and it is then forgotten.
        let work = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(work) };
        *self.shared.job.write().unwrap() = Some((work, threads));
        self.shared.work(0);
        *self.shared.job.write().unwrap() = None;
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.barrier.wait();
    }
}
