//! The softmaxes and cross entropy: a reduction for each line's statistics, and a pass that applies them.

use opsmith::ErrorKind;

use super::{prelude::*, reduce::EXPONENTIAL_SUM};
use crate::Check;

fn lines(x: Tensor, axis: i64) -> Result<Reduction> {
    let axis = resolve_axis("axis", axis, x.shape().len())?;
    Ok(Reduction::of(x, |other| other == axis))
}

/// Each line's greatest element, and what `finish` makes of the sum of the exponentials of the differences from it.
fn peaks_and_sums(stream: &'static Stream, x: Tensor, axis: i64, finish: fn(Term) -> Term) -> Result<[View; 2]> {
    // An infinite peak has no difference from itself, so the whole line is NaN.
    stream.statistics(&lines(x, axis)?, EXPONENTIAL_SUM, &|f| [f.load(x), f.float(1.0)], &|[peak, sum]| {
        [peak, peak.is_finite().select(finish(sum), f64::NAN)]
    })
}

pub fn softmax(on: On, x: Tensor, axis: i64, out: Tensor) -> Result<()> {
    let stream = Stream::of(on)?;
    let [peak, inverse] = peaks_and_sums(stream, x, axis, |sum| 1.0 / sum)?;
    stream.map(x.shape(), &|f| f.store(out, (f.load(x) - f.load(&peak)).exp() * f.load(&inverse)))
}

pub fn log_softmax(on: On, x: Tensor, axis: i64, out: Tensor) -> Result<()> {
    let stream = Stream::of(on)?;
    let [peak, log_sum] = peaks_and_sums(stream, x, axis, |sum| sum.log())?;
    stream.map(x.shape(), &|f| f.store(out, f.load(x) - f.load(&peak) - f.load(&log_sum)))
}

pub fn softmax_grad(on: On, out: Tensor, grad: Tensor, axis: i64, x_grad: Tensor) -> Result<()> {
    let (stream, sums) = (Stream::of(on)?, Reducer::sums(DType::Float32));
    let [dot] = stream.statistics(&lines(out, axis)?, sums, &|f| [f.load(out) * f.load(grad)], &|sum| sum)?;
    stream.map(out.shape(), &|f| f.store(x_grad, f.load(out) * (f.load(grad) - f.load(&dot))))
}

pub fn log_softmax_grad(on: On, out: Tensor, grad: Tensor, axis: i64, x_grad: Tensor) -> Result<()> {
    let (stream, sums) = (Stream::of(on)?, Reducer::sums(DType::Float32));
    let [total] = stream.statistics(&lines(grad, axis)?, sums, &|f| [f.load(grad)], &|sum| sum)?;
    stream.map(out.shape(), &|f| f.store(x_grad, f.load(grad) - f.load(out).exp() * f.load(&total)))
}

/// The class of the row along axis 0, and whether it counts.
fn class<'f>(f: &'f Formula, label: Tensor, classes: usize, ignore_index: i64) -> (Term<'f>, Term<'f>) {
    let label = f.read(label, &[At::Axis(0)]).cast(DType::Int64);
    let counts = !label.equals(ignore_index);
    let expected = format!("a class from 0 to below {classes}, or `ignore_index` ({ignore_index})");
    f.require(
        !counts | label.is_within(classes),
        label,
        Check { kind: ErrorKind::Index, op: "cross_entropy", argument: "label", expected },
    );
    (label.cast(DType::Int32), counts)
}

pub fn cross_entropy(on: On, logits: Tensor, label: Tensor, ignore_index: i64, out: Tensor) -> Result<()> {
    let stream = Stream::of(on)?;
    let [peak, log_sum] = peaks_and_sums(stream, logits, 1, |sum| sum.log())?;
    let shape = [out.len(), 1];
    stream.map(&shape, &|f| {
        let (class, counts) = class(f, label, logits.shape()[1], ignore_index);
        let loss = f.load(&peak) - f.read(logits, &f.along(2, 1, class)) + f.load(&log_sum);
        f.store(View::from(out).reshaped(&shape), counts.select(loss, 0));
    })
}

pub fn cross_entropy_grad(
    on: On,
    logits: Tensor,
    label: Tensor,
    grad: Tensor,
    ignore_index: i64,
    out: Tensor,
) -> Result<()> {
    let stream = Stream::of(on)?;
    let [peak, inverse] = peaks_and_sums(stream, logits, 1, |sum| 1.0 / sum)?;
    stream.map(logits.shape(), &|f| {
        let (class, counts) = class(f, label, logits.shape()[1], ignore_index);
        let share = (f.load(logits) - f.load(&peak)).exp() * f.load(&inverse);
        let slope = share - class.equals(f.coordinate(1)).cast(DType::Float32);
        f.store(out, counts.select(slope * f.read(grad, &[At::Axis(0)]), 0));
    })
}
