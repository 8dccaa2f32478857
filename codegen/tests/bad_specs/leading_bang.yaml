- op: negated
  args: (Tensor x, bool flag = false)
  dtypes: [float]
  check:
    - !flag
  composite: x

- op: after_it
  args: !!str (Tensor x)
  dtypes: !!seq [float]
  composite: x
