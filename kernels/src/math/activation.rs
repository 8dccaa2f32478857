//! The error function and the smooth activations. All keep their relative accuracy in the tails.

use std::f64::consts::LOG2_E;

use super::{
    at_least, at_most, by_width, exp_nonpositive,
    exponential::{HEADROOM, exp_range, ln_2_parts, nearest_power, raised_exp, reduced_exp, rough_expm1},
    logarithm::ln_from_series,
    power_of_two,
    tables::{ATANH_WIDE, ERF, ERFC_ABOVE, ERFC_BELOW, NORMAL_ABOVE, NORMAL_BELOW},
};
use crate::number::Real;

const SQRT_PI: f64 = 1.772453850905516;
const SQRT_2_PI: f64 = 2.5066282746310007;

/// `e^(a b) * 2^(HEADROOM + exponent)`, without rounding the product, for a product within the lower half of
/// `exp_range`. `error` is a small term to add to the product.
#[inline(always)]
fn raised_exp_of_product<T: Real>(a: T, b: T, error: T, exponent: i32) -> T {
    let ((n, power), (high, low)) = (nearest_power(a * b, LOG2_E, HEADROOM), ln_2_parts::<T>());
    reduced_exp(n.mul_add(-low, a.mul_add(b, n * -high) + error), exponent) * power
}

/// `e^(a b)`, as [`raised_exp_of_product`] has it. Adding minus zero costs nothing.
#[inline(always)]
fn exp_of_product<T: Real>(a: T, b: T) -> T {
    raised_exp_of_product(a, b, T::neg_zero(), -HEADROOM)
}

/// The error function, as `1 - e^-p(|x|)` for a polynomial `p`, within 3 ULP.
#[inline(always)]
pub fn erf<T: Real>(x: T) -> T {
    let a = at_most(x.abs(), by_width(4.0, 6.0));
    rough_expm1(ERF.at(a).mul_add(-a, -a)).copysign(x)
}

/// `1 - erf(x)`, as `e^(-x^2)` times a rational function, within 4 ULP.
#[inline(always)]
pub fn erfc<T: Real>(x: T) -> T {
    let a = at_most(x.abs(), by_width(11.0, 27.4));
    let slope = T::of(SQRT_PI) + ERFC_ABOVE.at(a) / ERFC_BELOW.at(a).mul_add(a, T::ONE);
    let tail = exp_of_product(a, -a) / a.mul_add(slope, T::ONE);
    if x < T::ZERO { T::of(2.0) - tail } else { tail }
}

/// `|x|` up to where the normal density vanishes, and `e^(-x^2 / 2)`.
#[inline(always)]
fn bell<T: Real>(x: T) -> (T, T) {
    let a = at_most(x.abs(), by_width(16.27, 38.81));
    (a, exp_of_product(a, a * T::of(-0.5)))
}

/// `x Phi(x)`, where `Phi` is the normal distribution function, within 4 ULP.
#[inline(always)]
pub fn gelu<T: Real>(x: T) -> T {
    let (a, bell) = bell(x);
    // `a + a^2 Q(a)`, from the product that the exponential has computed already.
    let below = NORMAL_BELOW.scaled_at(T::of(-2.0), a).mul_add(a * (a * T::of(-0.5)), a);
    let ratio = below / (below.mul_add(T::of(SQRT_2_PI), a * NORMAL_ABOVE.at(a)) + T::of(2.0));
    ratio.mul_add(-bell, at_least(x, T::neg_zero()))
}

/// The derivative of [`gelu`].
#[inline(always)]
pub fn gelu_slope<T: Real>(x: T) -> T {
    let (a, bell) = bell(x);
    let below = NORMAL_BELOW.at(a).mul_add(a, T::ONE);
    let ratio = below / below.mul_add(T::of(SQRT_2_PI), NORMAL_ABOVE.at(a)).mul_add(a, T::of(2.0));
    let left = a.mul_add(T::of(-1.0 / SQRT_2_PI), ratio) * bell;
    if x < T::ZERO { left } else { T::ONE - left }
}

/// The tanh form of `gelu` is `x sigmoid(LINEAR x + CUBIC x^3)`.
const LINEAR: f64 = 1.5957691216057308;
const CUBIC: f64 = 0.07135481627260025;

/// `|x|` up to where the tanh form's tail vanishes, and `e^-(LINEAR |x| + CUBIC |x|^3) * 2^HEADROOM`. The exponential
/// magnifies an error in the cubic hundreds of times, so that is computed in extended precision.
#[inline(always)]
fn raised_cubic_exp<T: Real>(x: T) -> (T, T) {
    let a = at_most(x.abs(), by_width(11.68, 21.595));
    let (linear, cubic, z) = (by_width::<T>(1.595703125, 1.5957691216026433), T::of(CUBIC), a * a);
    let constant_errors = z.mul_add(
        by_width(2.3988324659995897e-9, -6.175149918155315e-19),
        by_width(6.599660573071176e-5, 3.0874305383944692e-12),
    );
    let factor = z.mul_add(cubic, linear);
    let error = a.mul_add(a, -z).mul_add(cubic, z.mul_add(cubic, linear - factor) + constant_errors);
    (a, raised_exp_of_product(-a, factor, -a * error, 0))
}

/// `x sigmoid(u)` for a `u` with the sign of `x`, from `a = |x|` and `raised = e^-|u| * 2^HEADROOM`. The product may be
/// normal where the exponential alone is not.
#[inline(always)]
fn gated<T: Real>(x: T, a: T, raised: T) -> T {
    let lower: T = power_of_two(-HEADROOM);
    (if x < T::ZERO { a * raised * -lower } else { x }) / raised.mul_add(lower, T::ONE)
}

/// `x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`, within 4 ULP.
#[inline(always)]
pub fn gelu_tanh<T: Real>(x: T) -> T {
    let (a, raised) = raised_cubic_exp(x);
    gated(x, a, raised)
}

/// The derivative of [`gelu_tanh`].
#[inline(always)]
pub fn gelu_tanh_slope<T: Real>(x: T) -> T {
    let (a, raised) = raised_cubic_exp(x);
    let e = raised * power_of_two::<T>(-HEADROOM);
    let (gate, steepness) = (T::ONE / (T::ONE + e), (a * a).mul_add(T::of(3.0 * CUBIC), T::of(LINEAR)));
    let left = (a * steepness).mul_add(-gate, T::ONE) * e * gate;
    if x < T::ZERO { left } else { T::ONE - left }
}

/// `1 / (1 + e^-x)`, within 3 ULP.
#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    let e = exp_nonpositive(-x.abs());
    (if x < T::ZERO { e } else { T::ONE }) / (T::ONE + e)
}

/// `x sigmoid(x)`, within 4 ULP.
#[inline(always)]
pub fn silu<T: Real>(x: T) -> T {
    let a = at_most(x.abs(), -exp_range::<T>().0);
    gated(x, a, raised_exp(-a, 0))
}

/// `ln(1 + e^x)`, within 3 ULP.
#[inline(always)]
pub fn softplus<T: Real>(x: T) -> T {
    let e = exp_nonpositive(-x.abs());
    let s = e / (e + T::of(2.0));
    at_least(x, T::ZERO) + ln_from_series(e, s, ATANH_WIDE.scaled_at(T::of(2.0), s * s))
}
