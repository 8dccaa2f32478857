//! Aligned memory, and the bounded caches that spare a fresh tensor its page faults.
//!
//! A buffer's bytes are always initialised: zeros when new, and a former tensor's values when reused. Any bytes are a
//! valid element but for `bool`, so buffers that held only bools are kept apart from the rest.

use std::{
    alloc::{self, Layout},
    cell::Cell,
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{DType, Element, Error, Result, error};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Buffers up to this size are cached by each thread, with no lock.
const SMALL: usize = 16 << 10;
const SMALL_CLASSES: usize = (SMALL / CACHE_LINE).ilog2() as usize + 1;
const SMALL_PER_CLASS: usize = 16;
/// Keeps the search of the shared cache short.
const MAX_CACHED_BLOCKS: usize = 1024;

/// What lies just before a block's data.
struct Header {
    allocation: NonNull<u8>,
    capacity: usize,
    /// Whether every byte is 0 or 1.
    bools: bool,
    /// While the block is in a thread's cache: the next one there, and how many follow.
    next: Option<Block>,
    following: usize,
}

/// One allocation, as the address of its data. A single pointer stays in a register, which shows in a small op.
struct Block(NonNull<u8>);

// SAFETY: a block owns its memory.
unsafe impl Send for Block {}
// SAFETY: a block only hands out pointers; its owners order the accesses.
unsafe impl Sync for Block {}

impl Block {
    fn alignment(capacity: usize) -> usize {
        if capacity >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE }
    }

    /// Aligned by hand, since the allocator would clear an aligned block itself and so touch every page.
    fn layout(capacity: usize) -> Option<Layout> {
        Layout::from_size_align(capacity.checked_add(size_of::<Header>() + Self::alignment(capacity))?, 1).ok()
    }

    fn new(capacity: usize) -> Option<Self> {
        // SAFETY: the layout's size is not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(capacity)?) })?;
        let padding = (allocation.addr().get() + size_of::<Header>()).wrapping_neg() % Self::alignment(capacity);
        // SAFETY: the allocation has room for the padding and the header, which ends where the aligned data starts.
        let data = unsafe {
            let header = allocation.add(padding).cast::<Header>();
            header.write(Header { allocation, capacity, bools: true, next: None, following: 0 });
            header.add(1).cast::<u8>()
        };
        #[cfg(target_os = "linux")]
        if capacity >= HUGE_PAGE {
            // SAFETY: the range is ours, and the advice changes no contents. It may be refused, which costs only speed.
            unsafe { libc::madvise(data.as_ptr().cast(), capacity, libc::MADV_HUGEPAGE) };
        }
        Some(Self(data))
    }
}

impl Deref for Block {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: `new` wrote the header there.
        unsafe { self.0.cast::<Header>().sub(1).as_ref() }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut Header {
        // SAFETY: as in `deref`, and the block is ours alone.
        unsafe { self.0.cast::<Header>().sub(1).as_mut() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        drop(self.next.take());
        if let Some(layout) = Self::layout(self.capacity) {
            // SAFETY: `new` allocated this with the same layout.
            unsafe { alloc::dealloc(self.allocation.as_ptr(), layout) };
        }
    }
}

thread_local! {
    /// The first free block of each size.
    static SMALL_BLOCKS: [Cell<Option<Block>>; SMALL_CLASSES] = const { [const { Cell::new(None) }; SMALL_CLASSES] };
}

#[inline]
fn small_class(capacity: usize) -> usize {
    (capacity / CACHE_LINE).trailing_zeros() as usize
}

#[inline]
fn take_small(bytes: usize) -> Option<Block> {
    let capacity = bytes.max(CACHE_LINE).next_power_of_two();
    let pop = |class: &Cell<Option<Block>>| {
        let mut block = class.take()?;
        class.set(block.next.take());
        Some(block)
    };
    SMALL_BLOCKS
        .try_with(|classes| pop(&classes[small_class(capacity)]))
        .ok()
        .flatten()
        .or_else(|| Block::new(capacity))
}

#[inline]
fn release_small(mut block: Block) {
    // A thread that is ending has no cache, and the block is freed with the closure.
    let _ = SMALL_BLOCKS.try_with(|classes| {
        let class = &classes[small_class(block.capacity)];
        let first = class.take();
        block.following = first.as_ref().map_or(0, |first| first.following + 1);
        if block.following == SMALL_PER_CLASS {
            return class.set(first);
        }
        block.next = first;
        class.set(Some(block));
    });
}

/// Large blocks that no tensor uses, oldest first.
struct Cache {
    blocks: Vec<Block>,
    cached: usize,
    limit: usize,
    in_use: usize,
}

fn cache() -> MutexGuard<'static, Cache> {
    static CACHE: Mutex<Cache> =
        Mutex::new(Cache { blocks: Vec::new(), cached: 0, limit: memory::DEFAULT_CACHE_LIMIT, in_use: 0 });
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    fn shrink_to(&mut self, bytes: usize) {
        while self.cached > bytes || self.blocks.len() > MAX_CACHED_BLOCKS {
            self.cached -= self.blocks.remove(0).capacity;
        }
    }
}

#[inline(never)]
fn take_large(bytes: usize, bools: bool) -> Option<Block> {
    // Eight sizes to each doubling waste at most an eighth, and let tensors of similar sizes share blocks.
    let capacity = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 3))?;
    let mut shared = cache();
    // The newest block is the likeliest to be in the processor's cache still.
    let block = match shared.blocks.iter().rposition(|block| block.capacity == capacity && block.bools == bools) {
        Some(found) => {
            shared.cached -= capacity;
            shared.blocks.remove(found)
        }
        None => Block::new(capacity).or_else(|| {
            shared.shrink_to(0);
            Block::new(capacity)
        })?,
    };
    shared.in_use += capacity;
    Some(block)
}

#[inline(never)]
fn release_large(block: Block) {
    let mut shared = cache();
    shared.in_use -= block.capacity;
    if block.capacity <= shared.limit {
        shared.cached += block.capacity;
        shared.blocks.push(block);
        let limit = shared.limit;
        shared.shrink_to(limit);
    }
}

/// Memory for valid elements of one dtype, which returns to a cache when dropped.
pub(crate) struct Buffer(ManuallyDrop<Block>);

#[cold]
fn out_of_memory(bytes: usize) -> Error {
    error!(Memory, "cannot allocate {bytes} bytes")
}

impl Buffer {
    #[inline(always)]
    pub(crate) fn new(dtype: DType, count: usize) -> Result<Self> {
        let bytes = count.saturating_mul(dtype.size());
        Self::take(bytes, dtype == DType::Bool).ok_or_else(|| out_of_memory(bytes))
    }

    fn take(bytes: usize, bools: bool) -> Option<Self> {
        let mut block = if bytes <= SMALL { take_small(bytes) } else { take_large(bytes, bools) }?;
        if bools && !block.bools {
            // SAFETY: the block has `capacity` bytes.
            unsafe { block.0.write_bytes(0, block.capacity) };
        }
        block.bools = bools;
        Some(Self(ManuallyDrop::new(block)))
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.0.0.as_ptr()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the block is taken once, here.
        let block = unsafe { ManuallyDrop::take(&mut self.0) };
        if block.capacity <= SMALL { release_small(block) } else { release_large(block) }
    }
}

/// A kernel's temporary slice, aligned to 64 bytes. Made by [`Cpu::scratch`](crate::Cpu::scratch).
pub struct Scratch<T> {
    buffer: Buffer,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Element> Scratch<T> {
    #[inline]
    pub(crate) fn of_elements(len: usize) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(T::DTYPE, len)?, len, elements: PhantomData })
    }
}

impl<T: bytemuck::Pod> Scratch<T> {
    #[inline]
    pub(crate) fn of_plain(len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        Ok(Self { buffer: Buffer::new(DType::UInt8, len.saturating_mul(size_of::<T>()))?, len, elements: PhantomData })
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the buffer holds `len` valid, aligned values.
        unsafe { slice::from_raw_parts(self.buffer.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the buffer is ours alone.
        unsafe { slice::from_raw_parts_mut(self.buffer.as_ptr().cast(), self.len) }
    }
}

/// The cache of freed buffers.
///
/// Buffers over 16 KiB go to one cache with a limit in bytes, and are counted here. Each thread also keeps up to
/// 512 KiB of smaller ones.
pub mod memory {
    use std::sync::atomic::Ordering::Relaxed;

    use super::{SMALL_BLOCKS, cache};
    use crate::forms;

    /// The limit until [`set_cache_limit`] is called: 512 MiB.
    pub const DEFAULT_CACHE_LIMIT: usize = 512 << 20;

    /// Sets how many bytes of freed buffers are kept for reuse, and frees any beyond that.
    pub fn set_cache_limit(bytes: usize) {
        let mut cache = cache();
        cache.limit = bytes;
        cache.shrink_to(bytes);
    }

    /// Frees every buffer in the shared cache and in the calling thread's.
    pub fn empty_cache() {
        cache().shrink_to(0);
        SMALL_BLOCKS.with(|classes| classes.iter().for_each(|class| class.set(None)));
    }

    /// The bytes that the shared cache holds now.
    pub fn cached_bytes() -> usize {
        cache().cached
    }

    /// The bytes of buffers over 16 KiB that tensors and kernels hold now.
    pub fn used_bytes() -> usize {
        cache().in_use
    }

    /// The limit until [`set_packed_limit`] is called: 1 GiB.
    pub const DEFAULT_PACKED_LIMIT: usize = 1 << 30;

    /// Sets how many bytes the packed copies of all weights may take. A weight that does not fit is packed anew in
    /// each call, with the same result. Copies that exist stay until their weights are dropped.
    pub fn set_packed_limit(bytes: usize) {
        forms::LIMIT.store(bytes, Relaxed);
    }

    /// The bytes that packed copies of weights take now.
    pub fn packed_bytes() -> usize {
        forms::KEPT.load(Relaxed)
    }
}
