//! Calls each of the crate's ops, and sets the cost of a call against that of a built-in op.

use std::{hint::black_box, time::Instant};

use opsmith::prelude::*;
use own_ops::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0f32, -2.0, 3.0, 0.5, 0.0, 1.0, -1.0, 2.0], [2, 4])?.requires_grad();
    let angles = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.01], [2, 2])?;
    let (weight, scales) = (Tensor::from_vec(vec![0x9a, 0x3cu8], [1, 2])?, Tensor::full([1, 1], 0.5, DType::Float32)?);

    let turned = x.cast(DType::BFloat16)?.rope(angles.cos()?, angles.sin()?)?.cast(DType::Float32)?;
    let (normal, total) = AddRmsNorm::new().call(&turned, &x, Tensor::full([4], 1, DType::Float32)?)?;
    let y = normal.swiglu(&total)?.matmul_int4(&weight, &scales)?;
    println!("y\n{y:.3}");
    let [dx] = backward(y.sum([], false)?, [&x])?;
    println!("its gradient in x\n{dx:.3}");

    let boxes = Tensor::from_vec(vec![0.0f32, 0.0, 4.0, 4.0, 1.0, 0.0, 5.0, 4.0, 8.0, 8.0, 9.0, 9.0], [3, 4])?;
    let scores = Tensor::from_vec(vec![0.5f32, 0.75, 0.25], [3])?;
    let registry = opsmith::registry().with(own_ops::OPS)?;
    let kept: Vec<Tensor> = registry.call("own_ops::nms", [("boxes", boxes.into()), ("scores", scores.into())])?;
    println!("boxes kept, by a call by name: {}", kept[0]);

    let (x, mut best) = (x.detach(), [f64::MAX; 2]);
    for _ in 0..200 {
        best = [best[0].min(nanoseconds(|| x.squared_relu())?), best[1].min(nanoseconds(|| x.relu())?)];
    }
    println!("a call on 8 elements: squared_relu {:.1} ns, the built-in relu {:.1} ns", best[0], best[1]);
    Ok(())
}

fn nanoseconds(call: impl Fn() -> Result<Tensor>) -> Result<f64> {
    const CALLS: u32 = 1000;
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| black_box(call()).map(drop))?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS))
}
