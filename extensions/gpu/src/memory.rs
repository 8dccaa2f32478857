//! A tensor's memory, and the pool that it goes back to.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use cubecl::server::Handle;
use opsmith::{
    Result,
    runtime::{DeviceMemory, ensure, error},
};
use smallvec::SmallVec;

use crate::{Stream, faults::Doubts, lock};

/// An upload this small stays on the host, and reaches a kernel among its parameters.
const TINY_BYTES: usize = 8;
/// Every buffer is a multiple of this, so a kernel may read or write whole vectors past a tensor's end.
pub const GRAIN_BYTES: usize = 512;
/// A stream keeps this much for reuse, or as much as it has had in use.
const SPARE_BYTES: usize = 256 << 20;

/// The bytes of a tensor and its views. Only the op that makes them writes to them.
pub struct Memory {
    pub len: usize,
    /// The bytes, if they are tiny, or too many for one of the device's buffers.
    pub host: Option<Vec<u8>>,
    buffer: OnceLock<Buffer>,
    /// The checks on the device that these bytes depend on.
    pub doubts: Mutex<Doubts>,
}

struct Buffer {
    handle: Handle,
    home: &'static Stream,
    /// The other streams that have used it.
    guests: Mutex<Guests>,
}

type Guests = SmallVec<[&'static Stream; 2]>;

impl Memory {
    pub fn of(memory: &DeviceMemory) -> Arc<Self> {
        memory.clone().downcast().expect("opsmith passes a backend only its own memory")
    }

    fn new(len: usize, host: Option<Vec<u8>>, buffer: OnceLock<Buffer>) -> Self {
        Self { len, host, buffer, doubts: Mutex::default() }
    }

    pub fn allocate(stream: &'static Stream, len: usize) -> Result<Self> {
        Ok(Self::new(len, None, Buffer::allocate(stream, len)?.into()))
    }

    pub fn upload(stream: &'static Stream, bytes: &[u8]) -> Result<Self> {
        Ok(match bytes.len() {
            len if len <= TINY_BYTES || stream.buffer_size(len).is_err() => {
                Self::new(len, Some(padded(bytes, len)?), OnceLock::new())
            }
            len => Self::new(len, None, Buffer::upload(stream, bytes)?.into()),
        })
    }

    /// The buffer, which `stream` may then use: its work comes after that which wrote the bytes.
    pub fn buffer_for(&self, stream: &'static Stream) -> Result<Handle> {
        let buffer = match self.buffer.get() {
            Some(buffer) => buffer,
            None => {
                let uploaded = Buffer::upload(stream, self.host.as_deref().unwrap_or_default())?;
                self.buffer.get_or_init(|| uploaded)
            }
        };
        if buffer.home != stream {
            let mut guests = lock(&buffer.guests);
            if !guests.contains(&stream) {
                stream.follow_all(&[buffer.home])?;
                guests.push(stream);
            }
        }
        Ok(buffer.handle.clone())
    }

    pub fn download(&self, stream: &'static Stream) -> Result<Vec<u8>> {
        if let Some(bytes) = &self.host {
            return padded(bytes, self.len);
        }
        stream.faults.report()?;
        let doubts = lock(&self.doubts).clone();
        doubts.settle()?;
        padded(&stream.download(first_words(self.buffer_for(stream)?, self.len))?[..self.len], self.len)
    }
}

/// A copy of `bytes`, with zeros up to `len`.
fn padded(bytes: &[u8], len: usize) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(len).map_err(|_| error!(Memory, "cannot allocate {len} bytes on the host"))?;
    copy.extend_from_slice(bytes);
    copy.resize(len, 0);
    Ok(copy)
}

impl Buffer {
    fn allocate(home: &'static Stream, len: usize) -> Result<Self> {
        let size = home.buffer_size(len)?;
        let spare = lock(&home.pool).take(size);
        let handle =
            spare.map_or_else(|| home.reserve(size), |(handle, guests)| home.follow_all(&guests).map(|()| handle))?;
        let mut pool = lock(&home.pool);
        pool.used += size;
        pool.most_used = pool.most_used.max(pool.used);
        Ok(Self { handle, home, guests: Mutex::default() })
    }

    fn upload(stream: &'static Stream, bytes: &[u8]) -> Result<Self> {
        let buffer = Self::allocate(stream, bytes.len())?;
        let words = first_words(buffer.handle.clone(), bytes.len());
        let bytes = padded(bytes, words.size_in_used() as usize)?;
        stream.driver.upload(words, bytes);
        Ok(buffer)
    }
}

/// The part of a buffer that holds its first `len` bytes, in whole words, of which there is at least one.
fn first_words(buffer: Handle, len: usize) -> Handle {
    let unused = buffer.size_in_used() - len.max(1).next_multiple_of(4) as u64;
    buffer.offset_end(unused)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (mut pool, size) = (lock(&self.home.pool), self.handle.size_in_used() as usize);
        (pool.used, pool.spare) = (pool.used - size, pool.spare + size);
        pool.buffers.entry(size).or_default().push((self.handle.clone(), std::mem::take(&mut lock(&self.guests))));
    }
}

/// A stream's unused buffers. CubeCL has a pool too, but tells of a failed allocation only to a caller that waits for
/// its thread, and lets a stream reuse a buffer that another is still reading.
#[derive(Default)]
pub struct Pool {
    /// By size, each with the streams that its next user must follow.
    buffers: HashMap<usize, Vec<(Handle, Guests)>>,
    spare: usize,
    used: usize,
    most_used: usize,
}

impl Pool {
    fn take(&mut self, size: usize) -> Option<(Handle, Guests)> {
        self.buffers.get_mut(&size)?.pop().inspect(|_| self.spare -= size)
    }

    /// Dropping them gives them back to CubeCL.
    fn take_all(&mut self) -> Vec<(Handle, Guests)> {
        self.spare = 0;
        self.buffers.drain().flat_map(|(_, buffers)| buffers).collect()
    }
}

impl Stream {
    /// The size of the buffer for `len` bytes. There are eight sizes between powers of two.
    fn buffer_size(&self, len: usize) -> Result<usize> {
        let largest = self.limits.bytes / GRAIN_BYTES * GRAIN_BYTES;
        ensure!(len <= largest, Declined, "a tensor has {len} bytes, and the device's kernels take at most {largest}");
        Ok(len.max(1).next_multiple_of(GRAIN_BYTES.max(len.next_power_of_two() / 16)).min(largest))
    }

    /// A new buffer, for which spare ones make room.
    fn reserve(&self, size: usize) -> Result<Handle> {
        let (streams, make) = (self.adapter.streams(), || self.driver.allocate(size));
        let is_hoarding = |pool: &Pool| pool.spare > SPARE_BYTES.max(pool.most_used);
        if is_hoarding(&lock(&self.pool)) {
            let spares = lock(&self.pool).take_all();
            let is_guest = |stream: &&Self| spares.iter().any(|(_, guests)| guests.contains(stream));
            self.follow_all(&self.adapter.streams().into_iter().filter(is_guest).collect::<Guests>())?;
        }
        self.adapter.checked(make).or_else(|_| {
            let spares = Vec::from_iter(streams.iter().map(|stream| lock(&stream.pool).take_all()));
            self.adapter.finish()?;
            drop(spares);
            streams.iter().for_each(|stream| stream.driver.release_memory());
            self.adapter.finish()?;
            let name = self.adapter.name();
            self.adapter
                .checked(make)
                .map_err(|cause| error!(Memory, "cannot allocate {size} bytes on {name}: {cause}"))
        })
    }
}
