- backward_op: cubed_relu
  grad:
    x: 3 * squared_relu(x) * out_grad
