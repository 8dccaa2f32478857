//! Kernels from outside the crate, on its public API.

use opsmith::{
    ErrorKind,
    prelude::*,
    runtime::{DTypeSet, DeviceCall, DeviceKernel},
};
use opsmith_gpu::{Reducer, Reduction, Stream};

use crate::{Dice, compare, strict_device_with};

/// `snake` has no kernel of the crate's own.
fn device_whose_snake_is(launch: fn(DeviceCall) -> Result<()>) -> Result<Device> {
    strict_device_with(&[DeviceKernel { op: &ops::SNAKE_DEF, dtypes: DTypeSet::FLOAT, condition: None, launch }])
}

#[test]
fn another_crate_binds_a_formula() -> Result<()> {
    let device = device_whose_snake_is(|call| {
        let (stream, x, out) = (Stream::of(call.launch()?)?, call.inputs.list(0)[0], &call.outputs[0]);
        let rows = Reduction::of(x, |axis| axis == 1);
        let sums = stream.temporary(DType::Float32, &rows.kept_shape())?;
        stream.reduce(&rows, Reducer::sums(DType::Float32), &|f| [f.load(x).abs()], &|f, [sum]| f.store(&sums, sum))?;
        stream.map(out.shape(), &|f| f.store(out, f.load(x) / f.load(&sums)))
    })?;
    compare(&device, &[Dice(1).tensor(&[3, 500], 1.0, DType::Float32)?], 1e-6, |inputs| {
        let x = &inputs[0];
        Ok(vec![if x.device().is_cpu() { x / x.abs()?.sum([1], true)? } else { x.snake(1.0) }?])
    })
}

#[test]
fn a_mistake_in_a_formula_is_an_error() -> Result<()> {
    let device = device_whose_snake_is(|call| {
        let (x, out) = (call.inputs.list(0)[0], &call.outputs[0]);
        Stream::of(call.launch()?)?.map(out.shape(), &|f| f.store(out, f.load(x) + f.coordinate(0)))
    })?;
    let error = Dice(1).tensor(&[5], 1.0, DType::Float32)?.to(&device)?.snake(1.0).unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ErrorKind::DType, "snake: a formula mixes float32 with int32; cast one")
    );
    Ok(())
}
