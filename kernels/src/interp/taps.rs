//! The weights of a filter along one axis.

use std::ops::Range;

use super::{
    Filter,
    sweep::{Vector, unzipped},
};
use crate::{driver::copy::pick_elements, prelude::*, simd::*};

/// A banded matrix: each output is a weighted sum of a range of inputs. The starts and the ends of those never fall.
pub(crate) struct Taps<T> {
    /// For each output: the start and end of its inputs, and where its weights start.
    spans: Scratch<[usize; 3]>,
    weights: Scratch<T>,
    /// The step between the weights of one output. If it is 0, output `i` has the weight `i` throughout.
    step: usize,
    /// The filter of an interpolation, which has the same number of weights for each output; spare ones are 0.
    filter: Option<Filter>,
}

/// The weights of one output.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a, T> {
    values: &'a [T],
    step: usize,
}

impl<T: Real> Weights<'_, T> {
    #[inline(always)]
    pub fn get(self, tap: usize) -> T {
        self.values[tap * self.step]
    }

    /// The weighted sum of `inputs`. It starts from -0, which keeps the sign of a zero.
    #[inline(always)]
    pub fn sum<'a>(self, inputs: impl Iterator<Item = &'a T>) -> T {
        inputs.enumerate().fold(T::of(-0.0), |sum, (tap, &input)| sum + input * self.get(tap))
    }
}

impl<T: Real> Taps<T> {
    /// The number of outputs.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The inputs and weights of an output.
    #[inline(always)]
    pub(super) fn of(&self, output: usize) -> (Range<usize>, Weights<'_, T>) {
        let [start, end, weights] = self.spans[output];
        (start..end, Weights { values: &self.weights[weights..], step: self.step })
    }

    /// The filter, if these are the taps of an interpolation.
    pub(super) fn filter(&self) -> Option<Filter> {
        self.filter
    }

    /// Filters one line.
    pub(super) fn apply(&self, cpu: &Cpu, line: &[T], out: &mut [T]) {
        let done = match self.filter {
            Some(Filter::Nearest) => pick_elements(line, &self.spans, |span| span[0], out),
            Some(Filter::Linear) => vectorize!(cpu, simd => self.apply_pairs(simd, line, out)),
            _ => 0,
        };
        for (i, out) in out.iter_mut().enumerate().skip(done) {
            let (inputs, weights) = self.of(i);
            *out = if inputs.is_empty() { T::ZERO } else { weights.sum(line[inputs].iter()) };
        }
    }

    /// Fetches both inputs of an output with one load, and weighs them as vectors. Returns how many outputs it wrote.
    #[inline(always)]
    fn apply_pairs<S: Simd>(&self, simd: S, line: &[T], out: &mut [T]) -> usize {
        // A block is fetched well before it is read, since a vector cannot be forwarded from several stores.
        const BLOCK: usize = 128;
        let (lanes, Some(last)) = (Vector::<T, S>::LEN, line.len().checked_sub(2)) else { return 0 };
        let count = (self.spans.len() - self.spans.iter().rev().take_while(|span| span[0] > last).count()) / 16 * 16;
        let (mut pairs, nothing) = ([[T::ZERO; 2]; BLOCK], Vector::<T, S>::splat(simd, T::of(-0.0)));
        let blocks = self.spans[..count].chunks(BLOCK).zip(self.weights.chunks(2 * BLOCK));
        for (out, (spans, weights)) in out[..count].chunks_mut(BLOCK).zip(blocks) {
            for (pairs, spans) in pairs.as_chunks_mut::<16>().0.iter_mut().zip(spans.as_chunks::<16>().0) {
                for (pair, span) in pairs.iter_mut().zip(spans) {
                    // SAFETY: starts never fall, so none of these is beyond `last`, from which two elements are left.
                    pair.copy_from_slice(unsafe { line.get_unchecked(span[0]..span[0] + 2) });
                }
            }
            let inputs = pairs.as_flattened().chunks_exact(2 * lanes).zip(weights.chunks_exact(2 * lanes));
            for (out, (pairs, weights)) in out.chunks_exact_mut(lanes).zip(inputs) {
                let ((a, b), (first, second)) = (unzipped(simd, pairs), unzipped(simd, weights));
                (a * first + second.simd_eq(T::ZERO).select(nothing, b * second)).store_slice(out);
            }
        }
        count
    }

    /// The mean of a window for each of `count` outputs.
    pub fn averaging(cpu: &Cpu, count: usize, window: impl Fn(usize) -> Range<usize>) -> Result<Self> {
        let mut taps = Self { spans: cpu.plain_scratch(count)?, weights: cpu.scratch(count)?, step: 0, filter: None };
        for (i, (span, weight)) in taps.spans.iter_mut().zip(&mut *taps.weights).enumerate() {
            let Range { start, end } = window(i);
            (*span, *weight) = ([start, end, i], T::of(1.0 / (end - start) as f64));
        }
        Ok(taps)
    }

    /// Resizes `from` elements to `to`. Neither is 0.
    pub fn interpolating(cpu: &Cpu, filter: Filter, align_corners: bool, from: usize, to: usize) -> Result<Self> {
        let width = match filter {
            Filter::Nearest => 1,
            Filter::Linear => 2,
            Filter::Cubic => 4,
        };
        let mut taps = Self {
            spans: cpu.plain_scratch(to)?,
            weights: cpu.scratch(to.saturating_mul(width))?,
            step: 1,
            filter: Some(filter),
        };
        let (scale, shift) = match align_corners {
            true => ((from - 1) as f64 / (to - 1).max(1) as f64, 0.0),
            false => (from as f64 / to as f64, 0.5),
        };
        let last = from as i64 - 1;
        cpu.for_rows(to, 16 * width, (&mut *taps.spans, &mut *taps.weights), |outputs, (spans, weights)| {
            // The quotient and remainder of `i * from / to`, kept up without a division.
            let product = outputs.start as u128 * from as u128;
            let (mut nearest, mut rest) = ((product / to as u128) as usize, (product % to as u128) as usize);
            let (whole_step, rest_step) = (from / to, from % to);
            for ((i, span), weights) in outputs.zip(spans).zip(weights.chunks_exact_mut(width)) {
                let position = (i as i64 as f64 + shift) * scale - shift;
                let inputs = match filter {
                    Filter::Nearest => clamped(nearest as i64, [1.0], last, weights),
                    Filter::Linear => match whole_and_fraction(position.clamp(0.0, last as f64)) {
                        (whole, 0.0) => clamped(whole, [1.0], last, weights),
                        (whole, t) => clamped(whole, [1.0 - t, t], last, weights),
                    },
                    Filter::Cubic => {
                        let (whole, t) = whole_and_fraction(position);
                        clamped(whole - 1, [far(t), near(t), near(1.0 - t), far(1.0 - t)], last, weights)
                    }
                };
                *span = [inputs.start, inputs.end, i * width];
                let carry = usize::from(rest + rest_step >= to);
                (nearest, rest) = (nearest + whole_step + carry, rest + rest_step - carry * to);
            }
            Ok(())
        })?;
        Ok(taps)
    }

    /// The transposed matrix, which has an output for each of the `inputs` of this one.
    pub fn adjoint(self, cpu: &Cpu, inputs: usize) -> Result<Self> {
        let mut spans = cpu.plain_scratch::<[usize; 3]>(inputs)?;
        let (mut start, mut end, mut total) = (0, 0, 0);
        for (input, span) in spans.iter_mut().enumerate() {
            start += self.spans[start..].iter().take_while(|span| span[1] <= input).count();
            end += self.spans[end..].iter().take_while(|span| span[0] <= input).count();
            *span = [start, end, if self.step == 0 { start } else { total }];
            total += end - start;
        }
        if self.step == 0 {
            return Ok(Self { spans, weights: self.weights, step: 1, filter: None });
        }
        let mut weights = cpu.scratch(total)?;
        for (input, &[start, end, first]) in spans.iter().enumerate() {
            for (weight, [start, _, own]) in weights[first..].iter_mut().zip(&self.spans[start..end]) {
                *weight = self.weights[own + input - start];
            }
        }
        Ok(Self { spans, weights, step: 1, filter: None })
    }
}

/// For a position above -1.
#[inline(always)]
fn whole_and_fraction(position: f64) -> (i64, f64) {
    let whole = position as i64 - i64::from(position < 0.0);
    (whole, position - whole as f64)
}

/// The slope of the cubic at a distance of 1.
const A: f64 = -0.75;

/// The cubic at the distance `t`, up to 1.
fn near(t: f64) -> f64 {
    1.0 + t * t * ((A + 2.0) * t - (A + 3.0))
}

/// The cubic at the distance `1 + t`.
fn far(t: f64) -> f64 {
    A * t * (1.0 - t) * (1.0 - t)
}

/// Stores the weights of the inputs from `first` on, and returns their range. An input outside `0..=last` stands for
/// the one at that end.
#[inline(always)]
fn clamped<T: Real, const N: usize>(first: i64, own: [f64; N], last: i64, weights: &mut [T]) -> Range<usize> {
    let input = |tap: usize| (first + tap as i64).min(last).max(0) as usize;
    let mut merged = own;
    if input(N - 1) - input(0) != N - 1 {
        merged = [0.0; N];
        (0..N).for_each(|tap| merged[input(tap) - input(0)] += own[tap]);
    }
    weights[..N].copy_from_slice(&merged.map(T::of));
    weights[N..].fill(T::ZERO);
    input(0)..input(N - 1) + 1
}
