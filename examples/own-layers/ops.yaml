- op: gated_mlp
  doc: The feed-forward block of a Llama layer, with weights of shape `[inputs, outputs]`.
  args: (Tensor x, Tensor gate, Tensor up, Tensor down)
  dtypes: [float32, float64]
  composite: matmul(swiglu(matmul(x, gate), matmul(x, up)), down)
  samples:
    - {x: [2, 3], gate: [3, 4], up: [3, 4], down: [4, 3]}

- op: cubed_relu
  doc: The cube of `x` where that is positive, and 0 elsewhere.
  args: (Tensor x)
  dtypes: [float]
  composite: x * own_ops::squared_relu(x)
  samples:
    - {x: [3, 4]}
    - {x: {data: [-1, 2]}, expect: {out: [0, 8]}}
