//! Layer, RMS and batch normalisation, and the driver for lines along an axis that softmax and the losses share.

mod batch;
pub(crate) mod lines;
pub(crate) mod sweep;
mod transfer;

pub use self::batch::{batch_norm, batch_norm_grad, batch_norm_shape};
use self::{
    lines::{Lines, Work},
    sweep::{Tile, sweep},
};
use crate::{driver::copy::Packed, prelude::*, simd::SimdFloat};

/// Gives each line of the last axis a mean of 0 and a variance of 1, then scales and shifts it.
pub fn layer_norm<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    scale: Option<View<T>>,
    bias: Option<View<T>>,
    epsilon: f64,
    out: Out<T>,
) -> Result<()> {
    normalize(cpu, x, scale, bias, Norm { centers: true, epsilon }, out)
}

/// Gives each line of the last axis a mean square of 1, then scales it.
pub fn rms_norm<T: Float>(cpu: &Cpu, x: View<T>, scale: Option<View<T>>, epsilon: f64, out: Out<T>) -> Result<()> {
    normalize(cpu, x, scale, None, Norm { centers: false, epsilon }, out)
}

/// The gradients of [`layer_norm`]. It finds the statistics again, while each line is in cache.
pub fn layer_norm_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    scale: Option<View<T>>,
    out_grad: View<T>,
    epsilon: f64,
    x_grad: Option<Out<T>>,
    scale_grad: Option<Out<T>>,
    bias_grad: Option<Out<T>>,
) -> Result<()> {
    normalize_grad(cpu, x, scale, out_grad, Norm { centers: true, epsilon }, x_grad, [scale_grad, bias_grad])
}

/// The gradients of [`rms_norm`].
pub fn rms_norm_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    scale: Option<View<T>>,
    out_grad: View<T>,
    epsilon: f64,
    x_grad: Option<Out<T>>,
    scale_grad: Option<Out<T>>,
) -> Result<()> {
    normalize_grad(cpu, x, scale, out_grad, Norm { centers: false, epsilon }, x_grad, [scale_grad, None])
}

/// The elements of an optional parameter, or `len` copies of `default`.
fn or_filled<'a, T: Real>(cpu: &Cpu, given: Option<AnyView<'a>>, len: usize, default: T) -> Result<Packed<'a, T>> {
    let Some(given) = given else {
        let mut filled = cpu.scratch(len)?;
        filled.fill(default);
        return Ok(Packed::Copied(filled));
    };
    ensure!(given.len() == len, Shape, "a parameter has {} elements; expected {len}", given.len());
    packed(cpu, given)
}

fn normalize<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    scale: Option<View<T>>,
    bias: Option<View<T>>,
    norm: Norm,
    mut out: Out<T>,
) -> Result<()> {
    if x.is_empty() {
        return Ok(());
    }
    let len = x.shape().last().copied().unwrap_or(1);
    let scale = or_filled(cpu, scale.map(View::erase), len, T::Wide::ONE)?;
    let bias = or_filled(cpu, bias.map(View::erase), len, -T::Wide::ZERO)?;
    let (scale, bias) = (&*scale, &*bias);
    Lines::along(x.shape(), -1, 3)?.map(cpu, [&packed::<T>(cpu, x)?], &mut out, &|tile, work| {
        norm.forward(cpu, tile, scale, bias, work);
        Ok(())
    })
}

fn normalize_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    scale: Option<View<T>>,
    out_grad: View<T>,
    norm: Norm,
    x_grad: Option<Out<T>>,
    parameter_grads: [Option<Out<T>>; 2],
) -> Result<()> {
    if x.is_empty() {
        parameter_grads.into_iter().flatten().for_each(|mut grad| grad.fill(T::default()));
        return Ok(());
    }
    let len = x.shape().last().copied().unwrap_or(1);
    let scale = &*or_filled(cpu, scale.map(View::erase), len, T::Wide::ONE)?;
    let inputs = [&*packed::<T>(cpu, x)?, &*packed::<T>(cpu, out_grad)?];
    let sums =
        Lines::along(x.shape(), -1, 6)?.per_position(cpu, inputs, x_grad.map(Out::into_slice), 2, &|tile, work| {
            norm.backward(cpu, tile, scale, work);
            Ok(())
        })?;
    for (grad, sums) in parameter_grads.into_iter().zip(sums.chunks(len)) {
        grad.into_iter().for_each(|mut grad| convert(cpu, sums, &mut grad));
    }
    Ok(())
}

/// The sum of each line.
pub(crate) fn sum_lines<T: Real>(cpu: &Cpu, tile: Tile, x: &[T], sum: &mut [T]) {
    sweep!(cpu, tile, each(x) { sum sum = x; });
}

/// RMS normalisation is layer normalisation with the mean taken to be 0.
#[derive(Clone, Copy)]
struct Norm {
    centers: bool,
    epsilon: f64,
}

impl Norm {
    fn find_means<T: Real>(self, cpu: &Cpu, tile: Tile, x: &[T], mean: &mut [T]) {
        if !self.centers {
            return mean.fill(T::ZERO);
        }
        sum_lines(cpu, tile, x, mean);
        let len = T::of(tile.len as f64);
        mean.iter_mut().for_each(|sum| *sum /= len);
    }

    /// Turns each line's sum of squares into one over its deviation.
    fn invert_deviations<T: Real>(self, tile: Tile, squares: &mut [T]) {
        let (share, epsilon) = (T::of(1.0 / tile.len as f64), T::of(self.epsilon));
        squares.iter_mut().for_each(|squares| *squares = T::ONE / (*squares * share + epsilon).sqrt());
    }

    fn forward<T: Real>(self, cpu: &Cpu, tile: Tile, scale: &[T], bias: &[T], work: Work<T, 1>) {
        let Work { inputs: [x], out, sink, stats: [mean, factor, ..], .. } = work;
        self.find_means(cpu, tile, x, mean);
        sweep!(cpu, tile, each(x) line(mean) { sum factor = (x - mean) * (x - mean); });
        self.invert_deviations(tile, factor);
        sweep!(cpu, tile, each(x) line(mean, factor) position(scale, bias) {
            write out = ((x - mean) * factor).mul_add(scale, bias) => sink;
        });
    }

    fn backward<T: Real>(self, cpu: &Cpu, tile: Tile, scale: &[T], work: Work<T, 2>) {
        let Work { inputs: [x, grad], out, sink, stats: [mean, factor, drift, stretch], notes } = work;
        self.find_means(cpu, tile, x, mean);
        sweep!(cpu, tile, each(x, grad) line(mean) position(scale) {
            sum factor = (x - mean) * (x - mean);
            sum drift = grad * scale;
            sum stretch = grad * scale * (x - mean);
        });
        self.invert_deviations(tile, factor);
        let share = T::of(-1.0 / tile.len as f64);
        for ((drift, stretch), &factor) in drift.iter_mut().zip(&mut *stretch).zip(&*factor) {
            (*drift, *stretch) = (if self.centers { *drift * share } else { T::ZERO }, *stretch * factor * share);
        }
        let (scale_grad, bias_grad) = notes.split_at_mut(notes.len() / 2);
        sweep!(cpu, tile, each(x, grad) line(mean, factor, drift, stretch) position(scale) {
            let normal = (x - mean) * factor;
            write out = normal.mul_add(stretch, grad.mul_add(scale, drift)) * factor => sink;
            total scale_grad = grad * normal;
            total bias_grad = grad;
        });
    }
}

#[cfg(test)]
mod tests;
