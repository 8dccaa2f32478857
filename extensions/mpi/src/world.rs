//! The processes of the job, and how this one joins and leaves them.

use std::{
    ffi::c_int,
    fmt,
    io::{self, Write},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use opsmith::{
    Error, ErrorKind, Result,
    runtime::{Dense, ensure, trace},
};

use crate::{
    averager::Averager,
    channel::{Call, Channel, EXIT, Session},
    exit, transport,
};

static WORLD: OnceLock<Result<World>> = OnceLock::new();

/// The processes that `mpirun` started, or this one alone in a plain run.
///
/// The first call, which any collective makes, starts MPI and waits for every rank to do so. MPI ends when the process
/// exits.
pub fn world() -> Result<&'static World> {
    WORLD.get_or_init(World::join).as_ref().map_err(Error::clone)
}

/// The world, if this process has joined it.
pub(crate) fn joined() -> Option<&'static World> {
    WORLD.get()?.as_ref().ok()
}

/// Tells the other ranks that this one has failed, in the place of the collective that they expect of it next. That call
/// fails on each of them, and all can carry on in step. Returns the error to report.
///
/// The ops and [`DataParallel`](crate::DataParallel) do this for their own errors. It does nothing in a world of one, in
/// a trace, or for an error of the kind [`Collective`](ErrorKind::Collective), which every rank has already.
pub fn share_error(error: Error) -> Error {
    if error.kind() == ErrorKind::Collective || trace::is_active() {
        return error;
    }
    match world() {
        Ok(world) if world.size > 1 => world.links().fail(&error),
        _ => error,
    }
}

/// The processes of the job, which are called ranks. [`world`] gives it.
pub struct World {
    rank: usize,
    size: usize,
    links: Mutex<Links>,
}

/// What one call at a time uses to reach the others.
struct Links {
    channel: Channel,
    /// A world of one has none.
    averager: Option<Averager>,
}

impl Links {
    fn run(&mut self, call: Call, body: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        let outcome = self.channel.run(call, body);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Collective) {
            self.averager.as_mut().map(Averager::end);
        }
        outcome
    }

    fn fail(&mut self, error: &Error) -> Error {
        let shared = self.channel.fail(error);
        self.averager.as_mut().map(Averager::end);
        shared
    }

    /// Makes `op` a round that ends the series of buckets, and waits for those.
    fn drain(&mut self, op: &str, check: fn(&Averager) -> Result<()>) -> Result<Vec<Dense>> {
        let checked = self.averager.as_ref().map_or(Ok(()), check);
        self.run(Call::bare(op), |_| checked)?;
        let wait = |averager: &mut Averager| averager.end().recv().expect("the thread answers every end");
        self.averager.as_mut().map_or(Ok(Vec::new()), wait)
    }
}

impl World {
    fn join() -> Result<Self> {
        let is_launched = transport::is_launched();
        let (rank, size) = if is_launched { transport::start()? } else { (0, 1) };
        ensure!(!is_launched || exit::watch(), Memory, "cannot register a function to end MPI at exit");
        let averager = (size > 1).then(|| Averager::spawn(Channel::new(rank, size, 1))).transpose()?;
        let links = Mutex::new(Links { channel: Channel::new(rank, size, 0), averager });
        Ok(Self { rank, size, links })
    }

    /// The number of this process, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits until every rank has called this. It is not an op, and so is not recorded in a trace.
    pub fn barrier(&self) -> Result<()> {
        self.run(Call::bare("barrier"), |_| Ok(()))
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `body` as this rank's part of `call`. See [`Channel::run`].
    pub(crate) fn run(&self, call: Call, body: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        self.links().run(call, body)
    }

    /// Queues a bucket to be averaged.
    pub(crate) fn start_average(&self, bucket: i64, label: &str, data: Dense) -> Result<()> {
        let mut links = self.links();
        if bucket == 0 && links.averager.as_ref().is_some_and(|it| it.is_busy() && it.check_owner().is_ok()) {
            // The others still wait for the end of that step.
            links.fail(&Error::new(ErrorKind::Argument, "it gave up a step whose gradients were being averaged"));
        }
        links.averager.as_mut().map_or(Ok(()), |averager| averager.start(bucket, label, data))
    }

    /// Waits for the buckets that were queued.
    pub(crate) fn finish_averages(&self) -> Result<Vec<Dense>> {
        self.links().drain("finish_average", Averager::check_owner)
    }

    /// Ends MPI once every rank exits with success. Anything else ends the job, since the others could wait for ever.
    pub(crate) fn leave(&self, status: c_int) {
        if status != 0 {
            transport::abort(status);
        }
        // Held to the end, so that no other thread starts a call that the other ranks will never answer.
        let mut links = self.links();
        if let Err(error) = links.drain(EXIT, |_| Ok(())) {
            let _ = writeln!(io::stderr(), "opsmith-mpi: {error}; ending the job");
            transport::abort(1);
        }
        std::mem::forget(links);
        transport::finish();
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
