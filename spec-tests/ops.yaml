- op: softsign
  doc: Squashes `x` into (-1, 1).
  args: (Tensor x)
  dtypes: [float]
  composite: x / (1 + abs(x))

- op: match
  doc: |
    Keywords are names. So is "this" */ text | {{ too }} {% if %} <b> [link] `a | b`.

        ```
        panic!("not a doctest");
  args: (Tensor self, Tensor type, Tensor? in, float fn = 2.0, int crate = 1, bool new = false, Scalar cos = 3)
  output: Tensor(loop), Tensor(inputs)
  dtypes: [float]
  check:
    - crate > 0
  composite: |
    let mod = if let Some(in) = in { type + in } else { type };
    (cos(self) * fn + cos, if new { mod } else { mod * crate })
  samples:
    - {self: [3], type: [3], in: [3]}
    - {self: {data: [0]}, type: {data: [4]}, crate: 2, expect: {loop: [5], inputs: [8]}}

- op: pooled
  doc: A composite that reads extents, takes choices and lists, and passes a tensor attribute on.
  args: (Tensor[] parts, str how = "mean", int axis = 0, float[] weights = [1, 0.5], int[]? order)
  choices: {how: [mean, weighted-max]}
  support_tensor: [axis]
  dtypes: [float]
  check:
    - len(parts) == len(weights)
    - all_of(parts, |part| same_shape(part, parts[0]))
  composite: |
    let weighted = map(range(len(parts)), |n| parts[n] * weights[n]);
    let joined = if let Some(order) = order { transpose(concat(weighted, axis), order) } else { concat(weighted, axis) };
    if how == "mean" { sum(joined, [axis]) / dim(joined, axis) } else { max(joined, [axis]) }
  samples:
    - {parts: [[2, 3], [2, 3]]}
    - {parts: [[2, 3], [2, 3]], how: weighted-max, axis: 1, order: [1, 0]}

- op: halves
  doc: A kernel with a list output.
  args: (Tensor x)
  output: Tensor[](out)
  output_count: 2
  dtypes: [float]
  check:
    - has_rank(x, 1)
    - dim(x, 0) % 2 == 0
  infer_meta: map([0, 1], |_| [dim(x, 0) / 2])
  kernel: halves
  samples:
    - {x: [6]}

- op: cube
  doc: The right one, of which each op below has a planted fault.
  args: (Tensor x)
  dtypes: [float32, float64]
  infer_meta: shape(x)
  kernel: cube

- {op: flipped_sign, args: (Tensor x), dtypes: [float32, float64], infer_meta: shape(x), kernel: cube}
- {op: frozen_slope, args: (Tensor x), dtypes: [float32, float64], infer_meta: shape(x), kernel: cube}
- {op: wrong_backward_kernel, args: (Tensor x), dtypes: [float32, float64], infer_meta: shape(x), kernel: cube}

- op: wrong_shape
  args: (Tensor x)
  dtypes: [float32, float64]
  infer_meta: "[dim(x, 1), dim(x, 0)]"
  composite: x * x * x

- op: ignores_strides
  args: (Tensor x)
  dtypes: [float32, float64]
  infer_meta: shape(x)
  kernel: cube_ignoring_strides
  differentiable: false

- op: wrong_formula
  args: (Tensor x)
  dtypes: [float32, float64]
  kernel: cube
  composite: x * x

- op: wrong_when_vectorised
  args: (Tensor x)
  dtypes: [float32, float64]
  infer_meta: shape(x)
  kernel: cube_unless_vectorised
  differentiable: false

- op: announced
  args: (Tensor x, int copies = 1)
  dtypes: [float32, float64]
  check:
    - copies > 0
  infer_meta: shape(x)
  kernel: announced
  effect: ordered
  on_error: announce
