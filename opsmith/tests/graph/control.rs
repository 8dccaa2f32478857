//! Branches and loops.

use opsmith::graph::{MAX_NESTING, case, cond, switch_case, while_loop};

use crate::*;

/// Checks that `body` gives `expected` eagerly, in a graph, and in that graph after it was saved.
#[track_caller]
fn check(inputs: &[Tensor], body: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>, expected: &[f64]) -> Result<()> {
    let (graph, expected) = (traced(inputs, &body)?, expected.iter().copied().map(Tensor::scalar).collect::<Vec<_>>());
    graph.verify()?;
    for outputs in [body(inputs)?, graph.call(inputs)?, run(&graph, inputs)?, run(&files::reloaded(&graph)?, inputs)?] {
        assert_same(&outputs, &expected);
    }
    Ok(())
}

#[test]
fn gradients_of_any_order_flow_through_cond() -> Result<()> {
    let body = |inputs: &[Tensor]| {
        let [x, w] = [0, 1].map(|n| inputs[n].clone().requires_grad());
        let y = cond(&x.greater_than(0.0)?, || x.pow(3), || &x * &w)?;
        let [dx, dw] = grad(&y, [&x, &w])?;
        let [dxx, dxw] = grad(&dx, [&x, &w])?;
        let [dxxx] = backward(dxx.clone(), [&x])?;
        Ok(vec![y, dx, dw, dxx, dxw, dxxx])
    };
    check(&[2.0, 5.0].map(Tensor::scalar), body, &[8.0, 12.0, 0.0, 12.0, 0.0, 6.0])?;
    check(&[-2.0, 5.0].map(Tensor::scalar), body, &[-10.0, 5.0, -2.0, 0.0, 1.0, 0.0])
}

#[test]
fn a_branch_gives_gradients_to_a_tracked_weight() -> Result<()> {
    let weight = Tensor::scalar(3.0).requires_grad();
    let body = |x: &[Tensor]| {
        let y = cond(&x[0].greater_than(0.0)?, || weight.square()? * &x[0], || Ok(x[0].clone()))?;
        Ok(grad(&y, [&weight])?.into())
    };
    check(&[Tensor::scalar(2.0)], body, &[12.0])?;
    check(&[Tensor::scalar(-2.0)], body, &[0.0])
}

#[test]
fn case_takes_the_first_that_holds_and_switch_case_the_key() -> Result<()> {
    let body = |inputs: &[Tensor]| {
        let x = inputs[0].clone().requires_grad();
        let (low, middle) = (x.less_than(1.0)?, x.less_than(3.0)?);
        let a = case(&[(&low, &|| &x * 10.0), (&middle, &|| x.square())], || -&x)?;
        let b = switch_case(&x.cast(DType::Int32)?, &[(2, &|| x.pow(3)), (0, &|| &x + 7.0)], || &x * 0.5)?;
        let ([da], [db]) = (grad(&a, [&x])?, grad(&b, [&x])?);
        Ok(vec![a, da, b, db])
    };
    check(&[Tensor::scalar(0.5)], body, &[5.0, 10.0, 7.5, 1.0])?;
    check(&[Tensor::scalar(2.0)], body, &[4.0, 4.0, 8.0, 12.0])?;
    check(&[Tensor::scalar(4.0)], body, &[-4.0, -1.0, 2.0, 0.5])
}

#[test]
fn only_the_branch_that_is_taken_runs() -> Result<()> {
    let body = |n: &[Tensor]| {
        let quotient = cond(&n[0].equal(0)?, || Ok(n[0].clone()), || ops::floor_divide(6, &n[0]))?;
        Ok(vec![quotient.cast(DType::Float64)?])
    };
    check(&[Tensor::scalar(0i64)], body, &[0.0])?;
    check(&[Tensor::scalar(2i64)], body, &[3.0])
}

#[test]
fn a_gradient_sees_the_random_numbers_that_its_branch_drew() -> Result<()> {
    let inputs = [Tensor::full([256], 1.0, DType::Float64)?, Tensor::scalar(true)];
    let graph = traced(&inputs, |inputs| {
        let x = inputs[0].clone().requires_grad();
        let dropped = || cond(&inputs[1], || Dropout::new().call(&x)?.0.square(), || x.exp());
        let y = cond(&inputs[1], dropped, || x.sin())?;
        let [dx] = grad(&y.sum([], false)?, [&x])?;
        let [dxx] = grad(&dx.sum([], false)?, [&x])?;
        Ok([(y * 2.0)?, dx, dxx])
    })?;
    let outputs = run(&files::reloaded(&graph)?, &inputs)?;
    assert!([0.0, 8.0].iter().all(|value| outputs[0].to_vec::<f64>().unwrap().contains(value)));
    assert_same(&outputs[1..], &[outputs[0].clone(), outputs[0].clone()]);
    Ok(())
}

#[test]
fn branches_may_differ_in_extents_but_not_in_dtype_or_rank() -> Result<()> {
    let inputs = [seeded(&[3], 1), Tensor::scalar(false)];
    let with = |other: fn(&Tensor) -> Result<Tensor>| {
        traced(&inputs, |x| Ok([cond(&x[1], || Ok(x[0].clone()), || other(&x[0]))?.exp()?]))
    };
    assert_same(&run(&with(|x| x.tile([2]))?, &inputs)?, &[inputs[0].tile([2])?.exp()?]);
    assert_fails(
        with(|x| x.cast(DType::Float32)),
        "cond: tensor 0 is float64[3] in branch 0, but float32[3] in branch 1",
    );
    assert_fails(with(|x| x.sum([], false)), "expected one rank");
    assert_fails(cond(&inputs[0], || Ok(()), || Ok(())), "the predicate is float64[3]");
    assert_fails(switch_case(&Tensor::scalar(1), &[(1, &|| Ok(())), (1, &|| Ok(()))], || Ok(())), "the key 1");
    Ok(())
}

#[test]
fn nesting_up_to_the_limit_is_saved_and_run() -> Result<()> {
    fn nested(x: &Tensor, depth: usize) -> Result<Tensor> {
        if depth == 0 { x + 1.0 } else { cond(&x.greater_than(0.0)?, || nested(x, depth - 1), || -x) }
    }
    let x = [Tensor::scalar(1.0)];
    assert_fails(traced(&x, |x| Ok([nested(&x[0], MAX_NESTING + 1)?])), "nest over");
    check(&x, |x| Ok(vec![nested(&x[0], MAX_NESTING)?]), &[2.0])
}

#[test]
fn a_loop_runs_as_often_as_its_data_says() -> Result<()> {
    let body = |inputs: &[Tensor]| {
        let start = (Tensor::scalar(0.0), Tensor::from_vec(vec![1.0], [1])?);
        let more = |(i, _): &(Tensor, Tensor)| i.less_than(&inputs[0]);
        let (i, list) = while_loop(start, more, |(i, list)| Ok(((i + 1.0)?, Tensor::concat(&[&list, &list], 0)?)))?;
        Ok(vec![i, list.sum([], false)?])
    };
    check(&[Tensor::scalar(0.0)], body, &[0.0, 1.0])?;
    check(&[Tensor::scalar(5.0)], body, &[5.0, 32.0])
}

#[test]
fn a_loop_has_a_gradient_only_eagerly() -> Result<()> {
    let body = |x: &[Tensor]| {
        let x = x[0].clone().requires_grad();
        grad(&while_loop(x.clone(), |y| y.less_than(100.0), |y| y * &x)?, [&x])
    };
    let x = [Tensor::scalar(5.0)];
    assert_same(&body(&x)?, &[Tensor::scalar(75.0)]);
    assert_fails(traced(&x, body), "a traced loop has no gradient");
    let retyped = |x: &[Tensor]| Ok([while_loop(x[0].clone(), |y| y.less_than(1.0), |y| y.cast(DType::Int64))?]);
    assert_fails(traced(&x, retyped), "while_loop: tensor 0 is float64[] in the state, but int64[]");
    Ok(())
}
