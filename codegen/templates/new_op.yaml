- op: {{ name }}
  doc: Multiplies `x` by `factor`.
  args: (Tensor x, float factor = 2.0)
  dtypes: [float]
  infer_meta: shape(x)
  kernel: {{ name }}::{{ name }}
  samples:
    - {x: [3, 4], factor: 0.5}
