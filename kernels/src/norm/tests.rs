//! Each kernel on lines is compared with a plain loop in `f64`, and each gradient with a difference of that loop.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::{
    loss::{cross_entropy, cross_entropy_grad, label_smooth},
    simd::available_isas,
    softmax::{log_softmax, log_softmax_grad, softmax, softmax_grad},
};

/// Numbers from -2 to 2 that every float type holds exactly.
fn values(len: usize, seed: u64) -> Vec<f64> {
    let hash = |i: u64| (i + (seed << 20)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..len as u64).map(|i| (hash(hash(i) >> 23) >> 56) as f64 / 64.0 - 2.0).collect()
}

fn cast<A: Element, B: Element>(values: &[A]) -> Vec<B> {
    values.iter().map(|value| value.cast()).collect()
}

/// Runs a kernel on tensors of these shapes, on each instruction set, and checks that threads change nothing.
fn run<T: Float, const N: usize, const M: usize>(
    inputs: [(&[f64], &[usize]); N],
    outputs: [&[usize]; M],
    kernel: impl Fn(&Cpu, [View<T>; N], [Out<T>; M]) -> Result<()>,
) -> Vec<[Vec<f64>; M]> {
    let data = inputs.map(|(values, shape)| (cast::<_, T>(values), shape));
    let on = |cpu: Cpu| {
        let mut results = outputs.map(|shape| (vec![T::HIGHEST; shape.iter().product()], shape));
        let inputs = data.each_ref().map(|(values, shape)| View::new(values, shape).unwrap());
        kernel(&cpu, inputs, results.each_mut().map(|(values, shape)| Out::new(values, shape).unwrap())).unwrap();
        results.map(|(values, _)| cast::<T, f64>(&values))
    };
    let checked = |isa| {
        let [one, three] = [1, 3].map(|threads| on(Cpu::current().with_isa(isa).with_threads(threads)));
        assert!(one.iter().flatten().zip(three.iter().flatten()).all(|(a, b)| a.to_bits() == b.to_bits()));
        one
    };
    available_isas().map(checked).collect()
}

fn tolerance<T: Float>() -> f64 {
    if T::DTYPE.is_half() { 2e-2 } else { 2e-5 }
}

#[track_caller]
fn assert_near<T: Float>(got: &[f64], exact: &[f64]) {
    assert_eq!(got.len(), exact.len());
    for (i, (&got, &exact)) in got.iter().zip(exact).enumerate() {
        let is_near = (got - exact).abs() <= tolerance::<T>() * (1.0 + exact.abs());
        assert!(is_near || got == exact || got.is_nan() && exact.is_nan(), "element {i} is {got}; expected {exact}");
    }
}

/// Checks `grad` in one direction against a difference of `dot(seed, f(x))`.
#[track_caller]
fn assert_gradient<T: Float>(grad: &[f64], x: &[f64], seed: &[f64], f: impl Fn(&[f64]) -> Vec<f64>) {
    let direction = values(x.len(), 99);
    let at = |step: f64| f(&x.iter().zip(&direction).map(|(x, d)| x + step * d).collect::<Vec<_>>());
    let exact: f64 = at(1e-6).iter().zip(at(-1e-6)).zip(seed).map(|((a, b), seed)| (a - b) / 2e-6 * seed).sum();
    let terms = grad.iter().zip(&direction).map(|(grad, d)| grad * d);
    let (got, size) = (terms.clone().sum::<f64>(), terms.map(|term| term * term).sum::<f64>().sqrt());
    assert!((got - exact).abs() <= 5.0 * tolerance::<T>() * (1.0 + size), "the slope is {got}; expected {exact}");
}

/// Replaces each line along the middle axis with `f` of it.
fn map_lines(x: &[f64], [outer, len, inner]: [usize; 3], f: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let mut out = x.to_vec();
    for line in 0..outer * inner {
        let places = (0..len).map(|position| (line / inner * len + position) * inner + line % inner);
        let result = f(&places.clone().map(|at| x[at]).collect::<Vec<_>>());
        places.zip(result).for_each(|(at, value)| out[at] = value);
    }
    out
}

fn plain_log_softmax(line: &[f64]) -> Vec<f64> {
    let log_sum = line.iter().map(|x| x.exp()).sum::<f64>().ln();
    line.iter().map(|x| x - log_sum).collect()
}

fn check_softmax<T: Float>(shape: [usize; 3]) {
    let (mut x, seed) = (values(shape.iter().product(), 1), values(shape.iter().product(), 2));
    let log = |x: &[f64]| map_lines(x, shape, plain_log_softmax);
    let plain = |x: &[f64]| log(x).into_iter().map(f64::exp).collect::<Vec<_>>();
    let backward = |cpu: &Cpu, [y, log_y, seed]: [View<T>; 3], [grad, log_grad]: [Out<T>; 2]| {
        softmax_grad(cpu, y, seed, 1, grad).and(log_softmax_grad(cpu, log_y, seed, 1, log_grad))
    };
    for [grad, log_grad] in run([(&plain(&x), &shape), (&log(&x), &shape), (&seed, &shape)], [&shape; 2], backward) {
        assert_gradient::<T>(&grad, &x, &seed, plain);
        assert_gradient::<T>(&log_grad, &x, &seed, log);
    }
    x.iter_mut().skip(3).step_by(101).zip([f64::NEG_INFINITY, f64::NAN]).for_each(|(x, special)| *x = special);
    let forward = |cpu: &Cpu, [x]: [View<T>; 1], [y, log_y]: [Out<T>; 2]| {
        softmax(cpu, x, 1, y).and(log_softmax(cpu, x, -2, log_y))
    };
    for [y, log_y] in run([(&x, &shape)], [&shape; 2], forward) {
        assert_near::<T>(&y, &plain(&x));
        assert_near::<T>(&log_y, &log(&x));
    }
}

fn moments(values: &[f64], centers: bool) -> (f64, f64) {
    let mean = if centers { values.iter().sum::<f64>() / values.len() as f64 } else { 0.0 };
    (mean, values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

fn check_layer_norm<T: Float>(rows: usize, len: usize, centers: bool) {
    let (x, seed, scale, bias) = (values(rows * len, 1), values(rows * len, 2), values(len, 3), values(len, 4));
    let plain = |x: &[f64], scale: &[f64], bias: &[f64]| {
        map_lines(x, [rows, len, 1], |line| {
            let (mean, variance) = moments(line, centers);
            (0..len).map(|i| (line[i] - mean) / (variance + 0.1).sqrt() * scale[i] + bias[i]).collect()
        })
    };
    let (whole, row, norm): (&[usize], &[usize], _) = (&[rows, len], &[len], Norm { centers, epsilon: 0.1 });
    let inputs = [(&x[..], whole), (&seed, whole), (&scale, row), (&bias, row)];
    let results =
        run::<T, _, _>(inputs, [whole, whole, row, row], |cpu, [x, seed, scale, bias], [y, dx, dscale, dbias]| {
            normalize(cpu, x, Some(scale), Some(bias), norm, y)?;
            normalize_grad(cpu, x, Some(scale), seed, norm, Some(dx), [Some(dscale), Some(dbias)])
        });
    for [y, dx, dscale, dbias] in results {
        assert_near::<T>(&y, &plain(&x, &scale, &bias));
        assert_gradient::<T>(&dx, &x, &seed, |x| plain(x, &scale, &bias));
        assert_gradient::<T>(&dscale, &scale, &seed, |scale| plain(&x, scale, &bias));
        assert_gradient::<T>(&dbias, &bias, &seed, |bias| plain(&x, &scale, bias));
    }
}

/// The three outputs, joined, from `x`, the mean, the variance, the scale and the bias.
fn plain_batch_norm([x, old_mean, old_variance, scale, bias]: [&[f64]; 5], area: usize, training: bool) -> Vec<f64> {
    let (mut out, mut means, mut variances) = (x.to_vec(), old_mean.to_vec(), old_variance.to_vec());
    for c in 0..scale.len() {
        let starts = (c * area..x.len()).step_by(area * scale.len());
        let places: Vec<usize> = starts.flat_map(|start| start..start + area).collect();
        let (mut mean, mut variance, n) = (old_mean[c], old_variance[c], places.len() as f64);
        if training {
            (mean, variance) = moments(&places.iter().map(|&at| x[at]).collect::<Vec<_>>(), true);
            (means[c], variances[c]) =
                (0.75 * means[c] + 0.25 * mean, 0.75 * variances[c] + 0.25 * variance * n / (n - 1.0));
        }
        places.into_iter().for_each(|at| out[at] = (x[at] - mean) / (variance + 0.1).sqrt() * scale[c] + bias[c]);
    }
    [out, means, variances].concat()
}

fn check_batch_norm<T: Float>(shape: [usize; 3], training: bool) {
    let (whole, row, len, channels): (&[usize], &[usize], _, _) =
        (&shape, &shape[1..2], shape.iter().product(), shape[1]);
    let variance: Vec<f64> = values(channels, 3).into_iter().map(f64::abs).collect();
    let given = [&values(len, 1)[..], &values(channels, 2), &variance, &values(channels, 4), &values(channels, 5)];
    let seed = values(len + 2 * channels, 6);
    let inputs = std::array::from_fn(|i| match i {
        0..5 => (given[i], if i == 0 { whole } else { row }),
        5 => (&seed[..len], whole),
        _ => (&seed[len + (i - 6) * channels..][..channels], row),
    });
    let outputs = [whole, row, row, whole, row, row, row, row];
    let results =
        run::<T, _, _>(inputs, outputs, |cpu, [x, m, v, scale, bias, gy, gm, gv], [y, ym, yv, grads @ ..]| {
            let [dx, dm, dv, dscale, dbias] = grads.map(Some);
            batch_norm(cpu, x, m, v, Some(scale), Some(bias), training, 0.75, 0.1, y, ym, yv)?;
            batch_norm_grad(cpu, x, m, v, Some(scale), gy, gm, gv, training, 0.75, 0.1, dx, dm, dv, dscale, dbias)
        });
    for result in results {
        assert_near::<T>(&result[..3].concat(), &plain_batch_norm(given, shape[2], training));
        for (number, grad) in result[3..].iter().enumerate() {
            assert_gradient::<T>(grad, given[number], &seed, |moved| {
                plain_batch_norm(
                    std::array::from_fn(|i| if i == number { moved } else { given[i] }),
                    shape[2],
                    training,
                )
            });
        }
    }
}

fn check_cross_entropy<T: Float>(rows: usize, classes: usize) {
    let (x, seed) = (values(rows * classes, 1), values(rows, 2));
    let labels: Vec<i32> = (0..rows).map(|row| (row * 7 % (classes + 1)) as i32 - 1).collect();
    let plain = |x: &[f64]| -> Vec<f64> {
        let loss = |(row, &label): (&[f64], &i32)| usize::try_from(label).map_or(0.0, |at| -plain_log_softmax(row)[at]);
        x.chunks(classes).zip(&labels).map(loss).collect()
    };
    let (whole, column): (&[usize], &[usize]) = (&[rows, classes], &[rows]);
    let label = View::new(&labels, column).unwrap().erase();
    let results =
        run::<T, _, _>([(&x, whole), (&seed, column)], [column, whole], |cpu, [x, seed], [mut loss, grad]| {
            assert!(cross_entropy(cpu, x, label, -100, loss.reborrow()).is_err());
            cross_entropy(cpu, x, label, -1, loss).and(cross_entropy_grad(cpu, x, label, seed, -1, grad))
        });
    for [loss, grad] in results {
        assert_near::<T>(&loss, &plain(&x));
        assert_gradient::<T>(&grad, &x, &seed, plain);
    }
}

fn check_all<T: Float>(shape @ [outer, len, inner]: [usize; 3], flag: bool) {
    check_softmax::<T>(shape);
    check_layer_norm::<T>(outer * inner, len, flag);
    check_batch_norm::<T>(shape, flag && outer * inner > 1);
    check_cross_entropy::<T>(outer * inner, len);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..Default::default() })]

    #[test]
    fn every_layout_matches_a_plain_loop(
        shape in prop::array::uniform3(select(vec![1usize, 1, 2, 5, 16, 17, 47, 64, 300, 2100]))
            .prop_filter("small", |shape| shape.iter().product::<usize>() < 30_000),
        flag: bool,
        dtype in select(vec![DType::BFloat16, DType::Float32, DType::Float32, DType::Float64]),
    ) {
        opsmith_core::match_dtype!(dtype, [BFloat16, Float32, Float64], T => check_all::<T>(shape, flag), else ());
    }
}

#[test]
fn batch_statistics_survive_a_large_mean_and_an_outlier() {
    let mut x: Vec<f64> = values(20_000, 1).into_iter().map(|x| x + 65536.0).collect();
    x[0] = 0.0;
    let (whole, one): (&[usize], &[usize]) = (&[2, 1, 10_000], &[1]);
    let results =
        run::<f32, _, _>([(&x, whole), (&[1.0], one)], [whole, one, one], |cpu, [x, old], [y, mean, variance]| {
            batch_norm(cpu, x, old, old, None, None, true, 0.75, 0.1, y, mean, variance)
        });
    for result in results {
        assert_near::<f32>(&result.concat(), &plain_batch_norm([&x, &[1.0], &[1.0], &[1.0], &[0.0]], 10_000, true));
    }
}

#[test]
fn a_streamed_output_and_a_wide_tile_are_whole() -> Result<()> {
    let (x, mut out) = (vec![3f32; 3203 * 1008], Cpu::current().scratch::<f32>(3203 * 1008)?);
    for (isa, (width, axis)) in
        available_isas().flat_map(|isa| [(1008, 1), (1001, 1), (1001, 0)].map(|case| (isa, case)))
    {
        let (shape, out) = ([3203, width], &mut out[..3203 * width]);
        softmax(&Cpu::current().with_isa(isa), View::new(&x[..out.len()], &shape)?, axis, Out::new(out, &shape)?)?;
        assert!(out.iter().all(|&y| y == 1.0 / shape[axis as usize] as f32));
    }
    Ok(())
}

#[test]
fn empty_tensors_with_huge_extents_cost_nothing() {
    for shape in [[0, 1 << 50], [1 << 50, 0]] {
        run::<f32, _, _>([(&[], &shape)], [&shape; 4], |cpu, [x], [a, b, c, d]| {
            softmax(cpu, x, 0, a)?;
            layer_norm(cpu, x, None, None, 1e-5, b)?;
            rms_norm_grad(cpu, x, None, x, 1e-5, Some(c), None)?;
            label_smooth(cpu, x, None, 0.1, d)
        });
    }
}

#[test]
fn labels_are_smoothed_toward_the_prior() {
    let inputs = [(&[0.0, 1.0, 1.0, 0.0][..], &[2, 2][..]), (&[0.25, 0.75], &[2])];
    let results = run::<f32, _, _>(inputs, [&[2, 2]; 2], |cpu, [label, prior], [uniform, given]| {
        label_smooth(cpu, label, None, 0.5, uniform).and(label_smooth(cpu, label, Some(prior), 0.5, given))
    });
    assert_eq!(results[0].concat(), [0.25, 0.75, 0.75, 0.25, 0.125, 0.875, 0.625, 0.375]);
}
