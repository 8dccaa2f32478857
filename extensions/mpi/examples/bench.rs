//! Times `all_reduce` on float32 beside the MPI library's own: `mpirun -n 2 target/release/examples/bench`.

use std::time::Instant;

use mpi::{collective::SystemOperation, topology::SimpleCommunicator, traits::CommunicatorCollectives};
use opsmith::prelude::*;
use opsmith_mpi::{Reduce::Sum, World, prelude::*};

/// The microseconds of one call, in the best of several rounds.
fn time(world: &World, calls: usize, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..7).try_fold(f64::INFINITY, |best, _| {
        world.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        Ok(best.min(start.elapsed().as_secs_f64() * 1e6 / calls as f64))
    })
}

fn main() -> Result<()> {
    let world = opsmith_mpi::world()?;
    opsmith::runtime::ensure!(world.size() > 1, Argument, "there is one rank; start this with `mpirun -n 2`");
    for len in [1usize, 256, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 16 << 20] {
        let (x, mut out) = (Tensor::from_vec(vec![1f32; len], [len])?, vec![0f32; len]);
        let calls = ((8 << 20) / len).clamp(2, 2000);
        let ours = time(world, calls, || x.all_reduce(Sum).map(drop))?;
        // No other thread is in MPI, since no gradients are being averaged.
        let library = time(world, calls, || {
            SimpleCommunicator::world().all_reduce_into(x.as_slice::<f32>()?, &mut out[..], SystemOperation::sum());
            Ok(())
        })?;
        if world.rank() == 0 {
            let (bytes, rate) = (4 * len, 4e-3 * len as f64 / ours);
            println!("{bytes:>9} bytes: {ours:>9.2} µs, {rate:>5.2} GB/s; MPI_Allreduce {library:>9.2} µs");
        }
    }
    Ok(())
}
