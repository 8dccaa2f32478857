//! The formulas of the elementwise ops, each named after its op, and the two such ops that need a kernel.

use opsmith_core::{
    Dense,
    program::{Program, Source, Step},
};
use smallvec::SmallVec;

use crate::{
    driver::{copy::is_transposed, fuse},
    prelude::*,
    reduce::{copy_unpermuted, permuted},
};

/// Implements [`Functor`] from a closure. It may start with a `cost`, and end with the `special` operands, by a
/// condition on the same names, and their result.
macro_rules! formula {
    (
        $Name:ident $(<$($T:ident: $Bound:path),*>)? $(, cost $cost:literal)?, |$args:tt: $Args:ty| -> $Out:ty $body:block
        $(, special if $is_special:expr => $special:expr)?
    ) => {
        impl$(<$($T: $Bound),*>)? Functor<$Args> for $Name {
            type Out = $Out;
            $(const COST: u16 = $cost;)?

            #[inline(always)]
            fn apply(&self, $args: $Args) -> $Out $body

            formula!(@special $args: $Args $(, $is_special => $special)?);
        }
    };
    (@special $args:tt: $Args:ty) => {};
    (@special $args:tt: $Args:ty, $is_special:expr => $special:expr) => {
        #[inline(always)]
        #[allow(unused_variables, reason = "the condition need not read every operand")]
        fn is_special(&self, $args: $Args) -> bool {
            $is_special
        }

        fn special(&self, $args: $Args) -> Result<Self::Out> {
            $special
        }
    };
}

/// Declares functors that have no attributes, each with its first [`formula`].
macro_rules! functors {
    ($($(#[$doc:meta])+ $Name:ident { $($formula:tt)* })*) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug)]
        pub struct $Name;

        formula!($Name $($formula)*);
    )*};
}

/// Holds for one NaN alone. LLVM interleaves the iterations of a long vector loop only if it has a reduction, and a
/// test for special operands is one. This is the cheapest such test, for formulas that latency would hold back.
#[inline(always)]
fn interleave<T: Real>(x: T) -> bool {
    x.to_raw() == T::raw_of(u64::MAX)
}

mod activation;
mod arithmetic;
mod complex;
mod division;
mod logic;
mod power;
mod transcendental;

pub use self::{activation::*, arithmetic::*, complex::*, division::*, logic::*, power::*, transcendental::*};

/// The shape rule of `add_n`: the one shape that all inputs have.
pub fn add_n_shape(inputs: &[&Meta]) -> Result<Shape> {
    ensure!(!inputs.is_empty(), Argument, "`inputs` is empty; expected at least one tensor");
    inputs.iter().enumerate().try_fold(Shape::unknown(), |shape, (i, input)| {
        let both = shape.unify(&input.shape);
        both.ok_or_else(|| error!(Shape, "`inputs[{i}]` has shape {}; expected {shape}, as before it", input.shape))
    })
}

/// Adds `inputs` in order, in one pass over memory.
pub fn add_n<T: Element<Wide: Number>>(cpu: &Cpu, inputs: &[View<T>], out: Out<T>) -> Result<()> {
    let inputs: SmallVec<[_; 8]> = inputs.iter().map(|input| input.erase()).collect();
    fold(cpu, Functor::<(T::Wide, T::Wide)>::lower(Add, cpu), &inputs, out.erase())
}

fn fold(cpu: &Cpu, step: Step, inputs: &[AnyView], out: AnyOut) -> Result<()> {
    if let [first, _, ..] = inputs
        && is_transposed(first)
        && inputs.iter().all(|input| input.strides() == first.strides())
    {
        // Inputs that are transposed alike are summed as they lie, so that only the sum is transposed.
        let (strides, mut order): (_, Extents) = (first.strides(), (0..first.rank()).collect());
        order.sort_unstable_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
        let (shape, placement) = permuted(first.shape(), &strides, &order);
        let inputs: SmallVec<[_; 8]> =
            inputs.iter().map(|input| input.place(&shape, &placement)).collect::<Result<_>>()?;
        let mut sum = Dense::allocate(out.dtype(), shape.as_slice().into())?;
        fold(cpu, step, &inputs, sum.out()?)?;
        return copy_unpermuted(cpu, sum.view(), &order, out);
    }
    let sources: SmallVec<[_; 8]> = inputs.iter().copied().map(Source::View).collect();
    let mut program = Program::default();
    let mut total = program.input(0, out.dtype());
    for number in 1..sources.len() {
        let next = program.input(number, out.dtype());
        total = program.apply(step, &[total, next])?;
    }
    let total = program.convert(total, out.dtype());
    fuse::run(cpu, &program, &sources, &mut [(total, out)])
}

#[cfg(test)]
mod tests;
