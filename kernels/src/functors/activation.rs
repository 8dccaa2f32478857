//! The activations of neural networks.

use opsmith_core::program::Step;

use super::interleave;
use crate::{
    driver::functor::compile,
    math::{at_least, at_most},
    prelude::*,
};

functors! {
    /// `max(x, 0)`. NaN stays NaN.
    Relu { <T: Real>, |x: T| -> T { at_least(x, T::ZERO) } }
    /// `1 / (1 + e^-x)`
    Sigmoid { <T: Real>, cost 3, |x: T| -> T { math::sigmoid(x) }, special if interleave(x) => Ok(x) }
    /// `x sigmoid(x)`
    Silu { <T: Real>, cost 4, |x: T| -> T { math::silu(x) } }
    /// `ln(1 + e^x)`
    Softplus { <T: Real>, cost 5, |x: T| -> T { math::softplus(x) }, special if interleave(x) => Ok(x) }
    /// `x clip(x + 3, 0, 6) / 6`
    Hardswish { <T: Real>, |x: T| -> T {
        let gate = at_most(at_least((x + T::of(3.0)) * T::of(1.0 / 6.0), T::ZERO), T::ONE);
        at_least(x, T::of(-3.0)) * gate
    } }
}

/// Positive values pass through, and the rest are scaled.
#[derive(Clone, Copy, Debug)]
pub struct LeakyRelu {
    /// The factor for values up to 0.
    pub negative_slope: f64,
}

impl<T: Real> Functor<T> for LeakyRelu {
    type Out = T;

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        if x > T::ZERO { x } else { x * T::of(self.negative_slope) }
    }
}

/// Positive values pass through, and the rest become `alpha (e^x - 1)`.
#[derive(Clone, Copy, Debug)]
pub struct Elu {
    /// How far below 0 the result levels off.
    pub alpha: f64,
}

impl<T: Real> Functor<T> for Elu {
    type Out = T;
    const COST: u16 = 4;

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        if x > T::ZERO { x } else { T::of(self.alpha) * math::expm1(x) }
    }
}

/// Declares a functor with an exact form and a tanh form, each of which gets a loop of its own.
macro_rules! two_forms {
    ($(#[$doc:meta])+ $Name:ident, $Form:ident, $exact:path, $tanh:path) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug)]
        pub struct $Name {
            /// Whether to use the tanh form.
            pub approximate: bool,
        }

        #[derive(Clone, Copy)]
        struct $Form<const APPROXIMATE: bool>;

        impl<T: Real, const APPROXIMATE: bool> Functor<T> for $Form<APPROXIMATE> {
            type Out = T;
            const COST: u16 = 6;

            #[inline(always)]
            fn apply(&self, x: T) -> T {
                if APPROXIMATE { $tanh(x) } else { $exact(x) }
            }

            formula!(@special x: T, interleave(x) => Ok(x));
        }

        impl<T: Real> Functor<T> for $Name {
            type Out = T;

            fn apply(&self, x: T) -> T {
                if self.approximate { $tanh(x) } else { $exact(x) }
            }

            #[inline]
            fn lower(self, cpu: &Cpu) -> Step {
                if self.approximate { compile::<T, _>($Form::<true>, cpu) } else { compile::<T, _>($Form::<false>, cpu) }
            }
        }
    };
}

two_forms! {
    /// `x Phi(x)`, where `Phi` is the normal distribution function.
    Gelu, GeluForm, math::gelu, math::gelu_tanh
}

two_forms! {
    /// The derivative of [`Gelu`].
    GeluSlope, GeluSlopeForm, math::gelu_slope, math::gelu_tanh_slope
}
