//! Calls the op that `ops.yaml` defines, differentiates it twice, and times it.

use std::time::{Duration, Instant};

use opsmith::{Cpu, available_isas, prelude::*};

// `Tensor::softsign`, `ops::softsign`, `ops::Softsign` and a test.
include!(concat!(env!("OUT_DIR"), "/ops.rs"));

fn main() -> Result<()> {
    let x = Tensor::from_vec(vec![-3.0f32, -1.0, 1.0, 3.0], [4])?.requires_grad();
    let y = x.softsign()?;
    let [slope] = grad(&y.sum([], false)?, [&x])?;
    let [curvature] = grad(&slope.sum([], false)?, [&x])?;
    println!("x             {x}\nsoftsign(x)   {y}\nsoftsign'(x)  {slope}\nsoftsign''(x) {curvature}\n");

    let cpu = Cpu::current();
    let isa = available_isas().last().unwrap_or(cpu.isa_limit());
    println!("instruction set: {isa:?}, threads: {}", cpu.threads());

    const COUNT: usize = 1 << 22;
    let large = Tensor::from_vec((0..COUNT).map(|i| (i as f32).sin()).collect(), [COUNT])?;
    let (mut fused, mut separate) = (Duration::MAX, Duration::MAX);
    for _ in 0..200 {
        fused = fused.min(time(|| large.softsign())?);
        separate = separate.min(time(|| &large / (1.0 + large.abs()?))?);
    }
    println!("{COUNT} float32 values: softsign {fused:.2?} in one pass, {separate:.2?} as three ops");
    Ok(())
}

fn time(op: impl Fn() -> Result<Tensor>) -> Result<Duration> {
    let start = Instant::now();
    op().map(|_| start.elapsed())
}
