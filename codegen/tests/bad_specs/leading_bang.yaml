- op: negated
  args: (Tensor x, bool flag = false)
  dtypes: [float]
  check:
    - !flag
  composite: x
