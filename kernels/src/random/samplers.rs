//! Turns random bits into draws from a distribution. Every step is exactly rounded or a fused multiply-add, so all
//! instruction sets agree.

use std::f64::consts::TAU;

use bytemuck::cast_slice_mut;

use super::{bounds::Bounds, philox::Stream};
use crate::{prelude::*, simd::*};

/// Samplers fill a multiple of this many values, which is whole pairs of vectors.
pub const GRAIN: usize = 32;

/// A distribution.
pub trait Sampler<A>: Sync {
    /// Fills `out` with draws. `spare` is scratch memory of twice its length.
    fn fill(&self, cpu: &Cpu, stream: &mut Stream, out: &mut [A], spare: &mut [A]);
}

/// The random bits that `bits` holds, as a number in `[0, 1)`.
#[inline(always)]
fn unit<A: Real>(bits: A) -> A {
    // The top bits fill the fraction of a number in `[1, 2)`, and the next one gives the result its last digit.
    let spare_bits = 8 * size_of::<A>() - A::FRACTION_BITS;
    let coarse = A::from_raw(bits.to_raw() >> spare_bits | A::ONE.to_raw()) - A::ONE;
    let has_last = bits.to_raw() & A::raw_of(1 << (spare_bits - 1)) != A::raw_of(0);
    if has_last { coarse + A::epsilon() / A::of(2.0) } else { coarse }
}

/// A number in `(0, 1]`. A small one keeps all its random bits, so that its logarithm reaches far into a tail.
#[inline(always)]
fn positive_unit<A: Real>(bits: A) -> A {
    if size_of::<A>() == 8 {
        return unit(bits) + A::epsilon() / A::of(4.0);
    }
    let bits: u32 = bytemuck::pod_read_unaligned(bytemuck::bytes_of(&bits));
    A::of((((bits >> 1) as i32 as f32 + 0.5) / (1u32 << 31) as f32).into())
}

pub struct Uniform<A> {
    middle: A,
    radius: A,
    bounds: Bounds<A>,
}

impl<A: Real> Uniform<A> {
    pub fn new(min: f64, max: f64, bounds: Bounds<A>) -> Self {
        // The whole width may overflow.
        Self { middle: A::of(min / 2.0 + max / 2.0), radius: A::of(max / 2.0 - min / 2.0), bounds }
    }
}

impl<A: Real> Sampler<A> for Uniform<A> {
    fn fill(&self, cpu: &Cpu, stream: &mut Stream, out: &mut [A], _: &mut [A]) {
        stream.fill(cpu, cast_slice_mut(out));
        vectorize!(cpu, {
            let Self { middle, radius, bounds } = *self;
            for value in out {
                *value = bounds.clamp(middle + radius * (unit(*value) * A::of(2.0) - A::ONE));
            }
        });
    }
}

/// Draws pairs by the Box-Muller transform.
pub struct Gaussian<A> {
    mean: A,
    std: A,
}

impl<A: Real> Gaussian<A> {
    pub fn new(mean: f64, std: f64) -> Self {
        Self { mean: A::of(mean), std: A::of(std) }
    }
}

impl<A: Real> Sampler<A> for Gaussian<A> {
    #[inline(never)]
    fn fill(&self, cpu: &Cpu, stream: &mut Stream, out: &mut [A], _: &mut [A]) {
        stream.fill(cpu, cast_slice_mut(out));
        let (radii, angles) = out.split_at_mut(out.len() / 2);
        vectorize!(cpu, {
            let Self { mean, std } = *self;
            // Two short loops overlap their steps better than one long one.
            for radius in &mut *radii {
                *radius = (A::of(-2.0) * math::ln(positive_unit(*radius))).sqrt();
            }
            for (first, second) in radii.iter_mut().zip(angles) {
                let (sin, cos) = math::sin_cos(unit(*second) * A::of(TAU));
                (*first, *second) = (mean + std * (*first * cos), mean + std * (*first * sin));
            }
        });
    }
}

/// Draws candidates that are easy to make, and rejects some. About half or more are kept, whatever the interval.
pub struct Truncated<A> {
    proposal: Proposal<A>,
    /// A result is `origin + scale * candidate`.
    origin: A,
    scale: A,
    bounds: Bounds<A>,
}

#[derive(Clone, Copy)]
enum Proposal<A> {
    /// For a wide interval around the mean.
    Gaussian { a: A, b: A },
    /// For a narrow interval around the mean.
    Uniform { a: A, width: A },
    /// For an interval on one side of the mean: the distance from its near end, cut off where `mass` is used up.
    Exponential { mass: A, length: A },
}

impl<A: Real> Truncated<A> {
    pub fn new(mean: f64, std: f64, a: f64, b: f64, bounds: Bounds<A>) -> Self {
        if a < 0.0 && 0.0 < b {
            let proposal = match b - a {
                width @ ..2.0 => Proposal::Uniform { a: A::of(a), width: A::of(width) },
                _ => Proposal::Gaussian { a: A::of(a), b: A::of(b) },
            };
            return Self { proposal, origin: A::of(mean), scale: A::of(std), bounds };
        }
        let (near, scale) = if a >= 0.0 { (a, std) } else { (-b, -std) };
        // The rate that keeps the most candidates solves `rate = near + 1 / rate`.
        let rate = near / 2.0 + libm::hypot(near / 2.0, 1.0);
        let (mass, length) = (A::of(-libm::expm1(-rate * (b - a))), A::of(1.0 / rate));
        Self {
            proposal: Proposal::Exponential { mass, length },
            origin: A::of(mean + scale * near),
            scale: A::of(scale),
            bounds,
        }
    }

    /// Fills `candidates`, with NaN for those that are rejected.
    fn propose(&self, cpu: &Cpu, stream: &mut Stream, candidates: &mut [A], trials: &mut [A]) {
        if let Proposal::Gaussian { a, b } = self.proposal {
            Gaussian::new(0.0, 1.0).fill(cpu, stream, candidates, trials);
            return vectorize!(
                cpu,
                candidates.iter_mut().for_each(move |z| *z = if a <= *z && *z <= b { *z } else { A::nan() })
            );
        }
        stream.fill(cpu, cast_slice_mut(candidates));
        stream.fill(cpu, cast_slice_mut(trials));
        vectorize!(cpu, {
            // What the target density has over the proposal's is a bell around this.
            let peak = match self.proposal {
                Proposal::Exponential { mass, length } => {
                    for candidate in &mut *candidates {
                        *candidate = -length * math::ln_1p(-mass * unit(*candidate));
                    }
                    length
                }
                Proposal::Uniform { a, width } => {
                    for candidate in &mut *candidates {
                        *candidate = a + width * unit(*candidate);
                    }
                    A::ZERO
                }
                Proposal::Gaussian { .. } => A::ZERO,
            };
            for (candidate, &trial) in candidates.iter_mut().zip(&*trials) {
                let chance = math::exp_nonpositive(A::of(-0.5) * (*candidate - peak) * (*candidate - peak));
                *candidate = if unit(trial) < chance { *candidate } else { A::nan() };
            }
        });
    }
}

impl<A: Real> Sampler<A> for Truncated<A> {
    fn fill(&self, cpu: &Cpu, stream: &mut Stream, mut out: &mut [A], spare: &mut [A]) {
        while !out.is_empty() {
            let len = out.len().next_multiple_of(GRAIN);
            let (candidates, trials) = spare[..2 * len].split_at_mut(len);
            self.propose(cpu, stream, candidates, trials);
            let count = vectorize!(cpu, simd => drop_nans(simd, candidates)).min(out.len());
            let done;
            (done, out) = out.split_at_mut(count);
            vectorize!(cpu, {
                let Self { origin, scale, bounds, .. } = *self;
                for (value, &candidate) in done.iter_mut().zip(&*candidates) {
                    *value = bounds.clamp(origin + scale * candidate);
                }
            });
        }
    }
}

/// Moves the numbers among `values`, which are whole vectors, to the front, and counts them.
#[inline(always)]
fn drop_nans<S: Simd, A: Real>(simd: S, values: &mut [A]) -> usize {
    let (lanes, mut count) = (A::Native::<S>::LEN, 0);
    for start in (0..values.len()).step_by(lanes) {
        let vector = A::Native::<S>::from_slice(simd, &values[start..start + lanes]);
        let kept = vector.simd_eq(vector);
        vector.compress_merge(kept, vector).store_slice(&mut values[count..count + lanes]);
        count += kept.to_bitmask().count_ones() as usize;
    }
    count
}
