# yaml-language-server: $schema=../../docs/schema/kernels.schema.json

# One generic kernel for a family of ops, which may come from any crate.
- ops: [add, subtract, multiply, divide]
  dtypes: [float32, float64]
  kernel: binary

- ops: [exp, sigmoid, silu, leaky_relu, own_ops::squared_relu]
  dtypes: [float32, float64]
  kernel: unary

- op: matmul
  dtypes: [float32, float64]
  contiguous: true
  when:
    - rank(x) == 2 && rank(y) == 2
  kernel: matmul

- op: index_select
  dtypes: [int, float]
  when:
    - axis == 0 && dtype(index) == int64
  kernel: select_rows

- op: full
  dtypes: [all]
  kernel: full

# The op that runs a rule's backward kernel.
- op: softmax_backward
  dtypes: [float32, float64]
  when:
    - axis == -1 || axis == rank(out) - 1
  kernel: softmax_backward
