- op: int_quotient
  args: (Tensor x)
  dtypes: [int, float]
  composite: x / (1 + abs(x))

- op: int_fraction
  args: (Tensor x)
  dtypes: [int]
  composite: x * 0.5

- op: changes_dtype
  args: (Tensor x)
  dtypes: [complex]
  composite: abs(x)

- op: float_mask
  args: (Tensor x)
  dtypes: [float]
  composite: where(x, x, 0)

- op: guarded
  doc: Not a mistake, since the branch is not taken for complex dtypes.
  args: (Tensor x)
  dtypes: [float, complex]
  composite: if is_complex(x) { x } else { erf(x) }
