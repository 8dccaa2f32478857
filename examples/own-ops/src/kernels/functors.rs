use opsmith::kernels::prelude::*;

#[derive(Clone, Copy)]
pub struct SquaredRelu;

impl<T: Real> Functor<T> for SquaredRelu {
    type Out = T;

    #[inline(always)]
    fn apply(&self, x: T) -> T {
        if x < T::ZERO { T::ZERO } else { x * x }
    }
}
