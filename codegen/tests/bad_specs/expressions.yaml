- op: unknown_names
  doc: Größe — a line with wide characters does not shift the columns below.
  args: (Tensor x, Tensor y)
  dtypes: [float]
  composite: expp(x) + z

- op: wrong_arity
  args: (Tensor x)
  dtypes: [float]
  check:
    - is_axis(0)
  composite: exp(x, x)

- op: wrong_types
  args: (Tensor x, Tensor? bias, float alpha = 1.0)
  dtypes: [float]
  composite: |
    let total = x + 1;
    softmax(total, alpha) + bias + flip(x, x)

- op: wrong_result
  args: (Tensor x)
  dtypes: [float]
  composite: argsort(x)

- op: not_rust
  args: (Tensor x)
  dtypes: [float]
  composite: "x +* 2"

- op: method_call
  args: (Tensor x)
  dtypes: [float]
  composite: x.exp()

- op: op_in_a_check
  args: (Tensor x, int axis = 0)
  dtypes: [int]
  check: [is_axis(axis, x)]
  infer_meta: exp(x)
  kernel: some::kernel
