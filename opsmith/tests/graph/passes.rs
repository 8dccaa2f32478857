//! Each pass, before and after.

use opsmith::graph::{
    Options, cond,
    passes::{self, Pass},
};

use crate::*;

/// Checks the ops before and after `pass` and the removal of dead code, and that the results stay the same.
#[track_caller]
fn check<const N: usize>(
    pass: Pass,
    inputs: &[Tensor],
    body: impl FnOnce(&[Tensor]) -> Result<[Tensor; N]>,
    [before, after]: [&str; 2],
) -> Result<Graph> {
    let graph = traced(inputs, body)?;
    let rewritten = graph.after(&[pass, passes::remove_dead_code])?;
    rewritten.verify()?;
    assert_eq!([ops_of(&graph).join(" "), ops_of(&rewritten).join(" ")], [before, after]);
    assert_same(&rewritten.call(inputs)?, &graph.call(inputs)?);
    Ok(rewritten)
}

fn matrix() -> [Tensor; 1] {
    [seeded(&[3, 3], 1)]
}

#[test]
fn dead_code() -> Result<()> {
    let body = |x: &[Tensor]| (x[0].exp()? * 2.0).and_then(|_| Ok([x[0].sin()?]));
    let graph = check(passes::remove_dead_code, &matrix(), body, ["exp multiply sin", "sin"])?;
    assert!(graph.constants.is_empty());
    Ok(())
}

#[test]
fn common_subexpressions() -> Result<()> {
    let pass = passes::merge_common_subexpressions;
    let twice = |x: &[Tensor]| Ok([(&x[0] * 2.0)?.exp()?, (&x[0] * 2.0)?.exp()?]);
    check(pass, &matrix(), twice, ["multiply exp multiply exp", "multiply exp"])?;
    check(pass, &matrix(), |x| Ok([x[0].scale(0.0, 0)?, x[0].scale(-0.0, 0)?]), ["scale scale"; 2])?;
    let dropped = |x: &Tensor| Ok(Dropout::new().seed(1).call(x)?.0);
    check(pass, &matrix(), |x| Ok([dropped(&x[0])?, dropped(&x[0])?]), ["dropout dropout"; 2]).map(drop)
}

#[test]
fn constant_folding() -> Result<()> {
    let weight = || Tensor::arange(0, 9, 1, DType::Float64)?.reshape([3, 3])?.transpose([1, 0]);
    let body = |x: &[Tensor]| Ok([x[0].matmul(weight()?)?]);
    let graph = check(passes::fold_constants, &matrix(), body, ["arange reshape transpose matmul", "matmul"])?;
    assert_eq!(graph.constants[0].1.as_slice::<f64>()?[..2], [0.0, 3.0]);

    let large = |_: &[Tensor]| Ok([Tensor::full([100, 100], 1, DType::Float64)?]);
    check(passes::fold_constants, &[], large, ["full"; 2])?;
    let branch = |x: &[Tensor]| Ok([cond(&Tensor::full([], true, DType::Bool)?, || x[0].sin(), || x[0].cos())?]);
    check(passes::fold_constants, &matrix(), branch, ["full where switch", "sin"]).map(drop)
}

#[test]
fn deleting_dropout() -> Result<()> {
    let inputs = [seeded(&[8], 1), Tensor::scalar(true)];
    let dropped = |x: &Tensor| Ok(Dropout::new().call(x)?.0);
    let graph = traced(&inputs, |x| Ok([dropped(&x[0])?.exp()?, cond(&x[1], || dropped(&x[0]), || x[0].sin())?]))?;
    let served = passes::for_inference(&graph)?;
    assert_eq!([&graph, &served].map(|graph| graph.to_string().matches("dropout").count()), [2, 0]);
    assert_same(&run(&served, &inputs)?, &[inputs[0].exp()?, inputs[0].clone()]);
    Ok(())
}

#[test]
fn lowering() -> Result<()> {
    let body = |x: &[Tensor]| Ok([ops::sgd(&x[0], &x[0], 0.1)?.softmax(-1)?]);
    check(passes::lower_composites, &matrix(), body, ["sgd softmax", "add_scaled softmax"])?;
    let primitives = "add_scaled logsumexp subtract exp sum divide";
    check(passes::lower_to_primitives, &matrix(), body, ["sgd softmax", primitives]).map(drop)
}

#[test]
fn shapes() -> Result<()> {
    let inputs = [seeded(&[3], 1), seeded(&[2, 3], 2)];
    let body = |x: &[Tensor]| Ok([ops::expand_like(&x[0], x[1].sin()?)?.exp()?]);
    check(passes::simplify_shapes, &inputs, body, ["sin expand_like exp", "exp expand"]).map(drop)
}

#[test]
fn arithmetic() -> Result<()> {
    let body = |x: &[Tensor]| Ok([(1.0 - ((&x[0] * 1.0)?.square()? * 3.0)?)?, (&x[0] + 0.0)?]);
    check(passes::simplify_arithmetic, &matrix(), body, ["multiply square multiply subtract add", "square scale add"])?;
    let mean = |x: &[Tensor]| Ok([x[0].exp()?.mean([0], false)?]);
    check(passes::simplify_arithmetic, &matrix(), mean, ["exp mean", "exp sum divide"]).map(drop)
}

#[test]
fn batch_norm() -> Result<()> {
    let (weight, [mean, scale, bias]) = (seeded(&[4, 2, 3, 3], 2), [3, 4, 5].map(|seed| seeded(&[4], seed)));
    let body = |x: &[Tensor]| {
        let y = Conv2d::new().call(&x[0], &weight, Some(&scale))?;
        Ok([BatchNorm::new().call(y, &mean, mean.exp()?, Some(&scale), Some(&bias))?.0])
    };
    check(passes::fold_batch_norm, &[seeded(&[1, 2, 5, 5], 1)], body, ["conv2d batch_norm", "conv2d"]).map(drop)
}

#[test]
fn accumulating_in_place() -> Result<()> {
    let terms = |x: &[Tensor]| Ok([ops::add_n(&[x[0].sin()?, x[0].cos()?, x[0].exp()?])?]);
    check(passes::accumulate_in_place, &matrix(), terms, ["sin cos exp add_n", "sin cos add exp add"])?;
    let rows = Tensor::from_vec(vec![2i64, 0, 2], [3])?;
    let scattered = |x: &[Tensor]| Ok([(x[0].exp()? + ops::zeros_like(&x[0])?.index_add(&rows, &x[0], 0)?)?]);
    check(passes::accumulate_in_place, &matrix(), scattered, ["exp zeros_like index_add add", "exp index_add"])
        .map(drop)
}

fn steps(graph: &Graph, inputs: &[Tensor], fuse: bool) -> Result<String> {
    let executor = Executor::with_options(graph, Options { fuse, ..Options::default() })?;
    assert_same(&executor.run(inputs)?, &graph.call(inputs)?);
    Ok(executor.prepare(inputs)?.steps.join(" "))
}

#[test]
fn fusion() -> Result<()> {
    let inputs = [seeded(&[40, 50], 1), seeded(&[50], 2)];
    let distance = traced(&inputs, |x| Ok([(&x[0] - &x[1])?.square()?.sum([1], false)?.sqrt()?]))?;
    assert_eq!(steps(&distance, &inputs, false)?, "subtract square sum sqrt");
    assert_eq!(steps(&distance, &inputs, true)?, "fused(subtract, square, sum) sqrt");

    let around_a_kernel = traced(&inputs, |x| {
        let y = x[0].tanh()?;
        Ok([(y.softmax(-1)? * &y)?.exp()?, y.sum([0], false)?])
    })?;
    assert_eq!(steps(&around_a_kernel, &inputs, true)?, "fused(tanh, sum) softmax fused(multiply, exp)");
    Ok(())
}

#[test]
fn a_fused_half_is_rounded_before_it_is_compared() -> Result<()> {
    let x = [seeded(&[64], 1).cast(DType::BFloat16)?];
    let graph = traced(&x, |x| {
        let y = x[0].exp()?;
        Ok([
            y.equal(y.max([], false)?)?.sum([], false)?,
            x[0].sin()?.equal(x[0].flip([0])?.sin()?.flip([0])?)?.all([], false)?,
        ])
    })?;
    assert_same(&run(&graph, &x)?, &graph.call(&x)?);
    Ok(())
}

#[test]
fn reuse() -> Result<()> {
    let x = [seeded(&[8, 8], 1)];
    let graph = traced(&x, |x| Ok([(0..4).try_fold(x[0].clone(), |y, _| y.matmul(&x[0])?.tanh())?.max([], false)?]))?;
    let plan = |reuse| {
        let executor = Executor::with_options(&graph, Options { reuse, ..Options::default() })?;
        assert_same(&executor.run(&x)?, &graph.call(&x)?);
        executor.prepare(&x).map(|plan| (plan.arena_bytes / 512, plan.in_place))
    };
    assert_eq!([plan(false)?, plan(true)?], [(8, 0), (2, 4)]);
    Ok(())
}
