//! What is timed, in Rust and in PyTorch.

use opsmith::prelude::*;

pub struct Case {
    /// The group, a slash, and the rest. The group `program` runs as a graph.
    pub name: &'static str,
    pub dtype: DType,
    pub shapes: Vec<Vec<usize>>,
    pub run: fn(&[Tensor]) -> Result<Vec<Tensor>>,
    /// A Python expression in the list of inputs `x`, and in `gradients`.
    pub torch: &'static str,
}

impl Case {
    pub fn group(&self) -> &'static str {
        self.name.split('/').next().unwrap_or_default()
    }
}

fn only(out: Result<Tensor>) -> Result<Vec<Tensor>> {
    Ok(vec![out?])
}

/// The gradients of the mean square of `f`.
fn gradients(inputs: &[Tensor], f: fn(&[Tensor]) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.clone().requires_grad()).collect();
    let loss = f(&inputs)?.square()?.mean([], false)?;
    backward_seeded(loss.clone(), &ops::ones_like(&loss)?, Vec::from_iter(&inputs))
}

/// The cases, on matrices of `n` by `n`.
pub fn all(n: usize) -> Vec<Case> {
    macro_rules! cases {
        ($($name:literal, $dtype:ident, [$($shape:expr),*], |$x:ident| $run:expr, $torch:literal;)*) => {vec![$(Case {
            name: $name,
            dtype: DType::$dtype,
            shapes: vec![$($shape.to_vec()),*],
            run: |$x| $run,
            torch: $torch,
        }),*]};
    }
    let square = [n, n];
    cases! {
        "elementwise/add", Float32, [square, square], |x| only(&x[0] + &x[1]), "x[0] + x[1]";
        "elementwise/add bfloat16", BFloat16, [square, square], |x| only(&x[0] + &x[1]), "x[0] + x[1]";
        "elementwise/add small", Float32, [[64, 64], [64, 64]], |x| only(&x[0] + &x[1]), "x[0] + x[1]";
        "elementwise/multiply by column", Float32, [square, [n, 1]], |x| only(&x[0] * &x[1]), "x[0] * x[1]";
        "elementwise/exp", Float32, [square], |x| only(x[0].exp()), "x[0].exp()";
        "elementwise/gelu float16", Float16, [square], |x| only(x[0].gelu(false)), "F.gelu(x[0])";
        "elementwise/less_than", Float32, [square, square], |x| only(x[0].less_than(&x[1])), "x[0] < x[1]";
        "reduce/sum", Float32, [square], |x| only(x[0].sum([], false)), "x[0].sum()";
        "reduce/sum of rows", Float32, [square], |x| only(x[0].sum([1], false)), "x[0].sum(1)";
        "reduce/max of columns", Float32, [square], |x| only(x[0].max([0], false)), "x[0].amax(0)";
        "reduce/argmax bfloat16", BFloat16, [square], |x| only(x[0].argmax(1, false)), "x[0].argmax(1)";
        "reduce/cumsum", Float32, [square], |x| only(x[0].cumsum(1)), "x[0].cumsum(1)";
        "reduce/argsort", Float32, [square], |x| only(Ok(x[0].argsort(1, false)?.1)), "x[0].sort(dim=1, stable=True)";
        "reduce/topk", Float32, [square], |x| only(Ok(x[0].topk(10, 1, true)?.1)), "x[0].topk(10)";
        "move/transpose", Float32, [square], |x| only(x[0].swap_axes(0, 1)?.contiguous()), "x[0].T.contiguous()";
        "move/concat", Float32, [square, square], |x| only(Tensor::concat(&[&x[0], &x[1]], 1)), "torch.cat(x, 1)";
        "nn/softmax", Float32, [square], |x| only(x[0].softmax(1)), "x[0].softmax(1)";
        "nn/layer_norm", Float32, [square], |x| only(x[0].layer_norm(None, None, 1e-5)), "F.layer_norm(x[0], x[0].shape[1:])";
        "dense/matmul", Float32, [square, square], |x| only(x[0].matmul(&x[1])), "x[0] @ x[1]";
        "dense/matmul float16", Float16, [square, square], |x| only(x[0].matmul(&x[1])), "x[0] @ x[1]";
        "dense/conv2d", Float32, [[n / 64, 32, 28, 28], [64, 32, 3, 3]],
            |x| only(x[0].conv2d(&x[1], None, [1, 1], [1, 1], [1, 1], 1)), "F.conv2d(x[0], x[1], padding=1)";
        "program/chain", Float32, [square, square],
            |x| only((((&x[0] * &x[1])? + 1.0)?.tanh()? * x[0].sigmoid()?)? - &x[1]), "(x[0] * x[1] + 1).tanh() * x[0].sigmoid() - x[1]";
        "program/gate with gradients", Float32, [square, square],
            |x| gradients(x, |x| x[0].silu()? * &x[1]), "gradients(x, lambda x: F.silu(x[0]) * x[1])";
        "program/layers with gradients", Float32, [[n, 256], [256, 256], [256, 64]],
            |x| gradients(x, |x| x[0].matmul(&x[1])?.tanh()?.matmul(&x[2])), "gradients(x, lambda x: (x[0] @ x[1]).tanh() @ x[2])";
    }
}
