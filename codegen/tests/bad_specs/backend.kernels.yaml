- {op: matmull, dtypes: [float32], kernel: matmul}
- {op: exp, ops: [log], dtypes: [float32], kernel: unary}
- {op: exp, dtypes: [float32, int32], kernel: exp}
- {ops: [log, logical_not], dtypes: [complex64], kernel: unary}
- {ops: [reshape, nonzero, to_dense, add], dtypes: [float32], kernel: any}
- {op: opsmith::add, dtypes: [float32], kernal: add}

- op: conv2d
  dtypes: [float]
  contiguous: [x, filters]
  when:
    - group == 1
    - groups
  kernel: conv2d

- {op: softmax_backward, dtypes: [float], when: axis == -1, kernel: rows}
- {op: softmax_backward, dtypes: [float32], kernel: any_axis}
- {op: softmax_backward, dtypes: [float64], when: axis == -1, contiguous: true, kernel: packed_rows}
