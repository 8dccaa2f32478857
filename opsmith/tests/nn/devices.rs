use opsmith::{
    nn::{AdamW, Init, Module, Optimizer},
    prelude::*,
};

use crate::{Tagger, assert_close, assert_fails, indices, plain_device};

fn device() -> Device {
    plain_device::attach("plain")
}

#[track_caller]
fn assert_same_state(actual: &impl Module, expected: &[Tensor]) {
    let on_cpu = |tensor: &Tensor| tensor.to(&Device::CPU).unwrap();
    actual.state().unwrap().iter().zip(expected).for_each(|(a, e)| assert_close(&on_cpu(a), &on_cpu(e)));
}

#[test]
fn a_model_trains_saves_and_loads_on_a_device() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let models = [Init::new(0), Init::lazy(0).device(&device), Init::new(0)].map(|init| Tagger::new(init).unwrap());
    for (model, device) in models.iter().zip([&Device::CPU, &device, &device]) {
        let optimizer = Optimizer::new(model, AdamW { epsilon: 0.1, ..AdamW::default() }, 0.1)?.clip_norm(1.0);
        model.to(device)?;
        (0..2).try_for_each(|_| optimizer.step(model.loss(&indices(&[1, 2, 9]).to(device)?)?))?;
        model.save(folder.path().join("a"))?;

        let loaded = Tagger::new(Init::lazy(1).device(device))?;
        loaded.load(folder.path().join("a"))?;
        assert!((model, &loaded).state()?.iter().all(|tensor| tensor.device() == device));
        assert_same_state(&loaded, &models[0].state()?);
    }
    Ok(())
}

#[test]
fn a_step_that_a_device_refuses_loses_nothing() -> Result<()> {
    let device = device();
    let model = Tagger::new(Init::new(0).device(&device))?;
    let optimizer = Optimizer::new(&model, AdamW::default(), 0.1)?;
    let before = (&model, &optimizer).state()?;
    device.forbid_fallback(true);
    assert_fails(optimizer.apply(optimizer.targets()?), &["table.weight", "plain"]);
    assert_same_state(&(&model, &optimizer), &before);
    Ok(())
}
