- op: unruled
  args: (Tensor x)
  dtypes: [float]
  infer_meta: shape(x)
  kernel: some::unruled

- op: quotient
  args: (Tensor x, Tensor y)
  dtypes: [float]
  infer_meta: shape(x)
  kernel: some::quotient

- op: partial
  args: (Tensor x, Tensor y)
  dtypes: [float]
  infer_meta: shape(x)
  kernel: some::partial

- op: masked
  args: (Tensor x, Tensor mask)
  dtypes: [float]
  types: {mask: bool}
  infer_meta: shape(x)
  kernel: some::masked

- op: averaged
  args: (Tensor x, int axis = 0)
  dtypes: [float]
  support_tensor: [axis]
  infer_meta: shape(x)
  kernel: some::averaged

- op: frozen
  args: (Tensor x)
  dtypes: [float]
  differentiable: false
  infer_meta: shape(x)
  kernel: some::frozen

- op: wavy
  args: (Tensor x)
  dtypes: [float, complex]
  infer_meta: shape(x)
  kernel: some::wavy
