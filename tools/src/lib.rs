//! What the `eval` and `bench` programs share.

pub mod eval;

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use opsmith::{Cpu, DType, Element, Isa, Result, Scalar, Tensor, runtime::match_dtype};

/// The options that choose the CPU's threads and instruction set.
#[derive(clap::Args)]
pub struct CpuOptions {
    /// How many threads to use [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// The most capable instruction set to use
    #[arg(long, default_value = "avx512")]
    isa: IsaName,
}

#[derive(Clone, Copy, ValueEnum)]
enum IsaName {
    Portable,
    Avx2,
    Avx512,
}

impl CpuOptions {
    /// Runs `f` with these options in force.
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        self.threads.into_iter().for_each(Cpu::set_default_threads);
        let isa = match self.isa {
            IsaName::Portable => Isa::Portable,
            IsaName::Avx2 => Isa::Avx2,
            IsaName::Avx512 => Isa::Avx512,
        };
        Cpu::current().with_isa(isa).scope(f)
    }
}

/// The median time of `run` in nanoseconds, over 7 batches of at least 10 ms, after a batch of warm-up.
pub fn median_ns<T, E>(mut run: impl FnMut() -> Result<T, E>) -> Result<f64, E> {
    const BATCH: Duration = Duration::from_millis(10);
    let mut batch = || {
        let (start, mut runs) = (Instant::now(), 0u32);
        while runs == 0 || start.elapsed() < BATCH {
            // The clock is read ever more rarely, so that it does not show in a short run's time.
            for _ in 0..=runs / 8 {
                black_box(run()?);
                runs += 1;
            }
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(runs))
    };
    batch()?;
    let mut times = (0..7).map(|_| batch()).collect::<Result<Vec<_>, E>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[3])
}

/// A tensor whose element at each position is `value` of it, cast to `dtype`.
pub fn tensor_from_fn(dtype: DType, shape: &[usize], value: impl Fn(usize) -> Scalar) -> Result<Tensor> {
    let mut dense = opsmith::runtime::Dense::allocate(dtype, shape.into())?;
    match_dtype!(dtype, T => dense.out()?.typed::<T>()?.iter_mut().enumerate().for_each(|(i, slot)| *slot = T::from_scalar(value(i))));
    Ok(opsmith::runtime::Value::from(dense).into())
}

/// A tensor of seeded values from `low` up to `high`, by the formula of the conformance protocol.
pub fn filled(dtype: DType, shape: &[usize], (low, high): (f64, f64), seed: u64) -> Result<Tensor> {
    tensor_from_fn(dtype, shape, |position| {
        let bits = opsmith::testing::split_mix((position as u64).wrapping_add(1).wrapping_add(seed << 32));
        let value = low + (high - low) * (bits >> 40) as f64 / f64::from(1 << 24);
        let single = f64::from(value as f32);
        match dtype {
            _ if dtype.is_float() => Scalar::Float(single),
            _ if dtype.is_complex() => Scalar::Complex(opsmith::C128::new(single, 0.5 * single)),
            _ => Scalar::Int(value.floor() as i64),
        }
    })
}
