//! A case's steps with every name resolved, so that running them costs only what the calls do.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use opsmith::{
    Arg, Device, Registry, Tensor,
    prelude::{backward_seeded, grad_seeded, ops},
    runtime::{self, Named, Op, Operand, Value, ensure, error},
};
use smallvec::SmallVec;

use super::case::{self, Case};

/// The position of a tensor: the inputs, and then each step's results.
type Slot = usize;

enum Call {
    /// `op` is there if no attribute is a tensor.
    Op {
        named: Named<Slot>,
        op: Option<Box<dyn Op>>,
    },
    Grad {
        of: Slot,
        seed: Option<Slot>,
        wrt: Vec<Slot>,
        is_last: bool,
    },
}

struct Step {
    call: Call,
    results: usize,
    /// The results of earlier steps that nothing needs after this one. As in a program that names no temporaries, they
    /// are passed by value.
    spent: Vec<Slot>,
}

pub struct Program {
    inputs: usize,
    steps: Vec<Step>,
    outputs: Vec<Slot>,
    /// Whether a gradient is taken in each slot.
    watched: Vec<bool>,
    /// Where ops with no tensor input make their results.
    device: Device,
}

fn lookup(slots: &HashMap<&str, Slot>, name: &str) -> Result<Slot> {
    slots.get(name).copied().with_context(|| format!("`{name}` is neither an input nor an earlier result"))
}

fn argument(value: &serde_json::Value, slots: &HashMap<&str, Slot>) -> Result<Arg<Slot>> {
    use serde_json::Value::{Array, Null, String};
    Ok(match value {
        Null => Arg::None,
        Array(items) => Arg::List(items.iter().map(|item| argument(item, slots)).collect::<Result<_>>()?),
        _ if let Some(number) = case::scalar(value) => Arg::Scalar(number),
        String(text) if let Some(name) = text.strip_prefix('$') => Arg::Tensor(lookup(slots, name)?),
        String(text) => text.as_str().into(),
        _ => bail!("{value} is not an argument"),
    })
}

impl Call {
    fn new(registry: &Registry, step: &case::Step, slots: &HashMap<&str, Slot>) -> Result<Self> {
        Ok(match step {
            case::Step::Op { op, args, .. } => {
                let args = args.iter().map(|(name, value)| Ok((name.as_str(), argument(value, slots)?)));
                let named = Named::new(registry.get(op)?, args.collect::<Result<Vec<_>>>()?)?;
                let plain = named
                    .attrs
                    .iter()
                    .map(|attr| attr.clone().try_map(&mut |_| Err(error!(Undecided, "a tensor"))).ok());
                let op = plain.collect::<Option<_>>().map(|attrs| named.def.build(attrs)).transpose()?;
                Self::Op { named, op }
            }
            case::Step::Grad { grad, seed, wrt, .. } => Self::Grad {
                of: lookup(slots, grad)?,
                seed: seed.as_ref().map(|seed| lookup(slots, seed)).transpose()?,
                wrt: wrt.iter().map(|name| lookup(slots, name)).collect::<Result<_>>()?,
                is_last: false,
            },
        })
    }

    fn uses(&self) -> Vec<Slot> {
        match self {
            Self::Op { named, .. } => named.inputs.iter().chain(&named.attrs).flat_map(Arg::tensors).copied().collect(),
            Self::Grad { of, seed, wrt, .. } => wrt.iter().chain(seed).chain([of]).copied().collect(),
        }
    }
}

impl Program {
    pub fn new(registry: &Registry, case: &Case, device: &Device) -> Result<Self> {
        let mut slots: HashMap<_, _> = case.inputs.keys().map(String::as_str).zip(0..).collect();
        let (inputs, mut steps) = (slots.len(), Vec::new());
        let mut watched = vec![false; inputs];
        for step in &case.steps {
            let (call, case::Step::Op { out, .. } | case::Step::Grad { out, .. }) =
                (Call::new(registry, step, &slots)?, step);
            if let Call::Grad { wrt, .. } = &call {
                wrt.iter().for_each(|&slot| watched[slot] = true);
            }
            slots.extend(out.iter().map(String::as_str).zip(watched.len()..));
            watched.resize(watched.len() + out.len(), false);
            steps.push(Step { call, results: out.len(), spent: Vec::new() });
        }
        let outputs = case.outputs.iter().map(|name| lookup(&slots, name)).collect::<Result<Vec<_>>>()?;
        let mut needed: Vec<_> = (0..watched.len()).map(|slot| slot < inputs || outputs.contains(&slot)).collect();
        let mut tape_needed = false;
        for step in steps.iter_mut().rev() {
            let uses = step.call.uses();
            step.spent = uses
                .iter()
                .copied()
                .filter(|&slot| !needed[slot] && uses.iter().filter(|&&other| other == slot).count() == 1)
                .collect();
            uses.into_iter().for_each(|slot| needed[slot] = true);
            if let Call::Grad { is_last, .. } = &mut step.call {
                *is_last = !std::mem::replace(&mut tape_needed, true);
            }
        }
        Ok(Self { inputs, steps, outputs, watched, device: device.clone() })
    }

    /// Whether a step takes the tensor in `slot` as an attribute.
    pub fn is_attribute(&self, slot: Slot) -> bool {
        let holds = |attr: &Arg<Slot>| attr.tensors().any(|&held| held == slot);
        self.steps.iter().any(|step| matches!(&step.call, Call::Op { named, .. } if named.attrs.iter().any(holds)))
    }

    /// `inputs`, with those that a gradient is taken in tracked.
    pub fn tracked(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        inputs
            .into_iter()
            .zip(&self.watched)
            .map(|(input, &watched)| if watched { input.requires_grad() } else { input })
            .collect()
    }

    /// Runs the steps on inputs that are [`tracked`](Self::tracked).
    pub fn run(&self, inputs: &[Tensor]) -> opsmith::Result<SmallVec<[Tensor; 2]>> {
        let mut results = Results { inputs, computed: SmallVec::new(), device: &self.device };
        for step in &self.steps {
            let outputs = results.run(step)?;
            ensure!(
                outputs.len() == step.results,
                Argument,
                "a step gives {} results, but `out` names {}",
                outputs.len(),
                step.results
            );
            for output in outputs.into_iter().map(Tensor::from) {
                let watched = self.watched[self.inputs + results.computed.len()];
                results.computed.push(Some(if watched { output.requires_grad() } else { output }));
            }
        }
        Ok(self.outputs.iter().map(|&slot| results.get(slot).clone()).collect())
    }
}

struct Results<'a> {
    inputs: &'a [Tensor],
    computed: SmallVec<[Option<Tensor>; 4]>,
    device: &'a Device,
}

impl Results<'_> {
    fn get(&self, slot: Slot) -> &Tensor {
        self.inputs
            .get(slot)
            .or_else(|| self.computed[slot - self.inputs.len()].as_ref())
            .expect("a spent result is not used again")
    }

    fn take_if_spent(&mut self, slot: Slot, step: &Step) -> Option<Tensor> {
        step.spent.contains(&slot).then(|| self.computed[slot - self.inputs.len()].take()).flatten()
    }

    fn run(&mut self, step: &Step) -> opsmith::Result<runtime::Outputs> {
        match &step.call {
            Call::Op { named, op: Some(op) } => self.call(&**op, named, step),
            Call::Op { named, op: None } => {
                let attrs =
                    named.attrs.iter().map(|attr| attr.clone().try_map(&mut |slot| Ok(self.get(slot).clone().into())));
                self.call(&*named.def.build(attrs.collect::<opsmith::Result<_>>()?)?, named, step)
            }
            Call::Grad { of, seed, wrt, is_last } => {
                let y = self.take_if_spent(*of, step).unwrap_or_else(|| self.get(*of).clone());
                let seed = seed.map_or_else(|| ops::ones_like(&y), |seed| Ok(self.get(seed).clone()))?;
                let wrt: Vec<_> = wrt.iter().map(|&slot| self.get(slot)).collect();
                let gradients = if *is_last { backward_seeded(y, &seed, wrt) } else { grad_seeded(&y, &seed, wrt) };
                Ok(gradients?.into_iter().map(Value::from).collect())
            }
        }
    }

    fn call(&mut self, op: &dyn Op, named: &Named<Slot>, step: &Step) -> opsmith::Result<runtime::Outputs> {
        let mut operands: SmallVec<[Operand; 4]> = SmallVec::new();
        for input in &named.inputs {
            operands.push(match *input {
                Arg::Tensor(slot) if let Some(spent) = self.take_if_spent(slot, step) => spent.into(),
                Arg::Scalar(number) => number.into(),
                // Borrowed below, once nothing more is taken.
                _ => false.into(),
            });
        }
        for (operand, input) in operands.iter_mut().zip(&named.inputs) {
            if let (Operand::Number(_), &Arg::Tensor(slot)) = (&operand, input) {
                *operand = self.get(slot).into();
            }
        }
        if operands.is_empty() {
            return runtime::call_on(op, &mut operands, &named.counts, self.device);
        }
        runtime::call(op, &mut operands, &named.counts)
    }
}
