//! Every call into MPI: starting, ending, and moving bytes between two ranks.
//!
//! MPI's own errors are left fatal, as they are by default, so no call here returns one.

use std::{
    env,
    ffi::c_int,
    fs, mem,
    os::unix::process::parent_id,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use mpi::{Threading, ffi, traits::Communicator};
use opsmith::{
    Result,
    runtime::{ensure, error},
};

/// Every launcher sets one of these.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

/// A longer transfer is several messages, since MPI counts in an `int`.
const MAX_MESSAGE: usize = 16 << 20;

/// How long a rank polls for the others before it starts to sleep between tries.
const PATIENCE: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Lets one thread at a time into MPI, and is never held while waiting.
fn enter() -> MutexGuard<'static, ()> {
    static LIBRARY: Mutex<()> = Mutex::new(());
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a launcher started this process. Without one, MPI would start a daemon of its own to serve one rank.
pub fn is_launched() -> bool {
    RANK_VARIABLES.iter().any(|name| env::var_os(name).is_some())
}

/// Whether this launched process is surely a rank, and not a program that a rank has started with its environment.
pub fn is_launchers_child() -> bool {
    let parents = fs::read(format!("/proc/{}/environ", parent_id())).unwrap_or_default();
    let is_of_a_rank =
        |entry: &[u8]| RANK_VARIABLES.iter().any(|name| entry.starts_with(format!("{name}=").as_bytes()));
    !parents.split(|&byte| byte == 0).any(is_of_a_rank)
}

/// Starts MPI, and returns this process's rank and the number of ranks.
pub fn start() -> Result<(usize, usize)> {
    let _inside = enter();
    let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
        .ok_or_else(|| error!(Unsupported, "other code has started MPI; opsmith-mpi must be the one to start it"))?;
    let world = universe.world();
    // Dropping it would end MPI.
    mem::forget(universe);
    ensure!(threading >= Threading::Serialized, Unsupported, "this MPI library was built without support for threads");
    Ok((world.rank() as usize, world.size() as usize))
}

/// Ends MPI as the process exits. A thread that tries to use it afterwards waits for that exit.
pub fn finish() {
    mem::forget(enter());
    // SAFETY: MPI has been started, and no thread can enter it again.
    unsafe { ffi::MPI_Finalize() };
}

/// Ends every process of the job.
pub fn abort(status: c_int) -> ! {
    let _inside = enter();
    // SAFETY: only a world that has started MPI aborts it.
    unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status) };
    std::process::abort()
}

/// Ends the process, and so the job, if it is dropped by a panic.
pub struct AbortOnPanic {
    was_panicking: bool,
}

impl AbortOnPanic {
    pub fn new() -> Self {
        Self { was_panicking: thread::panicking() }
    }
}

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_panicking {
            std::process::abort();
        }
    }
}

/// What a transfer waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Ranks that may be busy for long, so it soon gives up its core.
    ForRanks,
    /// Data that is on its way, and moves only while it is polled.
    ForData,
}

/// Messages that arrive in the order in which they were sent, apart from those of any other line.
pub struct Line {
    tag: c_int,
    requests: Vec<ffi::MPI_Request>,
}

// SAFETY: `requests` is empty between transfers, and only keeps its memory.
unsafe impl Send for Line {}

impl Line {
    pub fn new(tag: c_int) -> Self {
        Self { tag, requests: Vec::new() }
    }

    /// Sends and receives bytes, each with the rank at the other end, and returns when all have moved. An empty slice
    /// is no message. MPI must have been started.
    pub fn transfer<'a, 'b>(
        &mut self,
        wait: Wait,
        sends: impl Iterator<Item = (usize, &'a [u8])>,
        receives: impl Iterator<Item = (usize, &'b mut [u8])>,
    ) {
        // Unwinding would free memory that MPI still uses.
        let _guard = AbortOnPanic::new();
        let inside = enter();
        // SAFETY: these are constants of the library.
        let (byte, world, none) = unsafe { (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD, ffi::RSMPI_REQUEST_NULL) };
        for (rank, bytes) in receives {
            for part in bytes.chunks_mut(MAX_MESSAGE) {
                let (mut request, first, len) = (none, part.as_mut_ptr().cast(), part.len() as c_int);
                // SAFETY: the bytes are borrowed exclusively until this returns, and by then the request is complete.
                unsafe { ffi::MPI_Irecv(first, len, byte, rank as c_int, self.tag, world, &mut request) };
                self.requests.push(request);
            }
        }
        for (rank, bytes) in sends {
            for part in bytes.chunks(MAX_MESSAGE) {
                let (mut request, first, len) = (none, part.as_ptr().cast(), part.len() as c_int);
                // SAFETY: the bytes are borrowed until this returns, and by then the request is complete.
                unsafe { ffi::MPI_Isend(first, len, byte, rank as c_int, self.tag, world, &mut request) };
                self.requests.push(request);
            }
        }
        drop(inside);
        let mut started = None;
        while !self.requests.is_empty() && !self.is_complete() {
            match started.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < PATIENCE / 10 => std::hint::spin_loop(),
                waited if waited < PATIENCE || wait == Wait::ForData => thread::yield_now(),
                waited => thread::sleep(LONGEST_SLEEP.min(waited / 16)),
            }
        }
        self.requests.clear();
    }

    fn is_complete(&mut self) -> bool {
        let (_inside, mut done) = (enter(), 0);
        let (count, requests) = (self.requests.len() as c_int, self.requests.as_mut_ptr());
        // SAFETY: these are `count` requests that MPI made, and no other thread is inside it.
        unsafe { ffi::MPI_Testall(count, requests, &mut done, ffi::RSMPI_STATUSES_IGNORE) };
        done != 0
    }
}
