//! Layers, with PyTorch's names, layouts and distributions of first values.

use opsmith_runtime::ensure;

use super::{Fill, Init, Mode, Param, module};
use crate::{Result, Tensor, ops};

/// The value of a parameter that a layer may lack.
pub(super) fn optional(param: &Option<Param>) -> Result<Option<Tensor>> {
    param.as_ref().map(Param::get).transpose()
}

/// A weight whose first axis runs over the outputs, and their bias.
fn weight_and_bias(init: &mut Init, shape: &[usize]) -> Result<(Param, Option<Param>)> {
    let fan_in: f64 = shape[1..].iter().map(|&extent| extent as f64).product();
    let fill = Fill::Uniform(if fan_in == 0.0 { 0.0 } else { fan_in.sqrt().recip() });
    Ok((init.param(shape, fill)?, Some(init.param(&shape[..1], fill)?)))
}

/// Maps the last axis by `x * transpose(weight) + bias`.
#[derive(Debug)]
pub struct Linear {
    /// `[outputs, inputs]`
    pub weight: Param,
    /// `[outputs]`
    pub bias: Option<Param>,
}

module!(Linear { weight, bias });

impl Linear {
    /// A layer with a bias.
    pub fn new(init: &mut Init, inputs: usize, outputs: usize) -> Result<Self> {
        let (weight, bias) = weight_and_bias(init, &[outputs, inputs])?;
        Ok(Self { weight, bias })
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[..., inputs]` to `[..., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let product = ops::matmul(x, ops::transpose(self.weight.get()?, [1, 0]))?;
        match optional(&self.bias)? {
            Some(bias) => product + &bias,
            None => Ok(product),
        }
    }
}

/// A height and a width. One number stands for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair(pub [usize; 2]);

impl From<usize> for Pair {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Pair {
    fn from(pair: [usize; 2]) -> Self {
        Self(pair)
    }
}

impl Pair {
    fn attr(self) -> [i64; 2] {
        self.0.map(|extent| extent.try_into().unwrap_or(i64::MAX))
    }
}

/// Slides filters over images.
#[derive(Debug)]
pub struct Conv2d {
    /// `[outputs, inputs / groups, height, width]`
    pub weight: Param,
    /// `[outputs]`
    pub bias: Option<Param>,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: usize,
}

module!(Conv2d { weight, bias, .. });

impl Conv2d {
    /// A layer with a bias, a stride of 1 and no padding.
    pub fn new(init: &mut Init, inputs: usize, outputs: usize, kernel: impl Into<Pair>) -> Result<Self> {
        Self::grouped(init, inputs, outputs, kernel, 1)
    }

    /// A layer whose channels are cut into `groups` that do not mix. With a group for each input it is depthwise.
    pub fn grouped(
        init: &mut Init,
        inputs: usize,
        outputs: usize,
        kernel: impl Into<Pair>,
        groups: usize,
    ) -> Result<Self> {
        ensure!(
            groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
            Argument,
            "`groups` is {groups}; expected a divisor of the {inputs} inputs and the {outputs} outputs"
        );
        let Pair([height, width]) = kernel.into();
        let (weight, bias) = weight_and_bias(init, &[outputs, inputs / groups, height, width])?;
        Ok(Self { weight, bias, stride: 1.into(), padding: 0.into(), dilation: 1.into(), groups })
    }

    /// Sets the step between windows.
    pub fn stride(self, stride: impl Into<Pair>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// Sets how many zeros go on each side.
    pub fn padding(self, padding: impl Into<Pair>) -> Self {
        Self { padding: padding.into(), ..self }
    }

    /// Sets the step between the elements of a window.
    pub fn dilation(self, dilation: impl Into<Pair>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[N, inputs, H, W]` to `[N, outputs, H', W']`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (weight, bias) = (self.weight.get()?, optional(&self.bias)?);
        let [stride, padding, dilation] = [self.stride, self.padding, self.dilation].map(Pair::attr);
        ops::conv2d(x, &weight, bias.as_ref(), stride, padding, dilation, self.groups as i64)
    }
}

/// A table of vectors, looked up by index.
#[derive(Debug)]
pub struct Embedding {
    /// `[rows, width]`
    pub weight: Param,
    padding_idx: Option<i64>,
    sparse: bool,
}

module!(Embedding { weight, .. });

impl Embedding {
    /// A table with a dense gradient.
    pub fn new(init: &mut Init, rows: usize, width: usize) -> Result<Self> {
        Ok(Self { weight: init.param([rows, width], Fill::Normal(1.0))?, padding_idx: None, sparse: false })
    }

    /// Makes the gradient a SelectedRows, which holds only the rows that were looked up.
    pub fn sparse(self) -> Self {
        self.weight.set_sparse_gradient(true);
        Self { sparse: true, ..self }
    }

    /// Makes one row start as zeros and get no gradient.
    pub fn padding_idx(self, row: usize) -> Result<Self> {
        let rows = self.weight.shape().first().copied().unwrap_or(0);
        ensure!(row < rows, Index, "`padding_idx` is {row}; expected less than {rows}");
        self.weight.amend(move |weight| {
            let is_padding = Tensor::from_vec((0..rows).map(|other| other == row).collect(), [rows, 1])?;
            ops::r#where(is_padding.to(weight.device()), 0, weight)
        })?;
        Ok(Self { padding_idx: Some(row as i64), ..self })
    }

    /// Takes `int32` or `int64` indices of any shape to `[..., width]`.
    pub fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        ops::embedding(indices, &self.weight.get()?, self.padding_idx, self.sparse)
    }
}

/// In training, zeroes elements at random and scales up the rest. [`set_seed`](crate::set_seed) makes it repeatable.
#[derive(Debug)]
pub struct Dropout {
    p: f64,
    mode: Mode,
}

module!(Dropout { mode, .. });

impl Dropout {
    /// A layer that zeroes each element with probability `p`.
    pub fn new(p: f64) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&p), Argument, "`p` is {p}; expected a probability, from 0 to 1");
        Ok(Self { p, mode: Mode::default() })
    }

    /// Keeps the shape.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if self.mode.is_training() && self.p > 0.0 { Ok(ops::dropout(x, self.p, true, None)?.0) } else { Ok(x.clone()) }
    }
}
