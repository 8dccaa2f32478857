//! `softmax`, `log_softmax` and their gradients, along any axis.

use crate::{
    math::exp_nonpositive_vector as exp,
    norm::{
        lines::{Lines, Work},
        sweep::{Sink, Tile, sweep},
    },
    prelude::*,
};

/// `exp(x) / sum(exp(x))` along `axis`.
pub fn softmax<T: Float>(cpu: &Cpu, x: View<T>, axis: i64, out: Out<T>) -> Result<()> {
    map_lines(cpu, [x], axis, 5, out, |cpu, tile, Work { inputs: [x], out, sink, stats: [peak, sum, ..], .. }| {
        exponentiate(cpu, tile, x, out, peak, sum);
        vectorize!(
            cpu,
            for sum in &mut *sum {
                *sum = T::Wide::ONE / *sum
            }
        );
        rescale(cpu, tile, sum, out, sink);
    })
}

/// `x - log(sum(exp(x)))` along `axis`.
pub fn log_softmax<T: Float>(cpu: &Cpu, x: View<T>, axis: i64, out: Out<T>) -> Result<()> {
    map_lines(cpu, [x], axis, 5, out, log_softmax_tile)
}

/// The gradient of [`softmax`], from its output.
pub fn softmax_grad<T: Float>(cpu: &Cpu, out: View<T>, out_grad: View<T>, axis: i64, x_grad: Out<T>) -> Result<()> {
    map_lines(cpu, [out, out_grad], axis, 3, x_grad, softmax_grad_tile)
}

/// The gradient of [`log_softmax`], from its output.
pub fn log_softmax_grad<T: Float>(cpu: &Cpu, out: View<T>, out_grad: View<T>, axis: i64, x_grad: Out<T>) -> Result<()> {
    map_lines(cpu, [out, out_grad], axis, 5, x_grad, log_softmax_grad_tile)
}

fn map_lines<T: Float, const N: usize>(
    cpu: &Cpu,
    inputs: [View<T>; N],
    axis: i64,
    cost: usize,
    mut out: Out<T>,
    formula: fn(&Cpu, Tile, Work<T::Wide, N>),
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (first, second) = (packed::<T>(cpu, inputs[0])?, inputs.get(1).map(|&x| packed::<T>(cpu, x)).transpose()?);
    let inputs = std::array::from_fn(|i| &**second.as_ref().filter(|_| i == 1).unwrap_or(&first));
    Lines::along(out.shape(), axis, cost)?.map(cpu, inputs, &mut out, &|tile, work| {
        formula(cpu, tile, work);
        Ok(())
    })
}

/// The greatest element of each line. It may miss a NaN, which the sum of exponentials does not.
fn find_peaks<T: Real>(cpu: &Cpu, tile: Tile, x: &[T], peak: &mut [T]) {
    sweep!(cpu, tile, each(x) { max peak = x; });
}

/// Writes `exp(x - peak)`, and each line's `peak` and `sum`.
pub(crate) fn exponentiate<T: Real>(cpu: &Cpu, tile: Tile, x: &[T], out: &mut [T], peak: &mut [T], sum: &mut [T]) {
    find_peaks(cpu, tile, x, peak);
    sweep!(cpu, tile, each(x) line(peak) {
        let power = exp(x - peak);
        write out = power;
        sum sum = power;
    });
}

/// Multiplies each line by its `factor`.
pub(crate) fn rescale<T: Real>(cpu: &Cpu, tile: Tile, factor: &[T], out: &mut [T], sink: &mut Sink<T>) {
    sweep!(cpu, tile, each() line(factor) { write out = out * factor => sink; });
}

/// Finds each line's `peak`, and `log(sum(exp(x - peak)))`. Kept apart, they lose nothing to a large peak.
pub(crate) fn log_sums<T: Real>(cpu: &Cpu, tile: Tile, x: &[T], peak: &mut [T], log_sum: &mut [T]) {
    find_peaks(cpu, tile, x, peak);
    sweep!(cpu, tile, each(x) line(peak) { sum log_sum = exp(x - peak); });
    vectorize!(
        cpu,
        for sum in &mut *log_sum {
            *sum = math::ln(*sum)
        }
    );
}

fn log_softmax_tile<T: Real>(cpu: &Cpu, tile: Tile, work: Work<T, 1>) {
    let Work { inputs: [x], out, sink, stats: [peak, log_sum, ..], .. } = work;
    log_sums(cpu, tile, x, peak, log_sum);
    sweep!(cpu, tile, each(x) line(peak, log_sum) { write out = x - peak - log_sum => sink; });
}

fn softmax_grad_tile<T: Real>(cpu: &Cpu, tile: Tile, work: Work<T, 2>) {
    let Work { inputs: [y, grad], out, sink, stats: [dot, ..], .. } = work;
    sweep!(cpu, tile, each(y, grad) { sum dot = y * grad; });
    sweep!(cpu, tile, each(y, grad) line(dot) { write out = y * (grad - dot) => sink; });
}

fn log_softmax_grad_tile<T: Real>(cpu: &Cpu, tile: Tile, work: Work<T, 2>) {
    let Work { inputs: [y, grad], out, sink, stats: [sum, ..], .. } = work;
    crate::norm::sum_lines(cpu, tile, grad, sum);
    sweep!(cpu, tile, each(y, grad) line(sum) { write out = grad - exp(y) * sum => sink; });
}
