use proptest::{prelude::*, sample::select};

use super::*;
use crate::{
    driver::copy::tests::{context, contexts, seeded},
    interp::tests::{assert_close, dot, output, values},
};

/// `plane` at `point`, by interpolating along its first axis between the samples of the rest.
fn sampled(plane: &[f64], shape: &[usize], point: &[f64], (mode, padding, aligned): (Mode, PaddingMode, bool)) -> f64 {
    let (Some((&extent, inner)), Some((&coordinate, rest))) = (shape.split_first(), point.split_last()) else {
        return plane[0];
    };
    let (last, mut at) = (extent as f64 - 1.0, coordinate);
    while padding == PaddingMode::Reflection && at.abs() > 1.0 {
        at = 2.0 * at.signum() - at;
    }
    at = if aligned { (at + 1.0) / 2.0 * last } else { ((at + 1.0) * extent as f64 - 1.0) / 2.0 };
    at = if padding == PaddingMode::Zeros { at } else { at.clamp(0.0, last) };
    let slice = |i: f64| match (0.0..=last).contains(&i) {
        true => sampled(
            &plane[i as usize * plane.len() / extent..][..plane.len() / extent],
            inner,
            rest,
            (mode, padding, aligned),
        ),
        false => 0.0,
    };
    match mode {
        Mode::Nearest => slice(at.round_ties_even()),
        Mode::Bilinear => slice(at.floor()) * (1.0 - (at - at.floor())) + slice(at.floor() + 1.0) * (at - at.floor()),
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn samples_and_gradients_match_plain_interpolation(
        extents in prop::collection::vec(select(vec![1usize, 2, 7]), 2..4),
        channels in select(vec![1usize, 2, 3, 5, 31]),
        points in select(vec![1usize, 19, 150]),
        mode in select(vec![Mode::Bilinear, Mode::Bilinear, Mode::Nearest]),
        padding in select(vec![PaddingMode::Zeros, PaddingMode::Border, PaddingMode::Reflection]),
        aligned: bool,
        cpu in contexts(),
    ) {
        let (cpu, rank, pixels) = (&context(cpu), extents.len(), extents.iter().product::<usize>());
        let layout = &[points, 1, 1][..rank];
        let (from, to, grid_shape) = ([&[2, channels], &*extents].concat(), [&[2, channels], layout].concat(), [&[2], layout, &[rank]].concat());
        let (x, y) = (values(&from), values(&to));
        // The shift keeps points off the lines where slopes jump.
        let grid: Vec<f64> = values(&grid_shape).iter().map(|value| 2.0 * value + 1e-4).collect();
        let at = |i: usize, point: &[f64]| sampled(&x[i / points * pixels..][..pixels], &extents, point, (mode, padding, aligned));
        let point = |i: usize| (i / (channels * points) * points + i % points) * rank;
        let (x_view, grid_view, y_view) = (View::new(&x, &from)?, View::new(&grid, &grid_shape)?, View::new(&y, &to)?);

        let samples = output(&to, |out| sample(cpu, x_view, grid_view, mode, padding, aligned, out))?;
        assert_close(&samples, &(0..y.len()).map(|i| at(i, &grid[point(i)..][..rank])).collect::<Vec<_>>());
        let back = output(&from, |out| adjoint(cpu, y_view, grid_view, &[0; 3], mode, padding, aligned, out))?;
        assert_close(&[dot(&back, &x)], &[dot(&samples, &y)]);

        let mut expected = vec![0.0; grid.len()];
        for (i, axis) in (0..y.len() * rank).map(|n| (n / rank, n % rank)) {
            let mut moved = grid[point(i)..][..rank].to_vec();
            moved[axis] += 1e-5;
            expected[point(i) + axis] += y[i] * (at(i, &moved) - samples[i]) / 1e-5;
        }
        let slopes = |out: Out<f64>| coordinate_grad(cpu, x_view, grid_view, y_view, &[0; 3], mode, padding, aligned, out);
        assert_close(&output(&grid_shape, slopes)?, &expected);
    }
}

#[test]
fn a_far_point_ignores_the_input_and_a_nan_propagates() -> Result<()> {
    let x = View::new(&[f64::INFINITY, 2.0, 3.0, f64::NAN], &[1, 1, 1, 4])?;
    let grid = View::new(&[f64::MAX, 0.0, f64::NEG_INFINITY, 0.0, 0.1, f64::NAN], &[1, 1, 3, 2])?;
    for mode in [Mode::Bilinear, Mode::Nearest] {
        let found = output(&[1, 1, 1, 3], |out| sample(&Cpu::current(), x, grid, mode, PaddingMode::Zeros, true, out))?;
        assert_close(&found, &[0.0, 0.0, f64::NAN]);
    }
    Ok(())
}
