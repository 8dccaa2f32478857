//! Turns the formula for one element into a loop for each instruction set.

#[cfg(target_arch = "x86_64")]
mod converting;

use std::{mem::MaybeUninit, slice};

use opsmith_core::{
    Cpu, Element, Result,
    program::{Lanes, Loop, Params, Pointers, Step},
};

use crate::simd::Token;

/// The formula of an elementwise op, with its attributes as fields. The driver does the rest.
///
/// A functor never sees a half type: those run as `f32`.
#[diagnostic::on_unimplemented(
    message = "the functor `{Self}` has no formula for `{Args}`",
    note = "implement `Functor<{Args}>` for it, or take that dtype out of the op's `dtypes`"
)]
pub trait Functor<Args: Lanes>: Copy + Send + Sync + 'static {
    /// The type of the result.
    type Out: Element;

    /// The time per element, as a multiple of a float32 `add`. It decides when threads pay.
    const COST: u16 = 1;

    /// The result for one element. To vectorise, it must be `#[inline(always)]` and free of calls and panics.
    /// It runs on special operands too, and its result for those is thrown away.
    fn apply(&self, args: Args) -> Self::Out;

    /// Whether these operands need [`special`](Self::special) in place of `apply`. It should be rare.
    #[inline(always)]
    fn is_special(&self, _args: Args) -> bool {
        false
    }

    /// The slow way, or the error, for operands that are special.
    fn special(&self, args: Args) -> Result<Self::Out> {
        Ok(self.apply(args))
    }

    /// The loop to run. Override it to pick another functor's loop for some values of the attributes.
    #[inline]
    fn lower(self, cpu: &Cpu) -> Step {
        compile(self, cpu)
    }
}

/// What generated code calls for an op's loop, with the types that the spec promises.
#[inline]
pub fn lower<Args: Lanes, Out>(functor: impl Functor<Args, Out = Out>, cpu: &Cpu) -> Step {
    functor.lower(cpu)
}

/// The loop of `functor` itself, for the best instruction set that `cpu` allows.
#[inline]
pub fn compile<A: Lanes, F: Functor<A>>(functor: F, cpu: &Cpu) -> Step {
    let token = Token::best(cpu);
    let step = compile_plain(functor, token);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the loop is that of the same functor and token.
    let step = unsafe { step.with_converting_loop(converting::select::<A, F>(token)) };
    step
}

/// [`compile`] without the loop that converts half types.
#[inline]
pub(super) fn compile_plain<A: Lanes, F: Functor<A>>(functor: F, token: Token) -> Step {
    let run: Loop = match token {
        Token::Portable(_) => portable::<A, F>,
        #[cfg(target_arch = "x86_64")]
        Token::Avx2(_) => avx2::<A, F>,
        #[cfg(target_arch = "x86_64")]
        Token::Avx512(_) => avx512::<A, F>,
    };
    // SAFETY: the token proves the instruction set, and the loop reads and writes the types given here.
    unsafe { Step::new(run, Params::new(functor), A::DTYPES, F::Out::DTYPE, F::COST) }
}

macro_rules! entry_point {
    ($name:ident $(, #[$features:meta])?) => {
        unsafe fn $name<A: Lanes, F: Functor<A>>(step: &Step, inputs: &Pointers, out: *mut u8, count: usize) -> Result<()> {
            // A function of its own, because `&mut` on a parameter is what tells LLVM that no input aliases the output.
            $(#[$features])?
            unsafe fn inner<A: Lanes, F: Functor<A>>(functor: F, inputs: &Pointers, out: &mut [MaybeUninit<F::Out>]) -> Result<()> {
                // SAFETY: the inputs are as long as the output.
                unsafe { fill(functor, *inputs, out) }
            }
            // SAFETY: `Step::run` promises the lengths, and `compile` the functor's type and the instruction set.
            unsafe { inner::<A, F>(step.params().get(), inputs, slice::from_raw_parts_mut(out.cast(), count)) }
        }
    };
}

entry_point!(portable);
#[cfg(target_arch = "x86_64")]
entry_point!(avx2, #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt")]);
#[cfg(target_arch = "x86_64")]
entry_point!(avx512, #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vbmi,bmi1,bmi2,lzcnt")]);

/// # Safety
/// Each input must have as many elements as `out`.
#[inline(always)]
unsafe fn fill<A: Lanes, F: Functor<A>>(functor: F, inputs: Pointers, out: &mut [MaybeUninit<F::Out>]) -> Result<()> {
    let mut any_special = false;
    for (i, slot) in out.iter_mut().enumerate() {
        // SAFETY: `i` is below the common length.
        let args = unsafe { A::read(&inputs, i) };
        any_special |= functor.is_special(args);
        slot.write(functor.apply(args));
    }
    // SAFETY: as above.
    if any_special { unsafe { mend(functor, inputs, out) } } else { Ok(()) }
}

/// # Safety
/// As for [`fill`].
#[cold]
#[inline(never)]
unsafe fn mend<A: Lanes, F: Functor<A>>(functor: F, inputs: Pointers, out: &mut [MaybeUninit<F::Out>]) -> Result<()> {
    for (i, slot) in out.iter_mut().enumerate() {
        // SAFETY: `i` is below the common length.
        let args = unsafe { A::read(&inputs, i) };
        if functor.is_special(args) {
            slot.write(functor.special(args)?);
        }
    }
    Ok(())
}
