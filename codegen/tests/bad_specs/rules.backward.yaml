- backward_op: quotient
  grad:
    x: out_grad / conj(z)
    y: rank(x)

- backward_op: partial
  grad:
    x: out_grad

- backward_op: masked
  grad:
    x: where(mask, out_grad, 0)
    mask: out_grad

- backward_op: averaged
  grad:
    x: out_grad / dim(x, 0) + softmax(out_grad, axis)

- backward_op: frozen
  grad:
    x: out_grad

- backward_op: wavy
  grad:
    x: out_grad * erf(x)

- backward_op: wavy
  grad:
    x: out_grad

- backward_op: quotent
  grad:
    x: out_grad
