//! Ops by name. Nothing registers itself, so the linker drops the ops that a program never calls.

use std::collections::BTreeMap;

use opsmith_core::{Result, bail, ensure, error, nearest_name};

use crate::{Arg, Arity, OpDef, Operand, Value, call};

/// A set of ops that can be found by name: `namespace::name`, or `name` alone where that is unique.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    by_name: BTreeMap<&'static str, Vec<&'static OpDef>>,
}

impl Registry {
    /// A registry with no ops.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `ops`, such as a crate's generated `OPS`. One that is here already is an error.
    pub fn with(mut self, ops: &[&'static OpDef]) -> Result<Self> {
        for &op in ops {
            let namesakes = self.by_name.entry(op.name).or_default();
            ensure!(
                namesakes.iter().all(|other| other.namespace != op.namespace),
                Argument,
                "`{op}` is registered twice"
            );
            namesakes.push(op);
        }
        Ok(self)
    }

    /// Every op, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &'static OpDef> {
        self.by_name.values().flatten().copied()
    }

    /// The op called `name`.
    pub fn get(&self, name: &str) -> Result<&'static OpDef> {
        let (namespace, bare) =
            name.rsplit_once("::").map_or((None, name), |(namespace, bare)| (Some(namespace), bare));
        let namesakes = self.by_name.get(bare).into_iter().flatten();
        let mut found = namesakes.filter(|op| namespace.is_none_or(|namespace| op.namespace == namespace));
        match (found.next(), found.next()) {
            (Some(op), None) => Ok(op),
            (Some(first), Some(second)) => bail!(Argument, "`{name}` is ambiguous; write `{first}` or `{second}`"),
            (None, _) => match nearest_name(bare, self.by_name.keys().copied()) {
                Some(nearest) => {
                    bail!(Argument, "no op is called `{name}`; the nearest is `{}`", self.by_name[nearest][0])
                }
                None => bail!(Argument, "no op is called `{name}`; the registry is empty"),
            },
        }
    }

    /// Calls an op with named arguments, and returns all its outputs. An attribute that is left out takes its default.
    pub fn call<'a, T: From<Value>>(
        &self,
        name: &str,
        args: impl IntoIterator<Item = (&'a str, Arg)>,
    ) -> Result<Vec<T>> {
        let def = self.get(name)?;
        Ok(Named::new(def, args).map_err(|error| def.fail(error))?.call()?.into_iter().map(T::from).collect())
    }
}

/// Named arguments, sorted into the order of an op's declaration. `T` stands for a tensor.
#[derive(Clone, Debug)]
pub struct Named<T = Value> {
    /// The op.
    pub def: &'static OpDef,
    /// Each attribute, or [`Arg::None`] for its default.
    pub attrs: Vec<Arg<T>>,
    /// The tensor arguments with lists flattened: each a tensor or a number.
    pub inputs: Vec<Arg<T>>,
    /// How many of those each declared input has.
    pub counts: Vec<usize>,
}

impl<T> Named<T> {
    /// Matches `args` to the arguments of `def`. An unknown, repeated or missing one is an error.
    pub fn new<'a>(def: &'static OpDef, args: impl IntoIterator<Item = (&'a str, Arg<T>)>) -> Result<Self> {
        Self::sort(def, args).map_err(|error| error.in_op(def.name))
    }

    fn sort<'a>(def: &'static OpDef, args: impl IntoIterator<Item = (&'a str, Arg<T>)>) -> Result<Self> {
        let names = || def.inputs.iter().map(|input| input.name).chain(def.attrs.iter().map(|attr| attr.name));
        let mut given: Vec<Option<Arg<T>>> = names().map(|_| None).collect();
        for (name, arg) in args {
            let Some(position) = names().position(|known| known == name) else {
                let nearest = nearest_name(name, names()).map(|nearest| format!("the nearest is `{nearest}`"));
                bail!(Argument, "there is no argument `{name}`; {}", nearest.as_deref().unwrap_or("the op takes none"));
            };
            ensure!(given[position].replace(arg).is_none(), Argument, "`{name}` is given twice");
        }
        let mut given = given.into_iter().map(|arg| arg.unwrap_or(Arg::None));
        let (mut inputs, mut counts) = (Vec::new(), Vec::new());
        for (input, arg) in def.inputs.iter().zip(&mut given) {
            let is_operand = |arg: &Arg<T>| matches!(arg, Arg::Tensor(_) | Arg::Scalar(_));
            let before = inputs.len();
            match (input.arity, arg) {
                (Arity::Optional, Arg::None) => {}
                (Arity::List, Arg::List(items)) if items.iter().all(is_operand) => inputs.extend(items),
                (Arity::One | Arity::Optional, arg) if is_operand(&arg) => inputs.push(arg),
                (arity, arg) => {
                    let expected = if arity == Arity::List { "a list of tensors" } else { "a tensor" };
                    let got =
                        if let Arg::None = arg { "missing".into() } else { arg.display(&|_| "a tensor").to_string() };
                    bail!(Argument, "`{}` is {got}; expected {expected}", input.name);
                }
            }
            counts.push(inputs.len() - before);
        }
        Ok(Self { def, attrs: given.collect(), inputs, counts })
    }
}

impl Named {
    /// Calls the op.
    pub fn call(self) -> Result<crate::Outputs> {
        let op = self.def.build(self.attrs).map_err(|error| self.def.fail(error))?;
        let operand = |arg| match arg {
            Arg::Tensor(tensor) => Operand::Owned(tensor),
            Arg::Scalar(number) => Operand::Number(number),
            other => Operand::Failed(error!(Argument, "expected a tensor, but got {other}")),
        };
        call(&*op, &mut self.inputs.into_iter().map(operand).collect::<Vec<_>>(), &self.counts)
    }
}
