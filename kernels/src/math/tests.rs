//! `f32` is compared with `f64` from libm, and `f64` with libm too, whose own error of under 1 ULP is allowed for.

use num_traits::Float;

use super::*;

/// Special values, then numbers spread over every exponent, then more where the functions bend.
fn arguments<T: Real>() -> Vec<T> {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        state ^ state >> 29
    };
    let special = [0.0, 0.5, 1.0, 2.0, 3.0, std::f64::consts::PI, f64::INFINITY, f64::NAN].map(T::of);
    let extreme = [T::max_value(), T::min_positive_value(), T::from_raw(T::raw_of(1))];
    let mut all: Vec<T> = special.into_iter().chain(extreme).flat_map(|x| [x, -x]).collect();
    for _ in 0..4000 {
        all.push(T::from_raw(T::raw_of(next())));
        all.extend([1.0, 4.0, 40.0, 110.0, 760.0, 1e5].map(|size| T::of(next() as i64 as f64 / 2f64.powi(63) * size)));
    }
    all
}

#[track_caller]
fn assert_within<T: Real>(bound: f64, got: T, exact: f64, call: impl Fn() -> String) {
    let (rounded, got): (f64, f64) = (T::of(exact).into(), got.into());
    let close = if !rounded.is_finite() || exact == 0.0 {
        got.to_bits() == rounded.to_bits() || got.is_nan() && exact.is_nan()
    } else {
        let binade = f64::from_bits(exact.abs().max(T::min_positive_value().into()).to_bits() >> 52 << 52);
        let allowance = if size_of::<T>() == 4 { 0.0 } else { 1.0 };
        (got - exact).abs() / (binade * T::epsilon().into()) <= bound + allowance
    };
    assert!(close, "{} in {} is {got:e}; expected {exact:e}", call(), T::DTYPE);
}

fn check<T: Real>(name: &str, bound: f64, fast: fn(T) -> T, exact: fn(f64) -> f64) {
    let circular = ["sin", "cos", "tan"].contains(&name);
    for x in arguments::<T>().into_iter().filter(|&x| !(circular && is_huge_angle(x))) {
        assert_within(bound, fast(x), exact(x.into()), || format!("{name}({x:e})"));
    }
}

/// `x sigmoid(u)`, with its limit at minus infinity.
fn exact_gated(x: f64, u: f64) -> f64 {
    if u < -800.0 { -0.0 } else { x * (u.min(0.0)).exp() / (1.0 + (-u.abs()).exp()) }
}

#[test]
fn each_function_keeps_its_bound() {
    macro_rules! bounds {
        ($($name:ident $bound:literal $exact:expr;)*) => {$(
            check::<f32>(stringify!($name), $bound, $name, $exact);
            check::<f64>(stringify!($name), $bound, $name, $exact);
        )*};
    }
    bounds! {
        exp 1.5 libm::exp; expm1 2.0 libm::expm1; sinh 3.0 libm::sinh; cosh 2.5 libm::cosh; tanh 3.0 libm::tanh;
        ln 1.5 libm::log; log2 2.5 libm::log2; ln_1p 2.0 libm::log1p;
        sin 2.0 libm::sin; cos 2.0 libm::cos; tan 3.5 libm::tan;
        asin 3.0 libm::asin; acos 2.0 libm::acos; atan 2.5 libm::atan;
        erf 3.0 libm::erf; erfc 4.0 libm::erfc;
        sigmoid 3.0 |x| exact_gated(1.0, x).abs();
        softplus 3.0 |x| at_least(x, 0.0) + (-x.abs()).exp().ln_1p();
    }
}

/// In `f64` these have no reference that is accurate enough, so there they are compared more loosely.
#[test]
fn the_gated_activations_keep_their_tails() {
    type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, fn(f64) -> f64);
    let cases: [Case; 3] = [
        ("silu", silu, silu, |x| exact_gated(x, x)),
        ("gelu", gelu, gelu, |x| if x < -40.0 { -0.0 } else { x * (libm::erfc(-x / 2f64.sqrt()) / 2.0) }),
        ("gelu_tanh", gelu_tanh, gelu_tanh, |x| {
            exact_gated(x, (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x))
        }),
    ];
    for (name, single, double, exact) in cases {
        check(name, 4.0, single, exact);
        for x in arguments::<f64>().into_iter().filter(|&x| exact(x).abs() > 1e-300) {
            assert_within(4.0 + 4.0 * exact(x).abs().ln().abs(), double(x), exact(x), || format!("{name}({x:e})"));
        }
    }
}

#[test]
fn the_slopes_match_differences() {
    for x in (-60..60).map(|step| f64::from(step) / 7.0) {
        let difference = |f: fn(f64) -> f64| (f(x + 1e-6) - f(x - 1e-6)) / 2e-6;
        assert!((gelu_slope(x) / difference(gelu) - 1.0).abs() < 1e-6, "{x}");
        assert!((gelu_tanh_slope(x) / difference(gelu_tanh) - 1.0).abs() < 1e-6, "{x}");
    }
}

fn check_pairs<T: Real>() {
    let all = arguments::<T>();
    let special = all[..22].iter().flat_map(|&x| all[..60].iter().flat_map(move |&y| [(x, y), (y, x)]));
    let mixed = all.iter().zip(all.iter().rev()).flat_map(|(&x, &y)| {
        // The last exponent spreads the powers over the whole range.
        [(x, y), (x, Float::round(y)), (x.abs(), y / Float::ln(x.abs()))]
    });
    for (x, y) in special.chain(mixed) {
        assert_within(2.5, pow(x, y), libm::pow(x.into(), y.into()), || format!("pow({x:e}, {y:e})"));
        assert_within(3.0, atan2(x, y), libm::atan2(x.into(), y.into()), || format!("atan2({x:e}, {y:e})"));
    }
}

#[test]
fn pow_and_atan2_keep_their_bounds() {
    check_pairs::<f32>();
    check_pairs::<f64>();
}
