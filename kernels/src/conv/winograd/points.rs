//! The transforms of F(4, 3) and F(2, 5) along one axis, and the adjoints of the first.

use crate::{matmul::lanes::*, prelude::*, simd::*};

/// The points are 0, `±A`, `±B` and infinity. These are exact in binary, and amplify rounding errors about 8 times,
/// several times less than the usual 1 and 2.
const A: f64 = 0.625;
const B: f64 = 1.5;

/// One over the product of the distances from 0 to the other finite points.
const ZERO_WEIGHT: f64 = 1.0 / (A * A * B * B);

/// The same for the points `±p`, where the others are 0 and `±q`.
#[inline(always)]
fn weight(p: f64, q: f64) -> f64 {
    1.0 / (2.0 * p * p * (p * p - q * q))
}

/// Applies `transform` to the columns of the square that `read` gives and then to the rows, and hands on the result.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "counted loops over registers unroll most reliably")]
pub(super) fn both_axes<V: Copy, const N: usize, const M: usize>(
    zero: V,
    read: impl Fn(usize, usize) -> V,
    transform: impl Fn([V; N]) -> [V; M],
    mut write: impl FnMut(usize, usize, V),
) {
    let mut half = [[zero; N]; M];
    for j in 0..N {
        let mut column = [zero; N];
        for i in 0..N {
            column[i] = read(i, j);
        }
        let column = transform(column);
        for i in 0..M {
            half[i][j] = column[i];
        }
    }
    for i in 0..M {
        let row = transform(half[i]);
        for j in 0..M {
            write(i, j, row[j]);
        }
    }
}

/// `factor * x + y`
#[inline(always)]
fn scaled_add<T: Real, S: Simd>(simd: S, factor: f64, x: Vector<T, S>, y: Vector<T, S>) -> Vector<T, S> {
    x.mul_add(splat(simd, T::of(factor)), y)
}

/// The polynomial of a filter of 3 or 5 taps at each point, times that point's weight.
#[inline(always)]
pub(super) fn evaluate_filter<T: Real, S: Simd, const N: usize>(simd: S, g: [Vector<T, S>; N]) -> [Vector<T, S>; 6] {
    let pair = {
        #[inline(always)]
        |p: f64, q: f64| {
            let scale = weight(p, q);
            let (mut even, mut odd) = (scaled_add::<T, S>(simd, scale * p * p, g[2], g[0] * T::of(scale)), g[1]);
            if N == 5 {
                even = scaled_add::<T, S>(simd, scale * p * p * p * p, g[N - 1], even);
                odd = scaled_add::<T, S>(simd, p * p, g[N - 2], odd);
            }
            [scaled_add::<T, S>(simd, scale * p, odd, even), scaled_add::<T, S>(simd, -scale * p, odd, even)]
        }
    };
    let ([a_plus, a_minus], [b_plus, b_minus]) = (pair(A, B), pair(B, A));
    [g[0] * T::of(ZERO_WEIGHT), a_plus, a_minus, b_plus, b_minus, g[N - 1]]
}

/// For each point, the inputs weighted by the coefficients of the polynomial that vanishes at all the others.
#[inline(always)]
pub(super) fn evaluate_input<T: Real, S: Simd>(simd: S, d: [Vector<T, S>; 6]) -> [Vector<T, S>; 6] {
    let end = {
        #[inline(always)]
        |i: usize| {
            scaled_add::<T, S>(simd, A * A * B * B, d[i], scaled_add::<T, S>(simd, -A * A - B * B, d[i + 2], d[i + 4]))
        }
    };
    let pair = {
        #[inline(always)]
        |p: f64, q: f64| {
            let (even, odd) =
                (scaled_add::<T, S>(simd, -q * q, d[2], d[4]), scaled_add::<T, S>(simd, -q * q, d[1], d[3]));
            [scaled_add::<T, S>(simd, p, odd, even), scaled_add::<T, S>(simd, -p, odd, even)]
        }
    };
    let ([a_plus, a_minus], [b_plus, b_minus]) = (pair(A, B), pair(B, A));
    [end(0), a_plus, a_minus, b_plus, b_minus, end(1)]
}

/// Output `i`, of 2 or 4, is the sum of the products, each times its point to the power `i`.
#[inline(always)]
pub(super) fn interpolate<T: Real, S: Simd, const M: usize>(simd: S, m: [Vector<T, S>; 6]) -> [Vector<T, S>; M] {
    let (a_even, a_odd, b_even, b_odd) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    let (mut out, (a, b)) = ([m[0] + a_even + b_even; M], if M == 4 { (A * A * A, B * B * B) } else { (A, B) });
    if M == 4 {
        out[1] = scaled_add::<T, S>(simd, A, a_odd, b_odd * T::of(B));
        out[M - 2] = scaled_add::<T, S>(simd, A * A, a_even, b_even * T::of(B * B));
    }
    out[M - 1] = scaled_add::<T, S>(simd, a, a_odd, scaled_add::<T, S>(simd, b, b_odd, m[5]));
    out
}

/// The adjoint of [`interpolate`]: the polynomial with these coefficients at each point.
#[inline(always)]
pub(super) fn evaluate_output<T: Real, S: Simd>(simd: S, y: [Vector<T, S>; 4]) -> [Vector<T, S>; 6] {
    let pair = {
        #[inline(always)]
        |p: f64| {
            let (even, odd) =
                (scaled_add::<T, S>(simd, p * p, y[2], y[0]), scaled_add::<T, S>(simd, p * p, y[3], y[1]));
            [scaled_add::<T, S>(simd, p, odd, even), scaled_add::<T, S>(simd, -p, odd, even)]
        }
    };
    let ([a_plus, a_minus], [b_plus, b_minus]) = (pair(A), pair(B));
    [y[0], a_plus, a_minus, b_plus, b_minus, y[3]]
}

/// The adjoint of [`evaluate_filter`].
#[inline(always)]
pub(super) fn interpolate_filter<T: Real, S: Simd>(simd: S, m: [Vector<T, S>; 6]) -> [Vector<T, S>; 3] {
    let (a, b) = (weight(A, B), weight(B, A));
    let (a_even, a_odd, b_even, b_odd) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        scaled_add::<T, S>(simd, a, a_even, scaled_add::<T, S>(simd, b, b_even, m[0] * T::of(ZERO_WEIGHT))),
        scaled_add::<T, S>(simd, a * A, a_odd, b_odd * T::of(b * B)),
        scaled_add::<T, S>(simd, a * A * A, a_even, scaled_add::<T, S>(simd, b * B * B, b_even, m[5])),
    ]
}
