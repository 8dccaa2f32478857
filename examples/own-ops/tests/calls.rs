//! What the generated tests, which run each op's small samples, leave out.

use opsmith::{Cpu, Dim, Meta, prelude::*, testing::assert_allclose};
use own_ops::prelude::*;

fn seeded(shape: &[i64], seed: i64) -> Result<Tensor> {
    Tensor::uniform(shape, -1.0, 1.0, DType::Float32, Some(seed))
}

#[test]
fn a_product_of_many_blocks_is_that_of_the_unpacked_weight() -> Result<()> {
    let weight = Tensor::uniform([101, 96], 0.0, 256.0, DType::Float32, Some(1))?.cast(DType::UInt8)?;
    let (x, scales) = (seeded(&[7, 192], 2)?, seeded(&[101, 3], 3)?);
    let expected = x.matmul(weight.dequantize_int4(&scales)?.transpose([1, 0])?)?;
    assert_allclose(&Cpu::current().with_threads(3).scope(|| x.matmul_int4(&weight, &scales))?, &expected, 1e-4, 1e-4);
    Ok(())
}

#[test]
fn a_norm_shared_among_threads_agrees_with_the_built_in_one() -> Result<()> {
    let x = seeded(&[300, 257], 1)?.requires_grad();
    let (residual, scale) = (seeded(&[300, 257], 2)?, seeded(&[257], 3)?.requires_grad());
    let results = |out: Tensor| -> Result<_> {
        let [dx, dscale] = backward((&out * &residual)?.sum([], false)?, [&x, &scale])?;
        Ok([out, dx, dscale])
    };
    let own = Cpu::current().with_threads(3).scope(|| results(x.add_rms_norm(&residual, &scale, 1e-6)?.0))?;
    for (own, built_in) in own.iter().zip(results((&x + &residual)?.rms_norm(Some(&scale), 1e-6)?)?) {
        assert_allclose(own, &built_in, 1e-4, 1e-4);
    }
    Ok(())
}

#[test]
fn tensors_without_elements_pass_through() -> Result<()> {
    for shape in [[0, 4], [3, 0]] {
        let (x, scale) = (seeded(&shape, 1)?.requires_grad(), seeded(&shape[1..], 2)?.requires_grad());
        let table = seeded(&[shape[0], shape[1] / 2], 3)?;
        let (out, _) = x.rope(&table, &table)?.add_rms_norm(&x, &scale, 1e-6)?;
        let [dx, dscale] = backward(out.sum([], false)?, [&x, &scale])?;
        assert_eq!((dx.shape(), dscale.to_vec::<f32>()?), (x.shape(), vec![0.0; shape[1] as usize]));
    }
    Ok(())
}

#[test]
fn checks_name_the_argument() -> Result<()> {
    let (x, table) = (seeded(&[3, 4], 1)?, seeded(&[3, 2], 2)?);
    let message = |cos: &Tensor| x.rope(cos, &table).unwrap_err().to_string();
    assert!(message(&x).contains("`cos`"), "{}", message(&x));
    assert!(message(&table.cast(DType::Float16)?).contains("float32"));
    Ok(())
}

#[test]
fn the_length_of_nms_is_unknown_until_it_runs() -> Result<()> {
    let kept = Nms::new().infer(&Meta::new(DType::Float16, [9, 4]), &Meta::new(DType::Float16, [9]))?;
    assert_eq!((kept.dtype, kept.dims()?), (DType::Int64, &[Dim::UNKNOWN][..]));
    Ok(())
}

#[test]
fn registering_the_ops_twice_is_an_error() -> Result<()> {
    let error = opsmith::registry().with(own_ops::OPS)?.with(own_ops::OPS).unwrap_err();
    assert_eq!(error.to_string(), "`own_ops::swiglu` is registered twice");
    Ok(())
}
