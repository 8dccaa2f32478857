//! Normalising layers.

use opsmith_runtime::ensure;

use super::{Conv2d, Fill, Init, Mode, Param, layers::optional, module};
use crate::{DType, Result, Tensor, ops};

fn gain_and_shift(init: &mut Init, width: usize) -> Result<(Option<Param>, Option<Param>)> {
    Ok((Some(init.param([width], Fill::Constant(1.0))?), Some(init.param([width], Fill::Constant(0.0))?)))
}

/// Gives the last axis a mean of 0 and a variance of 1, then multiplies by `weight` and adds `bias`.
#[derive(Debug)]
pub struct LayerNorm {
    /// `[width]`
    pub weight: Option<Param>,
    /// `[width]`
    pub bias: Option<Param>,
    epsilon: f64,
}

module!(LayerNorm { weight, bias, .. });

impl LayerNorm {
    /// A layer with a weight of ones and a bias of zeros.
    pub fn new(init: &mut Init, width: usize) -> Result<Self> {
        let (weight, bias) = gain_and_shift(init, width)?;
        Ok(Self { weight, bias, epsilon: 1e-5 })
    }

    /// Sets what is added to the variance, 1e-5 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Keeps the shape, `[..., width]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ops::layer_norm(x, optional(&self.weight)?.as_ref(), optional(&self.bias)?.as_ref(), self.epsilon)
    }
}

/// Normalises each channel of axis 1: in training by the batch's statistics, and otherwise by their running averages.
#[derive(Debug)]
pub struct BatchNorm {
    /// `[channels]`
    pub weight: Option<Param>,
    /// `[channels]`
    pub bias: Option<Param>,
    /// A buffer, `[channels]`.
    pub running_mean: Param,
    /// A buffer, `[channels]`.
    pub running_var: Param,
    /// An `int64` buffer that counts the training batches.
    pub num_batches_tracked: Param,
    momentum: f64,
    epsilon: f64,
    mode: Mode,
}

module!(BatchNorm { weight, bias, running_mean, running_var, num_batches_tracked, mode, .. });

impl BatchNorm {
    /// A layer with a weight of ones and a bias of zeros.
    pub fn new(init: &mut Init, channels: usize) -> Result<Self> {
        let (weight, bias) = gain_and_shift(init, channels)?;
        Ok(Self {
            weight,
            bias,
            running_mean: init.buffer([channels], Fill::Constant(0.0))?,
            running_var: init.buffer([channels], Fill::Constant(1.0))?,
            num_batches_tracked: init.counter()?,
            momentum: 0.9,
            epsilon: 1e-5,
            mode: Mode::default(),
        })
    }

    /// Sets the share of the running averages that a batch leaves, 0.9 by default. PyTorch's is 1 minus this.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets what is added to the variance, 1e-5 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Keeps the shape, `[N, channels, ...]`. In training it also updates the running averages.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (weight, bias, training) = (optional(&self.weight)?, optional(&self.bias)?, self.mode.is_training());
        let (mean, variance) = (self.running_mean.get()?, self.running_var.get()?);
        let (out, mean, variance) =
            ops::batch_norm(x, mean, variance, weight.as_ref(), bias.as_ref(), training, self.momentum, self.epsilon)?;
        if training {
            self.running_mean.set(mean)?;
            self.running_var.set(variance)?;
            self.num_batches_tracked.set((self.num_batches_tracked.get()? + 1)?)?;
        }
        Ok(out)
    }

    /// Gives `conv` the parameters with which it does what it and then this layer did in eval mode.
    pub fn fold_into(&self, conv: &mut Conv2d) -> Result<()> {
        let (filters, channels) = (conv.weight.meta(), self.running_var.shape());
        ensure!(conv.weight.shape().get(..1) == Some(channels), Shape, "{filters} does not give {channels:?} channels");
        let dtype = filters.dtype;
        let exact = |param: &Param| ops::cast(param.get()?.detach(), DType::Float64);

        let mut gain = ops::rsqrt(exact(&self.running_var)? + self.epsilon)?;
        if let Some(weight) = &self.weight {
            gain = (gain * exact(weight))?;
        }
        let mut shift = (exact(&self.running_mean) * &gain).and_then(ops::negative)?;
        if let Some(bias) = &conv.bias {
            shift = (shift + exact(bias) * &gain)?;
        }
        if let Some(bias) = &self.bias {
            shift = (shift + exact(bias))?;
        }
        let weight = ops::cast(exact(&conv.weight)? * gain.reshape([-1, 1, 1, 1]), dtype)?;
        (conv.weight, conv.bias) = (Param::new(weight), Some(Param::new(ops::cast(shift, dtype)?)));
        Ok(())
    }
}
