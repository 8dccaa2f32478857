//! Batch normalisation: one pass for each channel's sums, arithmetic on those in `f64`, and one pass to apply it.

use std::array::from_fn;

use super::{
    lines::{Lines, Work},
    or_filled,
    sweep::{GROUP, Tile, sweep},
};
use crate::{prelude::*, simd::SimdFloat};

/// The shape rule of `batch_norm`'s first output, which checks the other arguments against the channels of `x`.
pub fn batch_norm_shape(
    x: &Meta,
    mean: &Meta,
    variance: &Meta,
    scale: Option<&Meta>,
    bias: Option<&Meta>,
    training: bool,
    _momentum: f64,
    _epsilon: f64,
) -> Result<Shape> {
    let Ok(dims) = x.dims() else { return Ok(Shape::unknown()) };
    let &[batch, channels, ref rest @ ..] = dims else {
        bail!(Shape, "`x` has shape {}; expected at least 2 axes, with the channels on axis 1", x.shape);
    };
    let expected: Shape = [channels].into_iter().collect();
    for (name, given) in [("mean", Some(mean)), ("variance", Some(variance)), ("scale", scale), ("bias", bias)] {
        let Some(Meta { shape, .. }) = given else { continue };
        ensure!(
            shape.unify(&expected).is_some(),
            Shape,
            "`{name}` has shape {shape}; expected {expected}, for the channels of `x`"
        );
    }
    let is_single = (batch * rest.iter().copied().product()).get() == Some(1);
    ensure!(
        !(training && is_single),
        Shape,
        "`x` has shape {}; expected more than 1 value per channel in training",
        x.shape
    );
    Ok(x.shape.clone())
}

/// Normalises each channel by the batch's statistics in training, and otherwise by the running ones.
pub fn batch_norm<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    mean: View<T>,
    variance: View<T>,
    scale: Option<View<T>>,
    bias: Option<View<T>>,
    training: bool,
    momentum: f64,
    epsilon: f64,
    mut out: Out<T>,
    mut mean_out: Out<T>,
    mut variance_out: Out<T>,
) -> Result<()> {
    let channels = mean.len();
    let (old_mean, old_variance) = (packed::<f64>(cpu, mean)?, packed::<f64>(cpu, variance)?);
    convert(cpu, &old_mean, &mut mean_out);
    convert(cpu, &old_variance, &mut variance_out);
    if x.is_empty() {
        return Ok(());
    }
    let scale = or_filled(cpu, scale.map(View::erase), channels, 1.0)?;
    let bias = or_filled(cpu, bias.map(View::erase), channels, 0.0)?;
    let (batch, x) = (Batch::new(x.shape()), packed::<T>(cpu, x)?);
    let moments = training.then(|| batch.moments(cpu, [&x], None)).transpose()?;
    let terms = batch.spread(cpu, |c| {
        let (mean, variance) = moments.as_ref().map_or((old_mean[c], old_variance[c]), |all| (all[c][0], all[c][1]));
        if training {
            let unbiased = variance * batch.count() / (batch.count() - 1.0);
            mean_out[c] = (momentum * old_mean[c] + (1.0 - momentum) * mean).cast();
            variance_out[c] = (momentum * old_variance[c] + (1.0 - momentum) * unbiased).cast();
        }
        line_through(mean, scale[c] / (variance + epsilon).sqrt(), bias[c], 0.0)
    })?;
    batch.lines.map(cpu, [&x], &mut out, &|tile, work| batch.apply(cpu, tile, &terms, work))
}

/// The gradients of [`batch_norm`], through all three of its outputs.
pub fn batch_norm_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    mean: View<T>,
    variance: View<T>,
    scale: Option<View<T>>,
    out_grad: View<T>,
    mean_out_grad: View<T>,
    variance_out_grad: View<T>,
    training: bool,
    momentum: f64,
    epsilon: f64,
    x_grad: Option<Out<T>>,
    mean_grad: Option<Out<T>>,
    variance_grad: Option<Out<T>>,
    scale_grad: Option<Out<T>>,
    bias_grad: Option<Out<T>>,
) -> Result<()> {
    let (to_mean, to_variance) = (packed::<f64>(cpu, mean_out_grad)?, packed::<f64>(cpu, variance_out_grad)?);
    let mut grads = [mean_grad, variance_grad, scale_grad, bias_grad];
    let mut set_grads = |c: usize, values: [f64; 4]| {
        grads.iter_mut().zip(values).for_each(|(grad, value)| grad.iter_mut().for_each(|grad| grad[c] = value.cast()));
    };
    if x.is_empty() {
        (0..mean.len()).for_each(|c| set_grads(c, [to_mean[c], to_variance[c], 0.0, 0.0]));
        return Ok(());
    }
    let scale = or_filled(cpu, scale.map(View::erase), mean.len(), 1.0)?;
    let (old_mean, old_variance) = (packed::<f64>(cpu, mean)?, packed::<f64>(cpu, variance)?);
    let (batch, x, grad) = (Batch::new(x.shape()), packed::<T>(cpu, x)?, packed::<T>(cpu, out_grad)?);
    let (moments, count) = (batch.moments(cpu, [&x, &grad], (!training).then_some(&old_mean))?, batch.count());
    let terms = batch.spread(cpu, |c| {
        let [mean, variance, sum, dot] = moments[c];
        let inverse = 1.0 / (if training { variance } else { old_variance[c] } + epsilon).sqrt();
        let factor = scale[c] * inverse;
        // What the output's gradient gives the mean and the variance that it was normalised by.
        let (by_mean, by_variance) = (-factor * sum, -0.5 * factor * inverse * inverse * dot);
        if !training {
            set_grads(c, [to_mean[c] + by_mean, to_variance[c] + by_variance, dot * inverse, sum]);
            return line_through(0.0, factor, 0.0, 0.0);
        }
        set_grads(c, [momentum * to_mean[c], momentum * to_variance[c], dot * inverse, sum]);
        let slope = 2.0 * (by_variance / count + (1.0 - momentum) * to_variance[c] / (count - 1.0));
        line_through(mean, slope, (by_mean + (1.0 - momentum) * to_mean[c]) / count, factor)
    })?;
    match x_grad {
        Some(mut out) if training => {
            batch.lines.map(cpu, [&x, &grad], &mut out, &|tile, work| batch.apply(cpu, tile, &terms, work))
        }
        Some(mut out) => batch.lines.map(cpu, [&grad], &mut out, &|tile, work| batch.apply(cpu, tile, &terms, work)),
        None => Ok(()),
    }
}

/// The terms of `(x - center) * slope + offset + weight * grad`. The offset makes up for the rounding of the center.
fn line_through<T: Real>(center: f64, slope: f64, offset: f64, weight: f64) -> [T; 4] {
    let rounding = T::of(center).into() - center;
    [center, slope, if rounding.abs() > 0.0 { offset + rounding * slope } else { offset }, weight].map(T::of)
}

/// A tensor of shape `[samples, channels, area]`, which is not empty.
struct Batch {
    samples: usize,
    channels: usize,
    area: usize,
    /// Whether each line is one channel of one sample. Otherwise the area is too small, and a line is a whole sample.
    by_line: bool,
    lines: Lines,
}

/// A [`sweep`] whose `channel` inputs and `sum`s are for each line or for each position, as the batch is cut.
macro_rules! sweep_channels {
    (
        $batch:expr, $cpu:expr, $tile:expr, each $each:tt channel $channel:tt
        { $(write $out:ident = $written:expr => $sink:expr;)? $(sum $sum:ident = $summed:expr;)* }
    ) => {
        if $batch.by_line {
            sweep!($cpu, $tile, each $each line $channel { $(write $out = $written => $sink;)? $(sum $sum = $summed;)* })
        } else {
            sweep!($cpu, $tile, each $each position $channel { $(write $out = $written => $sink;)? $(total $sum = $summed;)* })
        }
    };
}

impl Batch {
    fn new(shape: &[usize]) -> Self {
        let (samples, channels, area) = around_axis(shape, 1);
        let by_line = area >= 4 * GROUP || area >= GROUP && samples < 16;
        let cut = if by_line { (samples * channels, area, 1) } else { (samples, channels * area, 1) };
        Self { samples, channels, area, by_line, lines: Lines::new(cut, 2) }
    }

    /// The number of values in a channel.
    fn count(&self) -> f64 {
        (self.samples * self.area) as f64
    }

    /// How many times in a row a sample has each channel: as one line, or as its positions.
    fn repeats(&self) -> usize {
        if self.by_line { 1 } else { self.area }
    }

    /// The `K` values of each channel, as `[K, channels, repeats]`.
    fn spread<T: Real, const K: usize>(
        &self,
        cpu: &Cpu,
        mut values: impl FnMut(usize) -> [T; K],
    ) -> Result<Scratch<T>> {
        let (repeats, len) = (self.repeats(), self.channels * self.repeats());
        let mut all = cpu.scratch(K * len)?;
        for channel in 0..self.channels {
            for (k, value) in values(channel).into_iter().enumerate() {
                all[k * len + channel * repeats..][..repeats].fill(value);
            }
        }
        Ok(all)
    }

    /// One part of a [`spread`](Self::spread) as a sweep over `tile` takes it, by way of `buffer` if that is by line.
    fn for_tile<'a, T: Real>(&self, tile: Tile, values: &'a [T], buffer: &'a mut [T]) -> &'a [T] {
        if !self.by_line {
            return values;
        }
        let (before, after) = values.split_at(tile.first % self.channels);
        buffer.iter_mut().zip(after.iter().chain(before).cycle()).for_each(|(slot, &value)| *slot = value);
        buffer
    }

    /// Applies the terms of [`line_through`] to `x`, and to `grad` if there is one.
    fn apply<T: Real, const N: usize>(&self, cpu: &Cpu, tile: Tile, terms: &[T], work: Work<T, N>) -> Result<()> {
        let (Work { inputs, out, sink, stats, .. }, mut terms) = (work, terms.chunks(terms.len() / 4));
        let [center, slope, offset, weight] =
            stats.map(|buffer| self.for_tile(tile, terms.next().unwrap_or(&[]), buffer));
        let (x, grad) = (inputs[0], inputs[N - 1]);
        if const { N == 1 } {
            sweep_channels!(self, cpu, tile, each(x) channel(center, slope, offset) {
                write out = (x - center).mul_add(slope, offset) => sink;
            });
        } else {
            sweep_channels!(self, cpu, tile, each(x, grad) channel(center, slope, offset, weight) {
                write out = grad.mul_add(weight, (x - center).mul_add(slope, offset)) => sink;
            });
        }
        Ok(())
    }

    /// For each channel: the mean, the biased variance, and with a `grad` its sum and its dot product with `x - mean`.
    /// A `given` mean takes the place of the batch's own, and leaves the variance meaningless.
    ///
    /// One pass finds them, as sums around a guess at the mean. A second is needed only if that was far off.
    fn moments<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        given: Option<&[f64]>,
    ) -> Result<Scratch<[f64; 4]>> {
        let mut moments = cpu.plain_scratch::<[f64; 4]>(self.channels)?;
        let probes: [usize; 8] =
            from_fn(|i| self.samples * i / 8 * self.channels * self.area + self.area * (i * 3 % 8) / 8);
        for (c, moments) in moments.iter_mut().enumerate() {
            let guess = || probes.iter().map(|probe| inputs[0][probe + c * self.area].cast::<f64>() / 8.0).sum();
            moments[0] = given.map_or_else(guess, |given| given[c]);
        }
        for _ in 0..2 {
            // Around an infinite guess the sums would be NaN, and not infinite.
            let is_usable = |center: &f64| center.is_finite() || given.is_some();
            let centers = self.spread(cpu, |c| [T::Wide::of(Some(moments[c][0]).filter(is_usable).unwrap_or(0.0))])?;
            let (sums, mut is_close) = (self.sums(cpu, inputs, &centers)?, true);
            for (c, (moments, &[first, second, sum, dot])) in moments.iter_mut().zip(&*sums).enumerate() {
                let center: f64 = centers[c * self.repeats()].into();
                let shift = if given.is_some() { 0.0 } else { first / self.count() };
                let variance = math::at_least(second / self.count() - shift * shift, 0.0);
                *moments = [center + shift, variance, sum, dot - shift * sum];
                is_close &= shift * shift <= 4.0 * variance;
            }
            if is_close {
                break;
            }
        }
        Ok(moments)
    }

    /// Each channel's sums of `d = x - center` and `d^2`, and with a `grad`, of that and of `grad * d`.
    fn sums<T: Float, const N: usize>(
        &self,
        cpu: &Cpu,
        inputs: [&[T]; N],
        centers: &[T::Wide],
    ) -> Result<Scratch<[f64; 4]>> {
        let mut sums = cpu.plain_scratch::<[f64; 4]>(self.channels)?;
        sums.fill([0.0; 4]);
        let body = |tile: Tile, work: Work<T::Wide, N>| self.sum_tile(cpu, tile, centers, work);
        if self.by_line {
            let notes = self.lines.per_line(cpu, inputs, 2 * N, &body)?;
            for sample in notes.chunks(self.channels * 2 * N).take(self.samples) {
                for (sums, line) in sums.iter_mut().zip(sample.chunks_exact(2 * N)) {
                    sums.iter_mut().zip(line).for_each(|(sum, &part)| *sum += part.into());
                }
            }
        } else {
            let totals = self.lines.per_position(cpu, inputs, None, 2 * N, &body)?;
            for (k, totals) in totals.chunks(self.channels * self.area).enumerate() {
                sums.iter_mut().zip(totals.chunks(self.area)).for_each(|(sums, parts)| sums[k] = parts.iter().sum());
            }
        }
        Ok(sums)
    }

    fn sum_tile<T: Real, const N: usize>(&self, cpu: &Cpu, tile: Tile, centers: &[T], work: Work<T, N>) -> Result<()> {
        let Work { inputs, out, mut stats, notes, .. } = work;
        let (x, grad, center) =
            (inputs[0], inputs[N - 1], self.for_tile(tile, centers, out.split_at_mut(tile.slots()).0));
        let mut totals = notes.chunks_mut(notes.len() / (2 * N));
        let [first, second, sum, dot] = stats
            .each_mut()
            .map(|by_line| if self.by_line { &mut **by_line } else { totals.next().unwrap_or_default() });
        if const { N == 1 } {
            sweep_channels!(self, cpu, tile, each(x) channel(center) {
                sum first = x - center;
                sum second = (x - center) * (x - center);
            });
        } else {
            sweep_channels!(self, cpu, tile, each(x, grad) channel(center) {
                sum first = x - center;
                sum second = (x - center) * (x - center);
                sum sum = grad;
                sum dot = grad * (x - center);
            });
        }
        if self.by_line {
            for (line, notes) in notes.chunks_exact_mut(2 * N).take(tile.lines).enumerate() {
                notes.iter_mut().zip(&stats).for_each(|(note, sums)| *note = sums[line]);
            }
        }
        Ok(())
    }
}
