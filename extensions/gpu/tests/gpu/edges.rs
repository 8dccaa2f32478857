//! Infinities and NaN that must not spread, long sums, and empty tensors with a huge extent.

use opsmith::prelude::*;

use crate::{compare, strict_device, with_gradients};

fn floats(values: &[f32], shape: &[usize]) -> Result<Tensor> {
    Tensor::from_slice(values, shape)
}

#[test]
fn a_product_that_overflows_beside_a_zero_has_a_gradient_of_zero() -> Result<()> {
    let x = floats(&[&[0.0][..], &[300.0; 39]].concat(), &[40])?;
    compare(&strict_device()?, &[x], 0.0, |inputs| {
        Ok(vec![with_gradients(inputs, |x| x[0].prod([], false))?[1].slice([0], [26], [40], [])?])
    })
}

#[test]
fn attention_meets_no_hidden_key() -> Result<()> {
    let (device, column) = (strict_device()?, |values: &[f32]| floats(values, &[1, 1, values.len(), 1]));
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let inputs = [column(&[1.0, 2.0])?, column(&[1.0, 0.5, nan])?, column(&[5.0, 3.0, infinity])?];
    compare(&device, &inputs, 1e-5, |inputs| with_gradients(inputs, |x| x[0].attention(&x[1], &x[2], None, true)))?;

    let moved = |x: Result<Tensor>| x?.to(&device);
    let (ones, values) = (moved(column(&[1.0; 3]))?, moved(column(&[5.0, infinity, nan]))?);
    let [first, second, third] = ones.attention(&ones, &values, None, true)?.to_vec::<f32>()?[..] else { panic!() };
    assert!(first == 5.0 && second == infinity && third.is_nan());
    let mask = moved(floats(&[-infinity; 3], &[3]))?;
    assert_eq!(ones.attention(&ones, &values, Some(&mask), false)?.to_vec::<f32>()?, [0.0; 3]);
    Ok(())
}

#[test]
fn an_infinity_reaches_no_gradient_that_it_is_not_part_of() -> Result<()> {
    let device = strict_device()?;
    let inputs = [floats(&[1.0, 2.0, 3.0], &[1, 1, 1, 3])?, floats(&[f32::INFINITY], &[1, 1, 1, 1])?];
    compare(&device, &inputs, 1e-6, |inputs| {
        with_gradients(inputs, |x| x[0].conv2d(&x[1], None, [1, 2], [0, 0], [1, 1], 1))
    })?;
    let inputs = [floats(&[f32::INFINITY, 1.0], &[1, 1, 1, 2])?, floats(&[-1.0, 0.0], &[1, 1, 1, 2])?];
    let nearest = || ops::GridSample::new().mode(ops::GridSampleMode::Nearest);
    compare(&device, &inputs, 0.0, |inputs| with_gradients(inputs, |x| nearest().call(&x[0], &x[1])))
}

#[test]
fn the_gradient_of_a_large_resize_is_a_blocked_sum() -> Result<()> {
    let x = floats(&[1.0], &[1, 1, 1, 1])?.to(&strict_device()?)?.requires_grad();
    let [slope] = backward((x.nearest_interp([1000, 1000])? * 0.1)?.sum([], false)?, [&x])?;
    assert!((slope.to_vec::<f32>()?[0] - 1e5).abs() < 1.0, "{slope}");
    Ok(())
}

#[test]
fn an_empty_tensor_may_have_a_huge_extent() -> Result<()> {
    let x = floats(&[], &[1 << 40, 0])?.to(&strict_device()?)?.requires_grad();
    let y = x.softmax(1)?.log_softmax(1)?.layer_norm(None, None, 1e-5)?.rms_norm(None, 1e-5)?;
    let [slope] = backward(y.sum([], false)?, [&x])?;
    assert_eq!(slope.dims()?, [1 << 40, 0]);
    Ok(())
}
