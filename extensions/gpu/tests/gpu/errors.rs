//! What goes wrong is an `Err`, spoils only what depends on it, and never gives a value.

use opsmith::{ErrorKind, prelude::*};
use opsmith_gpu::{Api, Gpu};

use crate::{Dice, compare, strict_device};

fn ramp(device: &Device) -> Result<Tensor> {
    Tensor::from_vec(vec![10.0f32, 20.0, 30.0], [3])?.to(device)
}

fn select(x: &Tensor, indices: [i64; 2]) -> Result<Tensor> {
    x.index_select(Tensor::from_vec(indices.to_vec(), [2])?.to(x.device())?, 0)
}

#[test]
fn a_bad_index_spoils_what_is_computed_from_it_and_nothing_else() -> Result<()> {
    let device = strict_device()?;
    let x = ramp(&device)?;
    let before = select(&x, [2, -3])?;
    let derived = (select(&x, [0, 1 << 40])? + 1.0)?;
    let (unrelated, after) = ((&x * 2.0)?, select(&x, [1, 0])?);

    let error = derived.to_vec::<f32>().unwrap_err();
    assert_eq!((error.kind(), error.op()), (ErrorKind::Index, Some("index_select")));
    assert!(
        error.to_string().contains("holds 1099511627776; expected an index of at least -3 and less than 3"),
        "{error}"
    );
    assert_eq!(derived.to_vec::<f32>(), Err(error));
    assert_eq!(derived.exp().unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(before.to_vec::<f32>()?, [30.0, 10.0]);
    assert_eq!(after.to_vec::<f32>()?, [20.0, 10.0]);
    assert_eq!(unrelated.to_vec::<f32>()?, [20.0, 40.0, 60.0]);
    assert_eq!(select(&x, [1, 1])?.to_vec::<f32>()?, [20.0, 20.0]);
    Ok(())
}

#[test]
fn a_fault_follows_its_tensor_to_another_thread() -> Result<()> {
    let x = ramp(&strict_device()?)?;
    let spoiled = std::thread::scope(|scope| scope.spawn(|| select(&x, [3, 0])).join().unwrap())?;
    assert_eq!(x.square()?.to_vec::<f32>()?, [100.0, 400.0, 900.0]);
    assert_eq!(spoiled.square()?.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}

#[test]
fn a_fault_whose_result_is_dropped_is_reported_once() -> Result<()> {
    let device = strict_device()?;
    let ints = Tensor::from_vec(vec![4i32, 0, 2], [3])?.to(&device)?;
    drop(ints.floor_divide(&ints)?);
    // More checks than one record holds.
    let twos =
        (0..1100).try_fold(ints.maximum(2)?.minimum(2)?, |twos, _| (&twos * 2)?.floor_divide(&twos)?.max([], true))?;
    assert_eq!(device.synchronize().unwrap_err().kind(), ErrorKind::Arithmetic);
    assert_eq!(twos.to_vec::<i32>()?, [2]);
    Ok(())
}

#[test]
fn indices_are_checked_where_they_select_nothing() -> Result<()> {
    let device = strict_device()?;
    let (indices, table) = (Tensor::from_vec(vec![0i64, 5, 1], [3])?.to(&device)?, ramp(&device)?.reshape([3, 1])?);
    let table = table.slice([1], [0], [0], [])?;
    let fault = |result: Tensor| result.to_vec::<f32>().unwrap_err().kind();
    assert_eq!(fault(indices.embedding(&table, None, false)?), ErrorKind::Index);
    assert_eq!(fault(table.index_select(&indices, 0)?), ErrorKind::Index);
    assert_eq!(fault(indices.one_hot(0)?), ErrorKind::Index);
    Ok(())
}

#[test]
fn too_much_memory_is_an_error() -> Result<()> {
    let device = strict_device()?;
    device.forbid_fallback(false);
    assert_eq!(ops::Full::new([1 << 45], 1, DType::Float32).call_on(&device).unwrap_err().kind(), ErrorKind::Memory);
    assert_eq!(ramp(&device)?.sum([], false)?.to_vec::<f32>()?, [60.0]);
    Ok(())
}

#[test]
fn a_dtype_that_the_kernels_lack_falls_back() -> Result<()> {
    let device = strict_device()?;
    let inputs = [Dice(1).tensor(&[5, 3], 2.0, DType::Float64)?, Dice(2).tensor(&[5, 3], 2.0, DType::Complex128)?];
    assert_eq!(inputs[0].to(&device)?.exp().unwrap_err().kind(), ErrorKind::Unsupported);
    device.forbid_fallback(false);
    compare(&device, &inputs, 1e-14, |x| {
        Ok(vec![x[0].snake(2.0)?, x[0].cast(DType::Float32)?, x[1].flip([0])?.contiguous()?])
    })?;
    assert!(device.take_fallbacks().iter().any(|fallback| fallback.op == "sin"));
    Ok(())
}

#[test]
fn an_api_has_a_device_or_says_why_not() {
    for api in [Api::Cuda, Api::Wgpu] {
        match Gpu::open(api) {
            Ok(gpu) => assert!(gpu.names().next().is_some()),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Device),
        }
    }
}
