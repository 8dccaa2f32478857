//! Solves `u'' = -π² sin(πx)` with `u(0) = u(1) = 0`, by training a small network on its own second derivative, and
//! compares the result with the exact solution `sin(πx)`.

use std::f64::consts::PI;

use opsmith::prelude::*;

const POINTS: i64 = 64;
const HIDDEN: i64 = 32;
const STEPS: i64 = 3000;

/// The factor `x (1 - x)` meets the boundary conditions, whatever the weights are.
fn solution([inner, bias, outer]: &[Tensor; 3], x: &Tensor) -> Result<Tensor> {
    (x.matmul(inner)? + bias)?.tanh()?.matmul(outer)? * x * (1.0 - x)?
}

/// The mean squared error of the equation at the points `x`.
fn residual(weights: &[Tensor; 3], x: &Tensor) -> Result<Tensor> {
    // Each point's value depends on that point alone, so the gradient of a sum is the derivative at every point.
    let [slope] = grad(&solution(weights, x)?.sum([], false)?, [x])?;
    let [curvature] = grad(&slope.sum([], false)?, [x])?;
    (curvature + (PI * x.detach())?.sin()? * (PI * PI))?.square()?.mean([], false)
}

/// Trains, and returns the largest error against the exact solution, on points that training did not see.
fn solve() -> Result<f64> {
    let grid = |count: i64| Tensor::arange(0.5, count, 1, DType::Float64)?.reshape([-1, 1])? / count;
    let random = |shape: [i64; 2], seed| Gaussian::new(shape, DType::Float64).seed(seed).call();
    let mut weights = [random([1, HIDDEN], 1)?, random([1, HIDDEN], 2)?, (random([HIDDEN, 1], 3)? * 0.1)?];
    let mut moments =
        weights.iter().map(|weight| Ok((weight.zeros_like()?, weight.zeros_like()?))).collect::<Result<Vec<_>>>()?;
    let x = grid(POINTS)?.requires_grad();

    for step in 1..=STEPS {
        let tracked = weights.clone().map(Tensor::requires_grad);
        let loss = residual(&tracked, &x)?;
        if step == 1 || step % 500 == 0 {
            println!("step {step:4}: residual {:.2e}", loss.item::<f64>()?);
        }
        let adam = Adamw::new(0.02 * (1.0 - step as f64 / STEPS as f64), step).weight_decay(0.0);
        for ((weight, (mean, square)), gradient) in
            weights.iter_mut().zip(&mut moments).zip(backward(loss, tracked.each_ref())?)
        {
            (*weight, *mean, *square) = adam.call(&*weight, gradient, &*mean, &*square)?;
        }
    }
    let unseen = grid(1000)?;
    (solution(&weights, &unseen)? - (PI * &unseen)?.sin()?)?.abs()?.max([], false)?.item()
}

fn main() -> Result<()> {
    println!("largest error against sin(πx): {:.2e}", solve()?);
    Ok(())
}

#[test]
fn the_solution_is_close_to_the_exact_one() -> Result<()> {
    assert!(solve()? < 1e-3);
    Ok(())
}
