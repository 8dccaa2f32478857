//! How each optimizer changes one parameter.

use opsmith_runtime::error;

use crate::{Result, Tensor, ops};

/// Where training stands. These are tensors, so that they can change between the runs of a graph.
#[derive(Debug)]
pub struct Progress {
    /// A `float64` number.
    pub learning_rate: Tensor,
    /// An `int64` number, which is 1 in the first step.
    pub step: Tensor,
}

/// The formula of an [`Optimizer`](super::Optimizer).
pub trait Rule: Send + Sync + 'static {
    /// The names of the tensors that it keeps for each parameter. They have its shape, and start as zeros.
    fn slots(&self) -> &'static [&'static str];

    /// The new parameter and slots. `grad` may be a SelectedRows.
    fn update(&self, param: Tensor, grad: Tensor, slots: Vec<Tensor>, at: &Progress) -> Result<(Tensor, Vec<Tensor>)>;

    /// Whether [`update`](Self::update) gets the only handles to the parameter and the slots, so that it overwrites
    /// those that it passes on by value. By default the model keeps them too, and so loses nothing to a failure.
    ///
    /// Return `true` only if the rule cannot fail in a step where it succeeds on one number, which is tried first.
    fn works_in_place(&self) -> bool {
        false
    }
}

fn unpack<const N: usize>(slots: Vec<Tensor>) -> Result<[Tensor; N]> {
    slots.try_into().map_err(|slots: Vec<_>| error!(Argument, "got {} slots; expected {N}", slots.len()))
}

/// Plain gradient descent. A sparse gradient touches only its own rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sgd;

impl Rule for Sgd {
    fn slots(&self) -> &'static [&'static str] {
        &[]
    }

    fn works_in_place(&self) -> bool {
        true
    }

    fn update(&self, param: Tensor, grad: Tensor, slots: Vec<Tensor>, at: &Progress) -> Result<(Tensor, Vec<Tensor>)> {
        Ok((ops::sgd(param, &grad, &at.learning_rate)?, slots))
    }
}

/// Gradient descent with momentum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Momentum {
    /// The share of the velocity that a step keeps, 0.9 by default.
    pub mu: f64,
    /// Whether to look ahead along the velocity, off by default.
    pub nesterov: bool,
}

impl Default for Momentum {
    fn default() -> Self {
        Self { mu: 0.9, nesterov: false }
    }
}

impl Rule for Momentum {
    fn slots(&self) -> &'static [&'static str] {
        &["momentum_buffer"]
    }

    fn works_in_place(&self) -> bool {
        true
    }

    fn update(&self, param: Tensor, grad: Tensor, slots: Vec<Tensor>, at: &Progress) -> Result<(Tensor, Vec<Tensor>)> {
        let [velocity] = unpack(slots)?;
        let (param, velocity) = ops::momentum(param, &grad, velocity, &at.learning_rate, self.mu, self.nesterov)?;
        Ok((param, vec![velocity]))
    }
}

/// Adam with decoupled weight decay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW {
    /// The share of the mean gradient that a step keeps, 0.9 by default.
    pub beta1: f64,
    /// The share of the mean squared gradient that a step keeps, 0.999 by default.
    pub beta2: f64,
    /// Added to the divisor, 1e-8 by default.
    pub epsilon: f64,
    /// The share of a parameter that a step removes, per unit of learning rate, 0.01 by default.
    pub weight_decay: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.01 }
    }
}

impl Rule for AdamW {
    fn slots(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn works_in_place(&self) -> bool {
        true
    }

    fn update(&self, param: Tensor, grad: Tensor, slots: Vec<Tensor>, at: &Progress) -> Result<(Tensor, Vec<Tensor>)> {
        let (Self { beta1, beta2, epsilon, weight_decay }, [mean, square]) = (*self, unpack(slots)?);
        let (param, mean, square) =
            ops::adamw(param, &grad, mean, square, &at.learning_rate, &at.step, beta1, beta2, epsilon, weight_decay)?;
        Ok((param, vec![mean, square]))
    }
}
