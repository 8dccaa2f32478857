# yaml-language-server: $schema=../../docs/schema/backward.schema.json

- backward_op: squared_relu
  grad:
    x: 2 * relu(x) * out_grad

# The inverse of a turn is the turn the other way.
- backward_op: rope
  grad:
    x: rope(out_grad, cos, -sin)

# The rule gives every order of derivative. The kernel is a faster first one, and is tested against the rule.
- backward_op: add_rms_norm
  let:
    values: cast(total, wide(dtype(total)))
    grad: cast(out_grad, wide(dtype(total)))
    inverse: rsqrt(mean(square(values), [-1], true) + epsilon)
    normal: values * inverse
    scaled: grad * scale
    through: (scaled - normal * mean(scaled * normal, [-1], true)) * inverse + total_grad
  grad:
    x: through
    residual: through
    scale: grad * normal
  kernel: norm::add_rms_norm_grad
  reads: [scale, total, inverse_rms, out_grad, total_grad]

- backward_op: matmul_int4
  grad:
    x: matmul(out_grad, dequantize_int4(weight, scales))
