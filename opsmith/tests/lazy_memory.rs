//! What lazy models and checkpoints allocate. It counts the whole process's allocations, so it is one test on its own.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use opsmith::{
    Result,
    nn::{self, AdamW, Embedding, Init, LayerNorm, Linear, Module, Optimizer},
};

struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What `f` returns, and the bytes that it allocated, whether it freed them or not.
fn measure<R>(f: impl FnOnce() -> Result<R>) -> Result<(R, usize)> {
    opsmith::memory::empty_cache();
    let before = ALLOCATED.load(Relaxed);
    Ok((f()?, ALLOCATED.load(Relaxed) - before))
}

struct Block {
    attention: [Linear; 2],
    mlp: [Linear; 2],
    norm: LayerNorm,
}

nn::module!(Block { attention, mlp, norm });

fn transformer(init: &mut Init, width: usize, depth: usize) -> Result<(Embedding, Vec<Block>)> {
    let block = |init: &mut Init| {
        Ok(Block {
            attention: [Linear::new(init, width, 3 * width)?, Linear::new(init, width, width)?],
            mlp: [Linear::new(init, width, 4 * width)?, Linear::new(init, 4 * width, width)?],
            norm: LayerNorm::new(init, width)?,
        })
    };
    Ok((Embedding::new(init, 50_000, width)?.padding_idx(0)?, (0..depth).map(|_| block(init)).collect::<Result<_>>()?))
}

#[test]
fn lazy_models_allocate_only_what_they_load() -> Result<()> {
    let (count, bytes) = measure(|| {
        let model = transformer(&mut Init::lazy(0), 4096, 50)?;
        Optimizer::new(&model, AdamW::default(), 1e-3)?;
        Ok(model.parameter_count())
    })?;
    println!("{count} parameters and their optimizer: {bytes} bytes");
    assert!(count > 10_000_000_000 && bytes < 5_000_000);

    // Initialising first, or reading the file whole, would allocate the table twice.
    let (folder, table_bytes) = (tempfile::tempdir().unwrap(), 16 << 20);
    let (path, table) = (folder.path().join("a"), || Embedding::new(&mut Init::lazy(0), 4096, 1024));
    table()?.save(&path)?;
    let ((), bytes) = measure(|| table()?.load(&path))?;
    assert!((table_bytes..table_bytes * 5 / 4).contains(&bytes), "{bytes}");
    Ok(())
}
