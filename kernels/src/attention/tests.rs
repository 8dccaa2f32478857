use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::matmul::tests::{Sample, check};

/// Checks both kernels against whole rows of scores. `masked` has a bit for each axis that the mask does not broadcast.
fn matches_whole_rows<T: Float>(
    [b, h, l, s, d, w]: [usize; 6],
    masked: Option<usize>,
    causal: bool,
    layout: usize,
    tolerance: f64,
) {
    let sample = |rows, cols, seed| Sample::<T>::new(&[b, h, rows, cols], layout, seed, Element::cast);
    let (query, key, value, grad) = (sample(l, d, 1), sample(s, d, 2), sample(s, w, 3), sample(l, w, 4));
    let extent = |axis: usize| if masked.unwrap_or(0) >> axis & 1 == 1 { [b, h, l, s][axis] } else { 1 };
    let hide = |v: f64| if v < -0.5 { T::LOWEST } else { v.cast() };
    let mask = masked.map(|_| Sample::new(&[0, 1, 2, 3].map(extent), layout % 3, 5, hide));
    let [q, k, v, g] = [&query, &key, &value, &grad].map(Sample::values::<f64>);
    let m = mask.as_ref().map_or(vec![0.0], Sample::values::<f64>);
    let [mut out, mut dq, mut dk, mut dv, mut dm] = [&g, &q, &k, &v, &m].map(|like| vec![0.0; like.len()]);
    let scale = (d as f64).sqrt().recip();
    for row in 0..b * h * l {
        let (first, seen) = (row / l * s, if causal { s.min(row % l + 1) } else { s });
        let place = |j| {
            [row / l / h, row / l % h, row % l, j]
                .iter()
                .enumerate()
                .fold(0, |at, (axis, i)| at * extent(axis) + i % extent(axis))
        };
        let score = |j| (0..d).map(|i| q[row * d + i] * k[(first + j) * d + i] * scale).sum::<f64>() + m[place(j)];
        let weights: Vec<f64> = (0..seen).map(|j| score(j).exp()).collect();
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let pulls: Vec<f64> =
            (0..seen).map(|j| (0..w).map(|i| g[row * w + i] * v[(first + j) * w + i]).sum()).collect();
        let mean: f64 = weights.iter().zip(&pulls).map(|(weight, pull)| weight / total * pull).sum();
        for j in 0..seen {
            let (weight, slope) = (weights[j] / total, weights[j] / total * (pulls[j] - mean));
            dm[place(j)] += slope;
            for i in 0..w {
                out[row * w + i] += weight * v[(first + j) * w + i];
                dv[(first + j) * w + i] += weight * g[row * w + i];
            }
            for i in 0..d {
                dq[row * d + i] += slope * scale * k[(first + j) * d + i];
                dk[(first + j) * d + i] += slope * scale * q[row * d + i];
            }
        }
    }
    let (q, k, v, m, terms) = (query.view(), key.view(), value.view(), mask.as_ref().map(Sample::view), [b, h, l, 2]);
    let expected: Vec<C128> = [out, dq, dk, dv, dm].concat().into_iter().map(C128::from).collect();
    check::<T>(&[expected.len()], &expected, tolerance, |cpu, mut all| {
        let mut log_sum = vec![T::Wide::ZERO; b * h * l * 2];
        let (out, rest) = all.split_at_mut(grad.view().len());
        let (dq, rest) = rest.split_at_mut(q.len());
        let (dk, rest) = rest.split_at_mut(k.len());
        let (dv, dm) = rest.split_at_mut(v.len());
        dm[0] = T::default();
        attention(cpu, q, k, v, m, causal, Out::new(out, &grad.shape)?, Out::new(&mut log_sum, &terms)?)?;
        let (out, log_sum) = (View::new(out, &grad.shape)?, View::new(&log_sum, &terms)?);
        let [dq, dk, dv, dm] =
            [(dq, Some(q)), (dk, Some(k)), (dv, Some(v)), (dm, m)].map(|(to, like)| Out::new(to, like?.shape()).ok());
        attention_grad(cpu, q, k, v, m, out, log_sum, grad.view(), causal, dq, dk, dv, dm)
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn blocks_match_whole_rows(
        counts in [1usize..3, 1usize..4],
        lengths in [select(vec![1usize, 1, 3, 17, 70, 130]), select(vec![1usize, 2, 20, 97, 200])],
        widths in select(vec![[1usize, 1], [0, 3], [3, 0], [5, 18], [17, 4], [8, 8], [2, 67]]),
        masked in prop::option::of(0usize..16),
        causal in any::<bool>(),
        layout in 0usize..4,
        dtype in 0..4,
    ) {
        let extents = [counts[0], counts[1], lengths[0], lengths[1], widths[0], widths[1]];
        match dtype {
            0 => matches_whole_rows::<f64>(extents, masked, causal, layout, 1e-11),
            _ => matches_whole_rows::<f32>(extents, masked, causal, layout, 1e-3),
        }
    }
}

#[test]
fn half_types_and_no_keys() {
    matches_whole_rows::<f16>([1, 2, 20, 100, 9, 7], Some(12), true, 0, 1e-2);
    matches_whole_rows::<f16>([1, 2, 1, 100, 32, 7], None, false, 0, 1e-2);
    matches_whole_rows::<f32>([1, 2, 5, 0, 4, 4], None, false, 0, 0.0);
}

#[test]
fn a_nan_score_spoils_only_its_own_row() -> Result<()> {
    let (shape, mut query, ones) = ([1, 1, 20, 1], [1.0f32; 20], [1.0f32; 20]);
    query[3] = f32::NAN;
    let (query, ones, expected) = (View::new(&query, &shape)?, View::new(&ones, &shape)?, query.map(Element::cast));
    check(&shape, &expected, 1e-6, |cpu, out| {
        attention(cpu, query, ones, ones, None, true, out, Out::new(&mut [0.0; 40], &[1, 1, 20, 2])?)
    });
    Ok(())
}
