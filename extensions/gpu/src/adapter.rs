//! One device: its streams, the kernels that it is known to run, and whether it has failed.

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use cubecl::future::block_on;
use opsmith::{DType, Error, Result, runtime::error};

use crate::{
    Stream,
    driver::{Driver, Failure, Found},
    lock, seat,
    shader::Program,
};

/// The dtype, the shape and the transposition of each matrix of a product.
pub type Product = [(DType, [usize; 3], bool); 3];

pub struct Adapter {
    found: Found,
    driver: OnceLock<Result<Box<dyn Driver>>>,
    /// By their numbers. They last as long as the device, which CubeCL never stops.
    streams: Mutex<Vec<Option<&'static Stream>>>,
    /// Once set outside [`checked`](Self::checked), it stays: nobody can tell which results it spoiled.
    failure: Failure,
    pub proven_programs: Mutex<HashSet<Arc<Program>>>,
    pub proven_products: Mutex<HashSet<Product>>,
}

/// CubeCL and wgpu report some failures only by panicking.
fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(failed(message.unwrap_or("its driver panicked")))
    })
}

fn failed(reason: &str) -> Error {
    error!(Device, "the GPU failed: {reason}")
}

impl Adapter {
    pub fn new(found: Found) -> Self {
        Self {
            found,
            driver: OnceLock::new(),
            streams: Mutex::default(),
            failure: Failure::default(),
            proven_programs: Mutex::default(),
            proven_products: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.found.name
    }

    fn driver(&self) -> Result<&dyn Driver> {
        let started = self.driver.get_or_init(|| catch(|| (self.found.start)(self.failure.clone())));
        started.as_deref().map_err(Clone::clone)
    }

    /// The calling thread's stream.
    pub fn stream(&'static self) -> Result<&'static Stream> {
        let (driver, number, mut streams) = (self.driver()?, seat::number(self), lock(&self.streams));
        let len = streams.len().max(number + 1);
        streams.resize(len, None);
        Ok(streams[number].get_or_insert_with(|| Box::leak(Box::new(Stream::new(self, driver.stream(number))))))
    }

    pub fn streams(&self) -> Vec<&'static Stream> {
        lock(&self.streams).iter().flatten().copied().collect()
    }

    fn ensure_sound(&self) -> Result<()> {
        lock(&self.failure).as_deref().map_or(Ok(()), |reason| Err(failed(reason)))
    }

    /// Queues `work` and returns its failure, which then spoils nothing else. It does not wait for the device.
    pub fn checked<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let (mut work, mut outcome) = (Some(work), None);
        self.driver()?.serve(&mut || {
            outcome = work.take().map(|work| {
                self.ensure_sound()?;
                let outcome = catch(work);
                lock(&self.failure).take().map_or(outcome, |reason| Err(failed(&reason)))
            });
        })?;
        outcome.unwrap_or_else(|| Err(failed("its thread has stopped")))
    }

    /// Runs `work`, which waits for earlier launches. If it fails, so might any of them have.
    pub fn waiting<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = catch(work);
        // Another thread's `checked` work may have a failure there for a moment, so look from the device's thread.
        if outcome.is_err() || self.ensure_sound().is_err() {
            let (mut reason, mut is_sound) = (outcome.as_ref().err().map(ToString::to_string), Ok(()));
            self.driver()?.serve(&mut || {
                if let Some(reason) = reason.take() {
                    lock(&self.failure).get_or_insert(reason);
                }
                is_sound = self.ensure_sound();
            })?;
            return outcome.and_then(|value| is_sound.map(|()| value));
        }
        outcome
    }

    /// Waits for the streams whose numbers are `wanted`. It polls, since an ending thread has lost the storage that
    /// `block_on` needs.
    pub fn drain(&self, wanted: impl Fn(usize) -> bool) {
        let streams = lock(&self.streams).clone().into_iter().enumerate();
        for stream in streams.filter_map(|(number, stream)| stream.filter(|_| wanted(number))) {
            // Whoever reads a result hears of a failure.
            _ = self.waiting(|| {
                let mut finished = stream.driver.finish();
                loop {
                    match finished.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                        Poll::Ready(outcome) => return outcome,
                        Poll::Pending => thread::sleep(Duration::from_micros(100)),
                    }
                }
            });
        }
    }

    /// Waits for every stream.
    pub fn finish(&self) -> Result<()> {
        self.streams().iter().try_for_each(|stream| self.waiting(|| block_on(stream.driver.finish())))
    }
}
