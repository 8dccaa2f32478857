//! The weights of a filter along one axis.

use std::ops::Range;

use super::Filter;
use crate::prelude::*;

/// A banded matrix: each output is a weighted sum of a range of inputs. The starts and the ends of those never fall.
pub(crate) struct Taps<T> {
    /// For each output: the start and end of its inputs, and where its weights start.
    spans: Scratch<[usize; 3]>,
    weights: Scratch<T>,
    /// The step between the weights of one output. If it is 0, output `i` has the weight `i` throughout.
    step: usize,
}

/// The weights of one output.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a, T> {
    values: &'a [T],
    step: usize,
}

impl<T: Copy> Weights<'_, T> {
    #[inline(always)]
    pub fn get(self, tap: usize) -> T {
        self.values[tap * self.step]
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

    /// The mean of a window for each of `count` outputs.
    pub fn averaging(cpu: &Cpu, count: usize, window: impl Fn(usize) -> Range<usize>) -> Result<Self> {
        let mut taps = Self { spans: cpu.plain_scratch(count)?, weights: cpu.scratch(count)?, step: 0 };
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
        let mut taps = Self { spans: cpu.plain_scratch(to)?, weights: cpu.scratch(to.saturating_mul(width))?, step: 1 };
        let (scale, shift) = match align_corners {
            true => ((from - 1) as f64 / (to - 1).max(1) as f64, 0.0),
            false => (from as f64 / to as f64, 0.5),
        };
        let last = from as i64 - 1;
        cpu.for_rows(to, 16 * width, (&mut *taps.spans, &mut *taps.weights), |outputs, (spans, weights)| {
            for ((i, span), weights) in outputs.zip(spans).zip(weights.chunks_exact_mut(width)) {
                let position = (i as i64 as f64 + shift) * scale - shift;
                let inputs = match filter {
                    Filter::Nearest => clamped((i as u128 * from as u128 / to as u128) as i64, [1.0], last, weights),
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
            return Ok(Self { spans, weights: self.weights, step: 1 });
        }
        let mut weights = cpu.scratch(total)?;
        for (input, &[start, end, first]) in spans.iter().enumerate() {
            for (weight, [start, _, own]) in weights[first..].iter_mut().zip(&self.spans[start..end]) {
                *weight = self.weights[own + input - start];
            }
        }
        Ok(Self { spans, weights, step: 1 })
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
    input(0)..input(N - 1) + 1
}
