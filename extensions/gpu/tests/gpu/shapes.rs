//! Seeded shapes and strides that reach what the samples are too small for: vector lanes, stages, merges and tiles.

use opsmith::prelude::*;

use crate::{Dice, compare, strict_device, with_gradients};

const FLOAT: DType = DType::Float32;

/// A view of `x`, chosen by `seed`, that is reversed, stepped, shifted or transposed.
fn viewed(x: &Tensor, seed: u64) -> Result<Tensor> {
    match Dice(seed << 8).below(6) {
        0 => x.flip([-1]),
        1 => x.slice([-1], [0], [i64::MAX], [2]),
        2 => x.slice([-1], [1], [i64::MAX], []),
        3 => x.swap_axes(0, -1),
        _ => Ok(x.clone()),
    }
}

#[test]
fn elementwise_ops_and_copies_take_any_strides() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(10));
    for seed in 0..16 {
        let dtype = dice.pick(&[FLOAT, DType::Float16, DType::Int8, DType::Int64]);
        let shape = [dice.pick(&[1, 3, 8]), dice.pick(&[31, 64]), dice.pick(&[136, 137, 200])];
        compare(&device, &[dice.tensor(&shape, 50.0, dtype)?], 0.0, |inputs| {
            let x = viewed(&inputs[0], seed)?;
            let (column, row) = (x.slice([2], [0], [1], [])?, x.slice([1], [1], [2], [])?);
            let joined = Tensor::concat(&[&x, &column, &x], 2)?;
            Ok(vec![(&x + &column)?, x.less_than(&row)?, x.contiguous()?, joined, x.pad([0, 1, -1, 2, 3, 0], 7)?])
        })?;
    }
    Ok(())
}

#[test]
fn reductions_and_scans_run_in_stages() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(20));
    for (seed, shape) in (0..).zip([[3, 5, 5001], [70, 9, 66], [300_000, 1, 2], [2, 67, 33_000], [1, 129, 65]]) {
        let (x, axis) = (dice.tensor(&shape, 20.0, FLOAT)?, dice.below(3) as i64);
        compare(&device, &[x.clone(), x.cast(DType::Int16)?], 2e-5, |inputs| {
            let (x, ints) = (viewed(&inputs[0], seed)?, viewed(&inputs[1], seed)?);
            let sums = [
                x.sum([axis], false)?,
                x.abs()?.mean([0, 2], true)?,
                ints.sum([], false)?,
                x.logsumexp([axis], false)?,
            ];
            let others = [
                x.max([1], false)?,
                ints.argmax(axis, false)?,
                x.argmin(None, false)?,
                x.cumsum(axis)?,
                ints.cumsum(-1)?,
            ];
            Ok([&sums[..], &others].concat())
        })?;
    }
    let near_one = (dice.tensor(&[3, 700], 0.01, FLOAT)? + 1.0)?;
    compare(&device, &[near_one], 2e-5, |inputs| with_gradients(inputs, |x| x[0].prod([1], false)))
}

#[test]
fn sorts_are_stable_in_rows_of_any_length() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(30));
    for (len, dtype) in
        [(33, DType::Float16), (64, DType::Int64), (1000, DType::BFloat16), (4097, DType::UInt8), (100_003, FLOAT)]
    {
        let mut x = dice.tensor(&[3, len], 200.0, dtype)?;
        if dtype.is_float() {
            x = ops::r#where(x.greater_than(190)?, f64::NAN, x.round()?)?;
        }
        let (k, descending) = (dice.pick(&[1, 5, 33]), dice.pick(&[false, true]));
        compare(&device, &[x], 0.0, |inputs| {
            let (sorted, top) =
                (inputs[0].argsort(1, descending)?, inputs[0].swap_axes(0, 1)?.topk(k, 0, !descending)?);
            Ok(vec![sorted.0, sorted.1, top.0, top.1])
        })?;
    }
    Ok(())
}

#[test]
fn many_indices_may_name_one_place() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(40));
    for dtype in [FLOAT, DType::BFloat16, DType::Int64, DType::Int8] {
        // Whole numbers, whose sums are exact in any order.
        let mut whole = |shape: &[usize]| dice.tensor(shape, 9.0, DType::Int32)?.cast(dtype);
        let inputs = [whole(&[5, 7])?, whole(&[9000, 7])?, (dice.indices(&[9000, 7], 10)? - 5)?];
        compare(&device, &inputs, 0.0, |inputs| {
            let [x, values, indices] = inputs else { unreachable!() };
            let index = indices.slice([1], [0], [1], [])?.squeeze([1])?;
            let assigned = ops::PutAlongAxis::new(0).call(x, indices, values)?;
            Ok(vec![
                x.index_add(&index, values, 0)?,
                assigned,
                x.index_select(&index, 0)?,
                x.take_along_axis(indices, 0)?,
            ])
        })?;
    }
    Ok(())
}

#[test]
fn products_take_any_shape() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(50));
    let cases: [(&[usize], &[usize], _); 6] = [
        (&[67, 131], &[131, 45], FLOAT),
        (&[2, 1, 32, 64], &[3, 64, 48], FLOAT),
        (&[3, 40, 64], &[3, 64, 48], DType::Float16),
        (&[9, 70_001], &[70_001, 7], FLOAT),
        (&[300, 1000], &[1000], FLOAT),
        (&[5, 0], &[0, 6], FLOAT),
    ];
    for (x, y, dtype) in cases {
        let (inputs, tolerance) =
            ([dice.tensor(x, 1.0, dtype)?, dice.tensor(y, 1.0, dtype)?], if dtype == FLOAT { 1e-5 } else { 2e-3 });
        compare(&device, &inputs, tolerance, |inputs| with_gradients(inputs, |x| x[0].matmul(&x[1])))?;
    }
    Ok(())
}

#[test]
fn layers_and_their_gradients_agree_with_the_cpu() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(60));
    let mut check = |shapes: &[&[usize]], op: &dyn Fn(&[Tensor]) -> Result<Tensor>| {
        let inputs = shapes.iter().map(|shape| dice.tensor(shape, 1.0, FLOAT)).collect::<Result<Vec<_>>>()?;
        compare(&device, &inputs, 2e-5, |inputs| with_gradients(inputs, op))
    };
    let images: &[usize] = &[3, 16, 41, 37];
    check(&[images, &[24, 8, 3, 3], &[24]], &|x| x[0].conv2d(&x[1], Some(&x[2]), [2, 1], [1, 2], [1, 2], 2))?;
    check(&[images, &[16, 1, 5, 5]], &|x| x[0].conv2d(&x[1], None, [1, 1], [2, 2], [1, 1], 16))?;
    check(&[images], &|x| x[0].max_pool2d([3, 3], [2, 2], [1, 1]))?;
    check(&[images], &|x| x[0].avg_pool2d([11, 9], [3, 4], [5, 0]))?;
    check(&[images], &|x| x[0].bicubic_interp([19, 80], false))?;
    check(&[images, &[3, 20, 30, 2]], &|x| ops::GridSample::new().call(&x[0], &x[1]))?;
    check(&[images, &[16], &[16]], &|x| {
        Ok(x[0].batch_norm(&x[1], x[2].abs()?, Some(&x[2]), Some(&x[1]), true, 0.9, 1e-5)?.0)
    })?;
    check(&[&[70, 777], &[777], &[777]], &|x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-5))?;
    check(&[images], &|x| Ok(x[0].dropout(0.3, true, -7)?.0))?;
    check(&[&[70, 777]], &|x| x[0].log_softmax(0)?.softmax(1))?;
    check(&[&[2, 2, 70, 16], &[2, 2, 90, 16], &[2, 2, 90, 24], &[70, 90]], &|x| {
        x[0].attention(&x[1], &x[2], Some(&x[3]), true)
    })
}
