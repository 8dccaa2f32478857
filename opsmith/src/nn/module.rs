//! What a model gets from listing its parts.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use opsmith_runtime::ensure;

use super::{Leniency, Param, load, param::Content};
use crate::{
    Device, Result, Tensor,
    checkpoint::{self, Checkpoint, Metadata, about},
};

/// Implements [`Module`](crate::nn::Module) for a struct, from the fields that hold layers, parameters or other modules.
///
/// A field goes by its own name, or by the one after `as`. Leaving a field out is a compile error unless the list ends
/// with `..`.
///
/// ```
/// use opsmith::nn::{self, LayerNorm, Linear};
///
/// struct Block {
///     layers: Vec<Linear>,
///     norm: Option<LayerNorm>,
///     heads: usize,
/// }
/// nn::module!(Block { layers, norm as "output.LayerNorm", .. });
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __module {
    ($Type:ty { $($field:ident $(as $name:literal)?),* $(,)? }) => {
        $crate::__module!(@implement $Type, [$($field $($name)?),*], []);
    };
    ($Type:ty { $($field:ident $(as $name:literal)?,)* .. }) => {
        $crate::__module!(@implement $Type, [$($field $($name)?),*], [..]);
    };
    (@implement $Type:ty, [$($field:ident $($name:literal)?),*], [$($rest:tt)?]) => {
        impl $crate::nn::Module for $Type {
            fn visit<'a>(&'a self, _visitor: &mut $crate::nn::Visitor<'a>) {
                let Self { $($field,)* $($rest)? } = self;
                $(_visitor.child([$($name,)? stringify!($field).trim_start_matches("r#")][0], $field);)*
            }
        }
    };
}

/// Whether a layer is training, which it is at first. [`Module::train`] and [`Module::eval`] set it.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: AtomicBool,
}

impl Mode {
    /// Whether the layer is training.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Relaxed)
    }
}

/// Collects the parts of a [`Module`].
#[derive(Default)]
pub struct Visitor<'a> {
    path: String,
    /// A tied parameter is here under each of its names.
    pub(super) params: Vec<(String, &'a Param)>,
    modes: Vec<&'a Mode>,
}

impl<'a> Visitor<'a> {
    pub(super) fn of(module: &'a (impl Module + ?Sized)) -> Self {
        let mut visitor = Self::default();
        module.visit(&mut visitor);
        visitor
    }

    /// Adds the parts of `child`, with `name` and a dot before their names. An empty name adds nothing to them.
    pub fn child(&mut self, name: impl Display, child: &'a (impl Module + ?Sized)) {
        let (outer, name) = (self.path.len(), name.to_string());
        if outer != 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path += &name;
        child.visit(self);
        self.path.truncate(outer);
    }
}

/// Something made of parameters: a layer, a model, a list of them, or an optimizer's state.
///
/// [`module!`](super::module) writes the one method that is required.
pub trait Module {
    /// Calls [`Visitor::child`] on each part.
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>);

    /// The parameters and buffers with their dotted names, in the order of the fields. A tied one is listed once.
    fn members(&self) -> Vec<(String, &Param)> {
        let mut seen = HashSet::new();
        Visitor::of(self).params.into_iter().filter(|(_, param)| seen.insert(param.identity())).collect()
    }

    /// The members that are parameters, frozen ones included.
    fn parameters(&self) -> Vec<(String, &Param)> {
        self.members().into_iter().filter(|(_, param)| !param.is_buffer()).collect()
    }

    /// The members that are buffers.
    fn buffers(&self) -> Vec<(String, &Param)> {
        self.members().into_iter().filter(|(_, param)| param.is_buffer()).collect()
    }

    /// The number of elements in all parameters.
    fn parameter_count(&self) -> u64 {
        let counts = self.parameters().into_iter().map(|(_, param)| param.shape().iter().product::<usize>() as u64);
        counts.fold(0, u64::saturating_add)
    }

    /// Makes dropout drop, and batch norm learn from each batch. A new model is in this mode.
    fn train(&self) {
        Visitor::of(self).modes.iter().for_each(|mode| mode.evaluating.store(false, Relaxed));
    }

    /// Turns dropout off, and makes batch norm use its running statistics.
    fn eval(&self) {
        Visitor::of(self).modes.iter().for_each(|mode| mode.evaluating.store(true, Relaxed));
    }

    /// Stops tracking the parameters, so that they need no gradient and optimizers pass over them.
    fn freeze(&self) {
        self.members().iter().for_each(|(_, param)| param.set_trainable(false));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&self) {
        self.members().iter().for_each(|(_, param)| param.set_trainable(true));
    }

    /// Marks every member as [sharded](Param::is_sharded).
    fn mark_sharded(&self) {
        self.members().iter().for_each(|(_, param)| param.set_sharded(true));
    }

    /// Moves every member to `device`.
    fn to(&self, device: &Device) -> Result<()> {
        self.members().iter().try_for_each(|(name, param)| param.move_to(device).map_err(about(name)))
    }

    /// Makes the value of every lazy member now.
    fn initialize(&self) -> Result<()> {
        self.state().map(drop)
    }

    /// The value of each of the [`members`](Self::members), in their order.
    fn state(&self) -> Result<Vec<Tensor>> {
        self.members().iter().map(|(name, param)| param.get().map_err(about(name))).collect()
    }

    /// Sets each of the [`members`](Self::members), or none if one value does not fit.
    fn set_state(&self, state: &[Tensor]) -> Result<()> {
        let members = members_for(self, state)?;
        let admitted = members.iter().zip(state).map(|((name, param), value)| param.admit(value).map_err(about(name)));
        let values = admitted.collect::<Result<Vec<_>>>()?;
        members.iter().zip(values).for_each(|((_, param), value)| param.store(value));
        Ok(())
    }

    /// Runs `f` with `state` in the place of the module's own, which is then put back. Returns what `f` does, and the
    /// state that it left.
    ///
    /// This makes a training step a function from tensors to tensors, which can be traced into a graph.
    fn with_state<R>(&self, state: &[Tensor], f: impl FnOnce() -> Result<R>) -> Result<(R, Vec<Tensor>)>
    where
        Self: Sized,
    {
        let mut own = Restore(Vec::new());
        for ((name, param), value) in members_for(self, state)?.into_iter().zip(state) {
            param.check_fit(value).map_err(about(&name))?;
            own.0.push((param, param.swap(Content::Taken)));
            param.store(value.clone());
        }
        Ok((f()?, self.state()?))
    }

    /// Writes the members to a safetensors file, which appears whole or not at all.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let names = self.members().into_iter().map(|(name, _)| name);
        // Some readers refuse a file that does not say whose layouts it has.
        checkpoint::save(path, names.zip(self.state()?), &Metadata::from([("format".into(), "pt".into())]))
    }

    /// Reads the members from a safetensors file, whose names, dtypes and shapes must be exactly the module's.
    /// If anything fails, the module is unchanged. Lazy members are never initialised.
    fn load(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.load_from(&Checkpoint::open(path)?, Leniency::default())
    }

    /// [`load`](Self::load) from an open file, with some mismatches allowed.
    fn load_from(&self, file: &Checkpoint, leniency: Leniency) -> Result<()> {
        load::load(&Visitor::of(self).params, file, leniency)
    }
}

fn members_for<'a>(module: &'a (impl Module + ?Sized), state: &[Tensor]) -> Result<Vec<(String, &'a Param)>> {
    let members = module.members();
    ensure!(members.len() == state.len(), Argument, "got {} tensors for {} members", state.len(), members.len());
    Ok(members)
}

/// Puts values back when it is dropped, after an error or a panic too.
struct Restore<'a>(Vec<(&'a Param, Content)>);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(param, content)| drop(param.swap(content)));
    }
}

impl Module for Param {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        visitor.params.push((visitor.path.clone(), self));
    }
}

impl Module for Mode {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        visitor.modes.push(self);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for BTreeMap<String, M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self.iter().for_each(|(name, module)| visitor.child(name, module));
    }
}

macro_rules! pointers {
    ($($Pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $Pointer {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                M::visit(self, visitor);
            }
        }
    )*};
}

pointers!(&M, Box<M>, std::sync::Arc<M>);

macro_rules! lists {
    ($($List:ty $(where $N:ident)?),*) => {$(
        /// The items are named by their positions.
        impl<M: Module $(, const $N: usize)?> Module for $List {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                self.iter().enumerate().for_each(|(position, module)| visitor.child(position, module));
            }
        }
    )*};
}

lists!([M], Vec<M>, [M; N] where N);

macro_rules! tuples {
    ($(($($M:ident $position:tt),*))*) => {$(
        /// The items are named by their positions.
        impl<$($M: Module),*> Module for ($($M,)*) {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                $(visitor.child($position, &self.$position);)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
