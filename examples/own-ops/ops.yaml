# yaml-language-server: $schema=../../docs/schema/ops.schema.json

# YAML alone. It runs in one pass, and its gradients are those of its ops.
- op: swiglu
  family: language
  doc: Multiplies `up` by the SiLU of `gate`.
  args: (Tensor gate, Tensor up)
  dtypes: [float]
  composite: silu(gate) * up

# One formula in Rust. Strides, half types, SIMD, threads and fusion are the driver's.
- op: squared_relu
  family: language
  doc: The square of `x` where that is positive, and 0 elsewhere.
  args: (Tensor x)
  dtypes: [float]
  elementwise: SquaredRelu
  samples:
    - {x: [3, 4]}
    - {x: {data: [-1, 0.5, 3]}, expect: {out: [0, 0.25, 9]}}

# Inputs of two dtypes. The composite is the reference for the kernel, and runs on backends that have none.
- op: rope
  family: language
  doc: >-
    Rotary embedding. `x` is `[.., positions, features]`, and feature `i` of its first half turns with feature `i` of
    its second, by the angle whose cosine and sine the float32 `[positions, features / 2]` tables hold.
  args: (Tensor x, Tensor cos, Tensor sin)
  dtypes: [float]
  types: {cos: float32, sin: float32}
  no_grad: [cos, sin]
  check:
    - rank(x) >= 2
    - dim(x, -1) % 2 == 0
    - has_shape(cos, [dim(x, -2), dim(x, -1) / 2])
    - has_shape(sin, shape(cos))
  infer_meta: shape(x)
  kernel: rope::rope
  composite: |-
    let half = dim(x, -1) / 2;
    let halves = split(x, [half, half], -1);
    let (a, b) = (halves[0], halves[1]);
    cast(concat([a * cos - b * sin, b * cos + a * sin], -1), dtype(x))
  samples:
    - {x: [2, 3, 4], cos: [3, 2], sin: [3, 2]}
    - {x: [1, 38], cos: [1, 19], sin: [1, 19]}
    - {x: {data: [[1, 2]]}, cos: {data: [[0]]}, sin: {data: [[1]]}, expect: {out: [[-2, 1]]}}

# Two outputs, and a third that only the backward kernel sees.
- op: add_rms_norm
  family: language
  doc: Adds `residual` to `x`, giving `total`. `out` is that with a mean square of 1 on the last axis, times `scale`.
  args: (Tensor x, Tensor residual, Tensor scale, float epsilon = 1e-6)
  output: Tensor(out), Tensor(total), Tensor(inverse_rms)
  intermediate: [inverse_rms]
  dtypes: [float]
  types: {inverse_rms: wide}
  check:
    - has_shape(residual, shape(x))
    - has_shape(scale, [dim(x, -1)])
    - epsilon >= 0
  infer_meta:
    out: shape(x)
    total: shape(x)
    inverse_rms: with_dim(shape(x), -1, 1)
  kernel: norm::add_rms_norm
  composite: |-
    let total = x + residual;
    let values = cast(total, wide(dtype(x)));
    let inverse_rms = rsqrt(mean(square(values), [-1], true) + epsilon);
    (cast(values * inverse_rms * scale, dtype(x)), total, inverse_rms)
  samples:
    - {x: [3, 6], residual: [3, 6], scale: [6]}
    - {x: [2, 1, 19], residual: [2, 1, 19], scale: [19], epsilon: 0.1}

- op: dequantize_int4
  family: language
  doc: >-
    The `[rows, columns]` matrix that the uint8 `[rows, columns / 2]` `weight` holds. Each byte has two values from -8
    to 7, offset by 8, the first in its low bits. A row is cut into equal groups, and `scales` is `[rows, groups]`.
  args: (Tensor weight, Tensor scales)
  dtypes: [float]
  types: {weight: uint8}
  check:
    - has_rank(weight, 2)
    - has_shape(scales, [dim(weight, 0), dim(scales, -1)])
    - dim(scales, 1) > 0 && dim(weight, 1) % dim(scales, 1) == 0
  infer_meta: "[dim(weight, 0), 2 * dim(weight, 1)]"
  composite: |-
    let values = cast(stack([weight & 15, floor_divide(weight, 16)], -1), dtype(scales)) - 8;
    let groups = reshape(values, [dim(scales, 0), dim(scales, 1), 2 * dim(weight, 1) / dim(scales, 1)]);
    flatten(groups * unsqueeze(scales, [-1]), 1)
  samples:
    - {weight: {shape: [3, 4], range: [0, 255]}, scales: [3, 2]}
    - {weight: {data: [[0x08, 0xf9]]}, scales: {data: [[1, 2]]}, expect: {out: [[0, -8, 2, 14]]}}

# A kernel that calls one of opsmith's.
- op: matmul_int4
  family: language
  doc: Multiplies `x` by the transpose of `dequantize_int4(weight, scales)`, which is never held whole.
  args: (Tensor x, Tensor weight, Tensor scales)
  dtypes: [float]
  types: {weight: uint8}
  no_grad: [scales]
  check:
    - has_rank(weight, 2)
    - has_shape(scales, [dim(weight, 0), dim(scales, -1)])
    - dim(scales, 1) > 0 && dim(weight, 1) % dim(scales, 1) == 0
    - dim(x, -1) == 2 * dim(weight, 1)
  infer_meta: with_dim(shape(x), -1, dim(weight, 0))
  kernel: quantized::matmul_int4
  composite: matmul(x, transpose(dequantize_int4(weight, scales), [1, 0]))
  samples:
    - {x: [2, 3, 8], weight: {shape: [5, 4], range: [0, 255]}, scales: {shape: [5, 2], range: [0, 0.25]}}
    - {x: [2], weight: {shape: [1, 1], range: [0, 255]}, scales: [1, 1]}

# The length of the output depends on the data.
- op: nms
  family: detection
  doc: >-
    Non-maximum suppression. `boxes` is `[count, 4]`, each as left, top, right and bottom. Gives the indices of those
    that no kept box of a higher score overlaps by more than `iou_threshold`, the highest score first.
  args: (Tensor boxes, Tensor scores, float iou_threshold = 0.5)
  output: Tensor(kept)
  dtypes: [float]
  types: {kept: int64}
  check:
    - has_rank(scores, 1)
    - has_shape(boxes, [dim(scores, 0), 4])
    - 0 <= iou_threshold && iou_threshold <= 1
  infer_meta: "[by_kernel()]"
  kernel: detection::nms
  samples:
    - boxes: {data: [[0, 0, 4, 4], [1, 0, 5, 4], [8, 8, 9, 9]]}
      scores: {data: [0.5, 0.75, 0.25]}
      expect: {kept: [1, 2]}
    - {boxes: [0, 4], scores: [0], expect: {kept: []}}
