//! Random tensors from a counter-based generator.
//!
//! A tensor is cut into blocks, and each block draws from a stream that depends on the seed, the op and the block's
//! number alone. So a seed gives the same values at any thread count and on every instruction set.

mod bounds;
pub mod philox;
mod samplers;
#[cfg(test)]
mod tests;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Mutex, PoisonError},
};

use self::{
    bounds::Bounds,
    philox::Stream,
    samplers::{Gaussian, Sampler, Truncated, Uniform},
};
use crate::prelude::*;

/// The elements that share a stream. Changing it changes the values of every seed.
pub const BLOCK: usize = 1024;

/// Keeps the streams of different ops apart when they are given one seed.
#[derive(Clone, Copy)]
enum Purpose {
    Seeds,
    Uniform,
    Gaussian,
    Truncated,
    Dropout,
}

/// The seed of the process's sequence of seeds, and how many have been taken.
static SEQUENCE: Mutex<Option<(u64, u64)>> = Mutex::new(None);

/// Restarts the sequence that seeds every random op that is called without a `seed`.
///
/// Until this is called, the sequence starts from the operating system's entropy.
pub fn set_seed(seed: u64) {
    *SEQUENCE.lock().unwrap_or_else(PoisonError::into_inner) = Some((seed, 0));
}

fn given_or_next(seed: Option<i64>) -> u64 {
    let next = || {
        let mut sequence = SEQUENCE.lock().unwrap_or_else(PoisonError::into_inner);
        let (seed, taken) = sequence.get_or_insert_with(|| (RandomState::new().hash_one(()), 0));
        *taken += 1;
        Stream::new(*seed, Purpose::Seeds as u32, *taken).draw(0)[0]
    };
    seed.map_or_else(next, i64::cast_unsigned)
}

/// The shape of [`uniform`], whose bounds it checks.
pub fn uniform_shape(shape: &[i64], min: f64, max: f64, dtype: DType, _seed: Option<i64>) -> Result<Shape> {
    ensure_finite("min", min, dtype)?;
    ensure_finite("max", max, dtype)?;
    ensure!(min <= max, Argument, "`min` is {min} and `max` is {max}; expected `min` to be at most `max`");
    Shape::from_attr("shape", shape)
}

/// The shape of [`gaussian`], whose moments it checks.
pub fn gaussian_shape(shape: &[i64], mean: f64, std: f64, dtype: DType, _seed: Option<i64>) -> Result<Shape> {
    ensure_finite("mean", mean, dtype)?;
    ensure_finite("std", std, dtype)?;
    ensure!(std >= 0.0, Argument, "`std` is {std}; expected 0 or more");
    Shape::from_attr("shape", shape)
}

/// The shape of [`truncated_gaussian_random`], whose moments and bounds it checks.
pub fn truncated_gaussian_shape(
    shape: &[i64],
    mean: f64,
    std: f64,
    a: f64,
    b: f64,
    dtype: DType,
    seed: Option<i64>,
) -> Result<Shape> {
    ensure_interval(a, b)?;
    gaussian_shape(shape, mean, std, dtype, seed)
}

fn ensure_interval(a: f64, b: f64) -> Result<()> {
    ensure!(a < b, Argument, "`a` is {a} and `b` is {b}; expected `a` to be less than `b`");
    Ok(())
}

fn ensure_finite(name: &str, value: f64, dtype: DType) -> Result<()> {
    let rounded: f64 = opsmith_core::match_dtype!(
        dtype, [Float16, BFloat16, Float32], T => value.cast::<T>().cast(), else value
    );
    ensure!(rounded.is_finite(), Argument, "`{name}` is {value}; expected a number that is finite in {dtype}");
    Ok(())
}

/// Draws evenly from `min` up to `max`, which is never drawn unless the two are equal.
pub fn uniform<T: Float>(
    cpu: &Cpu,
    _shape: &[i64],
    min: f64,
    max: f64,
    _dtype: DType,
    seed: Option<i64>,
    mut out: Out<T>,
) -> Result<()> {
    let sampler = Uniform::new(min, max, Bounds::half_open::<T>(min, max));
    sample(cpu, seed, Purpose::Uniform, 4, &sampler, &mut out)
}

/// Draws from a normal distribution.
pub fn gaussian<T: Float>(
    cpu: &Cpu,
    _shape: &[i64],
    mean: f64,
    std: f64,
    _dtype: DType,
    seed: Option<i64>,
    mut out: Out<T>,
) -> Result<()> {
    sample(cpu, seed, Purpose::Gaussian, 10, &Gaussian::new(mean, std), &mut out)
}

/// Draws from the part of a normal distribution that lies from `a` to `b` standard deviations off its mean.
pub fn truncated_gaussian_random<T: Float>(
    cpu: &Cpu,
    _shape: &[i64],
    mean: f64,
    std: f64,
    a: f64,
    b: f64,
    _dtype: DType,
    seed: Option<i64>,
    mut out: Out<T>,
) -> Result<()> {
    // Sampling would never end on an interval that has no points.
    ensure_interval(a, b)?;
    let end = |deviations: f64| if std == 0.0 { mean } else { mean + deviations * std };
    let sampler = Truncated::new(mean, std, a, b, Bounds::closed::<T>(end(a), end(b)));
    sample(cpu, seed, Purpose::Truncated, 20, &sampler, &mut out)
}

fn sample<T: Float>(
    cpu: &Cpu,
    seed: Option<i64>,
    purpose: Purpose,
    cost: usize,
    sampler: &dyn Sampler<T::Wide>,
    out: &mut [T],
) -> Result<()> {
    let seed = given_or_next(seed);
    for_blocks(cpu, cost, out, &|block, out, values: &mut [T::Wide]| {
        let (values, spare) = values.split_at_mut(values.len() / 3);
        sampler.fill(cpu, &mut Stream::new(seed, purpose as u32, block as u64), values, spare);
        convert(cpu, &values[..out.len()], out);
    })
}

/// Gets a block's number, its part of the output, and scratch memory.
type BlockTask<'a, T> = dyn Fn(usize, &mut [T], &mut [<T as Element>::Wide]) + Sync + 'a;

/// Runs `task` on each block of `out`. The scratch memory is three times the block, rounded up to whole vectors.
fn for_blocks<T: Float>(cpu: &Cpu, cost: usize, out: &mut [T], task: &BlockTask<T>) -> Result<()> {
    let (len, out) = (out.len(), SharedSlice::new(out));
    cpu.for_each(len.div_ceil(BLOCK), cost * BLOCK, |blocks| {
        let mut scratch = cpu.scratch::<T::Wide>(3 * BLOCK)?;
        for block in blocks {
            // SAFETY: each block is taken once.
            let out = unsafe { out.part(block * BLOCK..len.min((block + 1) * BLOCK)) };
            let padded = out.len().next_multiple_of(samplers::GRAIN);
            task(block, out, &mut scratch[..3 * padded]);
        }
        Ok(())
    })
}

/// What decides the mask of one call of [`dropout`], so that another backend can draw the same one.
pub struct Dropout {
    /// The generator's key.
    pub seed: u64,
    /// The second word of its counter.
    pub purpose: u32,
    /// An element is kept if its word of its [block](BLOCK)'s stream is at least this. `None` keeps none.
    pub threshold: Option<u32>,
}

impl Dropout {
    /// Without a `seed`, it takes the next of the process's sequence.
    pub fn new(p: f64, seed: Option<i64>) -> Self {
        let threshold = (p < 1.0).then_some((p * (1u64 << 32) as f64) as u32);
        Self { seed: given_or_next(seed), purpose: Purpose::Dropout as u32, threshold }
    }
}

/// Zeroes each element with probability `p` and scales the others by `1 / (1 - p)`. `mask` says which were kept.
pub fn dropout<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    p: f64,
    training: bool,
    seed: Option<i64>,
    mut out: Out<T>,
    mut mask: Out<bool>,
) -> Result<()> {
    if !training {
        mask.fill(true);
        return copy(cpu, x.erase(), out.erase());
    }
    let (x, dropout, mask) = (packed::<T>(cpu, x)?, Dropout::new(p, seed), SharedSlice::new(&mut mask));
    for_blocks(cpu, 5, &mut out, &|block, out, scratch| {
        let part = block * BLOCK..block * BLOCK + out.len();
        // SAFETY: each block is taken once.
        let mask = unsafe { mask.part(part.clone()) };
        let words = &mut bytemuck::cast_slice_mut(scratch)[..mask.len().next_multiple_of(samplers::GRAIN)];
        draw_mask(cpu, &mut Stream::new(dropout.seed, dropout.purpose, block as u64), dropout.threshold, words, mask);
        mask_block(cpu, &x[part], mask, p, scratch, out);
    })
}

/// What [`dropout`] does to `x` once it has drawn `mask`. It is linear, and its own adjoint.
pub fn apply_mask<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    mask: View<bool>,
    p: f64,
    training: bool,
    mut out: Out<T>,
) -> Result<()> {
    if !training {
        return copy(cpu, x.erase(), out.erase());
    }
    let (x, mask) = (packed::<T>(cpu, x)?, packed::<bool>(cpu, mask)?);
    for_blocks(cpu, 1, &mut out, &|block, out, scratch| {
        let part = block * BLOCK..block * BLOCK + out.len();
        mask_block(cpu, &x[part.clone()], &mask[part], p, scratch, out);
    })
}

fn draw_mask(cpu: &Cpu, stream: &mut Stream, threshold: Option<u32>, words: &mut [u32], mask: &mut [bool]) {
    let Some(threshold) = threshold else { return mask.fill(false) };
    stream.fill(cpu, words);
    vectorize!(cpu, mask.iter_mut().zip(&*words).for_each(move |(kept, &word)| *kept = word >= threshold));
}

fn mask_block<T: Float>(cpu: &Cpu, x: &[T], mask: &[bool], p: f64, scratch: &mut [T::Wide], out: &mut [T]) {
    let (before, after) = scratch.split_at_mut(x.len());
    let (x, scale) = (widened(cpu, x, before), if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 });
    narrowed(cpu, out, after, |out| scale_kept(cpu, x, mask, Real::of(scale), out));
}

/// Dropped elements are multiplied by zero, so NaN propagates.
#[inline(never)]
fn scale_kept<A: Real>(cpu: &Cpu, x: &[A], mask: &[bool], scale: A, out: &mut [A]) {
    let factor = move |kept: bool| if kept { scale } else { A::ZERO };
    vectorize!(cpu, out.iter_mut().zip(x).zip(mask).for_each(move |((out, &x), &kept)| *out = x * factor(kept)));
}
