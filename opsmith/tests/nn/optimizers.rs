use opsmith::{
    Error,
    nn::{self, AdamW, Init, Module, Momentum, Optimizer, Param, Peers, Progress, Rule, Sgd},
    prelude::*,
};

use crate::{Tagger, address, assert_close, assert_fails, floats, indices, random, snapshot};

/// Where `x * x / 2`, whose gradient is `x`, takes 1 in two steps.
fn two_steps(rule: impl Rule) -> Result<f64> {
    let x = Param::new(Tensor::scalar(1f64));
    let optimizer = Optimizer::new(&x, rule, 0.1)?;
    (0..2).try_for_each(|_| optimizer.step((x.get()?.square()? / 2)?))?;
    assert_eq!(optimizer.steps()?, 2);
    x.get()?.item()
}

#[test]
fn each_rule_follows_its_formula() -> Result<()> {
    let adam = 0.899 * 0.999 - 0.1 * (0.1799 / 0.19) / ((0.000999 + 0.001 * 0.899 * 0.899) / 0.001999f64).sqrt();
    for (actual, expected) in [
        (two_steps(Sgd)?, 0.81),
        (two_steps(Momentum::default())?, 0.72),
        (two_steps(Momentum { mu: 0.5, nesterov: true })?, 0.6975),
        (two_steps(AdamW { epsilon: 0.0, ..AdamW::default() })?, adam),
    ] {
        assert!((actual - expected).abs() < 1e-12, "{actual} is not {expected}");
    }
    Ok(())
}

#[test]
fn optimizer_ops_overwrite_only_what_they_own() -> Result<()> {
    for len in [3, 100_000] {
        let fresh = || [0, 1, 2].map(|seed| random(&[len], seed).abs().unwrap());
        let grad = random(&[len], 3);

        let [param, ..] = fresh();
        let (before, borrowed) = (address(&param), ops::sgd(&param, &grad, 0.1)?);
        let shared = ops::sgd(param.clone(), &grad, 0.1)?;
        assert_eq!(floats(&param), floats(&fresh()[0]));
        let owned = ops::sgd(param, &grad, 0.1)?;
        assert_eq!(address(&owned), before);
        assert_eq!([floats(&owned), floats(&shared)], [floats(&borrowed), floats(&borrowed)]);

        let [param, velocity, _] = fresh();
        let (before, expected) =
            ([&param, &velocity].map(address), ops::momentum(&param, &grad, &velocity, 0.1, 0.9, true)?);
        let (param, velocity) = ops::momentum(param, &grad, velocity, 0.1, 0.9, true)?;
        assert_eq!([&param, &velocity].map(address), before);
        assert_eq!([&param, &velocity].map(floats), [&expected.0, &expected.1].map(floats));

        let ([param, mean, square], op) = (fresh(), ops::Adamw::new(0.1, 3));
        let (before, expected) = ([&param, &mean, &square].map(address), op.call(&param, &grad, &mean, &square)?);
        let (param, mean, square) = op.call(param, &grad, mean, square)?;
        assert_eq!([&param, &mean, &square].map(address), before);
        assert_eq!([&param, &mean, &square].map(floats), [&expected.0, &expected.1, &expected.2].map(floats));
    }
    Ok(())
}

#[test]
fn a_step_is_in_place_and_spares_a_tensor_that_is_held() -> Result<()> {
    let (model, words) = (Tagger::new(Init::new(0))?, indices(&[1, 2, 3]));
    let optimizer = Optimizer::new(&model, AdamW::default(), 0.1)?.clip_norm(1.0);
    let addresses = || {
        let members = (model.parameters().into_iter()).chain(optimizer.members().into_iter().skip(2));
        members.map(|(_, param)| address(&param.get().unwrap())).collect::<Vec<_>>()
    };
    let before = addresses();
    optimizer.step(model.loss(&words)?)?;
    assert_eq!(addresses(), before);

    let held = model.table.weight.get()?;
    let values = floats(&held);
    optimizer.step(model.loss(&words)?)?;
    assert_eq!(floats(&held), values);
    assert_ne!(floats(&model.table.weight.get()?), values);
    Ok(())
}

#[test]
fn clipping_scales_all_gradients_alike() -> Result<()> {
    let gradients = || vec![Tensor::scalar(300f32), Tensor::scalar(f16::from_f32(400.0))];
    for (max_norm, expected) in [(125.0, [75.0, 100.0]), (501.0, [300.0, 400.0]), (f64::INFINITY, [300.0, 400.0])] {
        let (clipped, norm) = nn::clip_by_global_norm(gradients(), max_norm)?;
        assert_eq!([clipped[0].item::<f32>()?, clipped[1].item()?], expected);
        assert_eq!((norm.item::<f32>()?, clipped[1].dtype()), (500.0, DType::Float16));
    }
    assert_eq!(nn::clip_by_global_norm(vec![Tensor::scalar(0f32)], 1.0)?.0[0].item::<f32>()?, 0.0);

    let x = Param::new(Tensor::from_vec(vec![0f32; 2], [2])?);
    Optimizer::new(&x, Sgd, 1.0)?.clip_norm(5.0).apply(vec![Tensor::from_vec(vec![30f32, 40.], [2])?])?;
    assert_close(&x.get()?, &Tensor::from_vec(vec![-3f32, -4.], [2])?);
    Ok(())
}

#[test]
fn frozen_parameters_stay() -> Result<()> {
    let (model, words) = (Tagger::new(Init::new(0))?, indices(&[1, 2, 3]));
    let (optimizer, before) = (Optimizer::new(&model, AdamW::default(), 0.1)?, snapshot(&model.table));
    model.table.freeze();
    optimizer.step(model.loss(&words)?)?;
    assert_eq!(snapshot(&model.table), before);
    model.unfreeze();
    optimizer.step(model.loss(&words)?)?;
    assert_ne!(snapshot(&model.table), before);
    Ok(())
}

#[test]
fn a_refused_step_changes_nothing() -> Result<()> {
    let model = Tagger::new(Init::new(0))?;
    assert_fails(Optimizer::new(&model, AdamW { beta1: 1.0, ..AdamW::default() }, 0.1), &["beta1"]);
    assert_fails(Optimizer::new(&model, Sgd, f64::NAN), &["learning rate"]);

    let optimizer = Optimizer::new(&model, Momentum::default(), 0.1)?;
    let before = snapshot(&(&model, &optimizer));
    for last in [random(&[4, 3], 0), random(&[3, 4], 0).cast(DType::Float64)?] {
        let mut gradients = optimizer.targets()?;
        gradients[5] = last;
        assert_fails(optimizer.apply(gradients), &["layers.1.weight", "gradient"]);
    }
    assert_fails(optimizer.apply(vec![]), &["0 gradients for 6"]);
    assert_fails(optimizer.step(Tensor::scalar(0f32)), &["not tracked"]);
    assert_eq!(snapshot(&(&model, &optimizer)), before);
    Ok(())
}

#[test]
fn training_resumes_exactly_from_a_checkpoint() -> Result<()> {
    let start = |init| {
        let model = Tagger::new(init)?;
        let optimizer = Optimizer::new(&model, AdamW::default(), 0.1)?;
        Result::<_>::Ok((model, optimizer))
    };
    let step = |(model, optimizer): &(Tagger, Optimizer)| optimizer.step(model.loss(&indices(&[1, 2, 3]))?);
    let (folder, first, second) = (tempfile::tempdir().unwrap(), start(Init::new(0))?, start(Init::lazy(1))?);
    step(&first)?;
    first.1.set_learning_rate(0.05)?;
    first.save(folder.path().join("a"))?;
    second.load(folder.path().join("a"))?;
    step(&first)?;
    step(&second)?;
    assert_eq!((second.1.steps()?, second.1.learning_rate()?), (2, 0.05));
    assert_eq!(snapshot(&second), snapshot(&first));
    Ok(())
}

#[test]
fn with_state_steps_a_copy() -> Result<()> {
    let (model, words) = (Tagger::new(Init::new(0))?, indices(&[1, 2, 3]));
    let optimizer = Optimizer::new(&model, AdamW::default(), 0.1)?.clip_norm(1.0);
    let (both, step) = ((&model, &optimizer), || optimizer.step(model.loss(&words)?));
    let before = snapshot(&both);
    let ((), after) = both.with_state(&both.state()?, step)?;
    assert_fails(both.with_state(&after, || step().and(optimizer.apply(vec![]))), &["0 gradients"]);
    assert_eq!(snapshot(&both), before);
    step()?;
    assert_eq!(snapshot(&both), after.iter().map(crate::bytes).collect::<Vec<_>>());
    Ok(())
}

/// Momentum that fails from its second step on: for any tensor if it works in place, and otherwise for a vector.
struct Brittle {
    in_place: bool,
}

impl Rule for Brittle {
    fn slots(&self) -> &'static [&'static str] {
        &["velocity"]
    }

    fn works_in_place(&self) -> bool {
        self.in_place
    }

    fn update(&self, param: Tensor, grad: Tensor, slots: Vec<Tensor>, at: &Progress) -> Result<(Tensor, Vec<Tensor>)> {
        let fails = at.step.item::<i64>()? > 1 && (self.in_place || param.dims()?.len() == 1);
        let (param, slots) = Momentum::default().update(param, grad, slots, at)?;
        Ok((if fails { param.reshape([7])? } else { param }, slots))
    }
}

#[test]
fn an_update_that_fails_loses_nothing() -> Result<()> {
    for in_place in [false, true] {
        let x = Param::new(random(&[5], 0));
        let optimizer = Optimizer::new(&x, Brittle { in_place }, 0.1)?;
        optimizer.apply(vec![random(&[5], 1)])?;
        let before = snapshot(&(&x, &optimizer));
        assert_fails(optimizer.apply(vec![random(&[5], 2)]), &["reshape"]);
        assert_eq!(snapshot(&(&x, &optimizer)), before);
    }
    Ok(())
}

/// Three peers whose data and shards are all the same.
struct Triplets;

impl Peers for Triplets {
    fn gradients(&self, loss: Tensor, params: &[(&str, &Param)]) -> Result<Vec<Tensor>> {
        backward(loss, params.iter().map(|(_, param)| param.get()).collect::<Result<Vec<_>>>()?)
    }

    fn sum(&self, x: Tensor) -> Result<Tensor> {
        x * 3
    }

    fn fail(&self, error: Error) -> Error {
        error.context("told the others")
    }
}

#[test]
fn clipping_counts_every_peers_shard_and_one_replica() -> Result<()> {
    let model = [0f32; 2].map(|value| Param::new(Tensor::scalar(value)));
    model[1].mark_sharded();
    let optimizer = Optimizer::new(&model, Sgd, 1.0)?.clip_norm(1.0).with_peers(Triplets);
    optimizer.step((model[0].get()? + model[1].get()?)?)?;
    model.state()?.iter().for_each(|value| assert_close(value, &Tensor::scalar(-0.5f32)));
    assert_fails(optimizer.step(Tensor::scalar(0f32)), &["told the others", "not tracked"]);
    assert_fails(optimizer.apply(vec![]), &["told the others", "0 gradients"]);
    Ok(())
}
