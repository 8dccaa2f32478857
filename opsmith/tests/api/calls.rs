use opsmith::{
    Arg, Attr, Cpu, Dim, Meta, Shape,
    prelude::*,
    runtime::{Out, View},
    testing::assert_allclose,
};

use crate::{assert_fails, vector};

#[test]
fn operators_take_tensors_numbers_and_results() -> Result<()> {
    let x = vector(&[3.0f32, 1.0]);
    assert_eq!((&x * &x / (&x + 1.0)?)?.to_vec::<f32>()?, [2.25, 0.5]);
    assert_eq!((2 * &x - &x)?.to_vec::<f32>()?, (-(-&x)?)?.to_vec::<f32>()?);
    assert_eq!((&x + (1.0 / &x))?.dtype(), DType::Float32);
    assert_fails(&x + vector(&[1.0f32; 3]) + &x, &["add", "[2]", "[3]"]);
    Ok(())
}

#[test]
fn a_number_takes_the_tensors_dtype() -> Result<()> {
    let bytes = vector(&[250u8]);
    assert_eq!((&bytes + 10)?.to_vec::<u8>()?, [4]);
    assert_fails(&bytes + 0.5, &["add", "0.5", "uint8"]);
    assert_fails(bytes.scale(2, 0.5), &["scale", "`bias`", "0.5", "uint8"]);
    assert_fails(bytes.less_than(300), &["less_than", "300", "uint8"]);
    assert_eq!((vector(&[1i64]) + (i64::MAX - 1))?.to_vec::<i64>()?, [i64::MAX]);
    assert_eq!(vector(&[f16::from_f32(0.1)]).equal(0.1)?.to_vec::<bool>()?, [true]);
    Ok(())
}

#[test]
fn attributes_accept_tensors_where_the_spec_says() -> Result<()> {
    let x = Tensor::arange(0, 6, 1, DType::Int32)?;
    assert_eq!(Tensor::concat(&[&x, &x], Tensor::scalar(0i64))?.shape(), [12]);
    assert_eq!(x.reshape(vector(&[3i32, 2]))?.shape(), [3, 2]);
    assert_eq!(x.reshape(vec![Attr::from(-1), Tensor::scalar(3i64).into()])?.shape(), [2, 3]);
    assert_fails(x.cumsum(Tensor::scalar(5i64)), &["cumsum", "axis", "5"]);
    assert_fails(x.cumsum(vector(&[0i64, 0])), &["axis", "one element"]);
    assert_fails(x.cumsum(Tensor::scalar(0.0f32)), &["axis", "float32", "int32"]);
    Ok(())
}

#[test]
fn calls_by_name_suggest_what_was_meant() -> Result<()> {
    let (registry, x) = (opsmith::registry(), vector(&[2.0f32, 1.0]));
    let sorted: Vec<Tensor> = registry.call("opsmith::argsort", [("x", Arg::from(&x))])?;
    assert_eq!(sorted[1].to_vec::<i64>()?, [1, 0]);
    let call = |name, args: &[(&'static str, Arg)]| registry.call::<Tensor>(name, args.to_vec());
    assert_fails(call("argsrot", &[]), &["argsrot", "argsort"]);
    assert_fails(call("argsort", &[("x", (&x).into()), ("axes", 0.into())]), &["`axes`", "`axis`"]);
    assert_fails(call("argsort", &[("x", (&x).into()), ("axis", (&x).into())]), &["`axis`", "tensor", "an int"]);
    assert_fails(call("topk", &[("x", (&x).into())]), &["topk", "`k` is missing"]);
    assert_fails(registry.clone().with(opsmith::OPS), &["registered twice"]);
    Ok(())
}

#[test]
fn shapes_are_inferred_without_data() -> Result<()> {
    let batch = Meta::new(DType::Float16, Shape::from_iter([Dim::UNKNOWN, Dim::new(3)]));
    let huge = Meta::new(DType::Float32, [1 << 40, 3]);
    assert_eq!(Concat::new().axis(1).infer(&[&batch, &batch])?.to_string(), "float16[?, 6]");
    assert_eq!(Divide.infer(&batch, &huge)?, huge);
    assert_eq!(Argsort::new().axis(9).infer(&Meta::new(DType::Int8, Shape::unknown()))?.1.to_string(), "int64[..]");
    assert_fails(Argsort::new().axis(9).infer(&batch), &["argsort", "axis", "9"]);
    Ok(())
}

#[test]
fn run_into_fills_borrowed_memory_and_checks_it() -> Result<()> {
    let (x, y, mut out) = ([1.0f32, 2.0, 3.0, 4.0], [2.0f32, 4.0], [0.0f32; 4]);
    let (cpu, x, y) = (Cpu::current(), View::new(&x, &[2, 2])?, View::new(&y, &[2])?);
    Divide.run_into(&cpu, x, y, Out::new(&mut out, &[2, 2])?)?;
    assert_eq!(out, [0.5, 0.5, 1.5, 1.0]);
    assert_fails(Divide.run_into(&cpu, x, y, Out::new(&mut out, &[4])?), &["divide", "float32[4]", "float32[2, 2]"]);
    Ok(())
}

#[test]
fn only_a_buffer_that_nothing_else_holds_is_overwritten() -> Result<()> {
    let address = |tensor: &Tensor| Ok::<_, opsmith::Error>(tensor.as_slice::<f32>()?.as_ptr());
    for len in [4, 1000, 100_000] {
        let x = Tensor::full([len], 1, DType::Float32)?;
        let (own, kept, view) = (address(&x)?, x.clone(), x.reshape([2, -1])?);
        let copy = ops::negative(x)?;
        assert_ne!(address(&copy)?, own);
        drop(kept);
        assert_eq!(view.sum([], false)?.item::<f32>()?, len as f32);
        assert_eq!(address(&(view * 2.0)?)?, own);
    }
    Ok(())
}

#[test]
fn tensors_print_as_rows() -> Result<()> {
    let x = Tensor::arange(0, 3, 0.5, DType::Float32)?.reshape([2, 3])?.transpose([1, 0])?;
    assert_eq!(format!("{x}"), "[[0.0, 1.5],\n [0.5, 2.0],\n [1.0, 2.5]]");
    assert_eq!(format!("{:.2?}", x.sum([], false)?), "float32[] 7.50");
    Ok(())
}

#[test]
fn operands_that_are_transposed_alike_give_the_values_of_contiguous_ones() -> Result<()> {
    let x = Tensor::arange(0, 1200, 1, DType::Float32)?.reshape([4, 10, 30])?.transpose([2, 0, 1])?.requires_grad();
    let (row, seed) = (Tensor::arange(1, 11, 1, DType::Float32)?.requires_grad(), x.detach());
    let results = |x: &Tensor, seed: &Tensor| {
        let y = (x * &row + x)?;
        let [dx] = backward_seeded((&y * x)?, seed, [x])?;
        [y, dx, x.detach().snake(2.0)?].iter().map(|result| result.to_vec::<f32>()).collect::<Result<Vec<_>>>()
    };
    assert_eq!(results(&x, &seed)?, results(&x.contiguous()?, &seed.contiguous()?)?);
    Ok(())
}

#[test]
fn the_parts_of_a_complex_tensor_are_views() -> Result<()> {
    let values: Vec<_> = (0..6u8).map(|i| C64::new(i.into(), -f32::from(i))).collect();
    let z = Tensor::from_vec(values, [2, 3])?.transpose([1, 0])?.flip([0])?;
    let (real, imag) = (z.real()?, z.imag()?);
    assert_eq!(real.view()?.as_ptr(), z.view()?.as_ptr());
    assert_eq!(real.to_vec::<f32>()?, [2.0, 5.0, 1.0, 4.0, 0.0, 3.0]);
    assert_eq!(ops::negative(imag)?.to_vec::<f32>()?, real.to_vec::<f32>()?);
    assert_eq!(z.slice([0], [0], [0], [1])?.imag()?.shape(), [0, 2]);

    let single = ops::imag(Tensor::from_vec(vec![C64::new(1.0, 2.0)], [1])?)?;
    assert_eq!(opsmith::interop::into_vec::<f32>((single + 1.0)?)?, [3.0]);
    Ok(())
}

#[test]
fn clip_by_norm_holds_at_the_ends_of_the_range() -> Result<()> {
    for (unit, max_norm) in [(1e200, 1.0), (4e307, 1e-10), (1e-200, 1e-210), (1e200, 1e200)] {
        let x = vector(&[3.0 * unit, -4.0 * unit]);
        assert_allclose(&x.clip_by_norm(max_norm)?, &vector(&[0.6 * max_norm, -0.8 * max_norm]), 1e-14, 0.0);
    }
    assert_allclose(&vector(&[3e37f32, 4e37]).clip_by_norm(1e-9)?, &vector(&[6e-10f32, 8e-10]), 1e-6, 0.0);
    assert_eq!(vector(&[1e300, 1.0]).clip_by_norm(f64::INFINITY)?.to_vec::<f64>()?, [1e300, 1.0]);

    let x = vector(&[3e200, 4e200]).requires_grad();
    let [slope] = backward_seeded(x.clip_by_norm(1.0)?, &vector(&[1.0, 0.0]), [&x])?;
    assert_allclose(&slope, &vector(&[0.128e-200, -0.096e-200]), 1e-14, 0.0);
    Ok(())
}

#[test]
fn an_infinite_input_makes_the_running_mean_infinite() -> Result<()> {
    for at in [0, 1, 199] {
        let mut values = vec![1.0; 200];
        values[at] = f32::NEG_INFINITY;
        let (x, old) = (Tensor::from_vec(values, [2, 1, 100])?, vector(&[1f32]));
        let (_, mean, _) = x.batch_norm(&old, &old, None, None, true, 0.9, 1e-5)?;
        assert_eq!(mean.item::<f32>()?, f32::NEG_INFINITY);
    }
    Ok(())
}

#[test]
fn a_call_that_threads_share_reports_its_error() -> Result<()> {
    let x = Tensor::arange(-100_000, 1, 1, DType::Int32)?;
    assert!((&x + &x)?.to_vec::<i32>()?.into_iter().eq((-200_000..=0).step_by(2)));
    assert_fails(x.floor_divide(&x), &["floor_divide", "zero"]);
    Ok(())
}
