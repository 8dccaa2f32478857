use opsmith_core::program::{Lanes, MAX_ARITY};

use super::*;
use crate::simd::available_isas;

/// The results of a functor's loop on each instruction set. A unary one reads only `x`.
fn run<A: Lanes, F: Functor<A>, T: Element>(functor: F, x: &[T], y: &[T]) -> Result<Vec<Vec<F::Out>>> {
    assert!(x.len() == y.len() && A::DTYPES.len() <= 2 && A::DTYPES.iter().all(|&dtype| dtype == T::DTYPE));
    let mut inputs = [y.as_ptr().cast(); MAX_ARITY];
    inputs[0] = x.as_ptr().cast();
    let on = |isa| {
        let (step, mut out) = (functor.lower(&Cpu::current().with_isa(isa)), vec![F::Out::default(); x.len()]);
        // SAFETY: the lengths and dtypes were checked above.
        unsafe { step.run(&inputs, out.as_mut_ptr().cast(), x.len())? };
        Ok(out)
    };
    available_isas().map(on).collect()
}

/// Checks `functor` on every pair of `values`.
#[track_caller]
fn check_pairs<T: Element, F: Functor<(T, T)>>(functor: F, x: &[T], y: &[T], holds: impl Fn(T, T, F::Out) -> bool) {
    let (x, y): (Vec<T>, Vec<T>) = x.iter().flat_map(|&x| y.iter().map(move |&y| (x, y))).unzip();
    for out in run(functor, &x, &y).unwrap() {
        for ((&x, &y), out) in x.iter().zip(&y).zip(out) {
            assert!(holds(x, y, out), "{x:?} and {y:?} gave {out:?}");
        }
    }
}

#[track_caller]
fn check_each<T: Element, F: Functor<T>>(functor: F, x: &[T], holds: impl Fn(T, F::Out) -> bool) {
    for out in run(functor, x, x).unwrap() {
        for (&x, out) in x.iter().zip(out) {
            assert!(holds(x, out), "{} of {x:?} gave {out:?}", std::any::type_name::<F>());
        }
    }
}

fn floats() -> Vec<f32> {
    let sizes = [0.0, 1e-44, 1e-30, 0.1, 0.5, 1.0, 2.5, 3.0, 7.0, 85.0, 89.0, 1e6, 4294967296.0, 3e30, 3e38];
    sizes.into_iter().chain([f32::INFINITY, f32::NAN]).flat_map(|x| [x, -x]).collect()
}

fn is_near(got: f32, exact: f64) -> bool {
    got == exact as f32
        || (f64::from(got) - exact).abs() <= 4e-7 * exact.abs() + 3e-45
        || got.is_nan() && exact.is_nan()
}

fn check_ints<T: Int + DivMod>()
where
    ElementwisePow: Functor<(T, T), Out = T>,
{
    let sizes = [1i64, 2, 3, 7, 63, 64, 127, 9999, (1 << 31) - 1, (1 << 51) - 1, (1 << 53) + 1];
    let all: Vec<T> =
        sizes.iter().flat_map(|x| [x.cast(), (-x).cast()]).chain([T::LOWEST, T::HIGHEST, T::ZERO]).collect();
    let divisors: Vec<T> = all.iter().copied().filter(|&y| y != T::ZERO).collect();
    let quotient = |x: T, y: T| {
        let (x, y) = (i128::from(x.into()), i128::from(y.into()));
        ((x * y.signum()).div_euclid(y.abs()) as i64).cast::<T>()
    };
    check_pairs(FloorDivide, &all, &divisors, |x, y, out| out == quotient(x, y));
    check_pairs(Remainder, &all, &divisors, |x, y, out| out == x.minus(quotient(x, y).times(y)));
    assert!(run::<(T, T), _, _>(Remainder, &all, &all).is_err());
    let exponents = [0i64, 1, 5, 39, 63, 64, 127].map(Element::cast::<T>);
    check_pairs(ElementwisePow, &all, &exponents, |x, y, out| out == x.into().wrapping_pow(y.into() as u32).cast());
    assert!(run(ElementwisePow, &[T::ONE], &[T::ONE.negated()]).is_err());
}

#[test]
fn int_quotients_and_powers_are_exact() {
    check_ints::<i8>();
    check_ints::<i32>();
    check_ints::<i64>();
}

#[test]
fn float_quotients_and_remainders_match_the_slow_way() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    check_pairs(FloorDivide, &floats(), &floats(), |x, y, out| same(out, x.slow_div_mod(y).unwrap().0));
    check_pairs(Remainder, &floats(), &floats(), |x, y, out| same(out, x.slow_div_mod(y).unwrap().1));
    assert_eq!(1f32.div_mod(0.1).0, 9.0);
    assert_eq!(4294967296f32.slow_div_mod(-7.0).unwrap().1, -3.0);
}

#[test]
fn bounds_propagate_nan() {
    check_pairs(Maximum, &floats(), &floats(), |x, y, out| {
        if (x.abs() + y.abs()).is_nan() { out.is_nan() } else { out == x.max(y) }
    });
    check_each(Clip { min: Some(0.0), max: None }, &floats(), |x, out| {
        is_near(out, x.clamp(0.0, f32::INFINITY).into())
    });
    check_each(Clip { min: None, max: Some(f32::NAN) }, &floats(), |_, out| out.is_nan());
}

#[test]
fn each_loop_of_pow_matches_the_general_one() {
    let finite: Vec<f32> = floats().into_iter().filter(|&x| x.is_finite() && x != 0.0).collect();
    for y in [0f32, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, -0.5, -1.0, -2.0, -3.0] {
        check_each(Pow { y: y.into() }, &finite, |x, out| is_near(out, f64::from(x).powf(y.into())));
    }
    let plain: Vec<f32> = (1..600u16).map(|i| f32::from(i) / 7.0).collect();
    check_pairs(ElementwisePow, &plain, &[-3.3, 0.0, 1.7], |x, y, out| out == math::pow(x, y));
    check_pairs(ElementwisePow, &plain, &[-21.0, 21.0], |x, y, out| out == math::pow(x, y));
    check_each(PowDerivative { y: 3.0.into(), order: 2 }, &floats(), |x, out| is_near(out, 6.0 * f64::from(x)));
    check_each(PowDerivative { y: 2.into(), order: i64::MAX }, &floats(), |_, out| out == 0.0);
}

#[test]
fn a_huge_odd_exponent_keeps_the_sign() {
    let (odd, x) = ((1i64 << 24) + 1, [-1f32, 1.0, -2.0, -0.5, -0.0]);
    for y in [Scalar::Int(odd), Scalar::Int(-odd), Scalar::Float(odd as f64)] {
        check_each(Pow { y }, &x, |x, out| out.to_bits() == (f64::from(x).powf(y.to_f64()) as f32).to_bits());
        check_each(PowDerivative { y, order: 1 }, &x[..2], |_, out| out == y.to_f64() as f32);
    }
    check_each(Pow { y: Scalar::Int(odd + 1) }, &x[..2], |_, out| out == 1.0);
    check_each(PowDerivative { y: Scalar::Int(odd + 3), order: 1 }, &x[..2], |x, out| out == x * (odd + 3) as f32);
    check_each(Pow { y: Scalar::Int(i64::MAX) }, &[-1f64, 1.0], |x, out| out == x);
}

#[test]
fn huge_angles_take_the_slow_way() {
    check_each(Sin, &floats(), |x, out| is_near(out, f64::from(x).sin()));
}

/// `complex128` has the range to use the textbook formulas on any `complex64`.
#[test]
fn complex_functions_hold_over_the_whole_range() {
    let parts: Vec<f32> = floats().into_iter().filter(|x| x.is_finite()).collect();
    let all: Vec<C64> = parts.iter().flat_map(|&re| parts.iter().map(move |&im| C64::new(re, im))).collect();
    let nonzero: Vec<C64> = all.iter().copied().filter(|&z| z != C64::ZERO).collect();
    let wide = Element::cast::<C128>;
    let near = |got: C64, exact: C128| {
        !exact.cast::<C64>().is_finite() || (wide(got) - exact).norm() <= 8e-7 * exact.norm() + 3e-45
    };
    let some: Vec<C64> = all.iter().copied().step_by(17).collect();
    check_pairs(Divide, &some, &nonzero, |x, y, out| near(out, wide(x) / wide(y)));
    check_each(Abs, &all, |z, out| is_near(out, wide(z).norm()));
    check_each(Sign, &all, |z, out| near(out, wide(z) / wide(z).norm().max(1e-300)));
    check_each(Sqrt, &all, |z, out| near(out, wide(z).sqrt()));
    check_each(Log, &nonzero, |z, out| near(out, wide(z).ln()) || wide(z).norm() == 1.0);
    check_each(Exp, &all, |z, out| near(out, wide(z).exp()));
    check_each(Sin, &all, |z, out| near(out, wide(z).sin()));
    check_each(Cos, &all, |z, out| near(out, wide(z).cos()));
    check_each(Tanh, &all, |z, out| near(out, wide(z).tanh()));
}

#[test]
fn add_n_rounds_a_half_type_once() -> Result<()> {
    let (terms, mut out) = ([2048.0, 1.0, 1.0].map(|x| [f16::from_f32(x)]), [f16::ZERO]);
    let inputs: Vec<_> = terms.iter().map(|term| View::new(term, &[1])).collect::<Result<_>>()?;
    add_n(&Cpu::current(), &inputs, Out::new(&mut out, &[1])?)?;
    assert_eq!(out[0].to_f32(), 2050.0);
    add_n(&Cpu::current(), &inputs[..1], Out::new(&mut out, &[1])?)?;
    assert_eq!(out, terms[0]);
    Ok(())
}

#[test]
fn add_n_of_inputs_that_are_transposed_alike() -> Result<()> {
    let (memory, shape): (Vec<i32>, _) = ((0..600).collect(), [20, 5, 6]);
    let placement = Placement { strides: [1, -120, 20][..].into(), offset: 480 };
    let (x, mut out) = (View::strided(&memory, &shape, &placement)?, [0; 600]);
    add_n(&Cpu::current(), &[x; 3], Out::new(&mut out, &shape)?)?;
    assert!(out.into_iter().eq(x.to_vec()?.into_iter().map(|x| 3 * x)));
    Ok(())
}
