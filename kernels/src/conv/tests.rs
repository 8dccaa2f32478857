use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::matmul::tests::{Sample, check, check_epilogue};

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
    let kept = ws.weight();
    let (xs, ws, gs, groups) = (xs.view(), ws.view(), gs.view(), groups as i64);
    let as_weight = |cpu: &Cpu, out: AnyOut, then: Option<&Epilogue>| {
        conv2d_then(
            cpu,
            xs.erase(),
            kept.view(),
            Some(bs.view().erase()),
            &strides,
            &paddings,
            &dilations,
            groups,
            out,
            then,
        )
    };
    check::<T>(out, &y, tolerance, |cpu, out| as_weight(cpu, out.erase(), None));
    check_epilogue::<T>(out, 1, as_weight).unwrap();
    let ws = if x[3].is_multiple_of(2) { kept.view().typed().unwrap() } else { ws };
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
fn winograd_tiles_of_dilated_and_larger_filters() {
    let attrs = |paddings, dilations| [[1, 1], paddings, dilations];
    for (x, weight, [paddings, dilations]) in [
        ([1, 48, 31, 35], [47, 48, 3, 3], [[2, 3], [2, 3]]),
        ([3, 48, 15, 24], [48, 24, 3, 3], [[0, 7], [1, 4]]),
        ([2, 32, 15, 18], [32, 32, 5, 5], [[2, 1], [1, 1]]),
        ([1, 32, 24, 27], [48, 32, 5, 5], [[4, 5], [2, 1]]),
    ] {
        let axis = |i: usize| {
            let out = x[2 + i] + 2 * paddings[i] as usize - (weight[2] - 1) * dilations[i] as usize;
            Axis::new(x[2 + i], weight[2], 1, dilations[i] as usize, paddings[i] as isize, out)
        };
        let (groups, window) = (x[1] / weight[1], Window { rows: axis(0), cols: axis(1) });
        let layer = Layer { batch: x[0], groups, inputs: weight[1], outputs: weight[0] / groups, window };
        assert!(winograd::suits(&layer, false), "{layer:?}");
        matches_a_plain_loop::<f32>(x, weight, attrs(paddings, dilations), None, 4e-4);
    }
    matches_a_plain_loop::<f64>([2, 32, 15, 18], [32, 32, 5, 5], attrs([2, 1], [1, 1]), Some(f64::NAN), 1e-11);
}

#[test]
fn filters_of_several_pieces_and_images_of_several_blocks() {
    let attrs = [[2, 2], [1, 1], [1, 1]];
    matches_a_plain_loop::<f32>([3, 70, 9, 8], [70, 70, 3, 3], attrs, None, 2e-4);
    matches_a_plain_loop::<f64>([5, 8, 36, 33], [18, 4, 3, 3], attrs, None, 1e-12);
    matches_a_plain_loop::<bf16>([3, 242, 6, 8], [34, 121, 3, 3], attrs, Some(f64::INFINITY), 8e-3);
}

#[test]
fn half_types_in_pairs_and_pointwise() {
    let plain = [[1, 1], [0, 0], [1, 1]];
    matches_a_plain_loop::<bf16>([2, 3, 21, 20], [9, 3, 7, 7], [[2, 2], [3, 3], [1, 1]], Some(f64::NAN), 8e-3);
    matches_a_plain_loop::<bf16>([2, 34, 12, 13], [14, 17, 1, 1], plain, None, 8e-3);
    matches_a_plain_loop::<bf16>([2, 33, 3, 4], [20, 33, 1, 1], plain, None, 8e-3);
    matches_a_plain_loop::<f16>([2, 9, 12, 12], [7, 9, 1, 1], plain, None, 2e-3);
}

#[test]
fn depthwise_on_small_and_flat_images() {
    matches_a_plain_loop::<f32>([3, 37, 7, 7], [37, 1, 3, 3], [[1, 1], [1, 1], [1, 1]], Some(f64::NAN), 1e-5);
    matches_a_plain_loop::<f64>([2, 9, 15, 14], [9, 1, 5, 3], [[2, 2], [2, 0], [1, 2]], None, 1e-12);
    matches_a_plain_loop::<f16>([2, 20, 1, 300], [20, 1, 1, 9], [[1, 1], [0, 11], [1, 1]], None, 2e-3);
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
