//! A SelectedRows stands for its dense form wherever it is taken.

use opsmith::{
    checkpoint,
    nn::{AdamW, Embedding, Init, Momentum, Optimizer, Rule, Sgd},
    prelude::*,
    testing::split_mix,
};

use crate::{address, assert_close, assert_fails, bytes, floats, indices, random};

const SHAPE: [i64; 2] = [6, 3];

/// From 0 to 7 rows, often with repeats.
fn some_rows(seed: i64) -> Tensor {
    indices(&(0..seed as u64 % 8).map(|i| (split_mix(seed as u64 * 8 + i) % 6) as i64).collect::<Vec<_>>())
}

fn sparse(rows: &Tensor, seed: i64) -> Result<Tensor> {
    ops::selected_rows(rows, random(&[rows.dims()?[0] as i64, 3], seed), random(&SHAPE, 0))
}

fn trains_as_dense(rule: impl Rule + Copy) -> Result<()> {
    for max_norm in [0.5, f64::INFINITY] {
        let table = || Embedding::new(&mut Init::new(0), 6, 3)?.padding_idx(2);
        let tables = [table()?, table()?.sparse()];
        for table in &tables {
            let optimizer = Optimizer::new(table, rule, 0.1)?.clip_norm(max_norm);
            (0..16).try_for_each(|seed| optimizer.step(table.forward(&some_rows(seed))?.sin()?.sum([], false)?))?;
        }
        assert_close(&tables[1].weight.get()?, &tables[0].weight.get()?);
    }
    Ok(())
}

#[test]
fn every_optimizer_does_what_the_dense_gradient_would() -> Result<()> {
    trains_as_dense(Sgd)?;
    trains_as_dense(Momentum::default())?;
    trains_as_dense(Momentum { mu: 0.5, nesterov: true })?;
    trains_as_dense(AdamW::default())
}

#[test]
fn gradients_accumulate_across_kinds() -> Result<()> {
    let weight = random(&SHAPE, 0).requires_grad();
    let gradient = |uses: &[bool]| {
        let look_up = |(&sparse, seed)| ops::embedding(some_rows(seed), &weight, None, sparse)?.sin()?.sum([], false);
        let losses = uses.iter().zip(4..).map(look_up).collect::<Result<Vec<_>>>()?;
        backward(ops::add_n(&losses)?, [&weight]).map(|[gradient]| gradient)
    };
    for uses in [&[true][..], &[true, true, true], &[true, false], &[false, true], &[true, false, true]] {
        let actual = gradient(uses)?;
        assert_eq!(actual.is_sparse(), !uses.contains(&false));
        assert_close(
            &if actual.is_sparse() { actual.to_dense()? } else { actual },
            &gradient(&vec![false; uses.len()])?,
        );
    }
    Ok(())
}

#[test]
fn scale_add_n_and_clip_by_norm_stay_sparse() -> Result<()> {
    for seed in 0..16 {
        let (a, b) = (sparse(&some_rows(seed), seed)?, sparse(&some_rows(seed + 3), seed + 1)?);
        let (dense_a, dense_b) = (a.to_dense()?, b.to_dense()?);
        for (actual, expected) in [
            (a.scale(-2.5, 0)?, dense_a.scale(-2.5, 0)?),
            (ops::add_n(&[&a, &b])?, (&dense_a + &dense_b)?),
            (a.clip_by_norm(0.5)?, dense_a.clip_by_norm(0.5)?),
            (a.clip_by_norm(100.0)?, dense_a.clone()),
        ] {
            assert!(actual.is_sparse());
            assert_close(&actual.to_dense()?, &expected);
        }
        assert_close(&a.scale(2, 1)?, &dense_a.scale(2, 1)?);
        assert_close(&ops::add_n(&[&a, &dense_b])?, &(&dense_a + &dense_b)?);
    }
    Ok(())
}

#[test]
fn sgd_touches_only_its_rows_and_works_in_place() -> Result<()> {
    // Any arithmetic on a signalling NaN, even subtracting zero, would change its bits.
    let mut values = vec![f32::from_bits(0x7f80_0001); 18];
    values[3..6].fill(1.0);
    let param = Tensor::from_slice(&values, [6, 3])?;
    let (at, before) = (address(&param), bytes(&param));
    let grad = ops::selected_rows(indices(&[1, 1]), ops::full([2, 3], 1, DType::Float32), &param)?;
    let after = ops::sgd(param, &grad, 0.25)?;
    assert_eq!(address(&after), at);
    assert_eq!(floats(&after)[3..6], [0.5; 3]);
    assert_eq!((&bytes(&after)[..12], &bytes(&after)[24..]), (&before[..12], &before[24..]));

    let table = Embedding::new(&mut Init::new(0), 6, 3)?.sparse();
    let at = address(&table.weight.get()?);
    Optimizer::new(&table, Sgd, 0.1)?.clip_norm(1.0).step(table.forward(&indices(&[4]))?.sum([], false)?)?;
    assert_eq!(address(&table.weight.get()?), at);
    Ok(())
}

#[test]
fn everything_else_points_to_to_dense() -> Result<()> {
    let (x, dense) = (sparse(&indices(&[1, 4]), 0)?, random(&SHAPE, 0));
    for result in [x.exp(), &x + &dense, x.sum([], false), x.reshape([-1]), x.matmul(random(&[3], 0)), x.softmax(-1)] {
        assert_fails(result, &["dense", "to_dense"]);
    }
    assert_fails(ops::sgd(&x, &dense, 0.1), &["`param`", "to_dense"]);
    assert_fails(x.to_vec::<f32>(), &["to_dense"]);
    let folder = tempfile::tempdir().unwrap();
    assert_fails(checkpoint::save(folder.path().join("a"), [("x", &x)], &Default::default()), &["`x`", "to_dense"]);
    Ok(())
}
