- backward_op: {{ name }}
  grad:
    x: out_grad * factor
