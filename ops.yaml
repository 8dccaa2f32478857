# yaml-language-server: $schema=docs/schema/ops.schema.json
# Every built-in op. docs/spec.md describes the keys; run `cargo xtask codegen` after an edit.

- op: exp
  family: elementwise
  doc: Raises e to the power `x`.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Exp
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: expm1
  family: elementwise
  doc: Computes `exp(x) - 1`, accurately near 0.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Expm1
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: log
  family: elementwise
  doc: Takes the natural logarithm.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Log
  samples:
    - {x: {shape: [3, 4], range: [0.5, 3]}}
    - {x: {shape: [5], range: [0.5, 3]}}

- op: log1p
  family: elementwise
  doc: Computes `log(1 + x)`, accurately near 0.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Log1p
  samples:
    - {x: {shape: [3, 4], range: [-0.5, 2]}}
    - {x: {shape: [5], range: [0, 3]}}

- op: log2
  family: elementwise
  doc: Takes the logarithm to base 2.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Log2
  samples:
    - {x: {shape: [3, 4], range: [0.5, 3]}}
    - {x: {shape: [5], range: [0.5, 3]}}

- op: sqrt
  family: elementwise
  doc: Takes the square root.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Sqrt
  samples:
    - {x: {shape: [3, 4], range: [0.5, 3]}}
    - {x: {shape: [5], range: [0.5, 3]}}

- op: rsqrt
  family: elementwise
  doc: Computes `1 / sqrt(x)`.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Rsqrt
  samples:
    - {x: {shape: [3, 4], range: [0.5, 3]}}
    - {x: {shape: [5], range: [0.5, 3]}}

- op: reciprocal
  family: elementwise
  doc: Computes `1 / x`.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Reciprocal
  samples:
    - {x: {shape: [3, 4], range: [0.5, 3]}}
    - {x: {shape: [5], range: [-3, -0.5]}}

- op: sin
  family: elementwise
  doc: Takes the sine of an angle in radians.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Sin
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: cos
  family: elementwise
  doc: Takes the cosine of an angle in radians.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Cos
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: tan
  family: elementwise
  doc: Takes the tangent of an angle in radians.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Tan
  samples:
    - {x: {shape: [3, 4], range: [-1, 1]}}
    - {x: {shape: [5], range: [2.2, 4]}}

- op: asin
  family: elementwise
  doc: Takes the inverse sine, from -pi/2 to pi/2.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Asin
  samples:
    - {x: {shape: [3, 4], range: [-0.8, 0.8]}}
    - {x: {shape: [5], range: [-0.8, 0.8]}}

- op: acos
  family: elementwise
  doc: Takes the inverse cosine, from 0 to pi.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Acos
  samples:
    - {x: {shape: [3, 4], range: [-0.8, 0.8]}}
    - {x: {shape: [5], range: [-0.8, 0.8]}}

- op: atan
  family: elementwise
  doc: Takes the inverse tangent, from -pi/2 to pi/2.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Atan
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: sinh
  family: elementwise
  doc: Takes the hyperbolic sine.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Sinh
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: cosh
  family: elementwise
  doc: Takes the hyperbolic cosine.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Cosh
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: tanh
  family: elementwise
  doc: Takes the hyperbolic tangent.
  args: (Tensor x)
  dtypes: [float, complex]
  elementwise: Tanh
  samples:
    - {x: {shape: [3, 4], range: [-1, 1]}}
    - {x: {shape: [5], range: [-1, 1]}}

- op: erf
  family: elementwise
  doc: Computes the error function.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Erf
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: sigmoid
  family: elementwise
  doc: Computes `1 / (1 + exp(-x))`.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Sigmoid
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: floor
  family: elementwise
  doc: Rounds toward minus infinity.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Floor
  samples:
    - {x: {shape: [3, 4], range: [1.1, 1.4]}}
    - {x: {shape: [5], range: [-2.9, -2.6]}}

- op: ceil
  family: elementwise
  doc: Rounds toward infinity.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Ceil
  samples:
    - {x: {shape: [3, 4], range: [1.1, 1.4]}}
    - {x: {shape: [5], range: [-2.9, -2.6]}}

- op: round
  family: elementwise
  doc: Rounds to the nearest integer. Halves go to the even one.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Round
  samples:
    - {x: {shape: [3, 4], range: [1.1, 1.4]}}
    - {x: {shape: [5], range: [-2.9, -2.6]}}

- op: trunc
  family: elementwise
  doc: Rounds toward zero.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Trunc
  samples:
    - {x: {shape: [3, 4], range: [1.1, 1.4]}}
    - {x: {shape: [5], range: [-2.9, -2.6]}}

- op: abs
  family: elementwise
  doc: Takes the magnitude, which is real for a complex input. The gradient at 0 is 0.
  args: (Tensor x)
  dtypes: [int, float, complex]
  types: {out: real}
  elementwise: Abs
  samples:
    - {x: {shape: [3, 4], range: [1, 4]}}
    - {x: {shape: [5], range: [-4, -1]}}

- op: negative
  family: elementwise
  doc: Negates `x`. Ints wrap.
  args: (Tensor x)
  dtypes: [int, float, complex]
  operator: "-"
  elementwise: Negative
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: square
  family: elementwise
  doc: Multiplies `x` by itself. Ints wrap.
  args: (Tensor x)
  dtypes: [int, float, complex]
  elementwise: Square
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: sign
  family: elementwise
  doc: Computes `x / abs(x)`, and 0 at 0. NaN stays NaN.
  args: (Tensor x)
  dtypes: [int, float, complex]
  elementwise: Sign
  samples:
    - {x: {shape: [3, 4], range: [1, 4]}}
    - {x: {shape: [5], range: [-4, -1]}}

- op: relu
  family: elementwise
  doc: Replaces negative values with 0. NaN stays NaN, and the gradient at 0 is 0.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Relu
  samples:
    - {x: {shape: [3, 4], range: [0.25, 2]}}
    - {x: {shape: [5], range: [-2, -0.25]}}

- op: leaky_relu
  family: elementwise
  doc: Scales the values that are not positive by `negative_slope`.
  args: (Tensor x, float negative_slope = 0.01)
  dtypes: [float]
  elementwise: LeakyRelu
  samples:
    - {x: {shape: [3, 4], range: [0.25, 2]}}
    - {x: {shape: [5], range: [-2, -0.25]}, negative_slope: 0.2}

- op: elu
  family: elementwise
  doc: Replaces the values that are not positive with `alpha * (exp(x) - 1)`.
  args: (Tensor x, float alpha = 1.0)
  dtypes: [float]
  elementwise: Elu
  samples:
    - {x: {shape: [3, 4], range: [0.25, 2]}}
    - {x: {shape: [5], range: [-2, -0.25]}, alpha: 0.5}

- op: gelu
  family: elementwise
  doc: Multiplies `x` by the normal distribution function of `x`, or with `approximate` by its tanh form.
  args: (Tensor x, bool approximate = false)
  dtypes: [float]
  elementwise: Gelu
  samples:
    - {x: [3, 4]}
    - {x: [5], approximate: true}

- op: gelu_slope
  family: elementwise
  doc: The derivative of `gelu`.
  args: (Tensor x, bool approximate = false)
  dtypes: [float]
  method: false
  elementwise: GeluSlope
  samples:
    - {x: [3, 4]}
    - {x: [5], approximate: true}

- op: silu
  family: elementwise
  doc: Computes `x * sigmoid(x)`.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Silu
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: softplus
  family: elementwise
  doc: Computes `log(1 + exp(x))` without overflow.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Softplus
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: hardswish
  family: elementwise
  doc: Computes `x * clip(x + 3, 0, 6) / 6`.
  args: (Tensor x)
  dtypes: [float]
  elementwise: Hardswish
  samples:
    - {x: {shape: [3, 4], range: [-2.5, 2.5]}}
    - {x: {shape: [5], range: [3.5, 5]}}
    - {x: {shape: [], range: [-5, -3.5]}}

- op: snake
  family: elementwise
  doc: A periodic activation.
  args: (Tensor x, float alpha = 1.0)
  dtypes: [float]
  composite: x + square(sin(alpha * x)) / alpha

- op: isnan
  family: elementwise
  doc: Tells whether each element is NaN.
  args: (Tensor x)
  dtypes: [float]
  types: {out: bool}
  elementwise: IsNan
  differentiable: false
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: isinf
  family: elementwise
  doc: Tells whether each element is an infinity.
  args: (Tensor x)
  dtypes: [float]
  types: {out: bool}
  elementwise: IsInf
  differentiable: false
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: isfinite
  family: elementwise
  doc: Tells whether each element is neither an infinity nor NaN.
  args: (Tensor x)
  dtypes: [float]
  types: {out: bool}
  elementwise: IsFinite
  differentiable: false
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: logical_not
  family: elementwise
  doc: Swaps true and false.
  args: (Tensor x)
  dtypes: [bool]
  elementwise: BitwiseNot
  differentiable: false
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: bitwise_not
  family: elementwise
  doc: Flips every bit.
  args: (Tensor x)
  dtypes: [bool, int]
  operator: "!"
  elementwise: BitwiseNot
  differentiable: false
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: conj
  family: elementwise
  doc: Takes the complex conjugate. A real tensor is returned as it is.
  args: (Tensor x)
  dtypes: [int, float, complex]
  identity: "!is_complex(x)"
  elementwise: Conj
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: real
  family: elementwise
  doc: Takes the real part. An eager call on the CPU returns a view.
  args: (Tensor x)
  dtypes: [complex]
  types: {out: real}
  elementwise: RealPart
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: imag
  family: elementwise
  doc: Takes the imaginary part. An eager call on the CPU returns a view.
  args: (Tensor x)
  dtypes: [complex]
  types: {out: real}
  elementwise: ImagPart
  samples:
    - {x: [3, 4]}
    - {x: [5]}

- op: complex
  family: elementwise
  doc: Makes complex numbers from their parts.
  args: (Tensor real, Tensor imag)
  dtypes: [float32, float64]
  types: {out: complex}
  elementwise: FromParts
  samples:
    - {real: [3, 4], imag: [3, 4]}
    - {real: [2, 1], imag: [3]}

- op: scale
  family: elementwise
  doc: Computes `x * scale + bias`.
  args: (Tensor x, Scalar scale = 1, Scalar bias = 0)
  dtypes: [int, float, complex]
  support_tensor: [scale]
  elementwise: Scale
  sparse: |
    if bias == 0 {
        selected_rows(row_indices(x), scale(get_tensor_from_selected_rows(x), scale), x)
    } else {
        scale(to_dense(x), scale, bias)
    }
  samples:
    - {x: [3, 4], scale: 3, bias: 1}
    - {x: [5], scale: 2}

- op: pow
  family: elementwise
  doc: Raises `x` to the constant power `y`. The powers 0.5 and -0.5 are `sqrt` and `rsqrt`.
  args: (Tensor x, Scalar y)
  dtypes: [float]
  support_tensor: [y]
  elementwise: Pow
  samples:
    - {x: [3, 4], y: 3}
    - {x: {shape: [5], range: [0.5, 3]}, y: -1.5}
    - {x: [2], y: 0}

- op: pow_derivative
  family: elementwise
  doc: The derivative of `pow` of that `order`, which is 0 everywhere once its coefficient is.
  args: (Tensor x, Scalar y, int order)
  dtypes: [float]
  method: false
  support_tensor: [y]
  check:
    - order >= 0 && order <= 1000
  elementwise: PowDerivative
  samples:
    - {x: [3, 4], y: 3, order: 1}
    - {x: {shape: [5], range: [0.5, 3]}, y: 1.5, order: 2}

- op: clip
  family: elementwise
  doc: Keeps `x` from `min` to `max`; either may be absent. NaN stays NaN. The gradient passes at a bound.
  args: (Tensor x, Scalar? min, Scalar? max)
  dtypes: [int, float]
  support_tensor: [min, max]
  check:
    - if let Some(min) = min { if let Some(max) = max { !(min > max) } else { true } } else { true }
  elementwise: Clip
  samples:
    - {x: {shape: [3, 4], range: [1.25, 2.75]}, min: 1, max: 3}
    - {x: {shape: [5], range: [2.5, 4]}, max: 2}
    - {x: {shape: [5], range: [0, 1.5]}, min: 2}

- op: cast
  family: elementwise
  doc: Converts to `dtype`, rounding once, to nearest even. A float becomes an int by truncating and saturating, and NaN gives 0. Complex to real is an error.
  args: (Tensor x, DType dtype)
  dtypes: [all]
  types: {out: dtype}
  identity: dtype(x) == dtype
  check:
    - "!is_complex(x) || is_complex(dtype)"
  elementwise: convert
  samples:
    - {x: [3, 4], dtype: complex128}
    - {x: [5], dtype: complex128}

- op: add
  family: elementwise
  doc: Adds `x` and `y`. Ints wrap.
  args: (Tensor x, Tensor y)
  dtypes: [int, float, complex]
  operator: "+"
  elementwise: Add
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: subtract
  family: elementwise
  doc: Subtracts `y` from `x`. Ints wrap.
  args: (Tensor x, Tensor y)
  dtypes: [int, float, complex]
  operator: "-"
  elementwise: Subtract
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: multiply
  family: elementwise
  doc: Multiplies `x` by `y`. Ints wrap.
  args: (Tensor x, Tensor y)
  dtypes: [int, float, complex]
  operator: "*"
  elementwise: Multiply
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: divide
  family: elementwise
  doc: Divides `x` by `y`.
  args: (Tensor x, Tensor y)
  dtypes: [float, complex]
  operator: "/"
  elementwise: Divide
  samples:
    - {x: {shape: [3, 4], range: [-2, 2]}, y: {shape: [4], range: [0.5, 2]}}
    - {x: {shape: [3, 4], range: [-2, 2]}, y: {shape: [4], range: [-2, -0.5]}}

- op: floor_divide
  family: elementwise
  doc: Divides `x` by `y` and rounds toward minus infinity. Int division by zero is an error.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  elementwise: FloorDivide
  differentiable: false
  samples:
    - {x: {shape: [3, 4], range: [7.2, 7.8]}, y: {shape: [4], range: [3, 3.4]}}
    - {x: {shape: [3, 4], range: [7.2, 7.8]}, y: {shape: [4], range: [-3.4, -3]}}

- op: remainder
  family: elementwise
  doc: Takes what `floor_divide` leaves, which has the sign of `y`. Int division by zero is an error.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  operator: "%"
  elementwise: Remainder
  samples:
    - {x: {shape: [3, 4], range: [7.2, 7.8]}, y: {shape: [4], range: [3, 3.4]}}
    - {x: {shape: [3, 4], range: [7.2, 7.8]}, y: {shape: [4], range: [-3.4, -3]}}

- op: elementwise_pow
  family: elementwise
  doc: Raises `x` to the power `y`. Ints are exact and wrap, and a negative int exponent is an error. `NaN^0` and `1^NaN` are 1.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  elementwise: ElementwisePow
  samples:
    - {x: {shape: [3, 4], range: [0.5, 2]}, y: {shape: [4], range: [0, 3]}}
    - {x: {shape: [3, 4], range: [1, 3]}, y: {shape: [4], range: [1, 2]}}

- op: maximum
  family: elementwise
  doc: Takes the greater of `x` and `y`, or NaN if either is. A tie shares the gradient.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  elementwise: Maximum
  samples:
    - {x: {shape: [3, 4], range: [0, 1.5]}, y: {shape: [4], range: [2, 4]}}
    - {x: {shape: [3, 4], range: [2, 4]}, y: {shape: [4], range: [0, 1.5]}}

- op: minimum
  family: elementwise
  doc: Takes the lesser of `x` and `y`, or NaN if either is. A tie shares the gradient.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  elementwise: Minimum
  samples:
    - {x: {shape: [3, 4], range: [0, 1.5]}, y: {shape: [4], range: [2, 4]}}
    - {x: {shape: [3, 4], range: [2, 4]}, y: {shape: [4], range: [0, 1.5]}}

- op: atan2
  family: elementwise
  doc: Computes `atan(x / y)` in the right quadrant.
  args: (Tensor x, Tensor y)
  dtypes: [float]
  elementwise: Atan2
  samples:
    - {x: {shape: [3, 4], range: [0.5, 2]}, y: {shape: [4], range: [-2, 2]}}
    - {x: {shape: [3, 4], range: [-2, 2]}, y: {shape: [4], range: [0.5, 2]}}

- op: equal
  family: elementwise
  doc: Tells where `x` equals `y`.
  args: (Tensor x, Tensor y)
  dtypes: [all]
  types: {out: bool}
  operator: "=="
  elementwise: Equal
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: not_equal
  family: elementwise
  doc: Tells where `x` differs from `y`.
  args: (Tensor x, Tensor y)
  dtypes: [all]
  types: {out: bool}
  operator: "!="
  elementwise: NotEqual
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: less_than
  family: elementwise
  doc: Tells where `x` is less than `y`.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  types: {out: bool}
  operator: "<"
  elementwise: LessThan
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: less_equal
  family: elementwise
  doc: Tells where `x` is at most `y`.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  types: {out: bool}
  operator: "<="
  elementwise: LessEqual
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: greater_than
  family: elementwise
  doc: Tells where `x` is greater than `y`.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  types: {out: bool}
  operator: ">"
  elementwise: GreaterThan
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: greater_equal
  family: elementwise
  doc: Tells where `x` is at least `y`.
  args: (Tensor x, Tensor y)
  dtypes: [int, float]
  types: {out: bool}
  operator: ">="
  elementwise: GreaterEqual
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: logical_and
  family: elementwise
  doc: Gives true where both `x` and `y` are true.
  args: (Tensor x, Tensor y)
  dtypes: [bool]
  elementwise: BitwiseAnd
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: bitwise_and
  family: elementwise
  doc: Sets the bits that are set in both `x` and `y`.
  args: (Tensor x, Tensor y)
  dtypes: [bool, int]
  operator: "&"
  elementwise: BitwiseAnd
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: logical_or
  family: elementwise
  doc: Gives true where `x`, `y` or both are true.
  args: (Tensor x, Tensor y)
  dtypes: [bool]
  elementwise: BitwiseOr
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: bitwise_or
  family: elementwise
  doc: Sets the bits that are set in `x`, `y` or both.
  args: (Tensor x, Tensor y)
  dtypes: [bool, int]
  operator: "|"
  elementwise: BitwiseOr
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: logical_xor
  family: elementwise
  doc: Gives true where exactly one of `x` and `y` is true.
  args: (Tensor x, Tensor y)
  dtypes: [bool]
  elementwise: BitwiseXor
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: bitwise_xor
  family: elementwise
  doc: Sets the bits that are set in exactly one of `x` and `y`.
  args: (Tensor x, Tensor y)
  dtypes: [bool, int]
  operator: "^"
  elementwise: BitwiseXor
  differentiable: false
  samples:
    - {x: [3, 4], y: [3, 4]}
    - {x: [2, 1, 3], y: [4, 1]}

- op: where
  family: elementwise
  doc: Takes `x` where `condition` is true, and `y` elsewhere.
  args: (Tensor condition, Tensor x, Tensor y)
  dtypes: [all]
  types: {condition: bool}
  elementwise: Where
  samples:
    - {condition: [3, 4], x: [3, 4], y: [3, 4]}
    - {condition: [2, 1], x: [3], y: []}

- op: add_n
  family: elementwise
  doc: Adds tensors of one shape in a single pass. Half types accumulate in float32.
  args: (Tensor[] inputs)
  dtypes: [int, float, complex]
  promote: true
  infer_meta: functors::add_n_shape
  kernel: functors::add_n
  sparse: |
    if all_of(inputs, |x| is_sparse(x)) {
        let values = concat(map(inputs, |x| get_tensor_from_selected_rows(x)));
        selected_rows(concat(map(inputs, |x| row_indices(x))), values, inputs[0])
    } else {
        add_n(map(inputs, |x| if is_sparse(x) { to_dense(x) } else { x }))
    }
  samples:
    - {inputs: [[3, 4], [3, 4], [3, 4]]}
    - {inputs: [[5]]}

- op: sum
  family: reduce
  doc: Sums over `axis`. An empty `axis` means all axes. Ints and bools sum to int64.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [all]
  types: {out: sum}
  infer_meta: reduce::shape
  kernel: reduce::sum
  samples:
    - {x: [3, 4]}
    - {x: [2, 3, 4], axis: [0, -1], keepdim: true}
    - {x: [5, 3], axis: [0]}

- op: mean
  family: reduce
  doc: Averages over `axis`. An empty `axis` means all axes. The mean of no elements is NaN.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [float, complex]
  infer_meta: reduce::shape
  kernel: reduce::mean
  samples:
    - {x: [3, 4]}
    - {x: [2, 3, 4], axis: [0, -1], keepdim: true}
    - {x: [5, 3], axis: [0]}

- op: prod
  family: reduce
  doc: Multiplies over `axis`. An empty `axis` means all axes. The gradient is exact where `x` has zeros.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [float]
  infer_meta: reduce::shape
  kernel: reduce::prod
  samples:
    - {x: {shape: [3, 4], range: [0.5, 1.5]}}
    - {x: {shape: [2, 3, 2], range: [0.5, 1.5]}, axis: [0, -1], keepdim: true}
    - {x: {data: [[2, 0, 5], [0, 3, 0], [1, 2, 3]]}, axis: [1], expect: {out: [0, 0, 6]}}

- op: max
  family: reduce
  doc: The greatest element over `axis`, or NaN if there is one. An empty `axis` means all axes. Ties share the gradient equally.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [int, float]
  infer_meta: reduce::extremum_shape
  kernel: reduce::max
  samples:
    - {x: {data: [[1, 5, 3], [6, 2, 4]]}, axis: [1], expect: {out: [5, 6]}}
    - {x: [2, 3, 4], axis: [0, -1], keepdim: true}
    - {x: [3, 4]}

- op: min
  family: reduce
  doc: The least element over `axis`, or NaN if there is one. An empty `axis` means all axes. Ties share the gradient equally.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [int, float]
  infer_meta: reduce::extremum_shape
  kernel: reduce::min
  samples:
    - {x: {data: [[1, 5, 3], [6, 2, 4]]}, axis: [1], expect: {out: [1, 2]}}
    - {x: [2, 3, 4], axis: [0, -1], keepdim: true}
    - {x: [3, 4]}

- op: all
  family: reduce
  doc: Whether every element over `axis` is true. An empty `axis` means all axes.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [bool]
  infer_meta: reduce::shape
  kernel: reduce::all
  samples:
    - {x: {data: [[true, true], [true, false], [false, false]]}, axis: [1], expect: {out: [true, false, false]}}
    - {x: [2, 3, 2], axis: [0, -1], keepdim: true}

- op: any
  family: reduce
  doc: Whether some element over `axis` is true. An empty `axis` means all axes.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [bool]
  infer_meta: reduce::shape
  kernel: reduce::any
  samples:
    - {x: {data: [[true, true], [true, false], [false, false]]}, axis: [1], expect: {out: [true, true, false]}}
    - {x: [2, 3, 2], axis: [0, -1], keepdim: true}

- op: logsumexp
  family: reduce
  doc: Computes `log(sum(exp(x)))` over `axis` without overflow. An empty `axis` means all axes.
  args: (Tensor x, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  dtypes: [float]
  infer_meta: reduce::shape
  kernel: reduce::logsumexp
  samples:
    - {x: [3, 4]}
    - {x: [2, 3, 4], axis: [0, -1], keepdim: true}
    - {x: [5, 3], axis: [0]}

- op: argmax
  family: reduce
  doc: The position of the greatest element along `axis`, or in the flattened tensor. The first of equals wins, and the first NaN beats any number.
  args: (Tensor x, int? axis, bool keepdim = false)
  support_tensor: [axis]
  dtypes: [int, float]
  types: {out: int64}
  infer_meta: reduce::position_shape
  kernel: reduce::argmax
  samples:
    - {x: {data: [[1, 5, 5], [6, 2, 2]]}, axis: 1, expect: {out: [1, 0]}}
    - {x: [3, 4], keepdim: true}
    - {x: [2, 3, 4], axis: -2}

- op: argmin
  family: reduce
  doc: The position of the least element along `axis`, or in the flattened tensor. The first of equals wins, and the first NaN beats any number.
  args: (Tensor x, int? axis, bool keepdim = false)
  support_tensor: [axis]
  dtypes: [int, float]
  types: {out: int64}
  infer_meta: reduce::position_shape
  kernel: reduce::argmin
  samples:
    - {x: {data: [[1, 5, 5], [6, 2, 2]]}, axis: 1, expect: {out: [0, 1]}}
    - {x: [3, 4], keepdim: true}
    - {x: [2, 3, 4], axis: -2}

- op: cumsum
  family: reduce
  doc: Sums each element with those before it along `axis`. Ints sum to int64.
  args: (Tensor x, int axis = -1)
  support_tensor: [axis]
  dtypes: [int, float]
  types: {out: sum}
  check:
    - is_axis(axis, x)
  infer_meta: shape(x)
  kernel: reduce::cumsum
  samples:
    - {x: {data: [1, 2, 3]}, expect: {out: [1, 3, 6]}}
    - {x: [2, 5, 3], axis: 1}

- op: reverse_cumsum
  family: reduce
  doc: Sums each element with those after it along `axis`. It is the adjoint of `cumsum`.
  args: (Tensor x, int axis = -1)
  support_tensor: [axis]
  dtypes: [int, float]
  types: {out: sum}
  check:
    - is_axis(axis, x)
  infer_meta: shape(x)
  kernel: reduce::reverse_cumsum
  method: false
  samples:
    - {x: {data: [1, 2, 3]}, expect: {out: [6, 5, 3]}}
    - {x: [2, 5, 3], axis: 1}

- op: argsort
  family: reduce
  doc: Sorts along `axis`. Equal elements keep their order in both directions, NaN is the largest, and -0 equals +0.
  args: (Tensor x, int axis = -1, bool descending = false)
  output: Tensor(out), Tensor(indices)
  dtypes: [int, float]
  types: {indices: int64}
  check:
    - is_axis(axis, x)
  infer_meta: shape(x)
  kernel: sort::argsort
  samples:
    - {x: {data: [3, 1, 2]}, expect: {out: [1, 2, 3], indices: [1, 2, 0]}}
    - {x: [4, 3], axis: 0, descending: true}

- op: topk
  family: reduce
  doc: The `k` largest or smallest elements along `axis`, in order. They are the first `k` results of `argsort`.
  args: (Tensor x, int k, int axis = -1, bool largest = true)
  output: Tensor(out), Tensor(indices)
  support_tensor: [k]
  dtypes: [int, float]
  types: {indices: int64}
  infer_meta: sort::topk_shape
  kernel: sort::topk
  samples:
    - {x: {data: [3, 1, 4, 2]}, k: 2, expect: {out: [4, 3], indices: [2, 0]}}
    - {x: [5, 3], k: 2, axis: 0, largest: false}

- op: sum_to
  family: reduce
  doc: Sums `x` down to the shape of `like`. It is the adjoint of broadcasting.
  args: (Tensor x, Tensor like)
  shape_only: [like]
  dtypes: [int, float, complex]
  types: {like: any}
  check:
    - broadcasts_to(like, shape(x))
  identity: same_shape(x, like)
  infer_meta: shape(like)
  kernel: reduce::sum_to
  method: false
  samples:
    - {x: [2, 3, 4], like: [3, 1]}
    - {x: [3, 4], like: [4]}

- op: divide_by_count
  family: reduce
  doc: Divides `x` by the number of elements of `like` over `axis`. An empty `axis` means all axes.
  args: (Tensor x, Tensor like, int[] axis = [])
  output: Tensor(out), Tensor(count)
  intermediate: [count] # Empty: its shape brings the count to the kernel, which does not get `like`.
  shape_only: [like]
  support_tensor: [axis]
  dtypes: [float, complex]
  types: {like: any}
  infer_meta:
    out: shape(x)
    count: reduce::count_shape
  kernel: reduce::divide_by_count
  method: false
  samples:
    - {x: {data: [4, 8, 2]}, like: [3, 4], axis: [1], expect: {out: [1, 2, 0.5]}}
    - {x: [2], like: [2, 3]}

- op: linear_recurrence
  family: reduce
  doc: >-
    Starts from `out[0] = first` and steps by `out[i + 1] = x[i] * out[i] + addend[i]`, where `i` counts over the axes
    `axis` in row-major order, or against it if `reverse` is set. An empty `axis` means all axes.
  args: (Tensor x, Tensor? addend, float first = 1.0, int[] axis = [], bool reverse = false)
  support_tensor: [axis]
  dtypes: [float32, float64]
  check:
    - are_axes(axis, x)
    - if let Some(addend) = addend { has_shape(addend, shape(x)) }
  infer_meta: shape(x)
  kernel: reduce::linear_recurrence
  method: false
  samples:
    - {x: {data: [2, 3, 4]}, expect: {out: [1, 2, 6]}}
    - {x: [2, 3, 2], addend: [2, 3, 2], first: 0.5, axis: [0, 2], reverse: true}

- op: reshape
  family: shape
  doc: Gives `x` another shape, in which one -1 is inferred and 0 means zero. A view where the strides allow.
  args: (Tensor x, int[] shape)
  support_tensor: [shape]
  dtypes: [all]
  infer_meta: reshape
  view: {out: x}
  kernel: views::reshape
  samples:
    - {x: [3, 4], shape: [2, -1, 2]}
    - {x: [1], shape: []}

- op: transpose
  family: shape
  doc: Reorders the axes, so that axis `i` of the result is axis `perm[i]` of `x`. A view.
  args: (Tensor x, int[] perm)
  dtypes: [all]
  infer_meta: transpose
  view: {out: x}
  kernel: views::transpose
  samples:
    - {x: [3, 4], perm: [1, 0]}
    - {x: [2, 3, 4], perm: [-1, 0, 1]}

- op: squeeze
  family: shape
  doc: Removes the listed axes whose extent is 1, or every such axis if `axis` is empty. A view.
  args: (Tensor x, int[] axis = [])
  support_tensor: [axis]
  dtypes: [all]
  infer_meta: squeeze
  view: {out: x}
  kernel: views::reshape
  samples:
    - {x: [1, 3, 1, 2]}
    - {x: [1, 3, 1], axis: [1, -1]}

- op: unsqueeze
  family: shape
  doc: Inserts axes of extent 1 at the listed positions of the result. A view.
  args: (Tensor x, int[] axis)
  support_tensor: [axis]
  dtypes: [all]
  infer_meta: unsqueeze
  view: {out: x}
  kernel: views::reshape
  samples:
    - {x: [3, 4], axis: [0, -1]}
    - {x: [], axis: [0]}

- op: flatten
  family: shape
  doc: Merges the axes from `start_axis` through `stop_axis` into one. A view where the strides allow.
  args: (Tensor x, int start_axis = 0, int stop_axis = -1)
  dtypes: [all]
  infer_meta: flatten
  view: {out: x}
  kernel: views::flatten
  samples:
    - {x: [3, 4]}
    - {x: [2, 3, 2, 2], start_axis: 1, stop_axis: -2}

- op: expand
  family: shape
  doc: Broadcasts `x` to `shape`, in which -1 keeps an extent. A view.
  args: (Tensor x, int[] shape)
  support_tensor: [shape]
  dtypes: [all]
  infer_meta: expand
  view: {out: x}
  kernel: views::expand
  samples:
    - {x: [3, 1], shape: [2, -1, 4]}
    - {x: [], shape: [3]}

- op: slice
  family: shape
  doc: Takes `starts[i]:ends[i]:steps[i]` along each of `axes` by Python's rules. Empty `steps` are all 1. A view.
  args: (Tensor x, int[] axes, int[] starts, int[] ends, int[] steps = [])
  support_tensor: [starts, ends, steps]
  dtypes: [all]
  infer_meta: slice
  view: {out: x}
  kernel: views::slice
  samples:
    - {x: [3, 4], axes: [1], starts: [1], ends: [-1]}
    - {x: [4, 5], axes: [0, -1], starts: [-1, 0], ends: [-99, 99], steps: [-2, 3]}

- op: contiguous
  family: shape
  doc: A row-major copy of `x`, or `x` itself if it is row-major.
  args: (Tensor x)
  dtypes: [all]
  infer_meta: shape(x)
  view: {out: x}
  kernel: views::contiguous

- op: concat
  family: shape
  doc: Joins tensors along `axis`. Their other extents must be equal, and their dtypes are promoted.
  args: (Tensor[] x, int axis = 0)
  support_tensor: [axis]
  dtypes: [all]
  promote: true
  infer_meta: concat
  kernel: layout::concat
  samples:
    - {x: [[2, 3], [1, 3]]}
    - {x: [[2, 1], [2, 3], [2, 2]], axis: -1}

- op: stack
  family: shape
  doc: Joins tensors of one shape along a new `axis`. Their dtypes are promoted.
  args: (Tensor[] x, int axis = 0)
  dtypes: [all]
  promote: true
  infer_meta: stack
  kernel: layout::stack
  samples:
    - {x: [[2, 3], [2, 3]]}
    - {x: [[4], [4], [4]], axis: -1}

- op: split
  family: shape
  doc: Cuts `x` along `axis` into pieces whose sizes are `sections`. The pieces are views.
  args: (Tensor x, int[] sections, int axis = 0)
  output: Tensor[](out)
  output_count: len(sections)
  support_tensor: [sections, axis]
  dtypes: [all]
  infer_meta: split
  view: {out: x}
  kernel: views::split
  samples:
    - {x: [3, 4], sections: [1, 2]}
    - {x: [3, 4], sections: [3, 0, 1], axis: -1}

- op: tile
  family: shape
  doc: Repeats `x` along each axis. The shape and `repeat_times` line up at their ends, and the shorter starts with ones.
  args: (Tensor x, int[] repeat_times)
  support_tensor: [repeat_times]
  dtypes: [all]
  infer_meta: tile
  kernel: layout::tile
  samples:
    - {x: [2, 3], repeat_times: [2]}
    - {x: [2, 3], repeat_times: [2, 3, 1]}

- op: flip
  family: shape
  doc: Reverses `x` along the listed axes. A view.
  args: (Tensor x, int[] axis)
  dtypes: [all]
  check:
    - are_axes(axis, x)
  infer_meta: shape(x)
  view: {out: x}
  kernel: views::flip
  samples:
    - {x: [3, 4], axis: [0]}
    - {x: [2, 3, 2], axis: [-1, 1]}

- op: pad
  family: shape
  doc: >-
    Surrounds `x` with `value`. `paddings` has the widths before and after each axis, first axis first; a negative width
    crops.
  args: (Tensor x, int[] paddings, Scalar value = 0)
  support_tensor: [paddings]
  dtypes: [all]
  infer_meta: pad
  kernel: layout::pad
  samples:
    - {x: [2, 3], paddings: [1, 0, 2, 1], value: 1}
    - {x: [5], paddings: [-1, 2]}

- op: tril
  family: shape
  doc: Zeroes the elements above `diagonal` in each matrix of the last two axes. The main diagonal is 0.
  args: (Tensor x, int diagonal = 0)
  dtypes: [all]
  check:
    - rank(x) >= 2
  infer_meta: shape(x)
  kernel: layout::tril
  samples:
    - {x: [3, 4]}
    - {x: [2, 4, 3], diagonal: -1}

- op: triu
  family: shape
  doc: Zeroes the elements below `diagonal` in each matrix of the last two axes. The main diagonal is 0.
  args: (Tensor x, int diagonal = 0)
  dtypes: [all]
  check:
    - rank(x) >= 2
  infer_meta: shape(x)
  kernel: layout::triu
  samples:
    - {x: [3, 4]}
    - {x: [2, 4, 3], diagonal: 1}

- op: shape
  family: shape
  doc: The extents of `x`, as a 1-D int64 tensor.
  args: (Tensor x)
  dtypes: [all]
  types: {out: int64}
  infer_meta: "[rank(x)]"
  kernel: layout::shape
  method: false
  samples:
    - {x: [3, 4], expect: {out: [3, 4]}}

- op: full
  family: shape
  doc: A tensor that holds `value` everywhere.
  args: (int[] shape, Scalar value, DType dtype)
  support_tensor: [shape, value]
  dtypes: [all]
  infer_meta: full
  kernel: layout::full
  differentiable: false
  samples:
    - {shape: [2, 3], value: 1, dtype: float32}

- op: arange
  family: shape
  doc: The values from `start` up to `end`, which is left out, `step` apart. Ints are exact.
  args: (Scalar start, Scalar end, Scalar step, DType dtype)
  support_tensor: [start, end, step]
  dtypes: [int, float]
  infer_meta: arange
  kernel: layout::arange
  differentiable: false
  samples:
    - {start: 1, end: 8, step: 3, dtype: int64, expect: {out: [1, 4, 7]}}
    - {start: 5, end: 2, step: -1, dtype: float32, expect: {out: [5, 4, 3]}}

- op: zeros_like
  family: shape
  doc: Zeros of the shape and dtype of `like`. They are one element, broadcast.
  args: (Tensor like)
  shape_only: [like]
  dtypes: [all]
  composite: expand_like(full([], 0, dtype(like)), like)
  differentiable: false

- op: ones_like
  family: shape
  doc: Ones of the shape and dtype of `like`. They are one element, broadcast.
  args: (Tensor like)
  shape_only: [like]
  dtypes: [all]
  composite: expand_like(full([], 1, dtype(like)), like)
  differentiable: false

- op: expand_like
  family: shape
  doc: Broadcasts `x` to the shape of `like`. A view.
  args: (Tensor x, Tensor like)
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  check:
    - broadcasts_to(x, shape(like))
  identity: same_shape(x, like)
  infer_meta: shape(like)
  view: {out: x}
  kernel: views::expand_like
  method: false
  samples:
    - {x: [3, 1], like: [2, 3, 4]}

- op: reshape_like
  family: shape
  doc: Gives `x` the shape of `like`. A view where the strides allow.
  args: (Tensor x, Tensor like)
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  identity: same_shape(x, like)
  infer_meta: reshape_like
  view: {out: x}
  kernel: views::reshape_like
  method: false
  samples:
    - {x: [3, 4], like: [2, 6]}

- op: swap_axes
  family: shape
  doc: Exchanges two axes. A view.
  args: (Tensor x, int axis1, int axis2)
  dtypes: [all]
  infer_meta: swap_axes
  view: {out: x}
  kernel: views::swap_axes
  samples:
    - {x: [2, 3, 4], axis1: -1, axis2: 0}

- op: unreduce
  family: shape
  doc: Broadcasts `x`, a reduction of `like` over `axis`, back to the shape of `like`. It is the adjoint of `sum`. A view.
  args: (Tensor x, Tensor like, int[] axis = [], bool keepdim = false)
  support_tensor: [axis]
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  infer_meta: unreduce
  view: {out: x}
  kernel: views::unreduce
  method: false
  samples:
    - {x: [2, 4], like: [2, 3, 4], axis: [1]}
    - {x: [1, 1], like: [2, 3], keepdim: true}

- op: untranspose
  family: shape
  doc: Undoes `transpose` with the same `perm`. A view.
  args: (Tensor x, int[] perm)
  dtypes: [all]
  infer_meta: untranspose
  view: {out: x}
  kernel: views::untranspose
  method: false
  samples:
    - {x: [2, 3, 4], perm: [-1, 0, 1]}

- op: unslice
  family: shape
  doc: Zeros of the shape of `like`, with `x` in the given slice. It is the adjoint of `slice`.
  args: (Tensor x, Tensor like, int[] axes, int[] starts, int[] ends, int[] steps = [])
  support_tensor: [starts, ends, steps]
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  infer_meta: unslice
  kernel: layout::unslice
  method: false
  samples:
    - {x: [2, 2], like: [4, 5], axes: [0, -1], starts: [-1, 0], ends: [-99, 99], steps: [-2, 3]}

- op: split_like
  family: shape
  doc: Cuts `x` along `axis` into pieces with the shapes of `like`. It is the adjoint of `concat`.
  args: (Tensor x, Tensor[] like, int axis = 0)
  output: Tensor[](out)
  output_count: len(like)
  support_tensor: [axis]
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  infer_meta: split_like
  kernel: layout::split_like
  method: false
  samples:
    - {x: [2, 4], like: [[2, 1], [2, 3]], axis: 1}

- op: unstack
  family: shape
  doc: Takes `x` apart along `axis` into a view for each of `like`. It is the adjoint of `stack`.
  args: (Tensor x, Tensor[] like, int axis = 0)
  output: Tensor[](out)
  output_count: len(like)
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  infer_meta: unstack
  view: {out: x}
  kernel: views::unstack
  method: false
  samples:
    - {x: [3, 2], like: [[3], [3]], axis: 1}

- op: split_tiles
  family: shape
  doc: Shows `x` as tiles of the shape of `like`, after an axis over the tiles for each axis of `x`. A view.
  args: (Tensor x, Tensor like)
  shape_only: [like]
  dtypes: [all]
  types: {like: any}
  infer_meta: split_tiles
  view: {out: x}
  kernel: views::split_tiles
  method: false
  samples:
    - {x: [2, 4, 3], like: [2, 3]}

- op: join_tiles
  family: shape
  doc: Undoes `split_tiles` of a tensor with the shape of `like` into tiles with the shape of `tile`.
  args: (Tensor x, Tensor like, Tensor tile)
  shape_only: [like, tile]
  dtypes: [all]
  types: {like: any, tile: any}
  infer_meta: join_tiles
  kernel: layout::join_tiles
  method: false
  samples:
    - {x: [2, 2, 1, 2, 3], like: [2, 4, 3], tile: [2, 3]}

- op: unpad
  family: shape
  doc: Removes `paddings` from `x`, and adds zeros for a negative one. It is the adjoint of `pad`.
  args: (Tensor x, int[] paddings)
  support_tensor: [paddings]
  dtypes: [all]
  infer_meta: unpad
  kernel: layout::unpad
  method: false
  samples:
    - {x: [3, 5], paddings: [1, 0, 2, -1]}

- op: index_select
  family: index
  doc: Picks the slices of `x` along `axis` that the 1-D `index` lists. A negative index counts from the end.
  args: (Tensor x, Tensor index, int axis = 0)
  support_tensor: [axis]
  dtypes: [all]
  types: {index: index}
  infer_meta: index_select
  kernel: index::index_select
  samples:
    - {x: [3, 4], index: {data: [2, 0, -1]}}
    - {x: [2, 3, 2], index: {data: [1, 1]}, axis: 1}

- op: index_add
  family: index
  doc: Adds the slices of `values` along `axis` to those of `x` that the 1-D `index` lists. Duplicates add up.
  args: (Tensor x, Tensor index, Tensor values, int axis = 0)
  support_tensor: [axis]
  dtypes: [int, float, complex]
  types: {index: index}
  infer_meta: index_add
  inplace: {out: x}
  kernel: index::index_add
  samples:
    - {x: [3, 17], index: {data: [2, -1]}, values: [2, 17]}
    - {x: [2, 4], index: {data: [1, 3, 1]}, values: [2, 3], axis: -1}

- op: take_along_axis
  family: index
  doc: >-
    For each of `indices`, the element of `x` at that index along `axis` and at the same place along the other axes. A
    negative index counts from the end.
  args: (Tensor x, Tensor indices, int axis)
  dtypes: [all]
  types: {indices: index}
  infer_meta: take_along_axis
  kernel: index::take_along_axis
  samples:
    - {x: [2, 4], indices: {data: [[3, 0, 3], [-1, 1, 2]]}, axis: 1}
    - {x: [3, 3], indices: {data: [[2, 0]]}, axis: 0}

- op: put_along_axis
  family: index
  doc: >-
    Writes `values`, which has the shape of `indices`, to the elements of `x` that `take_along_axis` would read. With
    `assign` the last duplicate wins and alone gets a gradient; with `add` they all add to the element.
  args: (Tensor x, Tensor indices, Tensor values, int axis, str reduce = "assign")
  choices: {reduce: [assign, add]}
  dtypes: [int, float, complex]
  types: {indices: index}
  infer_meta: put_along_axis
  inplace: {out: x}
  kernel: index::put_along_axis
  samples:
    - {x: [2, 4], indices: {data: [[3, 0, -1], [0, 1, 2]]}, values: [2, 3], axis: 1}
    - {x: [3, 2], indices: {data: [[2, 0], [2, 1]]}, values: [2, 2], axis: 0, reduce: add}

- op: embedding
  family: index
  doc: >-
    Looks up a row of `weight` for each index in `x`. The row `padding_idx` is read but gets no gradient. With `sparse`,
    the gradient is a SelectedRows.
  args: (Tensor x, Tensor weight, int? padding_idx, bool sparse = false)
  dtypes: [float]
  types: {x: index}
  infer_meta: embedding
  kernel: index::embedding
  samples:
    - {x: {data: [[2, 0], [2, 3]]}, weight: [4, 3]}
    - {x: {data: [0, 2]}, weight: [3, 2], padding_idx: 1}

- op: one_hot
  family: index
  doc: A row of `num_classes` zeros for each index in `x`, with a 1 at that index.
  args: (Tensor x, int num_classes)
  support_tensor: [num_classes]
  dtypes: [float32]
  types: {x: index}
  infer_meta: one_hot
  kernel: index::one_hot
  samples:
    - {x: {data: [2, 0]}, num_classes: 3, expect: {out: [[0, 0, 1], [1, 0, 0]]}}

- op: masked_select
  family: index
  doc: The elements of `x` where `mask` is set, in row-major order, after the two are broadcast.
  args: (Tensor x, Tensor mask)
  dtypes: [all]
  types: {mask: bool}
  infer_meta: "[by_kernel()]"
  kernel: index::masked_select
  samples:
    - {x: [2, 3], mask: {data: [[true, false, true], [false, false, true]]}}
    - {x: [2, 1], mask: {data: [true, false, true]}}

- op: nonzero
  family: index
  doc: The indices of the elements that are not zero, in row-major order, as an int64 tensor of shape `[count, rank]`.
  args: (Tensor x)
  dtypes: [bool, int, float]
  types: {out: int64}
  infer_meta: "[by_kernel(), rank(x)]"
  kernel: index::nonzero
  samples:
    - {x: {data: [[0, 1], [1, 0]]}, expect: {out: [[0, 1], [1, 0]]}}

- op: embedding_grad
  family: index
  doc: >-
    Sums the rows of `x` at `indices` into zeros of the shape of `like`, but for the row `padding_idx`. It is the dense
    gradient of the weight of `embedding`.
  args: (Tensor x, Tensor indices, Tensor like, int? padding_idx)
  shape_only: [like]
  dtypes: [float]
  types: {indices: index, like: any}
  infer_meta: embedding_grad
  kernel: index::embedding_grad
  method: false
  samples:
    - {x: [4, 3], indices: {data: [2, 0, 2, 1]}, like: [4, 3], padding_idx: 1}

- op: unpadded_embedding
  family: index
  doc: As `embedding`, but the row `padding_idx` reads as zeros. It is the adjoint of `embedding_grad`.
  args: (Tensor x, Tensor weight, int? padding_idx)
  dtypes: [float]
  types: {x: index}
  infer_meta: unpadded_embedding
  kernel: index::unpadded_embedding
  method: false
  samples:
    - {x: {data: [2, 0, 2, 1]}, weight: [4, 3], padding_idx: 1}

- op: masked_scatter
  family: index
  doc: >-
    Zeros of the shape that `mask` and `like` broadcast to, with the elements of `x` in turn where `mask` is set. It is
    the adjoint of `masked_select`.
  args: (Tensor x, Tensor mask, Tensor like)
  shape_only: [like]
  dtypes: [all]
  types: {mask: bool, like: any}
  check:
    - has_rank(x, 1)
  infer_meta: broadcast(shape(mask), shape(like))
  kernel: index::masked_scatter
  method: false
  samples:
    - {x: [4], mask: {data: [true, false, true]}, like: [2, 1]}

- op: matmul
  family: nn
  doc: >-
    The matrix product of `x` and `y`, as in NumPy. The axes before the last two broadcast. A 1-D `x` is a row and a 1-D
    `y` a column, and the result lacks that axis. Transposed views cost no copy.
  args: (Tensor x, Tensor y)
  dtypes: [float, complex]
  infer_meta: matmul::shape
  kernel: matmul::matmul
  samples:
    - {x: [3, 4], y: [4, 2]}
    - {x: [2, 2, 3], y: [3, 2]}
    - {x: [2, 1, 2, 3], y: [2, 3, 1]}
    - {x: [3], y: [2, 3, 2]}
    - {x: [2, 2, 3], y: [3]}
    - {x: {data: [1, 2]}, y: {data: [3, 4]}, expect: {out: 11}}

- op: conv2d
  family: nn
  doc: >-
    Slides each filter of `weight` over the images `x`, and adds its `bias`. `x` is `[N, C, H, W]` and `weight` is
    `[filters, C / groups, height, width]`. The lists hold a value for the height and one for the width, and the padding
    is zeros on both sides. Channels and filters are cut into `groups` that do not mix.
  args: (Tensor x, Tensor weight, Tensor? bias, int[] strides = [1, 1], int[] paddings = [0, 0], int[] dilations = [1, 1], int groups = 1)
  dtypes: [float]
  infer_meta: conv::shape
  kernel: conv::conv2d
  samples:
    - {x: [2, 2, 3, 4], weight: [3, 2, 2, 2], bias: [3]}
    - {x: [1, 2, 4, 5], weight: [4, 1, 2, 2], strides: [2, 1], paddings: [1, 0], dilations: [1, 2], groups: 2}

- op: conv2d_input_grad
  family: nn
  doc: The gradient of `conv2d` in an input of the shape of `like`, given that of its output. It is a transposed convolution.
  args: (Tensor grad, Tensor weight, Tensor like, int[] strides = [1, 1], int[] paddings = [0, 0], int[] dilations = [1, 1], int groups = 1)
  dtypes: [float]
  types: {like: any}
  shape_only: [like]
  method: false
  infer_meta: conv::input_grad_shape
  kernel: conv::conv2d_input_grad
  samples:
    - {grad: [2, 3, 2, 3], weight: [3, 2, 2, 2], like: [2, 2, 3, 4]}
    - {grad: [1, 4, 3, 3], weight: [4, 1, 2, 2], like: [1, 2, 4, 5], strides: [2, 1], paddings: [1, 0], dilations: [1, 2], groups: 2}

- op: conv2d_weight_grad
  family: nn
  doc: The gradient of `conv2d` in a weight of the shape of `like`, given that of its output.
  args: (Tensor x, Tensor grad, Tensor like, int[] strides = [1, 1], int[] paddings = [0, 0], int[] dilations = [1, 1], int groups = 1)
  dtypes: [float]
  types: {like: any}
  shape_only: [like]
  method: false
  infer_meta: conv::weight_grad_shape
  kernel: conv::conv2d_weight_grad
  samples:
    - {x: [2, 2, 3, 4], grad: [2, 3, 2, 3], like: [3, 2, 2, 2]}
    - {x: [1, 2, 4, 5], grad: [1, 4, 3, 3], like: [4, 1, 2, 2], strides: [2, 1], paddings: [1, 0], dilations: [1, 2], groups: 2}

- op: attention
  family: nn
  doc: >-
    Scaled dot-product attention, `softmax(query * transpose(key) / sqrt(D) + mask) * value`. `query` is `[B, H, L, D]`,
    `key` is `[B, H, S, D]`, `value` is `[B, H, S, E]`, and `mask` broadcasts to `[B, H, L, S]`. With `causal`, query `i`
    sees the keys from 0 to `i`. A query that sees no key gives zeros. Memory is linear in `L` and `S`, in `backward` too.
  args: (Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal = false)
  output: Tensor(out), Tensor(log_sum)
  intermediate: [log_sum]
  dtypes: [float]
  types: {log_sum: wide}
  infer_meta:
    out: attention::shape
    log_sum: attention::log_sum_shape
  kernel: attention::attention
  samples:
    - {query: [1, 2, 2, 3], key: [1, 2, 3, 3], value: [1, 2, 3, 2], mask: [2, 3]}
    - {query: [2, 1, 3, 2], key: [2, 1, 4, 2], value: [2, 1, 4, 2], causal: true}

- op: softmax
  family: nn
  doc: Turns the values along `axis` into probabilities, `exp(x) / sum(exp(x))`, without overflow.
  args: (Tensor x, int axis = -1)
  dtypes: [float]
  check:
    - is_axis(axis, x)
  infer_meta: shape(x)
  kernel: softmax::softmax
  composite: |-
    let values = cast(x, wide(dtype(x)));
    let powers = exp(values - logsumexp(values, [axis], true));
    cast(powers / sum(powers, [axis], true), dtype(x))
  samples:
    - {x: [3, 4]}
    - {x: [2, 17, 2], axis: 1}
    - {x: [2, 19]}

- op: log_softmax
  family: nn
  doc: Takes the logarithm of `softmax`, without overflow or underflow.
  args: (Tensor x, int axis = -1)
  dtypes: [float]
  check:
    - is_axis(axis, x)
  infer_meta: shape(x)
  kernel: softmax::log_softmax
  composite: |-
    let values = cast(x, wide(dtype(x)));
    let shifted = values - logsumexp(values, [axis], true);
    cast(shifted - logsumexp(shifted, [axis], true), dtype(x))
  samples:
    - {x: [3, 4]}
    - {x: [2, 17, 2], axis: 1}
    - {x: [2, 19]}

- op: layer_norm
  family: nn
  doc: Gives the last axis a mean of 0 and a variance of 1, then multiplies by `scale` and adds `bias`.
  args: (Tensor x, Tensor? scale, Tensor? bias, float epsilon = 1e-5)
  dtypes: [float]
  check:
    - if let Some(scale) = scale { has_shape(scale, [dim(x, -1)]) }
    - if let Some(bias) = bias { has_shape(bias, [dim(x, -1)]) }
  infer_meta: shape(x)
  kernel: norm::layer_norm
  composite: |-
    let values = cast(x, wide(dtype(x)));
    let centered = values - mean(values, [-1], true);
    let normal = centered * rsqrt(mean(square(centered), [-1], true) + epsilon);
    let scaled = if let Some(scale) = scale { normal * scale } else { normal };
    cast(if let Some(bias) = bias { scaled + bias } else { scaled }, dtype(x))
  samples:
    - {x: [3, 6], scale: [6], bias: [6]}
    - {x: [2, 1, 19], epsilon: 0.1}

- op: rms_norm
  family: nn
  doc: Gives the last axis a mean square of 1, then multiplies by `scale`.
  args: (Tensor x, Tensor? scale, float epsilon = 1e-6)
  dtypes: [float]
  check:
    - if let Some(scale) = scale { has_shape(scale, [dim(x, -1)]) }
  infer_meta: shape(x)
  kernel: norm::rms_norm
  composite: |-
    let values = cast(x, wide(dtype(x)));
    let normal = values * rsqrt(mean(square(values), [-1], true) + epsilon);
    cast(if let Some(scale) = scale { normal * scale } else { normal }, dtype(x))
  samples:
    - {x: [3, 6], scale: [6]}
    - {x: [2, 1, 19], epsilon: 0.1}

- op: batch_norm
  family: nn
  doc: >-
    Normalises each channel of axis 1, then multiplies by `scale` and adds `bias`. In training it uses the batch's
    statistics, and the running ones become `momentum * old + (1 - momentum) * batch`, with the unbiased variance.
    Otherwise it uses `mean` and `variance`, and returns them as they are.
  args: >-
    (Tensor x, Tensor mean, Tensor variance, Tensor? scale, Tensor? bias, bool training = false, float momentum = 0.9,
    float epsilon = 1e-5)
  output: Tensor(out), Tensor(mean_out), Tensor(variance_out)
  dtypes: [float]
  infer_meta:
    out: norm::batch_norm_shape
    mean_out: shape(mean)
    variance_out: shape(variance)
  kernel: norm::batch_norm
  composite: |-
    let axes = map(range(rank(x) - 1), |i| if i == 0 { 0 } else { i + 1 });
    let values = cast(x, wide(dtype(x)));
    let old_mean = cast(mean, dtype(values));
    let old_variance = cast(variance, dtype(values));
    let center = if training { mean(values, axes) } else { old_mean };
    let centered = values - unreduce(center, x, axes, false);
    let spread = if training { mean(square(centered), axes) } else { old_variance };
    let inverse = rsqrt(spread + epsilon);
    let factor = if let Some(scale) = scale { inverse * scale } else { inverse };
    let scaled = centered * unreduce(factor, x, axes, false);
    let out = cast(if let Some(bias) = bias { scaled + unreduce(bias, x, axes, false) } else { scaled }, dtype(x));
    if training {
        let unbiased = spread / (1 - divide_by_count(ones_like(spread), x, axes));
        let new_mean = momentum * old_mean + (1.0 - momentum) * center;
        let new_variance = momentum * old_variance + (1.0 - momentum) * unbiased;
        (out, cast(new_mean, dtype(x)), cast(new_variance, dtype(x)))
    } else {
        (out, mean, variance)
    }
  samples:
    - {x: [4, 2, 3], mean: [2], variance: {shape: [2], range: [0.5, 2]}, scale: [2], bias: [2], training: true}
    - {x: [2, 3, 2, 2], mean: [3], variance: {shape: [3], range: [0.5, 2]}, scale: [3], bias: [3]}
    - {x: [7, 2], mean: [2], variance: {shape: [2], range: [0.5, 2]}, training: true, momentum: 0.5, epsilon: 0.1}

- op: cross_entropy
  family: nn
  doc: >-
    Gives each row of `logits` its loss, `-log_softmax(row)[label]`. A row whose label is `ignore_index` has a loss
    and a gradient of 0.
  args: (Tensor logits, Tensor label, int ignore_index = -100)
  dtypes: [float]
  types: {label: index}
  check:
    - has_rank(logits, 2)
    - has_shape(label, [dim(logits, 0)])
  infer_meta: "[dim(logits, 0)]"
  kernel: loss::cross_entropy
  samples:
    - {logits: [3, 4], label: {data: [3, 0, 1]}}
    - {logits: [3, 17], label: {data: [16, 1, 0]}, ignore_index: 1}

- op: label_smooth
  family: nn
  doc: Computes `(1 - epsilon) * label + epsilon * prior_dist`. The prior is uniform over the last axis by default.
  args: (Tensor label, Tensor? prior_dist, float epsilon = 0.1)
  dtypes: [float]
  check:
    - epsilon >= 0.0 && epsilon <= 1.0
    - if let Some(prior_dist) = prior_dist { broadcasts_to(prior_dist, shape(label)) }
  infer_meta: shape(label)
  kernel: loss::label_smooth
  composite: |-
    let values = cast(label, wide(dtype(label)));
    let prior = if let Some(prior_dist) = prior_dist {
        cast(prior_dist, dtype(values))
    } else {
        divide_by_count(ones_like(values), label, [-1])
    };
    cast((1.0 - epsilon) * values + epsilon * prior, dtype(label))
  samples:
    - {label: {shape: [3, 4], range: [0, 1]}}
    - {label: {shape: [2, 5], range: [0, 1]}, prior_dist: {shape: [5], range: [0, 1]}, epsilon: 0.25}

- op: max_pool2d
  family: nn
  doc: The greatest element of each window over the last two axes. `paddings` is at most half of `kernel_size`.
  args: (Tensor x, int[] kernel_size, int[] strides, int[] paddings = [0, 0])
  dtypes: [float]
  infer_meta: pool::pool_shape
  kernel: pool::max_pool2d
  samples:
    - x: {data: [[[[-1.25, -0.375, 0.5, 1.375], [-0.625, 0.25, 1.125, -0.875]]]]}
      kernel_size: [2, 2]
      strides: [2, 2]
    - x: {data: [[[[-1.25, -0.375, 0.5], [1.375, -0.625, 0.25], [1.125, -0.875, 0.0]]]]}
      kernel_size: [3, 2]
      strides: [2, 1]
      paddings: [1, 0]

- op: max_pool2d_with_index
  family: nn
  doc: As `max_pool2d`, with the offset of each element in its plane of `H * W`. Of equal elements, the first is taken.
  args: (Tensor x, int[] kernel_size, int[] strides, int[] paddings = [0, 0])
  output: Tensor(out), Tensor(indices)
  dtypes: [float]
  types: {indices: int64}
  infer_meta: pool::pool_shape
  kernel: pool::max_pool2d_with_index
  samples:
    - x: {data: [[[[-1.25, -0.375, 0.5, 1.375], [-0.625, 0.25, 1.125, -0.875]]]]}
      kernel_size: [2, 2]
      strides: [2, 2]
    - x: {data: [[[[-1.25, -0.375, 0.5], [1.375, -0.625, 0.25], [1.125, -0.875, 0.0]]]]}
      kernel_size: [3, 2]
      strides: [2, 1]
      paddings: [1, 0]

- op: avg_pool2d
  family: nn
  doc: The mean of each window over the last two axes. Padding is not counted, and is at most half of `kernel_size`.
  args: (Tensor x, int[] kernel_size, int[] strides, int[] paddings = [0, 0])
  dtypes: [float]
  infer_meta: pool::pool_shape
  kernel: pool::avg_pool2d
  samples:
    - {x: [1, 2, 4, 4], kernel_size: [2, 2], strides: [2, 2]}
    - {x: [1, 1, 5, 4], kernel_size: [3, 2], strides: [2, 1], paddings: [1, 0]}

- op: avg_pool2d_grad
  family: nn
  doc: Spreads each element of `x` evenly over its window in the shape of `like`. It is the adjoint of `avg_pool2d`.
  args: (Tensor x, Tensor like, int[] kernel_size, int[] strides, int[] paddings = [0, 0])
  shape_only: [like]
  dtypes: [float]
  types: {like: any}
  infer_meta: pool::avg_pool2d_grad_shape
  kernel: pool::avg_pool2d_grad
  method: false
  samples:
    - {x: [1, 2, 3, 3], like: [1, 2, 5, 4], kernel_size: [3, 2], strides: [2, 1], paddings: [1, 0]}

- op: unpool
  family: nn
  doc: >-
    Undoes `max_pool2d_with_index`: zeros, with each element of `x` at its offset in its plane. `output_size` is
    `[H, W]`, and by default the least that pools to the shape of `x`.
  args: (Tensor x, Tensor indices, int[] kernel_size, int[] strides, int[] paddings = [0, 0], int[] output_size = [])
  support_tensor: [output_size]
  dtypes: [float]
  types: {indices: index}
  infer_meta: pool::unpool_shape
  kernel: pool::unpool
  samples:
    - {x: [1, 1, 1, 2], indices: {data: [[[[5, 2]]]]}, kernel_size: [2, 2], strides: [2, 2]}
    - {x: [1, 1, 2, 1], indices: {data: [[[[1], [9]]]]}, kernel_size: [2, 2], strides: [2, 2], output_size: [5, 3]}

- op: nearest_interp
  family: nn
  doc: Resizes the one to three axes after the channels to `size`, taking element `floor(i * in / out)` along each.
  args: (Tensor x, int[] size)
  support_tensor: [size]
  dtypes: [float]
  infer_meta: interp::nearest_shape
  kernel: interp::nearest
  samples:
    - {x: [1, 2, 3, 4], size: [5, 3]}
    - {x: [2, 1, 3], size: [7]}

- op: linear_interp
  family: nn
  doc: >-
    Resizes the last axis of `[N, C, W]` to `size` by linear interpolation.
    With `align_corners` the centres of the corner elements line up, and otherwise their outer edges do.
  args: (Tensor x, int[] size, bool align_corners = false)
  support_tensor: [size]
  dtypes: [float]
  check:
    - has_rank(x, 3)
  infer_meta: interp::interp_shape
  kernel: interp::linear
  samples:
    - {x: [2, 2, 4], size: [7]}
    - {x: [2, 2, 4], size: [3], align_corners: true}

- op: bilinear_interp
  family: nn
  doc: >-
    Resizes the last two axes of `[N, C, H, W]` to `size` by linear interpolation.
    With `align_corners` the centres of the corner elements line up, and otherwise their outer edges do.
  args: (Tensor x, int[] size, bool align_corners = false)
  support_tensor: [size]
  dtypes: [float]
  check:
    - has_rank(x, 4)
  infer_meta: interp::interp_shape
  kernel: interp::linear
  samples:
    - {x: [1, 2, 3, 4], size: [5, 3]}
    - {x: [1, 2, 3, 4], size: [2, 6], align_corners: true}

- op: trilinear_interp
  family: nn
  doc: >-
    Resizes the last three axes of `[N, C, D, H, W]` to `size` by linear interpolation.
    With `align_corners` the centres of the corner elements line up, and otherwise their outer edges do.
  args: (Tensor x, int[] size, bool align_corners = false)
  support_tensor: [size]
  dtypes: [float]
  check:
    - has_rank(x, 5)
  infer_meta: interp::interp_shape
  kernel: interp::linear
  samples:
    - {x: [1, 1, 2, 3, 3], size: [3, 2, 4]}
    - {x: [1, 1, 2, 3, 3], size: [1, 4, 2], align_corners: true}

- op: bicubic_interp
  family: nn
  doc: >-
    Resizes the last two axes of `[N, C, H, W]` to `size` by cubic convolution with A = -0.75.
    With `align_corners` the centres of the corner elements line up, and otherwise their outer edges do.
  args: (Tensor x, int[] size, bool align_corners = false)
  support_tensor: [size]
  dtypes: [float]
  check:
    - has_rank(x, 4)
  infer_meta: interp::interp_shape
  kernel: interp::cubic
  samples:
    - {x: [1, 1, 4, 5], size: [6, 3]}
    - {x: [1, 1, 4, 5], size: [3, 7], align_corners: true}

- op: interp_like
  family: nn
  doc: Resizes `x` to the shape of `like`. With `adjoint`, it is the adjoint of resizing `like` to the shape of `x`.
  args: (Tensor x, Tensor like, str filter = "linear", bool align_corners = false, bool adjoint = false)
  choices: {filter: [nearest, linear, cubic]}
  shape_only: [like]
  dtypes: [float]
  types: {like: any}
  infer_meta: interp::interp_like_shape
  kernel: interp::interp_like
  method: false
  samples:
    - {x: [1, 2, 3, 4], like: [1, 2, 5, 3]}
    - {x: [1, 1, 6], like: [1, 1, 4], filter: cubic, adjoint: true}

- op: grid_sample
  family: nn
  doc: >-
    Samples `[N, C, H, W]` at the points of a grid `[N, h, w, 2]`, or `[N, C, D, H, W]` at those of `[N, d, h, w, 3]`.
    A point lists its last axis first, and `x` spans -1 to 1: from the centres of its corner elements with
    `align_corners`, and otherwise from their outer edges.
  args: >-
    (Tensor x, Tensor grid,
    str mode = "bilinear", str padding_mode = "zeros", bool align_corners = true)
  choices: {mode: [bilinear, nearest], padding_mode: [zeros, border, reflection]}
  dtypes: [float]
  infer_meta: grid::sample_shape
  kernel: grid::sample
  samples:
    - {x: [1, 2, 3, 3], grid: {shape: [1, 2, 2, 2], range: [0.1, 0.6]}}
    - {x: [1, 1, 2, 2, 2], grid: {shape: [1, 1, 2, 1, 3], range: [1.6, 2.4]}, padding_mode: reflection, align_corners: false}
    - {x: [1, 2, 3, 3], grid: {shape: [1, 1, 2, 2], range: [0.6, 1.4]}, mode: nearest}

- op: grid_sample_partial
  family: nn
  doc: A partial derivative of `grid_sample`, with one of the three `orders` for each coordinate of a point.
  args: >-
    (Tensor x, Tensor grid, int[] orders,
    str mode = "bilinear", str padding_mode = "zeros", bool align_corners = true)
  choices: {mode: [bilinear, nearest], padding_mode: [zeros, border, reflection]}
  dtypes: [float]
  infer_meta: grid::partial_shape
  kernel: grid::partial
  method: false
  samples:
    - {x: [1, 2, 3, 3], grid: {shape: [1, 2, 2, 2], range: [0.1, 0.6]}, orders: [1, 0, 0]}

- op: grid_sample_adjoint
  family: nn
  doc: The adjoint of `grid_sample_partial` in its input, which has the shape of `like`.
  args: >-
    (Tensor samples, Tensor grid, Tensor like, int[] orders,
    str mode = "bilinear", str padding_mode = "zeros", bool align_corners = true)
  choices: {mode: [bilinear, nearest], padding_mode: [zeros, border, reflection]}
  shape_only: [like]
  dtypes: [float]
  types: {like: any}
  infer_meta: grid::adjoint_shape
  kernel: grid::adjoint
  method: false
  samples:
    - {samples: [1, 2, 2, 2], grid: {shape: [1, 2, 2, 2], range: [0.1, 0.6]}, like: [1, 2, 3, 3], orders: [0, 0, 0]}

- op: grid_sample_coordinate_grad
  family: nn
  doc: The gradient in `grid` of the sum of `samples` times `grid_sample_partial`.
  args: >-
    (Tensor x, Tensor grid, Tensor samples, int[] orders,
    str mode = "bilinear", str padding_mode = "zeros", bool align_corners = true)
  choices: {mode: [bilinear, nearest], padding_mode: [zeros, border, reflection]}
  dtypes: [float]
  infer_meta: grid::coordinate_grad_shape
  kernel: grid::coordinate_grad
  method: false
  samples:
    - {x: [1, 2, 3, 3], grid: {shape: [1, 2, 2, 2], range: [0.1, 0.6]}, samples: [1, 2, 2, 2], orders: [0, 0, 0]}

- op: sgd
  family: optim
  doc: "One step of gradient descent: `param - learning_rate * grad`. A sparse `grad` touches only its own rows."
  args: (Tensor param, Tensor grad, float learning_rate)
  output: Tensor(param_out)
  support_tensor: [learning_rate]
  dtypes: [float]
  check:
    - has_shape(grad, shape(param))
  inplace: {param_out: param}
  composite: add_scaled(param, grad, -learning_rate)
  sparse: |
    let merged = merge_selected_rows(grad);
    index_add(param, row_indices(merged), -scale(get_tensor_from_selected_rows(merged), learning_rate))
  differentiable: false
  samples:
    - {param: [3, 4], grad: [3, 4], learning_rate: 0.25}
    - {param: {data: [1, 2]}, grad: {data: [4, -2]}, learning_rate: 0.5, expect: {param_out: [-1, 3]}}

- op: momentum
  family: optim
  doc: One step of gradient descent with momentum, where the new velocity is `mu * velocity + grad`.
  args: (Tensor param, Tensor grad, Tensor velocity, float learning_rate, float mu = 0.9, bool use_nesterov = false)
  output: Tensor(param_out), Tensor(velocity_out)
  support_tensor: [learning_rate]
  dtypes: [float]
  check:
    - has_shape(grad, shape(param))
    - has_shape(velocity, shape(param))
  inplace: {param_out: param, velocity_out: velocity}
  composite: |
    let velocity = add_scaled(grad, velocity, mu);
    let direction = if use_nesterov { add_scaled(grad, velocity, mu) } else { velocity };
    (add_scaled(param, direction, -learning_rate), velocity)
  sparse: momentum(param, to_dense(grad), velocity, learning_rate, mu, use_nesterov)
  differentiable: false
  samples:
    - {param: [3, 4], grad: [3, 4], velocity: [3, 4], learning_rate: 0.25}
    - {param: [5], grad: [5], velocity: [5], learning_rate: 0.25, use_nesterov: true}

- op: adamw
  family: optim
  doc: One step of Adam with decoupled weight decay. `step` starts at 1.
  args: >-
    (Tensor param, Tensor grad, Tensor moment1, Tensor moment2, float learning_rate, int step,
    float beta1 = 0.9, float beta2 = 0.999, float epsilon = 1e-8, float weight_decay = 0.01)
  output: Tensor(param_out), Tensor(moment1_out), Tensor(moment2_out)
  support_tensor: [learning_rate, step]
  dtypes: [float]
  check:
    - has_shape(grad, shape(param))
    - has_shape(moment1, shape(param))
    - has_shape(moment2, shape(param))
    - step >= 1
    - beta1 >= 0 && beta1 < 1
    - beta2 >= 0 && beta2 < 1
  inplace: {param_out: param, moment1_out: moment1, moment2_out: moment2}
  composite: |
    let mean = add_scaled(scale(moment1, beta1), grad, 1 - beta1);
    let square = add_scaled(scale(moment2, beta2), square(grad), 1 - beta2);
    let size = scale(sqrt(square), power(1 - power(beta2, step), -0.5), epsilon);
    let decayed = scale(param, 1 - learning_rate * weight_decay);
    (add_scaled(decayed, mean / size, -learning_rate / (1 - power(beta1, step))), mean, square)
  sparse: adamw(param, to_dense(grad), moment1, moment2, learning_rate, step, beta1, beta2, epsilon, weight_decay)
  differentiable: false
  samples:
    - {param: [3, 4], grad: [3, 4], moment1: [3, 4], moment2: {shape: [3, 4], range: [0.5, 2]}, learning_rate: 0.125, step: 3}

- op: clip_by_norm
  family: optim
  doc: Scales `x` down so that its L2 norm is at most `max_norm`. Duplicate rows of a SelectedRows are summed first.
  args: (Tensor x, float max_norm)
  dtypes: [float]
  check:
    - max_norm > 0
  infer_meta: shape(x)
  kernel: optim::clip_by_norm
  # Only squares of float64 can overflow. They are then summed again, in larger units.
  composite: |
    let excess = clip(sum(relative_square(x, max_norm)), 1);
    let factor = if dtype(x) == float64 {
        where(isinf(excess), rsqrt(sum(relative_square(x * 1e-160, max_norm))) * 1e-160, rsqrt(excess))
    } else {
        rsqrt(excess)
    };
    cast(x * cast(factor, wide(dtype(x))), dtype(x))
  sparse: |
    let merged = merge_selected_rows(x);
    selected_rows(row_indices(merged), clip_by_norm(get_tensor_from_selected_rows(merged), max_norm), x)
  samples:
    - {x: [3, 4], max_norm: 0.5}
    - {x: [5], max_norm: 100}
    - {x: {data: [3, 4]}, max_norm: 2.5, expect: {out: [1.5, 2]}}

- op: merge_selected_rows
  family: optim
  doc: Sums the rows that have the same index. The rows of the result ascend.
  args: (SelectedRows x)
  output: SelectedRows(out)
  dtypes: [float]
  composite: |
    let (rows, values) = merge_rows(row_indices(x), get_tensor_from_selected_rows(x));
    selected_rows(rows, values, x)
  differentiable: false

- op: get_tensor_from_selected_rows
  family: optim
  doc: The stored rows, as they are.
  args: (SelectedRows x)
  dtypes: [float]
  infer_meta: with_dim(shape(x), 0, by_kernel())
  sparse_part: values
  differentiable: false

- op: to_dense
  family: optim
  doc: The tensor at its full height, with duplicate rows summed and zeros elsewhere.
  args: (SelectedRows x)
  dtypes: [float]
  composite: index_add(zeros_like(x), row_indices(x), get_tensor_from_selected_rows(x))
  differentiable: false

- op: row_indices
  family: optim
  doc: The index of each stored row.
  args: (SelectedRows x)
  dtypes: [float]
  types: {out: int64}
  infer_meta: "[by_kernel()]"
  sparse_part: rows

- op: selected_rows
  family: optim
  doc: A SelectedRows of the shape of `like`, in which row `rows[i]` is `values[i]`.
  args: (Tensor rows, Tensor values, Tensor like)
  output: SelectedRows(out)
  shape_only: [like]
  dtypes: [float]
  types: {rows: int64, like: any}
  check:
    - has_rank(rows, 1)
    - rank(like) >= 1
    - has_shape(values, with_dim(shape(like), 0, dim(rows, 0)))
  infer_meta: shape(like)
  sparse_part: join
  method: false
  samples:
    - {rows: {data: [2, 0, 2]}, values: [3, 2], like: [4, 2]}

- op: merge_rows
  family: optim
  doc: Sorts `rows`, and sums the rows of `values` that have the same index.
  args: (Tensor rows, Tensor values)
  output: Tensor(rows_out), Tensor(values_out)
  dtypes: [float]
  types: {rows: int64, rows_out: int64}
  check:
    - rank(values) >= 1
    - has_shape(rows, [dim(values, 0)])
  infer_meta:
    rows_out: "[by_kernel()]"
    values_out: with_dim(shape(values), 0, by_kernel())
  kernel: optim::merge_rows
  differentiable: false
  method: false
  samples:
    - {rows: {data: [2, 0, 2]}, values: {data: [[1], [5], [2]]}, expect: {rows_out: [0, 2], values_out: [[5], [3]]}}

- op: embedding_sparse_grad
  family: optim
  doc: The gradient of the weight of `embedding`, as a SelectedRows without the row `padding_idx`.
  args: (Tensor x, Tensor indices, Tensor like, int? padding_idx)
  output: SelectedRows(out)
  shape_only: [like]
  dtypes: [float]
  types: {indices: index, like: any}
  infer_meta: embedding_grad
  composite: |
    let rows = cast(flatten(indices), int64);
    let values = reshape(x, [numel(indices), dim(like, 1)]);
    if let Some(padding) = padding_idx {
        let kept = flatten(nonzero(rows != if padding < 0 { padding + dim(like, 0) } else { padding }));
        selected_rows(index_select(rows, kept), index_select(values, kept), like)
    } else {
        selected_rows(rows, values, like)
    }
  method: false
  samples:
    - {x: [3, 2], indices: {data: [2, 0, 2]}, like: [4, 2]}
    - {x: [2, 2, 3], indices: {data: [[1, 0], [3, 1]]}, like: [4, 3], padding_idx: 1}

- op: relative_square
  family: optim
  doc: The square of `x / unit` in float64, where that of an exploding float32 gradient does not overflow.
  args: (Tensor x, float unit)
  dtypes: [float]
  types: {out: float64}
  composite: square(scale(cast(x, float64), 1 / unit))
  method: false

- op: add_scaled
  family: optim
  doc: "`x + alpha * y`."
  args: (Tensor x, Tensor y, float alpha)
  dtypes: [float]
  elementwise: optim::AddScaled
  method: false

- op: uniform
  family: random
  doc: >-
    Draws evenly from `min` up to `max`. `max` is never drawn, after rounding too, unless it equals `min`. Without a
    `seed`, it takes the next one of the process's sequence.
  args: (int[] shape, float min = 0.0, float max = 1.0, DType dtype, int? seed)
  support_tensor: [shape, min, max]
  dtypes: [float]
  effect: random
  differentiable: false
  infer_meta: random::uniform_shape
  kernel: random::uniform
  samples:
    - {shape: [3, 4], dtype: float32, seed: 1}
    - {shape: [5], min: -2.0, max: 3.0, dtype: float32, seed: 2}

- op: gaussian
  family: random
  doc: Draws from a normal distribution. Without a `seed`, it takes the next one of the process's sequence.
  args: (int[] shape, float mean = 0.0, float std = 1.0, DType dtype, int? seed)
  support_tensor: [shape]
  dtypes: [float]
  effect: random
  differentiable: false
  infer_meta: random::gaussian_shape
  kernel: random::gaussian
  samples:
    - {shape: [3, 4], dtype: float32, seed: 1}
    - {shape: [5], mean: 1.0, std: 0.5, dtype: float32, seed: 2}

- op: truncated_gaussian_random
  family: random
  doc: >-
    Draws from the part of a normal distribution that lies from `mean + a * std` to `mean + b * std`. `a` and `b` may be
    infinite. Without a `seed`, it takes the next one of the process's sequence.
  args: (int[] shape, float mean = 0.0, float std = 1.0, float a = -2.0, float b = 2.0, DType dtype, int? seed)
  support_tensor: [shape]
  dtypes: [float]
  effect: random
  differentiable: false
  infer_meta: random::truncated_gaussian_shape
  kernel: random::truncated_gaussian_random
  samples:
    - {shape: [3, 4], dtype: float32, seed: 1}
    - {shape: [5], std: 0.5, a: 8.0, b: 9.0, dtype: float32, seed: 2}

- op: dropout
  family: random
  doc: >-
    Zeroes each element with probability `p` and scales the others by `1 / (1 - p)`. `mask` says which were kept. When
    not `training`, it keeps `x` as it is. Without a `seed`, it takes the next one of the process's sequence.
  args: (Tensor x, float p = 0.5, bool training = true, int? seed)
  output: Tensor(out), Tensor(mask)
  support_tensor: [p]
  dtypes: [float]
  types: {mask: bool}
  effect: random
  check:
    - p >= 0.0 && p <= 1.0
  infer_meta: shape(x)
  kernel: random::dropout
  inference: (x, cast(ones_like(x), bool))
  samples:
    - {x: [3, 4], p: 0.25, seed: 1}
    - {x: {data: [1, 2]}, training: false, expect: {out: [1, 2], mask: [true, true]}}
    - {x: {data: [1, 2]}, p: 1.0, seed: 2, expect: {out: [0, 0], mask: [false, false]}}

- op: apply_mask
  family: random
  doc: Does to `x` what `dropout` does once it has drawn `mask`.
  args: (Tensor x, Tensor mask, float p = 0.5, bool training = true)
  support_tensor: [p]
  dtypes: [float]
  types: {mask: bool}
  check:
    - has_shape(mask, shape(x))
    - p >= 0.0 && p <= 1.0
  identity: "!training"
  infer_meta: shape(x)
  kernel: random::apply_mask
  method: false
  samples:
    - {x: {data: [1, 2, 3]}, mask: {data: [true, false, true]}, expect: {out: [2, 0, 6]}}
    - {x: [3, 4], mask: [3, 4], p: 0.25}
