use opsmith::{
    ErrorKind,
    prelude::*,
    runtime::{DTypeSet, Fallback, KernelTable, OpDef},
    testing::check_backend,
};
use own_backend::{KERNELS, devices};
use own_ops::prelude::*;

fn square_on(device: &Device) -> Result<Tensor> {
    Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?.to(device)
}

#[test]
fn every_op_agrees_with_the_cpu() -> Result<()> {
    let coverage = check_backend(&devices()?[1], &[opsmith::samples::all(), own_ops::samples::all()].concat())?;
    let has = |group: &[(&OpDef, DTypeSet)], name| {
        group.iter().any(|(op, dtypes)| op.name == name && dtypes.contains(DType::Float32))
    };
    assert!(has(&coverage.native, "squared_relu") && has(&coverage.native, "reshape"), "{coverage}");
    assert!(has(&coverage.conditional, "matmul") && has(&coverage.composite, "swiglu"), "{coverage}");
    assert!(has(&coverage.fallback, "nms"), "{coverage}");
    Ok(())
}

#[test]
fn kernels_views_and_composites_stay_on_the_device() -> Result<()> {
    let device = &devices()?[0];
    device.forbid_fallback(true);
    let x = square_on(device)?;
    let y = (x.matmul(x.transpose([1, 0])?.contiguous()?)? + 1)?.squared_relu()?.reshape([4])?;
    assert_eq!((y.device(), y.to_vec::<f32>()?), (device, vec![36.0, 144.0, 144.0, 676.0]));
    let zeros = Full::new([2], 0, DType::Float32).call_on(device)?;
    assert_eq!(x.swiglu(&zeros)?.to_vec::<f32>()?, [0.0; 4]);
    Ok(())
}

#[test]
fn a_fallback_is_listed_or_forbidden() -> Result<()> {
    let device = &devices()?[0];
    let x = square_on(device)?;
    let strided = || x.matmul(x.transpose([1, 0])?);
    assert_eq!((strided()?.device(), strided()?.to_vec::<f32>()?), (device, vec![5.0, 11.0, 11.0, 25.0]));
    assert_eq!(device.take_fallbacks(), [Fallback { op: "matmul", dtype: DType::Float32, calls: 2 }]);
    assert_eq!(device.take_fallbacks(), []);

    device.forbid_fallback(true);
    assert!(strided().unwrap_err().to_string().ends_with("its kernel's condition does not hold"));
    assert!(x.tanh().unwrap_err().to_string().ends_with("it has none for this op"));
    Ok(())
}

#[test]
fn tensors_on_two_devices_are_an_error() -> Result<()> {
    let devices = devices()?;
    for other in [&devices[1], &Device::CPU] {
        let error = (square_on(&devices[0])? + square_on(other)?).unwrap_err();
        assert!(error.to_string().contains(&format!("`x` is on toy:0 but `y` is on {other}")), "{error}");
    }
    Ok(())
}

#[test]
fn gradients_flow_back_across_devices() -> Result<()> {
    let devices = devices()?;
    let x = square_on(&Device::CPU)?.requires_grad();
    let y = x.to(&devices[0])?.squared_relu()?.to(&devices[1])?.sum([], false)?;
    let [dx] = backward(y, [&x])?;
    assert_eq!((dx.device(), dx.to_vec::<f32>()?), (&Device::CPU, vec![2.0, 4.0, 6.0, 8.0]));
    Ok(())
}

#[test]
fn a_bound_backward_kernel_runs() -> Result<()> {
    let device = &devices()?[0];
    let x = Tensor::from_vec(vec![0.0f32, 0.0], [2])?.to(device)?.requires_grad();
    let (y, seed) = (x.softmax(-1)?, Tensor::from_vec(vec![1.0f32, 0.0], [2])?.to(device)?);
    // The rule would need `sum`, which the backend lacks.
    device.forbid_fallback(true);
    let [dx] = backward_seeded(y, &seed, [&x])?;
    assert_eq!(dx.to_vec::<f32>()?, [0.25, -0.25]);
    Ok(())
}

#[test]
fn an_error_on_the_device_arrives_at_the_next_wait() -> Result<()> {
    let devices = devices()?;
    let index = Tensor::from_vec(vec![2i64], [1])?.to(&devices[0])?;
    square_on(&devices[0])?.index_select(&index, 0)?;
    devices[1].synchronize()?;
    assert_eq!(devices[0].synchronize().unwrap_err().kind(), ErrorKind::Index);
    devices[0].synchronize()
}

#[test]
fn registering_a_kernel_twice_is_an_error() -> Result<()> {
    for kernel in KERNELS {
        let error = KernelTable::new().with(KERNELS)?.with(&[*kernel]).unwrap_err();
        assert!(error.to_string().ends_with("registered twice"), "{error}");
    }
    Ok(())
}
