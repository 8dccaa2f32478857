//! Applies a [`Rule`] to every parameter of a model.

use opsmith_runtime::{ensure, error};

use super::{Fill, Init, Module, Param, Progress, Rule, Visitor};
use crate::{
    Error, Result, Tensor,
    autograd::{backward, no_grad},
    checkpoint::about,
    ops,
};

/// Scales `gradients` by one factor, so that their L2 norm taken together is at most `max_norm`. Returns them, and the
/// norm that they had. Sparse ones stay sparse.
pub fn clip_by_global_norm(gradients: Vec<Tensor>, max_norm: f64) -> Result<(Vec<Tensor>, Tensor)> {
    clip(gradients, max_norm, |squares| ops::add_n(&squares))
}

/// [`clip_by_global_norm`], where `total` adds up the sum of squares of each gradient.
fn clip(
    gradients: Vec<Tensor>,
    max_norm: f64,
    total: impl FnOnce(Vec<Tensor>) -> Result<Tensor>,
) -> Result<(Vec<Tensor>, Tensor)> {
    ensure!(max_norm > 0.0, Argument, "`max_norm` is {max_norm}; expected more than 0");
    let Some(device) = gradients.first().map(|first| first.device().clone()) else {
        return Ok((gradients, Tensor::scalar(0f32)));
    };
    let sum_of_squares = |gradient: &Tensor| {
        let values = match gradient.is_sparse() {
            true => gradient.merge_selected_rows()?.get_tensor_from_selected_rows()?,
            false => gradient.clone(),
        };
        ops::sum(ops::square(ops::cast(values, gradient.dtype().wide())), [], false)?.to(&device)
    };
    let norm = ops::sqrt(total(gradients.iter().map(sum_of_squares).collect::<Result<_>>()?))?;
    let factor = ops::reciprocal(ops::maximum(&norm / max_norm, 1))?;
    // As an attribute the factor would be read, which waits for a device and keeps a graph from fusing.
    let scale = |gradient: Tensor| match (gradient.dtype(), factor.to(gradient.device())?) {
        (_, factor) if gradient.is_sparse() => ops::scale(gradient, &factor, 0),
        (dtype, factor) => ops::cast(ops::multiply(gradient, ops::cast(factor, dtype.wide())), dtype),
    };
    Ok((gradients.into_iter().map(scale).collect::<Result<_>>()?, norm))
}

/// The processes that train one model together, each on its own data. The `opsmith-mpi` crate implements this.
///
/// They all call each method at the same point of their programs.
pub trait Peers: Send + Sync + 'static {
    /// The gradient of the mean of every peer's `loss`, in each of this peer's named `params`.
    fn gradients(&self, loss: Tensor, params: &[(&str, &Param)]) -> Result<Vec<Tensor>>;

    /// The sum of every peer's `x`.
    fn sum(&self, x: Tensor) -> Result<Tensor>;

    /// Tells the others that this peer failed with `error` where they expect its next call. Returns the error to report.
    fn fail(&self, error: Error) -> Error;
}

/// A parameter, and what the rule keeps for it.
struct Entry {
    name: String,
    param: Param,
    slots: Vec<Param>,
}

impl Entry {
    /// Does all that can be refused, while no parameter has changed.
    fn prepare(&self, gradient: &Tensor) -> Result<()> {
        let (param, dtype) = (self.param.get()?, gradient.dtype());
        self.param.check_meta(gradient.meta()).map_err(|error| error.context("its gradient"))?;
        self.param.check_writable_from(gradient)?;
        ensure!(dtype.is_float(), DType, "it is {dtype}; optimizers take float dtypes");
        let (here, there) = (param.device(), gradient.device());
        ensure!(here == there || gradient.is_sparse(), Device, "it is on {here}, but its gradient is on {there}");
        self.slots.iter().try_for_each(|slot| {
            slot.check_writable_from(&param)?;
            slot.move_to(here)?;
            slot.get().map(drop)
        })
    }

    fn update(&self, rule: &dyn Rule, gradient: Tensor, at: &Progress) -> Result<()> {
        let in_place = rule.works_in_place();
        self.param.update(in_place, |param| {
            let slots = self.slots.iter().map(|slot| slot.take(in_place)).collect::<Result<_>>()?;
            let (param, slots) = rule.update(param, gradient, slots, at)?;
            let (given, expected) = (slots.len(), self.slots.len());
            ensure!(given == expected, Argument, "the rule gave {given} slots; expected {expected}");
            self.param.check_fit(&param)?;
            self.slots.iter().zip(&slots).try_for_each(|(slot, value)| slot.check_fit(value))?;
            self.slots.iter().zip(slots).for_each(|(slot, value)| slot.store(value));
            Ok(param)
        })
    }
}

/// Trains the parameters of a model, each in place unless something else holds its tensor.
///
/// It is a [`Module`] whose buffers are its step count, its learning rate and the rule's slots, so it is saved, loaded
/// and traced as a model is.
pub struct Optimizer {
    rule: Box<dyn Rule>,
    entries: Vec<Entry>,
    step: Param,
    learning_rate: Param,
    max_norm: Option<f64>,
    peers: Option<Box<dyn Peers>>,
}

impl Optimizer {
    /// An optimizer for the parameters of `model`. It allocates nothing before its first step.
    pub fn new(model: &(impl Module + ?Sized), rule: impl Rule, learning_rate: f64) -> Result<Self> {
        let at = Progress { learning_rate: rate(learning_rate)?, step: Tensor::scalar(1i64) };
        try_out(&rule, &at)?;

        let entry = |(name, param): (String, &Param)| {
            let mut init = Init::lazy(0).dtype(param.meta().dtype).device(&param.device());
            let slots = rule.slots().iter().map(|_| init.buffer(param.shape(), Fill::Constant(0.0)));
            let slots: Vec<_> = slots.collect::<Result<_>>()?;
            slots.iter().for_each(|slot| slot.set_sharded(param.is_sharded()));
            Ok(Entry { name, param: param.share(), slots })
        };
        Ok(Self {
            entries: model.parameters().into_iter().map(entry).collect::<Result<_>>()?,
            rule: Box::new(rule),
            step: Param::buffer(Tensor::scalar(0i64)),
            learning_rate: Param::buffer(at.learning_rate),
            max_norm: None,
            peers: None,
        })
    }

    /// Clips the gradients of each step with [`clip_by_global_norm`].
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Trains together with `peers`: a step goes down the mean of their losses, and clipping counts each element of a
    /// replicated or [sharded](Param::is_sharded) parameter once.
    pub fn with_peers(self, peers: impl Peers) -> Self {
        Self { peers: Some(Box::new(peers)), ..self }
    }

    /// Sets the learning rate of the steps to come.
    pub fn set_learning_rate(&self, learning_rate: f64) -> Result<()> {
        self.learning_rate.set(rate(learning_rate)?)
    }

    /// The learning rate.
    pub fn learning_rate(&self) -> Result<f64> {
        self.learning_rate.get()?.item()
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> Result<i64> {
        self.step.get()?.item()
    }

    fn trainable(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.param.is_trainable())
    }

    /// The values of the parameters that are not frozen, in the order in which [`apply`](Self::apply) takes gradients.
    pub fn targets(&self) -> Result<Vec<Tensor>> {
        self.trainable().map(|entry| entry.param.get().map_err(about(&entry.name))).collect()
    }

    /// The gradient of `loss`, which has one element, in each of the [`targets`](Self::targets). With
    /// [peers](Self::with_peers), it is that of the mean of their losses.
    pub fn gradients(&self, loss: Tensor) -> Result<Vec<Tensor>> {
        if !loss.is_tracked() {
            let why = "is the model frozen, or did it run in `no_grad`?";
            return Err(self.fail(error!(Gradient, "the loss is not tracked; {why}")));
        }
        let Some(peers) = &self.peers else { return backward(loss, self.targets()?) };
        peers.gradients(loss, &self.trainable().map(|entry| (&*entry.name, &entry.param)).collect::<Vec<_>>())
    }

    /// Takes one step down the gradient of `loss`, which has one element.
    pub fn step(&self, loss: Tensor) -> Result<()> {
        self.apply(self.gradients(loss)?)
    }

    /// Takes one step, given a dense or sparse gradient for each of the [`targets`](Self::targets). If one does not
    /// fit, nothing changes.
    pub fn apply(&self, mut gradients: Vec<Tensor>) -> Result<()> {
        let entries: Vec<_> = self.trainable().collect();
        no_grad(|| {
            let sums_shards = self.max_norm.is_some() && entries.iter().any(|entry| entry.param.is_sharded());
            let blame = |error| if sums_shards { self.fail(error) } else { error };
            let at = self.prepare(&entries, &gradients).map_err(blame)?;
            if let Some(max_norm) = self.max_norm {
                gradients = clip(gradients, max_norm, |squares| self.count_once(&entries, squares))?.0;
            }
            for (entry, gradient) in entries.iter().zip(gradients) {
                entry.update(&*self.rule, gradient, &at).map_err(about(&entry.name))?;
            }
            self.step.set(at.step)
        })
    }

    /// Does all of a step that can be refused, while no parameter has changed.
    fn prepare(&self, entries: &[&Entry], gradients: &[Tensor]) -> Result<Progress> {
        let (given, expected) = (gradients.len(), entries.len());
        ensure!(given == expected, Argument, "got {given} gradients for {expected} parameters");
        let at = Progress { learning_rate: self.learning_rate.get()?, step: (self.step.get()? + 1)? };
        ensure!(at.step.is_traced() || at.step.item::<i64>()? > 0, Argument, "the step count is negative");
        for (entry, gradient) in entries.iter().zip(gradients) {
            entry.prepare(gradient).map_err(about(&entry.name))?;
            // A graph that took these as constants would repeat one step for ever.
            self.step.check_writable_from(gradient)?;
        }
        if self.rule.works_in_place() && at.step.dense().is_ok() && at.learning_rate.dense().is_ok() {
            try_out(&*self.rule, &at)?;
        }
        Ok(at)
    }

    /// Adds up a number for each of `entries`, and every peer's for those that are sharded.
    fn count_once(&self, entries: &[&Entry], numbers: Vec<Tensor>) -> Result<Tensor> {
        let (mut whole, mut shards) = (Vec::new(), Vec::new());
        for (entry, number) in entries.iter().zip(numbers) {
            if entry.param.is_sharded() { &mut shards } else { &mut whole }.push(number);
        }
        match &self.peers {
            Some(peers) if !shards.is_empty() => whole.push(peers.sum(ops::add_n(&shards)?)?),
            _ => whole.append(&mut shards),
        }
        ops::add_n(&whole)
    }

    fn fail(&self, error: Error) -> Error {
        match &self.peers {
            Some(peers) => peers.fail(error),
            None => error,
        }
    }
}

/// A trial on one number lets the rule refuse its settings now, and not when it holds a parameter.
fn try_out(rule: &dyn Rule, at: &Progress) -> Result<()> {
    let zero = Tensor::scalar(0f32);
    rule.update(zero.clone(), zero.clone(), vec![zero; rule.slots().len()], at).map(drop)
}

fn rate(value: f64) -> Result<Tensor> {
    ensure!(value.is_finite() && value >= 0.0, Argument, "the learning rate is {value}; expected a number from 0 up");
    Ok(Tensor::scalar(value))
}

impl Module for Optimizer {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        visitor.child("step", &self.step);
        visitor.child("learning_rate", &self.learning_rate);
        for Entry { name, slots, .. } in &self.entries {
            for (slot_name, slot) in self.rule.slots().iter().zip(slots) {
                visitor.child(format_args!("{name}.{slot_name}"), slot);
            }
        }
    }
}
