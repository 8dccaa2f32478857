//! The context of a CPU kernel: threads, scratch memory and the instruction set.

use std::{
    cell::Cell,
    marker::PhantomData,
    ops::Range,
    slice,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use smallvec::SmallVec;

use crate::{Element, Error, Result, Scratch, ensure, pool};

/// A family of vector instructions, from the least capable to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// What every processor of the target has: SSE2 on x86-64, NEON on AArch64.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 as of Ice Lake and Zen 4.
    Avx512,
}

/// Threads that a host lends to kernels in place of opsmith's own.
pub trait Threads: Send + Sync {
    /// How many threads there are, the calling one included.
    fn count(&self) -> usize;

    /// Calls `work` with distinct numbers below `threads`, each on a thread of its own, and returns when those calls
    /// have. The calls share the work out among themselves, so any of them may be left out.
    fn broadcast(&self, threads: usize, work: &(dyn Fn(usize) + Sync));
}

/// The least work worth a thread, in units of one element of a cheap vector loop such as a float32 `add`.
const WORK_PER_THREAD: usize = 12 << 10;
/// Long jobs are cut finer than one part per thread, so that a thread that falls behind can be helped.
const WORK_PER_PART: usize = 256 << 10;
const MAX_PARTS_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 256;

/// The process's thread count, or 0 before it is first needed.
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The innermost `Cpu::scope`; 0 threads defers to `THREADS`.
    static SCOPE: Cell<(Isa, usize)> = const { Cell::new((Isa::Avx512, 0)) };
}

/// What a CPU kernel may use.
#[derive(Clone)]
pub struct Cpu {
    isa: Isa,
    threads: usize,
    host: Option<Arc<dyn Threads>>,
}

impl Cpu {
    /// The context of ops called on this thread: every core and the best instruction set, unless limited.
    #[inline]
    pub fn current() -> Self {
        let (isa, threads) = SCOPE.get();
        Self { isa, threads, host: None }
    }

    /// Sets the number of threads for the whole process, from 1 to 256. The default is one for each core.
    pub fn set_default_threads(threads: usize) {
        THREADS.store(threads.clamp(1, MAX_THREADS), Relaxed);
    }

    /// This context with `threads` threads, from 1 to 256.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, MAX_THREADS), ..self }
    }

    /// This context with nothing beyond `isa`.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// This context on a host's threads. They serve the calls that are handed this context, such as `run_into`.
    pub fn with_host(self, host: Arc<dyn Threads>) -> Self {
        let threads = host.count();
        Self { host: Some(host), ..self }.with_threads(threads)
    }

    /// Runs `f` with this context's thread count and instruction set as the [current](Self::current) ones.
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore((Isa, usize));
        impl Drop for Restore {
            fn drop(&mut self) {
                SCOPE.set(self.0);
            }
        }
        let _restore = Restore(SCOPE.replace((self.isa, self.threads)));
        f()
    }

    /// The most capable instruction set that kernels may use, if the processor has it.
    #[inline]
    pub fn isa_limit(&self) -> Isa {
        self.isa
    }

    /// How many threads a kernel may use. It may shape the schedule, never the result.
    #[inline]
    pub fn threads(&self) -> usize {
        match (self.threads, THREADS.load(Relaxed)) {
            (0, 0) => {
                Self::set_default_threads(thread::available_parallelism().map_or(1, usize::from));
                THREADS.load(Relaxed)
            }
            (0, threads) | (threads, _) => threads,
        }
    }

    /// A temporary slice of elements with arbitrary values. It comes from the buffer cache, so it is cheap when warm.
    #[inline]
    pub fn scratch<T: Element>(&self, len: usize) -> Result<Scratch<T>> {
        Scratch::of_elements(len)
    }

    /// [`scratch`](Self::scratch) for plain data that is no element type, such as `u32` keys or `usize` offsets.
    #[inline]
    pub fn plain_scratch<T: bytemuck::Pod>(&self, len: usize) -> Result<Scratch<T>> {
        Scratch::of_plain(len)
    }

    /// Whether `work`, in the units of [`for_each`](Self::for_each), is too little to share among threads.
    #[inline]
    pub fn is_small(&self, work: usize) -> bool {
        work < 2 * WORK_PER_THREAD
    }

    /// Calls `task` on disjoint ranges that cover `0..count`, in parallel if that pays.
    ///
    /// `cost` is the work of one item, in elements of a cheap vector loop: about 1 for each float32 added. How the
    /// items are cut up depends on the thread count, so no result may depend on it. Of several errors, that of the
    /// earliest range is returned.
    #[inline]
    pub fn for_each(&self, count: usize, cost: usize, task: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
        self.share(count, count.saturating_mul(cost), &task)
    }

    /// [`for_each`](Self::for_each) over the `count` equal rows of one or more slices. `task` gets a range of rows and
    /// that part of each slice. `slices` is a `&mut [T]`, an `Option` of one, or a tuple of those.
    #[inline]
    pub fn for_rows<S: Rows>(
        &self,
        count: usize,
        cost: usize,
        slices: S,
        task: impl Fn(Range<usize>, S) -> Result<()> + Sync,
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let shared = slices.share(count)?;
        // SAFETY: `for_each` hands out each row below `count` once.
        self.for_each(count, cost, move |rows| task(rows.clone(), unsafe { S::rows(&shared, rows) }))
    }

    fn share(&self, count: usize, work: usize, task: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
        let threads = if self.is_small(work) { 1 } else { self.threads().min(work / WORK_PER_THREAD).min(count) };
        if threads <= 1 {
            return if count == 0 { Ok(()) } else { task(0..count) };
        }
        // Each thread starts on the same share in every call, so that it finds that data in its own cache.
        let per_thread = (work / threads / WORK_PER_PART).clamp(1, MAX_PARTS_PER_THREAD).min(count / threads);
        let (parts, failure) = (threads * per_thread, &Mutex::<Option<(usize, Error)>>::new(None));
        let (size, longer) = (count / parts, count % parts);
        let run = move |part: usize| {
            let start = |part: usize| part * size + part.min(longer);
            if let Err(error) = task(start(part)..start(part + 1)) {
                let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
                if failure.as_ref().is_none_or(|(earliest, _)| part < *earliest) {
                    *failure = Some((part, error));
                }
            }
        };
        if per_thread == 1 && self.host.is_none() {
            pool::broadcast(threads, &run)
        } else {
            self.share_parts(threads, per_thread, &run)
        }
        failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Runs each part once. A thread that has finished its own share takes parts of the others'.
    #[inline(never)]
    fn share_parts(&self, threads: usize, per_thread: usize, run: &(dyn Fn(usize) + Sync)) {
        #[repr(align(128))]
        struct Cursor(AtomicUsize);

        let mut cursors: SmallVec<[Cursor; 16]> = SmallVec::new();
        (0..threads).for_each(|_| cursors.push(Cursor(AtomicUsize::new(0))));
        let cursors = cursors.as_slice();
        let work = move |thread: usize| {
            for share in (0..threads).map(|step| (thread % threads + step) % threads) {
                let cursor = &cursors[share].0;
                while cursor.load(Relaxed) < per_thread
                    && let taken = cursor.fetch_add(1, Relaxed)
                    && taken < per_thread
                {
                    run(share * per_thread + taken);
                }
            }
        };
        match &self.host {
            Some(host) => {
                host.broadcast(threads, &work);
                work(0);
            }
            None => pool::broadcast(threads, &work),
        }
    }
}

/// A mutable slice that threads write disjoint parts of, where those parts are not whole rows.
pub struct SharedSlice<'a, T> {
    first: *mut T,
    len: usize,
    memory: PhantomData<&'a mut [T]>,
}

// SAFETY: each part is used by one thread at a time, as `part` requires.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    /// Shares `slice`.
    #[inline]
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { first: slice.as_mut_ptr(), len: slice.len(), memory: PhantomData }
    }

    /// The elements in `range`, which must be in bounds.
    ///
    /// # Safety
    /// Parts that are alive at the same time must not overlap.
    #[inline]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} leaves a slice of {}", self.len);
        // SAFETY: the range is in bounds, and the caller keeps it exclusive.
        unsafe { slice::from_raw_parts_mut(self.first.add(range.start), range.len()) }
    }

    /// The address of the first element.
    #[inline]
    pub fn as_mut_ptr(&self) -> *mut T {
        self.first
    }
}

/// Mutable slices that [`Cpu::for_rows`] can cut into rows.
pub trait Rows: Sized {
    /// The slices while threads share them.
    type Shared: Sync;

    /// Prepares to cut `count` rows, of which there is at least one.
    fn share(self, count: usize) -> Result<Self::Shared>;

    /// The part of each slice that `rows` covers.
    ///
    /// # Safety
    /// No row may be taken twice.
    unsafe fn rows(shared: &Self::Shared, rows: Range<usize>) -> Self;
}

impl<'a, T: Send> Rows for &'a mut [T] {
    type Shared = (SharedSlice<'a, T>, usize);

    #[inline]
    fn share(self, count: usize) -> Result<Self::Shared> {
        ensure!(self.len().is_multiple_of(count), Shape, "{} elements do not make {count} rows", self.len());
        let width = self.len() / count;
        Ok((SharedSlice::new(self), width))
    }

    #[inline]
    unsafe fn rows((slice, width): &Self::Shared, rows: Range<usize>) -> Self {
        // SAFETY: distinct rows do not overlap.
        unsafe { slice.part(rows.start * width..rows.end * width) }
    }
}

impl<S: Rows> Rows for Option<S> {
    type Shared = Option<S::Shared>;

    #[inline]
    fn share(self, count: usize) -> Result<Self::Shared> {
        self.map(|slices| slices.share(count)).transpose()
    }

    #[inline]
    unsafe fn rows(shared: &Self::Shared, rows: Range<usize>) -> Self {
        // SAFETY: the caller's promise carries over.
        shared.as_ref().map(|shared| unsafe { S::rows(shared, rows) })
    }
}

macro_rules! tuple_rows {
    ($($S:ident $i:tt),*) => {
        impl<$($S: Rows),*> Rows for ($($S,)*) {
            type Shared = ($($S::Shared,)*);

            #[inline]
            fn share(self, count: usize) -> Result<Self::Shared> {
                Ok(($(self.$i.share(count)?,)*))
            }

            #[inline]
            unsafe fn rows(shared: &Self::Shared, rows: Range<usize>) -> Self {
                // SAFETY: the caller's promise carries over.
                unsafe { ($($S::rows(&shared.$i, rows.clone()),)*) }
            }
        }
    };
}

tuple_rows!(A 0, B 1);
tuple_rows!(A 0, B 1, C 2);
tuple_rows!(A 0, B 1, C 2, D 3);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bail;

    #[test]
    fn every_row_is_visited_once_from_many_callers() {
        thread::scope(|scope| {
            for threads in 1..5 {
                scope.spawn(move || {
                    for count in [0, 1, 7, 1000] {
                        let mut data = vec![0; 3 * count];
                        let cpu = Cpu::current().with_threads(threads);
                        cpu.for_rows(count, 1 << 16, &mut data[..], |rows, part| {
                            part.iter_mut().zip(3 * rows.start..).for_each(|(value, i)| *value += i);
                            Ok(())
                        })
                        .unwrap();
                        assert!(data.into_iter().eq(0..3 * count));
                    }
                });
            }
        });
    }

    #[test]
    fn the_earliest_error_wins() {
        let failed = Cpu::current().with_threads(4).for_each(100, 1 << 20, |items| match items.end {
            0..=40 => Ok(()),
            _ => bail!(Index, "{}", items.start.max(40)),
        });
        assert_eq!(failed.unwrap_err().to_string(), "40");
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
        let cpu = Cpu::current().with_threads(3);
        for failing in [0, 29] {
            let run =
                || cpu.for_each(30, 1 << 12, |items| if items.contains(&failing) { panic!("planted") } else { Ok(()) });
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err());
        }
        assert_eq!(cpu.for_each(30, 1 << 12, |_| Ok(())), Ok(()));
    }

    #[test]
    fn a_host_that_runs_nothing_loses_no_work() {
        struct Lazy;
        impl Threads for Lazy {
            fn count(&self) -> usize {
                4
            }
            fn broadcast(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}
        }
        let done = AtomicUsize::new(0);
        let cpu = Cpu::current().with_host(Arc::new(Lazy));
        let count = |items: Range<usize>| {
            done.fetch_add(items.len(), Relaxed);
            Ok(())
        };
        cpu.for_each(50, 1 << 20, count).unwrap();
        assert_eq!(done.into_inner(), 50);
    }
}
