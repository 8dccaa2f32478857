use proptest::{prelude::*, sample::select};

use super::*;
use crate::driver::copy::tests::{context, contexts, noise, seeded};

/// Values from -1 to 1 for a tensor of `shape`.
pub(crate) fn values(shape: &[usize]) -> Vec<f64> {
    noise(shape.iter().product(), 2001).map(|value| value as f64 / 1000.0 - 1.0).collect()
}

/// What `kernel` writes to an output of `shape`.
pub(crate) fn output<T: Element>(shape: &[usize], kernel: impl FnOnce(Out<T>) -> Result<()>) -> Result<Vec<T>> {
    let mut out = vec![f64::NAN.cast(); shape.iter().product()];
    kernel(Out::new(&mut out, shape)?)?;
    Ok(out)
}

pub(crate) fn assert_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (i, (a, b)) in found.iter().zip(expected).enumerate() {
        assert!(
            a == b || (a - b).abs() < 1e-8 * (1.0 + b.abs()) || (a.is_nan() && b.is_nan()),
            "{a} is not {b} at {i}"
        );
    }
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// One output of a line, straight from the definition of the filter.
fn interpolate(
    filter: Filter,
    align_corners: bool,
    line: &dyn Fn(usize) -> f64,
    from: usize,
    to: usize,
    i: usize,
) -> f64 {
    let position = match align_corners {
        true => (i * (from - 1)) as f64 / (to - 1).max(1) as f64,
        false => (i as f64 + 0.5) * from as f64 / to as f64 - 0.5,
    };
    let weight = |d: f64| match filter {
        Filter::Cubic if d <= 1.0 => 1.25 * d.powi(3) - 2.25 * d * d + 1.0,
        Filter::Cubic if d < 2.0 => -0.75 * (d.powi(3) - 5.0 * d * d + 8.0 * d - 4.0),
        _ => (1.0 - d).max(0.0),
    };
    let around = (-1..3).map(|step| position.floor() + f64::from(step));
    match filter {
        Filter::Nearest => line(i * from / to),
        _ => around.map(|at| weight((at - position).abs()) * line((at as usize).min(from - 1))).sum(),
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn each_filter_matches_its_definition_and_its_adjoint(
        axes in prop::collection::vec(prop::array::uniform2(select(vec![1usize, 2, 5, 19, 70, 230, 3300])), 1..4)
            .prop_filter("small", |axes| axes.iter().map(|[a, b]| a.max(b)).product::<usize>() < 20_000),
        filter in select(vec![Filter::Nearest, Filter::Linear, Filter::Cubic]),
        align_corners: bool,
        cpu in contexts(),
    ) {
        let [from, to] = [0, 1].map(|side| [1, 3].into_iter().chain(axes.iter().map(|pair| pair[side])).collect::<Vec<_>>());
        let (cpu, x, y) = (&context(cpu), values(&from), values(&to));
        let (mut expected, mut shape) = (x.clone(), from.clone());
        for axis in 2..from.len() {
            let (outer, extent, inner) = around_axis(&shape, axis);
            shape[axis] = to[axis];
            let element = |at: usize| {
                let line = |i: usize| expected[(at / (to[axis] * inner) * extent + i) * inner + at % inner];
                interpolate(filter, align_corners, &line, extent, to[axis], at / inner % to[axis])
            };
            expected = (0..outer * to[axis] * inner).map(element).collect();
        }
        let resized = output(&to, |out| interp_like(cpu, View::new(&x, &from)?, filter, align_corners, false, out))?;
        let back = output(&from, |out| interp_like(cpu, View::new(&y, &to)?, filter, align_corners, true, out))?;
        assert_close(&resized, &expected);
        assert_close(&[dot(&back, &x)], &[dot(&resized, &y)]);
    }
}
