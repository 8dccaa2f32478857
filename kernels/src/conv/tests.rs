use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::matmul::tests::{Sample, check};

/// Checks the three kernels against one loop over every product of an input and a weight.
fn matches_a_plain_loop<T: Float>(
    x: [usize; 4],
    weight: [usize; 4],
    attrs: [[i64; 2]; 3],
    special: Option<f64>,
    tolerance: f64,
) {
    let ([strides, paddings, dilations], groups) = (attrs, x[1] / weight[1]);
    let meta = |shape: [usize; 4]| Meta::new(T::DTYPE, shape);
    let Ok(out) = shape(&meta(x), &meta(weight), None, &strides, &paddings, &dilations, groups as i64) else { return };
    let out = out.known().unwrap();
    let sample = |shape: &[usize], seed| Sample::<T>::new(shape, x[2] % 3, seed, Element::cast);
    let (mut xs, ws, bs, gs) = (sample(&x, 1), sample(&weight, 2), sample(&weight[..1], 3), sample(out, 4));
    special.inspect(|special| xs.plant(special.cast()));
    let (xv, wv, bv, gv) = (xs.values::<f64>(), ws.values::<f64>(), bs.values::<f64>(), gs.values::<f64>());
    let (mut y, mut dx, mut dw) = (vec![0.0; gv.len()], vec![0.0; xv.len()], vec![0.0; wv.len()]);
    for (o, y) in y.iter_mut().enumerate() {
        let (image, filter) = (o / (out[1] * out[2] * out[3]), o / (out[2] * out[3]) % out[1]);
        *y = bv[filter];
        for (down, across) in (0..weight[2]).flat_map(|down| (0..weight[3]).map(move |across| (down, across))) {
            let at = |axis: usize, out: usize, tap: usize| {
                (out as i64 * strides[axis] + tap as i64 * dilations[axis] - paddings[axis]) as usize
            };
            let (row, col) = (at(0, o / out[3] % out[2], down), at(1, o % out[3], across));
            for input in (0..weight[1]).filter(|_| row < x[2] && col < x[3]) {
                let channel = filter / (weight[0] / groups) * weight[1] + input;
                let i = ((image * x[1] + channel) * x[2] + row) * x[3] + col;
                let w = ((filter * weight[1] + input) * weight[2] + down) * weight[3] + across;
                *y += xv[i] * wv[w];
                dx[i] += gv[o] * wv[w];
                dw[w] += gv[o] * xv[i];
            }
        }
    }
    let [y, dx, dw] = [y, dx, dw].map(|values| values.into_iter().map(C128::from).collect::<Vec<_>>());
    let (xs, ws, gs, groups) = (xs.view(), ws.view(), gs.view(), groups as i64);
    check(out, &y, tolerance, |cpu, out| {
        conv2d(cpu, xs, ws, Some(bs.view()), &strides, &paddings, &dilations, groups, out)
    });
    check(&x, &dx, tolerance, |cpu, out| conv2d_input_grad(cpu, gs, ws, &strides, &paddings, &dilations, groups, out));
    check(&weight, &dw, tolerance, |cpu, out| {
        conv2d_weight_grad(cpu, xs, gs, &strides, &paddings, &dilations, groups, out)
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn any_window_matches_a_plain_loop(
        counts in [1usize..4, 1usize..4],
        channels in select(vec![[1usize, 1], [1, 1], [1, 3], [2, 2], [3, 7], [5, 1], [17, 9]]),
        size in [0usize..14, 1usize..40],
        taps in select(vec![[1usize, 1], [3, 3], [3, 3], [2, 5], [4, 1], [5, 2], [7, 7]]),
        strides in select(vec![[1i64, 1], [1, 1], [2, 2], [2, 2], [1, 3], [3, 2], [2, 4]]),
        paddings in select(vec![[0i64, 0], [1, 1], [0, 3], [4, 0]]),
        dilations in select(vec![[1i64, 1], [1, 1], [2, 2], [3, 1], [1, 6]]),
        special in select(vec![None, Some(f64::NAN), Some(f64::INFINITY)]),
    ) {
        let ([batch, groups], [inputs, outputs]): ([usize; 2], [usize; 2]) = (counts, channels);
        let (x, weight) = ([batch, groups * inputs, size[0], size[1]], [groups * outputs, inputs, taps[0], taps[1]]);
        matches_a_plain_loop::<f32>(x, weight, [strides, paddings, dilations], special, 1e-4);
    }
}

#[test]
fn winograd_tiles_with_ragged_edges_and_channels() {
    let attrs = |paddings| [[1, 1], paddings, [1, 1]];
    matches_a_plain_loop::<f32>([2, 35, 29, 31], [19, 35, 3, 3], attrs([1, 1]), None, 3e-4);
    matches_a_plain_loop::<f32>([1, 140, 9, 10], [134, 70, 3, 3], attrs([0, 4]), None, 4e-4);
    matches_a_plain_loop::<f64>([3, 33, 7, 8], [40, 33, 3, 3], attrs([3, 0]), None, 1e-11);
    matches_a_plain_loop::<f16>([1, 32, 12, 12], [32, 32, 3, 3], attrs([1, 1]), Some(f64::INFINITY), 2e-3);
}

#[test]
fn tall_planes_and_huge_attributes() {
    matches_a_plain_loop::<f32>([1, 2, 93, 101], [2, 1, 3, 3], [[1, 1], [1, 1], [1, 1]], None, 5e-4);
    matches_a_plain_loop::<f32>([1, 16, 33, 35], [5, 16, 2, 2], [[1, 1], [1, 1], [1, 1]], None, 2e-4);
    for weight in [[1, 1, 3, 3], [6, 1, 3, 3]] {
        matches_a_plain_loop::<f32>([1, 1, 4, 4], weight, [[1, i64::MAX], [1 << 60, 0], [1 << 60, 1]], None, 1e-5);
        matches_a_plain_loop::<f32>([1, 1, 4, 4], weight, [[1 << 60, 1], [1 << 60, 1], [1, 1]], None, 1e-5);
        matches_a_plain_loop::<f32>([1, 1, 4, 4], weight, [[1, 1], [i64::MAX; 2], [i64::MAX; 2]], None, 1e-5);
    }
}
