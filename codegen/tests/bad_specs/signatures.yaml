- op: bad_types
  args: (Tensr x, double alpha, axis)
  dtypes: [flaot]
  composite: x

- op: bad_defaults
  args: (Tensor x = 0, int axis = 1.5, bool flag = yes, int[] shape = 3, DType dtype = float8, str mode = "cubic")
  choices: {mode: [nearest, linear]}
  dtypes: [float]
  composite: x

- op: bad_lists
  args: (Tensor x, int axis = 0, bool keepdim = false)
  support_tensor: [x, axes, keepdim]
  types: {y: bool, out: index}
  dtypes: [float]
  composite: x

- op: same_name
  args: (Tensor x, int x)
  dtypes: [float]
  composite: x

- op: bad_output
  args: (Tensor x)
  output: out
  dtypes: [float]
  composite: x

- op: bad_samples
  args: (Tensor x, int axis = 0)
  dtypes: [float]
  composite: x
  samples:
    - {x: [2.5], axis: first, y: [3]}
    - {x: {data: [[1], [2, 3]]}, expect: {result: 0}}
