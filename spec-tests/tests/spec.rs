//! What a spec gives a crate, and what it refuses.

#[path = "../../opsmith/tests/support/plain_device.rs"]
mod plain_device;

use opsmith::{
    Arg,
    graph::{Executor, Graph, Port, cond},
    prelude::*,
    profile::Profiler,
    testing::{assert_allclose, assert_op, check_op},
};
use spec_tests::{prelude::*, samples};

#[test]
fn sound_ops_pass_their_generated_tests() {
    [&samples::SOFTSIGN, &samples::MATCH, &samples::POOLED, &samples::HALVES, &samples::CUBE]
        .into_iter()
        .for_each(assert_op);
}

#[test]
fn the_harness_catches_planted_faults() {
    let mut planted = vec![
        (&samples::FLIPPED_SIGN, "the gradient's comparison with finite differences"),
        (&samples::FROZEN_SLOPE, "the second derivative's comparison with finite differences"),
        (&samples::WRONG_BACKWARD_KERNEL, "the comparison of `backward` with `grad`"),
        (&samples::WRONG_SHAPE, "shape inference"),
        (&samples::IGNORES_STRIDES, "the call on strided inputs"),
        (&samples::WRONG_FORMULA, "the comparison with its composite"),
    ];
    planted
        .extend(opsmith::available_isas().nth(1).map(|_| (&samples::WRONG_WHEN_VECTORISED, "with the portable code")));
    for (op, check) in planted {
        let report = check_op(op).expect_err(op.op.name).to_string();
        let parts = [
            op.op.name,
            " in float",
            check,
            "\nx: float",
            if check == "shape inference" { "[4, 3]" } else { "the worst, at [" },
        ];
        assert!(parts.iter().all(|part| report.contains(part)), "{report}");
    }
}

#[test]
fn a_yaml_only_op_has_derivatives_of_any_order() -> Result<()> {
    let points = [-3.0f64, -0.25, 0.5, 2.0];
    let x = Tensor::from_slice(&points, [4])?.requires_grad();
    let exact: [fn(f64) -> f64; 4] = [
        |x| x / (1.0 + x.abs()),
        |x| (1.0 + x.abs()).powi(-2),
        |x| -2.0 * x.signum() * (1.0 + x.abs()).powi(-3),
        |x| 6.0 * (1.0 + x.abs()).powi(-4),
    ];
    let mut derivative = x.softsign()?;
    for exact in exact {
        assert_allclose(&derivative, &Tensor::from_slice(&points.map(exact), [4])?, 1e-13, 0.0);
        [derivative] = grad(&derivative.sum([], false)?, [&x])?;
    }
    Ok(())
}

#[test]
fn an_elementwise_composite_is_called_by_name_and_runs_as_one_pass() -> Result<()> {
    let (registry, x) = (opsmith::registry().with(spec_tests::OPS)?, Tensor::full([100_000], 3, DType::BFloat16)?);
    let profiler = Profiler::start()?;
    let outputs: Vec<Tensor> = registry.call("spec_tests::softsign", [("x", Arg::from(&x))])?;
    // Other tests run meanwhile, on far smaller tensors.
    let large: Vec<_> = profiler
        .finish()
        .chrome_trace()
        .lines()
        .filter(|event| event.contains("\"bytes\":400000"))
        .map(str::to_owned)
        .collect();
    assert!(large.len() == 1 && large[0].contains("softsign"), "{large:?}");
    assert_eq!(outputs[0].max([], false)?.item::<f32>()?, 0.75);
    Ok(())
}

#[test]
fn keywords_are_names() -> Result<()> {
    let x = Tensor::scalar(0.0f32);
    let (first, _) = Match::new().r#fn(5.0).crate_(2).with_new(true).call(&x, &x, None)?;
    assert_eq!(first.item::<f32>()?, 8.0);
    let refused = x.r#match(&x, None, 1.0, 0, false, 1).unwrap_err();
    assert_eq!(refused.to_string(), "match: expected `crate > 0`, but `crate` is 0");
    Ok(())
}

#[test]
fn on_error_gets_each_failure_outside_a_trace() -> Result<()> {
    let (x, registry) = (Tensor::scalar(2.0f32), opsmith::registry().with(spec_tests::OPS)?);
    let trace = |copies| Graph::trace([Port::like("x", &x)], |inputs| Ok([("y", inputs[0].announced(copies)?)]));
    let by_name = |name, value: Arg| registry.call::<Tensor>("announced", [("x", x.clone().into()), (name, value)]);
    let errors = [
        x.announced(0).err(),
        Tensor::scalar(1i32).announced(1).err(),
        spec_tests::ops::announced(x.reshape([2]), 1).err(),
        by_name("copies", "two".into()).err(),
        by_name("cookies", 2.into()).err(),
        Executor::new(&trace(1)?)?.run(&[Tensor::scalar(1i32)]).err(),
    ];
    errors.map(|error| error.unwrap().to_string()).iter().for_each(|text| assert_eq!(text.matches("told").count(), 1));
    assert!(!trace(0).unwrap_err().to_string().contains("told"));
    Ok(())
}

#[test]
fn an_ordered_op_on_a_device_is_no_fallback() -> Result<()> {
    let device = plain_device::attach("plain");
    device.forbid_fallback(true);
    let y = Tensor::scalar(2.0f32).to(&device)?.announced(1)?;
    assert_eq!((y.device(), y.item::<f32>()?, device.take_fallbacks()), (&device, 8.0, vec![]));
    Ok(())
}

#[test]
fn a_branch_whose_gradient_has_an_effect_differentiates_again() -> Result<()> {
    let x = Tensor::scalar(2.0f64);
    let graph = Graph::trace([Port::like("x", &x)], |inputs| {
        let x = &inputs[0];
        Ok([("y", cond(&x.greater_than(0.0)?, || x.announced(1), || -x)?)])
    })?;
    let second = graph.with_gradients("y", &["x"])?.with_gradients("dy/dx", &["x"])?;
    assert_eq!(Executor::new(&second)?.run(&[x])?[2].item::<f64>()?, 12.0);
    Ok(())
}

#[test]
fn mismatches_with_the_spec_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
