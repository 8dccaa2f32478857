//! A second loop for cheap `float32` functors, which widens half operands and rounds a half result in registers.
//! It also keeps an operand that is one number in a register.
//!
//! As loops of their own, those casts would take most of the time, and memory would idle during the arithmetic. One
//! loop serves every mix of dtypes, since a branch for each few vectors costs next to nothing.

use std::{mem::MaybeUninit, ptr, slice};

use opsmith_core::{
    DType, Element, Result, bf16, f16,
    program::{Lanes, Loop, MAX_ARITY, Pointers, Step},
};

use super::{Functor, fill};
use crate::{
    driver::splat::repeated,
    reduce::lanes::{Load, Store},
    simd::{Token, fearless_simd::Simd, *},
};

/// Beside a dearer formula the casts matter less than the size of a second loop.
const MAX_COST: u16 = 2;
/// The vectors in a group, which is what the loop handles at a time.
const VECTORS: usize = 4;
/// The most elements in a group.
const GROUP: usize = 16 * VECTORS;

type Group<S> = [<S as Simd>::f32s; VECTORS];

/// The loop for `token`, if the functor gains by one.
#[inline(always)]
pub(super) fn select<A: Lanes, F: Functor<A>>(token: Token) -> Option<Loop> {
    if const { F::COST <= MAX_COST && is_float32_formula(A::DTYPES, F::Out::DTYPE) } {
        match token {
            Token::Portable(_) => None,
            Token::Avx2(_) => Some(avx2::<A, F>),
            Token::Avx512(_) => Some(avx512::<A, F>),
        }
    } else {
        None
    }
}

/// Whether an operand is `float32`, and the others and the result are that or `bool`.
const fn is_float32_formula(mut inputs: &[DType], output: DType) -> bool {
    let mut has_float = false;
    while let [dtype @ (DType::Float32 | DType::Bool), rest @ ..] = inputs {
        has_float |= matches!(dtype, DType::Float32);
        inputs = rest;
    }
    has_float && inputs.is_empty() && matches!(output, DType::Float32 | DType::Bool)
}

macro_rules! entry_point {
    ($name:ident, $S:ident) => {
        unsafe fn $name<A: Lanes, F: Functor<A>>(
            step: &Step,
            inputs: &Pointers,
            out: *mut u8,
            count: usize,
        ) -> Result<()> {
            // SAFETY: `Step::run` promises the lengths, and `select` the functor's type and the instruction set.
            unsafe {
                if count < GROUP {
                    return padded(step, inputs, out, count);
                }
                let simd = fearless_simd::$S::assume_supported();
                simd.vectorize(
                    #[inline(always)]
                    || groups::<_, A, F>(simd, step, *inputs, out, count),
                )
            }
        }
    };
}

entry_point!(avx2, Avx2);
entry_point!(avx512, Avx512);

/// Runs less than a group as a whole one. The first element stands in for the rest, so that it adds no error.
///
/// # Safety
/// As for [`Step::run`], on elements of at most 4 bytes.
#[inline(never)]
unsafe fn padded(step: &Step, inputs: &Pointers, out: *mut u8, count: usize) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let (mut copies, mut result) = ([MaybeUninit::<[u32; GROUP]>::uninit(); MAX_ARITY], [0u32; GROUP]);
    let mut pointers = *inputs;
    // SAFETY: the caller's promise, and each copy has room for a group.
    unsafe {
        for (i, ((pointer, copy), dtype)) in pointers.iter_mut().zip(&mut copies).zip(step.inputs()).enumerate() {
            if step.is_uniform(i) {
                continue;
            }
            let first = repeated(*pointer, dtype.size());
            let copy = copy.write([first as u32; GROUP]).as_mut_ptr().cast::<u8>();
            ptr::copy_nonoverlapping(*pointer, copy, count * dtype.size());
            *pointer = copy;
        }
        step.run(&pointers, result.as_mut_ptr().cast(), GROUP)?;
        ptr::copy_nonoverlapping(result.as_ptr().cast(), out, count * step.output().size());
    }
    Ok(())
}

/// # Safety
/// As for [`Step::run`], with at least a group of elements, on a step of `F`.
#[inline(always)]
unsafe fn groups<S: Simd, A: Lanes, F: Functor<A>>(
    simd: S,
    step: &Step,
    inputs: Pointers,
    out: *mut u8,
    count: usize,
) -> Result<()> {
    let (len, output) = (VECTORS * S::f32s::LEN, step.output());
    // The dtype of each operand that is loaded, and the value of each other one.
    let (mut stored, mut uniform) = ([None; MAX_ARITY], [S::f32s::splat(simd, 0.0); MAX_ARITY]);
    for i in 0..A::DTYPES.len() {
        match step.inputs()[i] {
            // SAFETY: the caller's promise.
            dtype if step.is_uniform(i) => uniform[i] = S::f32s::splat(simd, unsafe { widen_one(inputs[i], dtype) }),
            dtype => stored[i] = Some(dtype),
        }
    }
    // SAFETY: the caller's promise. Each group lies within the `count` elements, and `results` has room for one.
    unsafe {
        let functor: F = step.params().get();
        for next in (0..count).step_by(len) {
            // The last group overlaps the one before it, which is sound since the output overlaps no input.
            let start = next.min(count - len);
            let mut wide = [MaybeUninit::<Group<S>>::uninit(); MAX_ARITY];
            let mut operands = inputs;
            // Written out, so that the operands are in registers before the compiler vectorises the formula.
            macro_rules! load_operands {
                ($($i:literal)*) => {$(
                    match A::DTYPES.get($i) {
                        Some(DType::Float32) => {
                            let group = match stored[$i] {
                                None => [uniform[$i]; VECTORS],
                                Some(DType::BFloat16) => load::<S, bf16>(simd, inputs[$i], start),
                                Some(DType::Float16) => load::<S, f16>(simd, inputs[$i], start),
                                _ => load::<S, f32>(simd, inputs[$i], start),
                            };
                            operands[$i] = wide[$i].write(group).as_ptr().cast();
                        }
                        Some(_) => operands[$i] = inputs[$i].add(start),
                        None => {}
                    }
                )*};
            }
            load_operands!(0 1 2 3);
            let mut results = MaybeUninit::<Group<S>>::uninit();
            fill(functor, operands, slice::from_raw_parts_mut(results.as_mut_ptr().cast(), len))?;
            match (F::Out::DTYPE, output) {
                (DType::Bool, _) => ptr::copy_nonoverlapping(results.as_ptr().cast(), out.add(start), len),
                (_, DType::BFloat16) => store::<S, bf16>(results.assume_init(), out, start),
                (_, DType::Float16) => store::<S, f16>(results.assume_init(), out, start),
                _ => store::<S, f32>(results.assume_init(), out, start),
            }
        }
    }
    Ok(())
}

/// # Safety
/// `first` must hold an element of `dtype`, which is `float32` or a half type.
#[inline]
unsafe fn widen_one(first: *const u8, dtype: DType) -> f32 {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::BFloat16 => first.cast::<bf16>().read().to_f32(),
            DType::Float16 => first.cast::<f16>().read().to_f32(),
            _ => first.cast::<f32>().read(),
        }
    }
}

/// # Safety
/// `first` must have a group of `T` from `start` on.
#[inline(always)]
unsafe fn load<S: Simd, T: Load<f32>>(simd: S, first: *const u8, start: usize) -> Group<S> {
    let lanes = S::f32s::LEN;
    // SAFETY: the caller's promise.
    let x = unsafe { slice::from_raw_parts(first.cast::<T>().add(start), VECTORS * lanes) };
    [T::load(simd, x), T::load(simd, &x[lanes..]), T::load(simd, &x[2 * lanes..]), T::load(simd, &x[3 * lanes..])]
}

/// # Safety
/// `first` must have room for a group of `T` from `start` on.
#[inline(always)]
unsafe fn store<S: Simd, T: Store<f32>>([a, b, c, d]: Group<S>, first: *mut u8, start: usize) {
    let lanes = S::f32s::LEN;
    // SAFETY: the caller's promise. Outputs and slots hold initialised bytes.
    let out = unsafe { slice::from_raw_parts_mut(first.cast::<T>().add(start), VECTORS * lanes) };
    T::store_pair::<S>(a, b, out);
    T::store_pair::<S>(c, d, &mut out[2 * lanes..]);
}
