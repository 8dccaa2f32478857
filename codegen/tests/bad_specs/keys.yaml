- op: misspelt
  args: (Tensor x)
  dtypes: [float]
  compsite: x + 1

- op: repeated_key
  args: (Tensor x)
  dtypes: [float]
  dtypes: [int]
  composite: x

- op: twice
  args: (Tensor x)
  dtypes: [float]
  composite: x

- op: twice
  args: (Tensor y)
  dtypes: [float]
  composite: y

- op: incomplete
  composite: x

- op: NotSnakeCase

- op: two_bodies
  args: (Tensor x)
  dtypes: [float]
  elementwise: Exp
  kernel: unary::exp
  differentiable: maybe

- op: no_shape_rule
  args: (Tensor x)
  dtypes: [int]
  kernel: unary::exp
  effect: loud

- just text
