//! The kernels that `kernels.yaml` binds. Each notes what it needs of its tensors, queues the work, and returns.

use bytemuck::Pod;
use opsmith::{
    kernels::prelude::*,
    ops,
    runtime::{DeviceOut, DeviceTensor, DeviceView, Launch, layout::broadcast_strides},
};

use crate::backend::{Toy, gather, with_bytes};

/// What gets the elements of `x`, broadcast to `shape`, once the device runs it.
fn reader<T: Pod>(x: &DeviceTensor, shape: &[usize]) -> Result<impl FnOnce() -> Result<Vec<T>> + Send + use<T>> {
    let strides = broadcast_strides(x.shape(), &x.placement().strides, shape)?;
    let (placement, shape) = (Placement { strides, offset: x.placement().offset }, shape.to_vec());
    let (memory, dtype) = (x.memory().clone(), x.dtype());
    Ok(move || Ok(bytemuck::pod_collect_to_vec(&gather(&memory, dtype, &shape, &placement)?)))
}

/// Queues the writing of what `compute` gives to `out`.
fn fill<T: Element>(
    on: Launch<Toy>,
    out: DeviceOut<T>,
    compute: impl FnOnce() -> Result<Vec<T>> + Send + 'static,
) -> Result<()> {
    let memory = out.memory().clone();
    on.backend.launch(on.device, move || {
        let values = compute()?;
        with_bytes(&memory, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(&values)))
    })
}

/// An elementwise op of `N` inputs. Its attributes are the fields of its struct.
pub trait Formula<const N: usize>: Clone + Send + 'static {
    fn apply<T: Real>(&self, inputs: [T; N]) -> T;
}

macro_rules! formulas {
    ($N:literal: $($Op:ty = |$op:pat_param, $inputs:pat_param| $formula:expr;)*) => {$(
        impl Formula<$N> for $Op {
            fn apply<T: Real>(&self, $inputs: [T; $N]) -> T {
                let $op = self;
                $formula
            }
        }
    )*};
}

formulas! { 1:
    ops::Exp = |_, [x]| x.exp();
    ops::Sigmoid = |_, [x]| math::sigmoid(x);
    ops::Silu = |_, [x]| math::silu(x);
    ops::LeakyRelu = |op, [x]| if x < T::ZERO { x * T::of(op.negative_slope) } else { x };
    own_ops::ops::SquaredRelu = |_, [x]| if x < T::ZERO { T::ZERO } else { x * x };
}

formulas! { 2:
    ops::Add = |_, [x, y]| x + y;
    ops::Subtract = |_, [x, y]| x - y;
    ops::Multiply = |_, [x, y]| x * y;
    ops::Divide = |_, [x, y]| x / y;
}

pub fn unary<T: Real>(on: Launch<Toy>, op: &impl Formula<1>, x: DeviceView<T>, out: DeviceOut<T>) -> Result<()> {
    let (op, x) = (op.clone(), reader(&x, out.shape())?);
    fill(on, out, move || Ok(x()?.into_iter().map(|x| op.apply([x])).collect()))
}

pub fn binary<T: Real>(
    on: Launch<Toy>,
    op: &impl Formula<2>,
    x: DeviceView<T>,
    y: DeviceView<T>,
    out: DeviceOut<T>,
) -> Result<()> {
    let (op, x, y) = (op.clone(), reader(&x, out.shape())?, reader(&y, out.shape())?);
    fill(on, out, move || Ok(x()?.into_iter().zip(y()?).map(|(x, y)| op.apply([x, y])).collect()))
}

pub fn matmul<T: Real>(on: Launch<Toy>, x: DeviceView<T>, y: DeviceView<T>, out: DeviceOut<T>) -> Result<()> {
    let (depth, columns, count) = (y.shape()[0], y.shape()[1], out.len());
    // Its condition makes each operand one run of memory.
    let run = |x: DeviceView<T>| {
        let (memory, start, length) = (x.memory().clone(), x.placement().offset as usize, x.len());
        move || with_bytes(&memory, |bytes| bytemuck::pod_collect_to_vec::<u8, T>(bytes)[start..][..length].to_vec())
    };
    let (x, y) = (run(x), run(y));
    fill(on, out, move || {
        let (x, y) = (x()?, y()?);
        let dot = |row, column| (0..depth).fold(T::ZERO, |sum, k| sum + x[row * depth + k] * y[k * columns + column]);
        Ok((0..count).map(|position| dot(position / columns, position % columns)).collect())
    })
}

/// An index out of range is found on the device, so its error arrives late.
pub fn select_rows<T: Ordered>(
    on: Launch<Toy>,
    x: DeviceView<T>,
    index: &DeviceTensor,
    _axis: i64,
    out: DeviceOut<T>,
) -> Result<()> {
    let (rows, width) = (x.shape()[0] as i64, x.shape()[1..].iter().product::<usize>());
    let (x, index) = (reader::<T>(&x, x.shape())?, reader::<i64>(index, index.shape())?);
    fill(on, out, move || {
        let (x, mut selected) = (x()?, Vec::new());
        for row in index()? {
            ensure!((-rows..rows).contains(&row), Index, "index {row} is out of range for {rows} rows");
            selected.extend(&x[row.rem_euclid(rows) as usize * width..][..width]);
        }
        Ok(selected)
    })
}

pub fn full<T: Element>(on: Launch<Toy>, _shape: &[i64], value: Scalar, _: DType, out: DeviceOut<T>) -> Result<()> {
    let (value, count) = (value.to::<T>()?, out.len());
    fill(on, out, move || Ok(vec![value; count]))
}

pub fn softmax_backward<T: Real>(
    on: Launch<Toy>,
    out: DeviceView<T>,
    out_grad: DeviceView<T>,
    _axis: i64,
    x_grad: DeviceOut<T>,
) -> Result<()> {
    let width = out.shape().last().map_or(1, |&width| width.max(1));
    let (out, out_grad) = (reader::<T>(&out, out.shape())?, reader::<T>(&out_grad, out.shape())?);
    fill(on, x_grad, move || {
        let (out, mut grad) = (out()?, out_grad()?);
        for (out, grad) in out.chunks(width).zip(grad.chunks_mut(width)) {
            let mean = out.iter().zip(&*grad).fold(T::ZERO, |sum, (&out, &grad)| sum + out * grad);
            grad.iter_mut().zip(out).for_each(|(grad, &out)| *grad = out * (*grad - mean));
        }
        Ok(grad)
    })
}
