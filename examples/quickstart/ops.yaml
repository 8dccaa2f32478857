# No Rust at all: the API, shape inference, gradients, a one-pass kernel and a test follow from this entry.
- op: softsign
  doc: Squashes `x` into (-1, 1).
  args: (Tensor x)
  dtypes: [float]
  composite: x / (1 + abs(x))
