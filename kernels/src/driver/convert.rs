//! Vectorised casts between every pair of dtypes, with the results of [`Element::cast`].

use std::{marker::PhantomData, mem::MaybeUninit, ptr};

use opsmith_core::{
    Cpu, DType, Element, Isa, Result, bf16, f16, match_dtype,
    program::{MAX_ARITY, Params, Step},
    round_to_odd,
};

use super::functor::{Functor, compile_plain};
use crate::simd::Token;

/// The loop that casts `from` to `to`.
pub fn step(cpu: &Cpu, from: DType, to: DType) -> Step {
    match (from, to) {
        (DType::Float16, DType::Float32) | (DType::Float32, DType::Float16) => float16_step(cpu, from),
        (DType::Float16, _) | (_, DType::Float16) => through_float32(cpu, from, to),
        _ => match_dtype!(
            from,
            [Bool, UInt8, Int8, Int16, Int32, Int64, BFloat16, Float32, Float64, Complex64, Complex128],
            A => step_from::<A>(cpu, to),
            else unreachable!("float16 is handled above")
        ),
    }
}

fn step_from<A: Element>(cpu: &Cpu, to: DType) -> Step {
    match_dtype!(
        to,
        [Bool, UInt8, Int8, Int16, Int32, Int64, BFloat16, Float32, Float64, Complex64, Complex128],
        B => compile_plain::<A, _>(Cast::<B>(PhantomData), Token::best(cpu)),
        else unreachable!("float16 is handled by `step`")
    )
}

/// Casts `from` into `to`, which must be as long, on this thread.
#[inline]
pub fn convert<A: Element, B: Element>(cpu: &Cpu, from: &[A], to: &mut [B]) {
    assert_eq!(from.len(), to.len(), "a cast needs slices of one length");
    if A::DTYPE == B::DTYPE {
        // SAFETY: the types are the same, the lengths equal, and `to` is borrowed exclusively.
        return unsafe { ptr::copy_nonoverlapping(from.as_ptr().cast(), to.as_mut_ptr(), to.len()) };
    }
    let step = step(cpu, A::DTYPE, B::DTYPE);
    // SAFETY: the step is for these types, the lengths are equal, and `to` is borrowed exclusively.
    let outcome = unsafe { step.run(&[from.as_ptr().cast(); MAX_ARITY], to.as_mut_ptr().cast(), to.len()) };
    debug_assert!(outcome.is_ok(), "a cast has no special values");
}

/// `row` in its arithmetic type: itself, or for a half type a copy in the front of `buffer`.
#[inline]
pub fn widened<'a, T: Element>(cpu: &Cpu, row: &'a [T], buffer: &'a mut [T::Wide]) -> &'a [T::Wide] {
    if !T::DTYPE.is_half() {
        // SAFETY: all other types are their own `Wide`.
        return unsafe { std::slice::from_raw_parts(row.as_ptr().cast(), row.len()) };
    }
    let wide = &mut buffer[..row.len()];
    convert(cpu, row, wide);
    wide
}

/// Has `fill` write `row` in its arithmetic type: directly, or for a half type by way of the front of `buffer`.
#[inline(always)]
pub fn narrowed<T: Element, R>(
    cpu: &Cpu,
    row: &mut [T],
    buffer: &mut [T::Wide],
    fill: impl FnOnce(&mut [T::Wide]) -> R,
) -> R {
    if !T::DTYPE.is_half() {
        // SAFETY: all other types are their own `Wide`.
        return fill(unsafe { std::slice::from_raw_parts_mut(row.as_mut_ptr().cast(), row.len()) });
    }
    let wide = &mut buffer[..row.len()];
    let result = fill(wide);
    convert(cpu, wide, row);
    result
}

/// Widens without the call and the branch of the `half` crate, so that it vectorises.
#[inline(always)]
pub fn bf16_to_f32(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Rounds to nearest even, in a form that vectorises.
#[inline(always)]
pub fn f32_to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    bf16::from_bits((rounded >> 16) as u16)
}

/// `value` as the `f32` that rounds to a half type as `value` itself would.
#[inline(always)]
fn before_half<A: Element>(value: A) -> f32 {
    match A::DTYPE {
        DType::Float32 => bytemuck::pod_read_unaligned(bytemuck::bytes_of(&value)),
        DType::BFloat16 => bf16_to_f32(bytemuck::pod_read_unaligned(bytemuck::bytes_of(&value))),
        DType::Bool | DType::UInt8 | DType::Int8 | DType::Int16 => value.cast(),
        _ => round_to_odd(value.to_scalar()),
    }
}

/// Saturates as `as` does, which LLVM does not vectorise.
macro_rules! saturate {
    ($value:expr, $F:ty, $I:ty, $B:ty) => {{
        let (value, low, high): ($F, $F, $F) = ($value, <$B>::MIN as $F, <$B>::MAX as $F);
        let clamped = if value >= high || value.is_nan() { 0.0 } else { value.max(low) };
        // SAFETY: the value is finite and within the target's range.
        let int = unsafe { clamped.to_int_unchecked::<$I>() };
        (if value >= high { <$B>::MAX } else { int as $B }).cast()
    }};
}

macro_rules! from_float {
    ($name:ident, $F:ty) => {
        #[inline(always)]
        fn $name<B: Element>(value: $F) -> B {
            match B::DTYPE {
                DType::UInt8 => saturate!(value, $F, i32, u8),
                DType::Int8 => saturate!(value, $F, i32, i8),
                DType::Int16 => saturate!(value, $F, i32, i16),
                DType::Int32 => saturate!(value, $F, i32, i32),
                DType::Int64 => saturate!(value, $F, i64, i64),
                _ => value.cast(),
            }
        }
    };
}

from_float!(from_f32, f32);
from_float!(from_f64, f64);

#[derive(Clone, Copy)]
struct Cast<B>(PhantomData<B>);

impl<A: Element, B: Element> Functor<A> for Cast<B> {
    type Out = B;

    #[inline(always)]
    fn apply(&self, value: A) -> B {
        match (A::DTYPE, B::DTYPE) {
            // SAFETY: `B` is `bf16`.
            (_, DType::BFloat16) => unsafe { std::mem::transmute_copy(&f32_to_bf16(before_half(value))) },
            (DType::BFloat16 | DType::Float32, _) => from_f32(before_half(value)),
            (DType::Float64, _) => from_f64(value.cast()),
            _ => value.cast(),
        }
    }
}

#[derive(Clone, Copy)]
struct BeforeHalf;

impl<A: Element> Functor<A> for BeforeHalf {
    type Out = f32;

    #[inline(always)]
    fn apply(&self, value: A) -> f32 {
        before_half(value)
    }
}

/// `float16` has instructions for `float32` alone, so its other casts take two steps.
fn through_float32(cpu: &Cpu, from: DType, to: DType) -> Step {
    unsafe fn run(both: &Step, inputs: &[*const u8; MAX_ARITY], out: *mut u8, count: usize) -> Result<()> {
        const BLOCK: usize = 1024;
        // SAFETY: this is what is stored below.
        let (isa, from, to) = (unsafe { both.params().get::<Isa>() }, both.inputs()[0], both.output());
        let cpu = &Cpu::current().with_isa(isa);
        let first = match from {
            DType::Float16 => float16_step(cpu, from),
            _ => match_dtype!(from, A => compile_plain::<A, _>(BeforeHalf, Token::best(cpu))),
        };
        let second = step(cpu, DType::Float32, to);
        let mut block = [MaybeUninit::<f32>::uninit(); BLOCK];
        for start in (0..count).step_by(BLOCK) {
            let (len, block) = (BLOCK.min(count - start), block.as_mut_ptr().cast::<u8>());
            // SAFETY: each step gets `len` elements of its types, within the caller's buffers and `block`.
            unsafe {
                first.run(&[inputs[0].add(start * from.size()); MAX_ARITY], block, len)?;
                second.run(&[block.cast_const(); MAX_ARITY], out.add(start * to.size()), len)?;
            }
        }
        Ok(())
    }
    // SAFETY: `run` casts between exactly these dtypes.
    unsafe { Step::new(run, Params::new(cpu.isa_limit()), &[from], to, 2) }
}

/// Between `float16` and `float32`, where `from` is one of them.
fn float16_step(cpu: &Cpu, from: DType) -> Step {
    #[derive(Clone, Copy)]
    struct Scalar;
    impl Functor<f16> for Scalar {
        type Out = f32;
        fn apply(&self, value: f16) -> f32 {
            value.to_f32()
        }
    }
    impl Functor<f32> for Scalar {
        type Out = f16;
        fn apply(&self, value: f32) -> f16 {
            f16::from_f32(value)
        }
    }
    let widen = from == DType::Float16;
    match Token::best(cpu) {
        Token::Portable(_) if widen => compile_plain::<f16, _>(Scalar, Token::best(cpu)),
        Token::Portable(_) => compile_plain::<f32, _>(Scalar, Token::best(cpu)),
        #[cfg(target_arch = "x86_64")]
        token => x86::float16_step(token.isa(), widen),
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use opsmith_core::program::Loop;

    use super::*;

    macro_rules! float16_loop {
        ($name:ident, $features:literal, $lanes:literal, $A:ty => $B:ty, $From:ty, $instruction:expr) => {
            #[target_feature(enable = $features)]
            unsafe fn $name(_: &Step, inputs: &[*const u8; MAX_ARITY], out: *mut u8, count: usize) -> Result<()> {
                let (from, to, whole) = (inputs[0].cast::<$A>(), out.cast::<$B>(), count - count % $lanes);
                // SAFETY: every access is below `count`, and the vectors are as large as the arrays.
                unsafe {
                    let vector = |lanes: [$A; $lanes]| -> [$B; $lanes] {
                        std::mem::transmute($instruction(std::mem::transmute::<[$A; $lanes], $From>(lanes)))
                    };
                    for i in (0..whole).step_by($lanes) {
                        to.add(i).cast::<[$B; $lanes]>().write(vector(from.add(i).cast::<[$A; $lanes]>().read()));
                    }
                    match count.checked_sub($lanes) {
                        Some(last) => to
                            .add(last)
                            .cast::<[$B; $lanes]>()
                            .write(vector(from.add(last).cast::<[$A; $lanes]>().read())),
                        None => (0..count).for_each(|i| to.add(i).write(vector([from.add(i).read(); $lanes])[0])),
                    }
                }
                Ok(())
            }
        };
    }

    float16_loop!(widen_avx2, "avx2,f16c", 8, f16 => f32, __m128i, _mm256_cvtph_ps);
    float16_loop!(narrow_avx2, "avx2,f16c", 8, f32 => f16, __m256, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>);
    float16_loop!(widen_avx512, "avx512f", 16, f16 => f32, __m256i, _mm512_cvtph_ps);
    float16_loop!(narrow_avx512, "avx512f", 16, f32 => f16, __m512, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>);

    /// `isa` must come from a token.
    pub(super) fn float16_step(isa: Isa, widen: bool) -> Step {
        let run: Loop = match (isa, widen) {
            (Isa::Avx512, true) => widen_avx512,
            (Isa::Avx512, false) => narrow_avx512,
            (_, true) => widen_avx2,
            (_, false) => narrow_avx2,
        };
        let (input, output): (&[_], _) =
            if widen { (&[DType::Float16], DType::Float32) } else { (&[DType::Float32], DType::Float16) };
        // SAFETY: the processor has the instruction set, and the loop casts between these dtypes.
        unsafe { Step::new(run, Params::new(()), input, output, 1) }
    }
}

#[cfg(test)]
mod tests {
    use opsmith_core::Scalar;

    use super::*;
    use crate::simd::available_isas;

    fn agrees_with_the_scalar_cast<A: Element, B: Element>(cpu: &Cpu, values: &[Scalar]) {
        let from: Vec<A> = values.iter().map(|&value| A::from_scalar(value)).collect();
        let mut to = vec![B::default(); from.len()];
        convert(cpu, &from, &mut to);
        for (a, b) in from.into_iter().zip(to) {
            assert_eq!(format!("{b:?}"), format!("{:?}", a.cast::<B>()), "{a:?} from {} to {}", A::DTYPE, B::DTYPE);
        }
    }

    #[test]
    fn every_pair_of_dtypes_on_every_instruction_set() {
        let floats = [0.0, 0.5, 2.9, 127.5, 255.5, 257.0, 2049.000000001, 65520.0, 3e9, 1e19, 1e300, 1e-7, f64::NAN];
        let ints = [1, 257, 2049, (1 << 24) + (1 << 16) + 1, (1 << 60) + (1 << 52) + 1, i64::MAX];
        let signed = |sign: i64| {
            floats.map(|v| Scalar::Float(v * sign as f64)).into_iter().chain(ints.map(|v| Scalar::Int(v * sign)))
        };
        let values: Vec<_> = signed(1).chain(signed(-1)).cycle().take(1100).collect();
        for cpu in available_isas().map(|isa| Cpu::current().with_isa(isa)) {
            for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
                match_dtype!(from, A => match_dtype!(to, B => agrees_with_the_scalar_cast::<A, B>(&cpu, &values)));
            }
        }
    }
}
