//! Chooses the instruction set at run time.
//!
//! Code inside [`vectorize!`](crate::vectorize) is compiled once for each set. It may use the explicit vectors of
//! [`fearless_simd`], or plain loops that the compiler vectorises. Whatever it calls must be `#[inline(always)]`,
//! or that part is compiled for the portable set only.

pub use fearless_simd::{self, prelude::*};
use opsmith_core::{Cpu, Isa};

/// The token of [`Isa::Portable`].
#[cfg(target_arch = "x86_64")]
pub type Portable = fearless_simd::Sse2;
/// The token of [`Isa::Portable`].
#[cfg(target_arch = "aarch64")]
pub type Portable = fearless_simd::Neon;
/// The token of [`Isa::Portable`].
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub type Portable = fearless_simd::Fallback;

/// Proof that the processor has an instruction set.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    /// [`Isa::Portable`]
    Portable(Portable),
    /// [`Isa::Avx2`]
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// [`Isa::Avx512`]
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
}

impl Token {
    /// The best set that the processor has and `cpu` allows.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn best(cpu: &Cpu) -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            let level = fearless_simd::Level::new();
            if let Some(token) = level.as_avx512().filter(|_| cpu.isa_limit() >= Isa::Avx512) {
                return Self::Avx512(token);
            }
            if let Some(token) = level.as_avx2().filter(|_| cpu.isa_limit() >= Isa::Avx2) {
                return Self::Avx2(token);
            }
        }
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        // SAFETY: the portable set is part of the architecture.
        return Self::Portable(unsafe { Portable::assume_supported() });
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        Self::Portable(Portable::new())
    }

    /// The set that this token stands for.
    #[inline]
    pub fn isa(self) -> Isa {
        match self {
            Self::Portable(_) => Isa::Portable,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => Isa::Avx2,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => Isa::Avx512,
        }
    }
}

/// The instruction sets that this processor has, the portable one first.
pub fn available_isas() -> impl Iterator<Item = Isa> {
    let best = Token::best(&Cpu::current().with_isa(Isa::Avx512)).isa();
    [Isa::Portable, Isa::Avx2, Isa::Avx512].into_iter().filter(move |&isa| isa <= best)
}

/// Compiles an expression for each instruction set, and runs the best one that `cpu` allows.
///
/// The expression is the body of a closure, and may name the set's token:
/// `vectorize!(cpu, simd => dot(simd, x, y))`.
#[macro_export]
macro_rules! vectorize {
    ($cpu:expr, $simd:ident => $body:expr) => {
        match $crate::simd::Token::best($cpu) {
            $crate::simd::Token::Portable($simd) => $crate::vectorize!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $crate::vectorize!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $crate::vectorize!(@run $simd, $body),
        }
    };
    (@run $simd:ident, $body:expr) => {
        $crate::simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
    ($cpu:expr, $body:expr) => {
        $crate::vectorize!($cpu, simd => $body)
    };
}
