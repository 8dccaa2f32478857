use std::thread;

use opsmith::{autograd::backward_each, prelude::*, testing::assert_allclose};

use crate::{assert_fails, vector};

#[test]
fn broadcasting_and_promotion_are_undone() -> Result<()> {
    let row = vector(&[bf16::from_f32(1.0), bf16::from_f32(2.0)]).requires_grad();
    let column = Tensor::from_slice(&[C64::new(1.0, 5.0), C64::new(3.0, 7.0)], [2, 1])?.requires_grad();
    let [d_row, d_column] = backward((&row * &column)?.real()?.sum([], false)?, [&row, &column])?;
    assert_allclose(&d_row, &vector(&[bf16::from_f32(4.0); 2]), 0.0, 0.0);
    assert_allclose(&d_column, &Tensor::from_slice(&[C64::new(3.0, 0.0); 2], [2, 1])?, 0.0, 0.0);
    Ok(())
}

#[test]
fn the_gradient_of_a_half_logsumexp_rounds_once() -> Result<()> {
    let x = vector(&[bf16::from_f32(1000.0); 2]).requires_grad();
    let [slope] = backward(x.logsumexp([], false)?, [&x])?;
    assert_allclose(&slope, &vector(&[bf16::from_f32(0.5); 2]), 0.0, 0.0);
    Ok(())
}

#[test]
fn what_has_no_gradient_is_an_error_that_names_it() -> Result<()> {
    let x = Tensor::scalar(7.0f32).requires_grad();
    let blocked = x.floor_divide(2.0)?;
    assert_fails(grad(&blocked, [&x]), &["floor_divide", "no gradient"]);
    assert_fails(grad(&x, [&x, &x.detach()]), &["tensor 1", "not tracked", "requires_grad"]);
    assert_fails(grad(&x.expand([2])?, [&x]), &["one element"]);
    assert_fails(grad_seeded(&x, &vector(&[1.0f32; 2]), [&x]), &["seed", "[2]"]);

    let y = x.exp()?;
    backward(y.clone(), [&x])?;
    assert_fails(grad(&y, [&x]), &["exp", "consumed"]);

    // Only the gradients asked for are computed, so the blocked branch does not matter here.
    let other = Tensor::scalar(2.0f32).requires_grad();
    assert_eq!(grad(&(blocked * &other)?, [&other])?[0].item::<f32>()?, 3.0);
    Ok(())
}

#[test]
fn a_nan_reaches_the_gradient_of_max() -> Result<()> {
    let x = vector(&[1.0, f32::NAN]).requires_grad();
    let [slope] = backward(x.max([], false)?, [&x])?;
    assert_allclose(&slope, &vector(&[f32::NAN; 2]), 0.0, 0.0);
    Ok(())
}

#[test]
fn ints_detached_tensors_and_no_grad_are_constants() -> Result<()> {
    let x = Tensor::scalar(2.5f64).requires_grad();
    let constants = [x.cast(DType::Int32)?, x.detach(), no_grad(|| x.conj())?, no_grad(|| &x * 1.0)?];
    for constant in constants {
        assert!(!constant.is_tracked());
        assert_eq!(grad(&(&x * &constant)?, [&x])?[0].item::<f64>()?, constant.item::<f64>()?);
    }
    assert_eq!(grad(&Tensor::scalar(1.0f64), [&x])?[0].item::<f64>()?, 0.0);
    Ok(())
}

#[test]
fn an_exploding_gradient_is_clipped() -> Result<()> {
    assert_allclose(&vector(&[3e30f32, 4e30]).clip_by_norm(5.0)?, &vector(&[3.0f32, 4.0]), 1e-6, 0.0);
    Ok(())
}

#[test]
fn a_gradient_can_be_taken_in_an_intermediate_result() -> Result<()> {
    let x = Tensor::scalar(3.0f32).requires_grad();
    let square = x.square()?;
    let gradients = grad(&(&square * &x)?, vec![&square, &x, &square])?;
    assert_eq!(gradients.iter().map(|gradient| gradient.item()).collect::<Result<Vec<f32>>>()?, [3.0, 27.0, 3.0]);
    Ok(())
}

#[test]
fn special_values_keep_a_gradient_that_exists() -> Result<()> {
    let base = vector(&[1e-40, f32::NAN]).requires_grad();
    let [slope] = backward(base.elementwise_pow(0.0)?.sum([], false)?, [&base])?;
    assert_eq!(slope.to_vec::<f32>()?, [0.0; 2]);

    let tiny = Tensor::scalar(1e-40f32).requires_grad();
    assert_eq!(backward((0.0 / &tiny)?, [&tiny])?[0].item::<f32>()?, 0.0);

    let divisor = Tensor::scalar(f32::INFINITY).requires_grad();
    let [slope] = backward(Tensor::scalar(-7.0f32).remainder(&divisor)?, [&divisor])?;
    assert_eq!(slope.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn backward_overwrites_neither_its_seed_nor_a_result_that_is_kept() -> Result<()> {
    let (x, seed) =
        (Tensor::full([5000], 0.5, DType::Float32)?.requires_grad(), Tensor::full([5000], 2, DType::Float32)?);
    let y = x.exp()?;
    let [gradient] = backward_seeded(y.clone(), &seed, [&x])?;
    assert_allclose(&gradient, &(x.exp()? * 2.0)?, 1e-6, 0.0);
    assert_allclose(&y, &x.exp()?, 0.0, 0.0);
    assert_eq!(seed.min([], false)?.item::<f32>()?, 2.0);
    Ok(())
}

#[test]
fn the_gradient_of_atan2_holds_where_squares_vanish() -> Result<()> {
    let x = Tensor::scalar(1e-30f32).requires_grad();
    let [slope] = backward(x.atan2(1e-30)?, [&x])?;
    assert_allclose(&slope, &Tensor::scalar(5e29f32), 1e-5, 0.0);
    Ok(())
}

#[test]
fn threads_differentiate_a_shared_tape_at_once() -> Result<()> {
    let x = Tensor::full([2000], 2, DType::Float64)?.requires_grad();
    let (x, shared) = (&x, &x.square()?);
    thread::scope(|scope| {
        let slope =
            |factor: i64| move || grad(&(shared * factor)?.sum([], false)?, [x])?[0].mean([], false)?.item::<i64>();
        let threads: Vec<_> = (0..8).map(|factor| scope.spawn(slope(factor))).collect();
        threads
            .into_iter()
            .zip(0..)
            .try_for_each(|(thread, factor)| thread.join().unwrap().map(|slope| assert_eq!(slope, 4 * factor)))
    })
}

#[test]
fn the_gradient_of_a_half_attention_rounds_once() -> Result<()> {
    let column = |values: &[f32]| vector(values).cast(DType::BFloat16)?.reshape([1, 1, -1, 1]);
    let (query, key, value) = (column(&[0.0])?.requires_grad(), column(&[0.0, 1.0])?, column(&[256.0, 258.0])?);
    let [slope] = backward(query.attention(&key, &value, None, false)?, [&query])?;
    assert_allclose(&slope, &column(&[0.5])?, 1e-2, 0.0);
    Ok(())
}

#[test]
fn a_chain_of_a_million_ops_needs_no_stack() -> Result<()> {
    let x = Tensor::scalar(1.0f64).requires_grad();
    let chain = || (0..1_000_000).try_fold(x.clone(), |y, _| y + &x);
    drop(chain()?);
    assert_eq!(backward(chain()?, [&x])?[0].item::<f64>()?, 1_000_001.0);
    Ok(())
}

#[test]
fn each_gradient_is_handed_over_as_soon_as_it_is_finished() -> Result<()> {
    let [early, tied, late, unused] = [2.0f64, 3.0, 5.0, 7.0].map(|value| Tensor::scalar(value).requires_grad());
    let hidden = ((&early * &tied)? * &tied)?;
    let mut seen = Vec::new();
    backward_each((&hidden * &late)?, [&early, &tied, &late, &unused, &hidden, &late], |position, gradient| {
        seen.push((position, gradient.item::<f64>()?));
        Ok(())
    })?;
    assert_eq!(seen, [(3, 0.0), (5, 18.0), (4, 5.0), (2, 18.0), (1, 60.0), (0, 45.0)]);

    // The pass fails at an op with no gradient, and what it finished before that has arrived.
    let (mut positions, y) = (Vec::new(), (early.floor_divide(2.0)? * &late)?);
    let outcome = backward_each(y, [&early, &late], |position, _| {
        positions.push(position);
        Ok(())
    });
    assert_fails(outcome, &["floor_divide"]);
    assert_eq!(positions, [1]);
    assert_fails(backward_each(early.exp()?, [&early], |_, gradient| gradient.reshape([2]).map(drop)), &["reshape"]);
    Ok(())
}

#[test]
fn the_curvature_of_a_function_that_levels_off_is_zero_far_out() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let functions: [Function; 4] = [|x| x.atan(), |x| x.erf(), |x| x.gelu(false), |x| x.gelu(true)];
    let x = vector(&[3e38f32, -3e38, 1e25]).requires_grad();
    for function in functions {
        let [slope] = grad(&function(&x)?.sum([], false)?, [&x])?;
        let [curvature] = grad(&slope.sum([], false)?, [&x])?;
        assert_eq!(curvature.to_vec::<f32>()?, [0.0; 3]);
    }
    Ok(())
}
