//! `cargo xtask eval` on the CPU.

use opsmith::{Device, runtime::error};
use opsmith_tools::eval::{self, DeviceName};

fn main() -> anyhow::Result<()> {
    eval::main(|name| match name {
        DeviceName::Cpu => Ok(Device::CPU),
        _ => Err(error!(Device, "this program has no GPU backend; start it with `cargo xtask eval`")),
    })
}
