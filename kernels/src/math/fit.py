"""Fits the polynomials of `math` and prints `tables.rs`. Needs mpmath.

Each fit is weighted least squares, reweighted towards minimax (Lawson). The coefficients are then rounded one at a
time, and the rest refitted to make up for it.
"""
from mpmath import (asin, atan, atanh, cos, cot, erfc, exp, expm1, fdot, log, lu_solve, matrix, mp, mpf, pi, sin, sqrt,
                    workprec)

mp.dps = 70
POINTS = 90


def rounded(value, bits):
    with workprec(bits):
        return +value


def fit(f, weight, low, high, bits, above, below=1, fixed=()):
    """`f` as a ratio of polynomials with that many terms, and the weighted error.

    The upper one starts with `fixed` and the lower one with 1, and those terms are not returned.
    """
    xs = [low + (high - low) * (1 - cos(pi * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]
    ys, weights = [f(x) for x in xs], [abs(weight(x)) for x in xs]
    rows = [[x**k for k in range(above)] + [-y * x**k for k in range(1, below)] for x, y in zip(xs, ys)]
    emphasis, lower, fixed, count = [mpf(1)] * POINTS, [1] * POINTS, list(fixed), above + below - 1
    given = len(fixed)
    for step in range(12 + count - given):
        scales = [sqrt(e) * w / q for e, w, q in zip(emphasis, weights, lower)]
        columns = [[row[k] * s for row, s in zip(rows, scales)] for k in range(len(fixed), count)]
        target = [(y - fdot(fixed, row)) * s for y, row, s in zip(ys, rows, scales)]
        normal = matrix([[fdot(a, b) for a in columns] for b in columns])
        terms = fixed + list(lu_solve(normal, [fdot(a, target) for a in columns]))
        if step >= 12:
            terms[len(fixed)] = rounded(terms[len(fixed)], bits)
            fixed = terms[:len(fixed) + 1]
        lower = [1 + sum(c * x**k for k, c in enumerate(terms[above:], 1)) for x in xs]
        errors = [abs((fdot(terms, row) - y) * w / q) for row, y, w, q in zip(rows, ys, weights, lower)]
        if step > 1:
            emphasis = [e * error / max(errors) + mpf(10)**-12 for e, error in zip(emphasis, errors)]
    return terms[given:above], terms[above:], max(errors) * 2**bits


def literals(terms, bits):
    shortest = lambda c: next(s for n in range(17) if rounded(mpf(s := f"{float(c):.{n}e}"), bits) == c)
    return ", ".join(repr(float(shortest(c))) for c in terms)


def emit(name, doc, single, double, errors):
    print(f"\n/// {doc} Fit error: {float(errors[0]):.2f} and {float(errors[1]):.2f}.")
    print(f"pub const {name}: Polynomial<{len(single)}, {len(double)}> =")
    print(f"Polynomial([{literals(single, 24)}], [{literals(double, 53)}]);")


def polynomial(name, doc, f, weight, low, highs, sizes):
    highs = highs if isinstance(highs, tuple) else (highs, highs)
    (single, _, a), (double, _, b) = (fit(f, weight, low, *rest) for rest in zip(highs, (24, 53), sizes))
    emit(name, doc, single, double, (a, b))


def odd(name, function, f, high, sizes):
    """`f(x) = x + x^3 P(x^2)`"""
    rest = lambda z: (f(sqrt(z)) / sqrt(z) - 1) / z
    polynomial(name, f"`{function}(x) = x + x^3 P(x^2)` up to {high:.3}.", rest, lambda z: z / (1 + z * rest(z)), 0,
               mpf(high)**2, sizes)


def rational(name, doc, f, constant, weight, highs, sizes):
    """`f(a)` as `constant(a, bits)` plus a ratio, where `sizes` are the last arguments of `fit`."""
    single, double = (fit(lambda a: f(a) - constant(a, bits), weight, 0, high, bits, *size)
                      for high, bits, size in zip(highs, (24, 53), sizes))
    emit(f"{name}_ABOVE", f"`P` in {doc}", single[0], double[0], (single[2], double[2]))
    emit(f"{name}_BELOW", f"`Q` in {doc}", single[1], double[1], (single[2], double[2]))


print("//! Coefficients, lowest power first. Rebuild with `python3 fit.py | rustfmt > tables.rs`.\n//!")
print("//! Fit errors are relative, in units of 2^-24 for `f32` and 2^-53 for `f64`.\n\nuse super::Polynomial;")
polynomial("EXP", "`e^r = 1 + r + r^2 P(r)` within `ln(2) / 2` of 0.", lambda r: (expm1(r) - r) / r**2,
           lambda r: r**2 / expm1(r), mpf(-0.35), mpf(0.35), (5, 10))
odd("ATANH", "atanh", atanh, 0.172, (3, 7))
odd("ATANH_WIDE", "atanh", atanh, 0.334, (4, 10))
polynomial("ATANH_FINE", "`3 atanh(x) = 3 x + x^3 + x^5 P(x^2)` up to 0.172, weighted for the range of `pow`.",
           lambda z: (3 * atanh(sqrt(z)) / sqrt(z) - 3 - z) / z**2, lambda z: 250 * z**2, 0, mpf(0.172)**2, (3, 7))
odd("SIN", "sin", sin, 0.8, (3, 6))
polynomial("COS", "`cos(x) = 1 + x^2 P(x^2)` up to 0.8.", lambda z: (cos(sqrt(z)) - 1) / z, lambda z: z / cos(sqrt(z)),
           0, mpf(0.64), (4, 7))
polynomial("COT", "`x cot(x) = 1 + x^2 P(x^2)` up to 0.8.", lambda z: (sqrt(z) * cot(sqrt(z)) - 1) / z,
           lambda z: sqrt(z) / cot(sqrt(z)), 0, mpf(0.64), (4, 9))
odd("ASIN", "asin", asin, 0.5, (5, 12))
odd("ATAN", "atan", atan, 1.0, (8, 20))
polynomial("ERF", "`-ln(erfc(a)) = a + a P(a)` until `erf` rounds to 1.", lambda a: -log(erfc(a)) / a - 1,
           lambda a: a * max(erfc(a), mpf(10)**-16) / (1 - erfc(a)), 0, (mpf(4), mpf(6)), (8, 23))
hazard = lambda a: exp(-a * a) / erfc(a)
rational("ERFC", "`exp(-a^2) / erfc(a) = 1 + a (sqrt(pi) + P(a) / (1 + a Q(a)))`.", lambda a: (hazard(a) - 1) / a,
         lambda a, bits: rounded(sqrt(pi), bits), lambda a: a / hazard(a), (mpf(10.1), mpf(27.3)), ((5, 5), (10, 11)))
normal = lambda a: 2 * hazard(a / sqrt(2))
rational("NORMAL", "`exp(-a^2 / 2) / Phi(-a) = sqrt(2 pi) a + (2 + a P(a)) / (1 + a Q(a))`.", normal,
         lambda a, bits: rounded(sqrt(2 * pi), bits) * a, lambda a: 1 / normal(a),
         (mpf(14.4), mpf(38.6)), ((5, 5, [mpf(2)]), (10, 11, [mpf(2)])))
