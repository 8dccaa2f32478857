//! Seeded properties that hold for every op, on arguments that no sample has.

use opsmith::{
    Arg, Cpu, Scalar,
    prelude::*,
    runtime::{Arity, DTypeSet, InputDef, InputType, OpDef, sample::Samples},
    testing::{allclose, split_mix},
};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        (split_mix(self.0) % bound as u64) as usize
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn tensor(&mut self, input: &InputDef, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let dtype = match input.dtype {
            InputType::OneOf(dtypes) if dtypes != DTypeSet::ALL => self.pick(&dtypes.iter().collect::<Vec<_>>()),
            _ => dtype,
        };
        let special = [0.0, -1.0, 1e30, -1e30, f64::NAN, f64::INFINITY];
        let mut value = |_| if self.below(12) == 0 { self.pick(&special) } else { self.below(5) as f64 * 0.5 };
        Tensor::from_vec((0..shape.iter().product()).map(&mut value).collect(), shape)?.cast(dtype)
    }

    /// Another value of the same type, often an extreme one.
    fn perturb(&mut self, attr: Arg) -> Arg {
        match attr {
            Arg::Scalar(Scalar::Bool(value)) => (!value).into(),
            Arg::Scalar(Scalar::Float(_)) => self.pick(&[0.0, -1.0, 1.0, 1e300, f64::NAN, f64::NEG_INFINITY]).into(),
            Arg::Scalar(_) | Arg::None => {
                self.pick(&[0, 1, -1, 2, -3, 7, i64::MAX, i64::MIN, 1 << 50, -1 << 50]).into()
            }
            Arg::List(mut items) => {
                items.resize((items.len() + self.below(5) / 4).saturating_sub(self.below(5) / 4), 1.into());
                Arg::List(
                    items.into_iter().map(|item| if self.below(2) == 0 { self.perturb(item) } else { item }).collect(),
                )
            }
            other => other,
        }
    }

    /// One of an op's samples, with some shapes and attributes changed.
    fn call(&mut self, Samples { op, samples }: &Samples) -> Result<Vec<(&'static str, Arg)>> {
        use opsmith::runtime::sample::Fill::{Between, Given, Seeded};
        let (sample, dtype) = (self.pick(samples), self.pick(&op.dtypes.iter().collect::<Vec<_>>()));
        // One extent changes everywhere, so that the shapes often still fit each other.
        let (from, to, mut args) = (self.below(7), self.pick(&[0, 0, 1, 2, 19]), Vec::new());
        for (input, fills) in op.inputs.iter().zip(sample.inputs) {
            let mut tensors = Vec::new();
            for Seeded(shape) | Between(shape, ..) | Given(shape, _) in *fills {
                let mut shape: Vec<_> = shape.iter().map(|&extent| if extent == from { to } else { extent }).collect();
                shape.truncate(if self.below(10) == 0 { self.below(3) } else { usize::MAX });
                tensors.push(Arg::from(self.tensor(input, dtype, &shape)?));
            }
            args.push((
                input.name,
                if input.arity == Arity::List { Arg::List(tensors) } else { tensors.pop().unwrap_or(Arg::None) },
            ));
        }
        for (attr, value) in
            op.attrs.iter().zip(op.build(sample.attrs.iter().map(|&attr| attr.into()).collect())?.attrs())
        {
            args.push((attr.name, if attr.name == "seed" || self.below(3) == 0 { self.perturb(value) } else { value }));
        }
        Ok(args)
    }
}

fn is_small(tensor: &Tensor) -> bool {
    tensor.shape().count().get() < Some(1 << 20)
}

/// The outputs, and then the gradients of the first in each input that can have one.
fn run(op: &'static OpDef, args: &[(&'static str, Arg)]) -> Result<Vec<Tensor>> {
    let mut tracked = Vec::new();
    let mut track = |value| Ok(tracked.push_mut(Tensor::from(value).requires_grad()).clone().into());
    let args =
        args.iter().map(|(name, arg)| Ok((*name, arg.clone().try_map(&mut track)?))).collect::<Result<Vec<_>>>()?;
    let mut results: Vec<_> = opsmith::runtime::Named::new(op, args)?.call()?.into_iter().map(Tensor::from).collect();
    tracked.retain(|input| input.is_tracked());
    if let Some(y) =
        results.first().filter(|y| is_small(y) && !matches!(op.gradient, opsmith::runtime::Gradient::None)).cloned()
    {
        let gradients = backward_seeded(y.clone(), &ops::ones_like(&y)?, tracked);
        results.extend(gradients.unwrap_or_else(|error| panic!("{op} ran, but its gradient failed: {error}")));
    }
    Ok(results)
}

#[test]
fn odd_arguments_give_a_named_error_or_one_result_at_any_thread_count() -> Result<()> {
    let mut random = Random(0);
    for samples in opsmith::samples::all() {
        for _ in 0..150 {
            let (op, args) = (samples.op, random.call(samples)?);
            let on = |threads| {
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    Cpu::current().with_threads(threads).scope(|| run(op, &args))
                }))
            };
            match [1, 3].map(|threads| on(threads).unwrap_or_else(|_| panic!("{op} panicked on {args:?}"))) {
                [Err(error), Err(_)] => assert_eq!(error.op(), Some(op.name), "{error}"),
                [one, several] => {
                    let pairs = one?.into_iter().zip(several?).filter(|(one, _)| is_small(one));
                    pairs.for_each(|(one, several)| {
                        allclose(&one, &several, 0.0, 0.0).unwrap_or_else(|error| panic!("{op} on {args:?}: {error}"))
                    });
                }
            }
        }
    }
    Ok(())
}
