//! Runs the tests of every op against the backend, and prints how each op ran.

use opsmith::{Result, testing::check_backend};

fn main() -> Result<()> {
    let device = &own_backend::devices()?[0];
    println!("{}", check_backend(device, &[opsmith::samples::all(), own_ops::samples::all()].concat())?);
    Ok(())
}
