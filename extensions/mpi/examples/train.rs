//! Fits a small net to `sin`, with each rank on its own data: `mpirun -n 2 target/release/examples/train`.

use opsmith::{
    nn::{AdamW, Init, Linear, Optimizer},
    prelude::*,
};
use opsmith_mpi::{DataParallel, Reduce::Mean, prelude::*};

fn main() -> Result<()> {
    let world = opsmith_mpi::world()?;
    let init = &mut Init::new(0);
    let model = (Linear::new(init, 1, 32)?, Linear::new(init, 32, 1)?);
    let optimizer = Optimizer::new(&model, AdamW::default(), 2e-2)?.with_peers(DataParallel::new(&model)?);
    for step in 0..=500 {
        let x = ops::uniform([64, 1], -3.0, 3.0, DType::Float32, (step * world.size() + world.rank()) as i64)?;
        let y = model.1.forward(&model.0.forward(&x)?.tanh()?)?;
        let loss = (y - x.sin()?)?.square()?.mean([], false)?;
        if step % 100 == 0 {
            // Every rank makes the call, though only one prints.
            let mean = loss.detach().all_reduce(Mean)?;
            if world.rank() == 0 {
                println!("step {step}: loss {mean:.5} over {} ranks", world.size());
            }
        }
        optimizer.step(loss)?;
    }
    Ok(())
}
