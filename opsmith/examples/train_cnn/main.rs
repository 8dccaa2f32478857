//! Trains a small convolutional net to tell the direction of a stroke in a noisy picture.
//!
//! `cargo run --release --example train_cnn [CHECKPOINT]`

mod shapes;

use opsmith::{
    Result,
    nn::{Init, Module},
};

use self::shapes::Net;

const STEPS: i64 = 200;
const STEPS_PER_REPORT: i64 = 20;

fn main() -> Result<()> {
    opsmith::set_seed(0);
    let net = Net::new(&mut Init::new(0))?;
    println!("{} parameters, {:.1}% right before training", net.parameter_count(), 100.0 * net.accuracy()?);

    let mut total = 0.0;
    net.fit(STEPS, |step, loss| {
        total += loss;
        if step % STEPS_PER_REPORT == 0 {
            println!("step {step:3}/{STEPS}  loss {:.4}", std::mem::take(&mut total) / STEPS_PER_REPORT as f32);
        }
    })?;
    println!("{:.1}% right on unseen pictures", 100.0 * net.accuracy()?);

    if let Some(path) = std::env::args_os().nth(1) {
        net.save(&path)?;
        let restored = Net::new(&mut Init::lazy(0))?;
        restored.load(&path)?;
        println!("{:.1}% right after loading {}", 100.0 * restored.accuracy()?, path.display());
    }
    Ok(())
}
