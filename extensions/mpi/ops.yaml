# yaml-language-server: $schema=../../docs/schema/ops.schema.json

- op: all_reduce
  family: collective
  doc: >-
    Combines every rank's `x`, element by element, and gives each rank the same result. Half types accumulate in
    float32, and ints wrap. For bools, `sum` and `max` are "or", and `prod` and `min` are "and".
  args: (Tensor x, str reduce = "sum")
  choices: {reduce: [sum, mean, max, min, prod]}
  dtypes: [all]
  check: &reducible
    - reduce != "mean" || is_float(x) || is_complex(x)
    - reduce == "sum" || reduce == "mean" || !is_complex(x)
  infer_meta: shape(x)
  inplace: {out: x}
  kernel: all_reduce
  effect: ordered
  on_error: share_error
  samples:
    - {x: [3, 4]}
    - {x: []}
    - {x: [0, 2]}
    - {x: {data: [0.5, -1.5]}, reduce: mean}

- op: reduce_scatter
  family: collective
  doc: Combines every rank's `x` as `all_reduce` does, cuts the result along `axis`, and gives rank `r` part `r`.
  args: (Tensor x, str reduce = "sum", int axis = 0)
  choices: {reduce: [sum, mean, max, min, prod]}
  dtypes: [all]
  check: *reducible
  infer_meta: reduce_scatter
  kernel: reduce_scatter
  effect: ordered
  on_error: share_error
  samples:
    - {x: [6, 2]}
    - {x: [2, 6], axis: -1}
    - {x: {data: [0.5, -1.5, 1, 2, 3, 4]}, reduce: mean}

- op: all_gather
  family: collective
  doc: Joins every rank's `x` along `axis`, in the order of the ranks. A 0-d tensor counts as a vector of one element.
  args: (Tensor x, int axis = 0)
  dtypes: [all]
  infer_meta: all_gather
  kernel: all_gather
  effect: ordered
  on_error: share_error
  samples:
    - {x: [3, 4]}
    - {x: [3, 4], axis: 1}
    - {x: []}

- op: all_gather_uneven
  family: collective
  doc: Joins every rank's `x` along the first axis, whose extent may differ among them.
  args: (Tensor x)
  dtypes: [all]
  check:
    - rank(x) >= 1
  infer_meta: with_dim(shape(x), 0, by_kernel())
  kernel: all_gather_uneven
  effect: ordered
  on_error: share_error
  differentiable: false

- op: alltoall
  family: collective
  doc: >-
    Cuts `x` along `split_axis` and sends part `r` to rank `r`. Joins the parts that arrive along `concat_axis`, in the
    order of the ranks. The result never takes over the memory of `x`.
  args: (Tensor x, int split_axis = 0, int concat_axis = 0)
  dtypes: [all]
  infer_meta: alltoall
  kernel: alltoall
  effect: ordered
  on_error: share_error
  samples:
    - {x: [6, 2]}
    - {x: [2, 6], split_axis: 1}

- op: broadcast
  family: collective
  doc: Gives each rank the `x` of rank `root`. Of the others' `x`, only the dtype and shape count.
  args: (Tensor x, int root = 0)
  dtypes: [all]
  infer_meta: rooted
  inplace: {out: x}
  kernel: broadcast
  effect: ordered
  on_error: share_error

- op: sum_to_root
  family: collective
  doc: Gives rank `root` the sum of every rank's `x`, and the others zeros. It is the adjoint of `broadcast`.
  args: (Tensor x, int root = 0)
  dtypes: [int, float, complex]
  infer_meta: rooted
  inplace: {out: x}
  kernel: sum_to_root
  effect: ordered
  on_error: share_error
  method: false

- op: start_average
  family: buckets
  doc: >-
    Copies the tensors into one vector, and has another thread average that over the ranks. The buckets of a step are
    numbered from 0 and started in order, and the ranks must agree on each one's `label`. The result is for
    `finish_average`: the vector in a world of one, and otherwise empty.
  args: (Tensor[] x, int bucket = 0, str label = "")
  dtypes: [float, complex]
  infer_meta: start_average
  kernel: start_average
  effect: ordered
  on_error: share_error
  differentiable: false
  method: false
  samples:
    - {x: [[2, 3], [], [4]]}

- op: finish_average
  family: buckets
  doc: >-
    The `count` averaged elements of a bucket that this thread has started. Bucket 0 is finished first, once all have
    been started, and waits for them all.
  args: (Tensor started, int count, int bucket = 0)
  dtypes: [float, complex]
  infer_meta: "[count]"
  kernel: finish_average
  effect: ordered
  on_error: share_error
  differentiable: false
  method: false
  samples:
    - {started: [6], count: 6}
