- backward_op: halves
  grad:
    x: concat(out_grad)

- backward_op: cube
  grad:
    x: 3 * x * x * out_grad
  kernel: cube_grad

- backward_op: flipped_sign
  grad:
    x: -3 * x * x * out_grad

# Right as a first derivative, but the rounding hides how it changes with `x`.
- backward_op: frozen_slope
  grad:
    x: 3 * round(x * x * 1e12) * 1e-12 * out_grad

- backward_op: wrong_backward_kernel
  grad:
    x: 3 * x * x * out_grad
  kernel: cube_grad_halved

- backward_op: announced
  grad:
    x: 3 * x * x * out_grad + 0 * announced(out_grad)
