- op: shift
  args: (Tensor x, int by = 1)
  dtypes: [int32, float32]
  infer_meta: shape(x)
  kernel: shift
  differentiable: false
