//! Cross entropy and label smoothing.

use opsmith_core::program::{Program, Source};

use crate::{
    driver::{copy::Packed, fuse},
    functors::{Add, Scale},
    norm::lines::{Lines, Work},
    prelude::*,
    softmax::{exponentiate, log_sums, rescale},
};

/// The labels, each of which is a class or `ignore_index`.
fn checked_labels<'a>(cpu: &Cpu, label: AnyView<'a>, classes: usize, ignore_index: i64) -> Result<Packed<'a, i64>> {
    let labels = packed::<i64>(cpu, label)?;
    if let Some(bad) = labels.iter().find(|&&label| label as u64 >= classes as u64 && label != ignore_index) {
        bail!(
            Index,
            "`label` holds {bad}; expected a class from 0 to below {classes}, or `ignore_index` ({ignore_index})"
        );
    }
    Ok(labels)
}

/// `-log_softmax(logits)` at each row's label, or 0 where that is `ignore_index`.
pub fn cross_entropy<T: Float>(
    cpu: &Cpu,
    logits: View<T>,
    label: AnyView,
    ignore_index: i64,
    mut out: Out<T>,
) -> Result<()> {
    let labels = &*checked_labels(cpu, label, around_axis(logits.shape(), 1).1, ignore_index)?;
    if logits.is_empty() {
        out.fill(T::default());
        return Ok(());
    }
    let losses =
        Lines::along(logits.shape(), 1, 4)?.per_line(cpu, [&packed::<T>(cpu, logits)?], 1, &|tile, work| {
            let Work { inputs: [x], stats: [peak, log_sum, ..], notes, .. } = work;
            log_sums(cpu, tile, x, peak, log_sum);
            for (line, &label) in labels[tile.first..][..tile.lines].iter().enumerate() {
                let loss = || peak[line] - x[tile.index(line, label as usize)] + log_sum[line];
                notes[line] = if label == ignore_index { T::Wide::ZERO } else { loss() };
            }
            Ok(())
        })?;
    convert(cpu, &losses[..labels.len()], &mut out);
    Ok(())
}

/// The gradient of [`cross_entropy`]: each row's softmax, less 1 at its label, times the gradient of its loss.
pub fn cross_entropy_grad<T: Float>(
    cpu: &Cpu,
    logits: View<T>,
    label: AnyView,
    out_grad: View<T>,
    ignore_index: i64,
    mut logits_grad: Out<T>,
) -> Result<()> {
    let labels = &*checked_labels(cpu, label, around_axis(logits.shape(), 1).1, ignore_index)?;
    if logits.is_empty() {
        return Ok(());
    }
    let grads = &*packed::<T::Wide>(cpu, out_grad)?;
    Lines::along(logits.shape(), 1, 5)?.map(cpu, [&packed::<T>(cpu, logits)?], &mut logits_grad, &|tile, work| {
        let Work { inputs: [x], out, stats: [peak, sum, ..], .. } = work;
        let (labels, grads) = (&labels[tile.first..][..tile.lines], &grads[tile.first..][..tile.lines]);
        exponentiate(cpu, tile, x, out, peak, sum);
        sum.iter_mut().zip(grads).for_each(|(sum, &grad)| *sum = grad / *sum);
        rescale(cpu, tile, sum, out, &mut None);
        for (line, (&label, &grad)) in labels.iter().zip(grads).enumerate() {
            if label == ignore_index {
                (0..tile.len).for_each(|class| out[tile.index(line, class)] = T::Wide::ZERO);
            } else {
                out[tile.index(line, label as usize)] -= grad;
            }
        }
        Ok(())
    })
}

/// `(1 - epsilon) * label + epsilon * prior_dist`, where the prior is uniform over the last axis by default.
pub fn label_smooth<T: Float>(
    cpu: &Cpu,
    label: View<T>,
    prior_dist: Option<View<T>>,
    epsilon: f64,
    out: Out<T>,
) -> Result<()> {
    let scale = |scale: f64, bias: f64| Scale { scale: T::Wide::of(scale), bias: T::Wide::of(bias) }.lower(cpu);
    let uniform = if prior_dist.is_none() { 1.0 / label.shape().last().copied().unwrap_or(1) as f64 } else { 0.0 };
    let mut program = Program::default();
    let given = program.input(0, T::DTYPE);
    let mut smooth = program.apply(scale(1.0 - epsilon, epsilon * uniform), &[given])?;
    if prior_dist.is_some() {
        let prior = program.input(1, T::DTYPE);
        let share = program.apply(scale(epsilon, 0.0), &[prior])?;
        smooth = program.apply(Functor::<(T::Wide, T::Wide)>::lower(Add, cpu), &[smooth, share])?;
    }
    let sources = [label, prior_dist.unwrap_or(label)].map(|input| Source::View(input.erase()));
    let smooth = program.convert(smooth, T::DTYPE);
    fuse::run(cpu, &program, &sources, &mut [(smooth, out.erase())])
}
