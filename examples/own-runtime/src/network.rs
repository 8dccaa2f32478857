//! A small image classifier. Each layer asks `infer` what to allocate, and has `run_into` fill it.

use opsmith_generated::ops::{Add, Conv2d, Matmul, MaxPool2d, Relu, Reshape, Softmax};
use opsmith_runtime::{Cpu, DType, Meta, Result, View};

use crate::arena::{Arena, Tensor};

pub const SIDE: usize = 32;
pub const CHANNELS: usize = 3;
pub const CLASSES: usize = 10;
const FILTERS: usize = 16;
const FEATURES: usize = FILTERS * (SIDE / 2) * (SIDE / 2);

pub struct Network {
    arena: Arena,
    filters: Tensor,
    weight: Tensor,
    bias: Tensor,
}

impl Network {
    /// The network with made-up weights, and room for batches of up to `batch` images.
    pub fn new(batch: usize) -> Result<Self> {
        let mut arena = Arena::new((batch + 1) * 3 * FILTERS * SIDE * SIDE);
        let mut parameter = |shape: &[usize], scale: f32| {
            arena.push(Meta::new(DType::Float32, shape), |_, mut out| {
                out.iter_mut().enumerate().for_each(|(i, value)| *value = scale * (i as f32 * 0.7).sin());
                Ok(())
            })
        };
        let filters = parameter(&[FILTERS, CHANNELS, 3, 3], 0.2)?;
        let (weight, bias) = (parameter(&[FEATURES, CLASSES], 0.05)?, parameter(&[CLASSES], 0.1)?);
        Ok(Self { arena, filters, weight, bias })
    }

    /// The probability of each class for each of the `[batch, CHANNELS, SIDE, SIDE]` images.
    pub fn classify(&mut self, cpu: &Cpu, images: View<f32>) -> Result<&[f32]> {
        let Self { arena, filters, weight, bias } = self;
        arena.free_after(bias);

        let op = Conv2d::new().paddings([1, 1]);
        let meta = op.infer(&images.meta(), &filters.meta(), None)?;
        let x = arena.push(meta, |old, out| op.run_into(cpu, images, old.view(filters)?, None, out))?;

        let x = arena.push(Relu.infer(&x.meta())?, |old, out| Relu.run_into(cpu, old.view(&x)?, out))?;

        let op = MaxPool2d::new([2, 2], [2, 2]);
        let x = arena.push(op.infer(&x.meta())?, |old, out| op.run_into(cpu, old.view(&x)?, out))?;

        let meta = Reshape::new([-1, FEATURES as i64]).infer(&x.meta())?;
        let x = x.reshaped(meta);

        let meta = Matmul.infer(&x.meta(), &weight.meta())?;
        let x = arena.push(meta, |old, out| Matmul.run_into(cpu, old.view(&x)?, old.view(weight)?, out))?;

        let meta = Add.infer(&x.meta(), &bias.meta())?;
        let x = arena.push(meta, |old, out| Add.run_into(cpu, old.view(&x)?, old.view(bias)?, out))?;

        let op = Softmax::new();
        let x = arena.push(op.infer(&x.meta())?, |old, out| op.run_into(cpu, old.view(&x)?, out))?;
        Ok(arena.filled().elements(&x))
    }

    /// [`classify`](Self::classify) for one image, in plain loops.
    #[cfg(test)]
    pub fn classify_slowly(&self, image: &[f32]) -> Vec<f32> {
        let [filters, weight, bias] =
            [&self.filters, &self.weight, &self.bias].map(|x| self.arena.filled().elements(x));
        let pixel = |channel: usize, row: usize, column: usize| match (1..=SIDE).contains(&row)
            && (1..=SIDE).contains(&column)
        {
            true => image[(channel * SIDE + row - 1) * SIDE + column - 1],
            false => 0.0,
        };
        let response = |filter: usize, row: usize, column: usize| -> f32 {
            let taps = filters[filter * CHANNELS * 9..][..CHANNELS * 9].iter().enumerate();
            taps.map(|(tap, value)| value * pixel(tap / 9, row + tap / 3 % 3, column + tap % 3)).sum()
        };
        let mut logits = bias.to_vec();
        for (feature, weights) in weight.chunks(CLASSES).enumerate() {
            let (filter, row, column) =
                (feature / (FEATURES / FILTERS), feature * 2 / SIDE * 2 % SIDE, feature * 2 % SIDE);
            let pooled = (0..4).map(|n| response(filter, row + n / 2, column + n % 2)).fold(0.0, f32::max);
            logits.iter_mut().zip(weights).for_each(|(logit, weight)| *logit += pooled * weight);
        }
        let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
        logits.iter().map(|logit| logit.exp() / total).collect()
    }
}
