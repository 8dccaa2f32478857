//! An inference runtime with its own tensors, arena and threads. It takes from opsmith only `infer` and `run_into`.

mod arena;
mod crew;
mod network;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use opsmith_runtime::{Cpu, Result, View};

use crate::{
    crew::Crew,
    network::{CHANNELS, CLASSES, Network, SIDE},
};

const SHAPE: [usize; 4] = [8, CHANNELS, SIDE, SIDE];

struct Counting(AtomicUsize);

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATIONS: Counting = Counting(AtomicUsize::new(0));

fn images() -> Vec<f32> {
    (0..SHAPE.iter().product()).map(|i: usize| (i as f32 * 0.37).cos()).collect()
}

/// How many times any thread allocates during a hundred batches.
fn allocations(network: &mut Network, cpu: &Cpu, images: View<f32>) -> Result<usize> {
    let before = ALLOCATIONS.0.load(Relaxed);
    (0..100).try_for_each(|_| network.classify(cpu, images).map(drop))?;
    Ok(ALLOCATIONS.0.load(Relaxed) - before)
}

fn main() -> Result<()> {
    let (cpu, images) = (Cpu::current().with_host(Arc::new(Crew::new(1))), images());
    let (mut network, images) = (Network::new(SHAPE[0])?, View::new(&images, &SHAPE)?);
    let counts = (0..8).map(|_| allocations(&mut network, &cpu, images)).collect::<Result<Vec<_>>>()?;
    println!("allocations in each 100 batches, as the threads warm up: {counts:?}");
    println!("the classes of the first image: {:.3?}", &network.classify(&cpu, images)?[..CLASSES]);
    Ok(())
}

/// One test, since a second would allocate beside it.
#[test]
fn it_is_right_and_allocates_nothing_when_warm() -> Result<()> {
    let (images, mut network) = (images(), Network::new(SHAPE[0])?);
    let expected: Vec<_> = images.chunks(CHANNELS * SIDE * SIDE).flat_map(|x| network.classify_slowly(x)).collect();
    let images = View::new(&images, &SHAPE)?;
    for workers in [0, 1] {
        let cpu = Cpu::current().with_host(Arc::new(Crew::new(workers)));
        let classes = network.classify(&cpu, images)?;
        assert_eq!(classes.len(), expected.len());
        assert!(classes.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-4), "{classes:?}");
        // A thread takes its scratch memory when it first gets work of each kind, which is up to the scheduler.
        let warm = (0..10).any(|_| allocations(&mut network, &cpu, images) == Ok(0));
        assert!(warm, "{workers} workers still allocate");
    }
    Ok(())
}
