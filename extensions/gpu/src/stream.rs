//! One thread's queue of work on a device.

use std::sync::{Arc, Mutex};

use cubecl::{bytes::Bytes, server::Handle};
use opsmith::Result;

use crate::{
    View,
    adapter::Adapter,
    driver::{Driver, Limits, Matrices},
    faults::{Doubts, Faults},
    lock,
    memory::{GRAIN_BYTES, Memory, Pool},
    shader::Program,
};

/// The queue of one host thread on one device. Its work runs in order, after the calls that issue it have returned.
pub struct Stream {
    pub(crate) adapter: &'static Adapter,
    pub(crate) driver: Box<dyn Driver>,
    pub(crate) limits: Limits,
    pub(crate) pool: Mutex<Pool>,
    pub(crate) faults: Faults,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Stream {
    pub(crate) fn new(adapter: &'static Adapter, driver: Box<dyn Driver>) -> Self {
        Self { adapter, limits: driver.limits(), driver, pool: Mutex::default(), faults: Faults::default() }
    }

    /// Puts this stream's later work after all that `others` have been given. The host does not wait for it.
    pub(crate) fn follow_all(&self, others: &[&Self]) -> Result<()> {
        // CubeCL orders a stream after the point at which a buffer was allocated, and not after its last use.
        let follow = |other: &Self| self.checked(|| self.driver.follow(other.driver.allocate(GRAIN_BYTES)?));
        others.iter().try_for_each(|other| other.flush().and_then(|()| follow(other)))
    }

    fn flush(&self) -> Result<()> {
        self.adapter.waiting(|| self.driver.flush())
    }

    /// Queues `work`, and returns its own failure. That of earlier work is found first, and fails the device.
    fn checked(&self, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        self.flush()?;
        self.adapter.checked(|| work().and_then(|()| self.driver.flush()))
    }

    pub(crate) fn download(&self, buffer: Handle) -> Result<Bytes> {
        self.adapter.waiting(|| self.driver.flush().and_then(|()| self.driver.download(buffer)))
    }

    /// Runs `launch`, and passes the doubts about what it `reads` and `writes`, and those that it adds, to the latter.
    pub(crate) fn deriving<'a>(
        reads: impl Iterator<Item = &'a Memory>,
        mut writes: impl Iterator<Item = &'a Memory>,
        launch: impl FnOnce(&mut Doubts) -> Result<()>,
    ) -> Result<()> {
        let mut doubts = Doubts::default();
        reads.into_iter().try_for_each(|memory| doubts.inherit(&lock(&memory.doubts)))?;
        launch(&mut doubts)?;
        writes.try_for_each(|memory| lock(&memory.doubts).inherit(&doubts))
    }

    /// Queues `program`. The first time, it waits for the compiler's verdict.
    ///
    /// # Safety
    /// As for [`Driver::launch`].
    pub(crate) unsafe fn launch(
        &self,
        program: Program,
        buffers: Vec<Handle>,
        parameters: &[u32],
        units: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let launch = |program| unsafe { self.driver.launch(program, buffers, parameters, units) };
        let proven = lock(&self.adapter.proven_programs).get(&program).cloned();
        if let Some(program) = proven {
            launch(program);
            return Ok(());
        }
        let program = Arc::new(program);
        self.checked(|| {
            launch(program.clone());
            Ok(())
        })?;
        lock(&self.adapter.proven_programs).insert(program);
        Ok(())
    }

    /// Multiplies the first two into the third. Each is a batch of matrices that lie row by row, or column by column,
    /// from the start of their memory.
    pub(crate) fn multiply(&'static self, views: [&View; 3]) -> Result<()> {
        /// Shapes have no bound, so the list of those that have run starts again at this length.
        const MAX_PROVEN: usize = 4096;
        let product = views.map(|view| (view.dtype, [0, 1, 2].map(|axis| view.shape[axis]), !view.is_row_major()));
        let matrices = |number: usize| {
            let (dtype, shape, is_transposed) = product[number];
            views[number].memory.buffer_for(self).map(|buffer| Matrices { buffer, dtype, shape, is_transposed })
        };
        let (matrices, [x, y, out]) = ([matrices(0)?, matrices(1)?, matrices(2)?], views.map(|view| &*view.memory));
        Self::deriving([x, y].into_iter(), [out].into_iter(), |_| {
            if lock(&self.adapter.proven_products).contains(&product) {
                return self.driver.multiply(matrices);
            }
            self.checked(|| self.driver.multiply(matrices))?;
            let mut proven = lock(&self.adapter.proven_products);
            if proven.len() == MAX_PROVEN {
                proven.clear();
            }
            proven.insert(product);
            Ok(())
        })
    }
}
