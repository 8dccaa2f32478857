# yaml-language-server: $schema=docs/schema/backward.schema.json
# The derivative of every built-in op. docs/gradients.md explains how to write one.

- backward_op: exp
  grad:
    x: out_grad * conj(out)

- backward_op: expm1
  grad:
    x: out_grad * exp(x)

- backward_op: log
  grad:
    x: out_grad / conj(x)

- backward_op: log1p
  grad:
    x: out_grad / (1 + x)

- backward_op: log2
  grad:
    x: out_grad / x * 1.4426950408889634

- backward_op: sqrt
  grad:
    x: out_grad / (2 * conj(out))

- backward_op: rsqrt
  grad:
    x: -0.5 * out_grad * pow(out, 3)

- backward_op: reciprocal
  grad:
    x: -out_grad * conj(square(out))

- backward_op: sin
  grad:
    x: out_grad * conj(cos(x))

- backward_op: cos
  grad:
    x: -out_grad * conj(sin(x))

- backward_op: tan
  grad:
    x: out_grad * (1 + square(out))

- backward_op: asin
  grad:
    x: out_grad * rsqrt((1 - x) * (1 + x))

- backward_op: acos
  grad:
    x: -out_grad * rsqrt((1 - x) * (1 + x))

# `1 / (1 + x^2)`, from numbers that are at most 1, so that no derivative of it overflows.
- backward_op: atan
  let:
    is_far: abs(x) > 1
    weight: square(reciprocal(where(is_far, x, 1)))
  grad:
    x: out_grad * weight / (weight + square(where(is_far, 1, x)))

- backward_op: sinh
  grad:
    x: out_grad * cosh(x)

- backward_op: cosh
  grad:
    x: out_grad * sinh(x)

- backward_op: tanh
  grad:
    x: out_grad * conj(1 - square(out))

# Beyond 40 this is 0 in every dtype, and the derivatives of the square could overflow.
- backward_op: erf
  grad:
    x: out_grad * exp(-square(clip(x, -40, 40))) * 1.1283791670955126

- backward_op: sigmoid
  grad:
    x: out_grad * out * (1 - out)

- backward_op: floor
  grad:
    x: 0

- backward_op: ceil
  grad:
    x: 0

- backward_op: round
  grad:
    x: 0

- backward_op: trunc
  grad:
    x: 0

- backward_op: abs
  grad:
    x: out_grad * sign(x)

- backward_op: negative
  grad:
    x: -out_grad

# `2 * x` could overflow where the gradient does not.
- backward_op: square
  grad:
    x: scale(out_grad * conj(x), 2)

- backward_op: sign
  grad:
    x: |-
      if is_complex(x) {
          let size = abs(x);
          where(size == 0, 0, out_grad - conj(out_grad) * square(out)) / where(size == 0, 1, 2 * size)
      } else {
          zeros_like(x)
      }

- backward_op: relu
  grad:
    x: where(out <= 0, 0, out_grad)

- backward_op: leaky_relu
  grad:
    x: where(x > 0, out_grad, out_grad * negative_slope)

- backward_op: elu
  grad:
    x: where(x > 0, out_grad, out_grad * alpha * exp(where(x >= 0, 0, x)))

- backward_op: gelu
  grad:
    x: out_grad * gelu_slope(x, approximate)

# Beyond 40 this is 0 in every dtype, and the powers of `x` could overflow.
- backward_op: gelu_slope
  grad:
    x: |-
      let near = clip(cast(x, wide(dtype(x))), -40, 40);
      let z = square(near);
      if approximate {
          let u = near * (1.5957691216057308 + 0.07135481627260025 * z);
          let slope = 1.5957691216057308 + 0.21406444881780074 * z;
          let bend = 2 * slope + 0.4281288976356015 * z - near * square(slope) * tanh(0.5 * u);
          out_grad * sigmoid(u) * sigmoid(-u) * bend
      } else {
          out_grad * 0.3989422804014327 * exp(-0.5 * z) * (2 - z)
      }

- backward_op: silu
  let:
    gate: sigmoid(x)
  grad:
    x: out_grad * gate * (1 + x * (1 - gate))

- backward_op: softplus
  grad:
    x: out_grad * sigmoid(x)

- backward_op: hardswish
  grad:
    x: where(x <= -3, 0, where(x >= 3, out_grad, out_grad * (x / 3 + 0.5)))

- backward_op: conj
  grad:
    x: conj(out_grad)

- backward_op: real
  grad:
    x: complex(out_grad, 0)

- backward_op: imag
  grad:
    x: complex(0, out_grad)

- backward_op: complex
  grad:
    real: real(out_grad)
    imag: imag(out_grad)

- backward_op: scale
  grad:
    x: conj(scale(conj(out_grad), scale))

- backward_op: pow
  grad:
    x: out_grad * pow_derivative(x, y, 1)

- backward_op: pow_derivative
  grad:
    x: out_grad * pow_derivative(x, y, order + 1)

- backward_op: clip
  grad:
    x: where(out == x, out_grad, 0)

- backward_op: cast
  grad:
    x: out_grad

- backward_op: add
  grad:
    x: out_grad
    y: out_grad

- backward_op: subtract
  grad:
    x: out_grad
    y: -out_grad

- backward_op: multiply
  grad:
    x: out_grad * conj(y)
    y: out_grad * conj(x)

- backward_op: divide
  grad:
    x: out_grad / conj(y)
    y: -out_grad * conj(out / y)

- backward_op: remainder
  grad:
    x: out_grad
    y: -out_grad * where(isinf(out), -1, floor((x - out) / y + 0.5))

- backward_op: elementwise_pow
  grad:
    x: out_grad * y * elementwise_pow(x, where((y == 0) & !isfinite(reciprocal(x)), 0, y - 1))
    y: out_grad * out * log(where((x == 0) & (y >= 0), 1, x))

- backward_op: maximum
  let:
    share: where(x == y, 0.5 * out_grad, out_grad)
  grad:
    x: where(x < y, 0, share)
    y: where(x > y, 0, share)

- backward_op: minimum
  let:
    share: where(x == y, 0.5 * out_grad, out_grad)
  grad:
    x: where(x > y, 0, share)
    y: where(x < y, 0, share)

- backward_op: atan2
  let:
    # The squares of `x` and `y` could overflow or vanish, and a complex magnitude does neither.
    size: abs(complex(cast(x, wide(dtype(out_grad))), cast(y, wide(dtype(out_grad)))))
    radius: where(size == 0, 1, size)
  grad:
    x: out_grad * (y / radius / radius)
    y: -out_grad * (x / radius / radius)

- backward_op: where
  grad:
    x: where(condition, out_grad, 0)
    y: where(condition, 0, out_grad)

- backward_op: add_n
  grad:
    inputs: out_grad

- backward_op: sum
  grad:
    x: unreduce(out_grad, x, axis, keepdim)

- backward_op: mean
  grad:
    x: unreduce(divide_by_count(out_grad, x, axis), x, axis, keepdim)

# The product of the other elements, as that of those before times that of those after. Nothing divides by a zero.
- backward_op: prod
  let:
    factors: cast(x, wide(dtype(x)))
    others: linear_recurrence(factors, None, 1.0, axis, false) * linear_recurrence(factors, None, 1.0, axis, true)
  grad:
    x: unreduce(out_grad, x, axis, keepdim) * others

# Nothing ties with a NaN, so its share is infinite and the product passes the NaN on.
- backward_op: max
  let:
    ties: x == unreduce(out, x, axis, keepdim)
    share: cast(out_grad, wide(dtype(x))) / cast(sum(ties, axis, keepdim), wide(dtype(x)))
  grad:
    x: cast(ties, dtype(x)) * unreduce(cast(share, dtype(x)), x, axis, keepdim)

- backward_op: min
  let:
    ties: x == unreduce(out, x, axis, keepdim)
    share: cast(out_grad, wide(dtype(x))) / cast(sum(ties, axis, keepdim), wide(dtype(x)))
  grad:
    x: cast(ties, dtype(x)) * unreduce(cast(share, dtype(x)), x, axis, keepdim)

- backward_op: logsumexp
  let:
    values: cast(x, wide(dtype(x)))
    # The exponential would magnify the rounding of a half `out`.
    total: if is_half(x) { logsumexp(values, axis, keepdim) } else { out }
  grad:
    x: unreduce(out_grad, x, axis, keepdim) * exp(values - unreduce(total, x, axis, keepdim))

- backward_op: cumsum
  grad:
    x: reverse_cumsum(out_grad, axis)

- backward_op: reverse_cumsum
  grad:
    x: cumsum(out_grad, axis)

- backward_op: argsort
  grad:
    x: put_along_axis(zeros_like(x), indices, out_grad, axis)

- backward_op: topk
  grad:
    x: put_along_axis(zeros_like(x), indices, out_grad, axis)

- backward_op: sum_to
  grad:
    x: expand_like(out_grad, x)

- backward_op: divide_by_count
  grad:
    x: divide_by_count(out_grad, like, axis)

- backward_op: linear_recurrence
  let:
    carried: linear_recurrence(x, out_grad, 0.0, axis, !reverse)
  grad:
    x: carried * out
    addend: carried

- backward_op: reshape
  grad:
    x: reshape_like(out_grad, x)

- backward_op: transpose
  grad:
    x: untranspose(out_grad, perm)

- backward_op: squeeze
  grad:
    x: reshape_like(out_grad, x)

- backward_op: unsqueeze
  grad:
    x: reshape_like(out_grad, x)

- backward_op: flatten
  grad:
    x: reshape_like(out_grad, x)

- backward_op: expand
  grad:
    x: sum_to(out_grad, x)

- backward_op: slice
  grad:
    x: unslice(out_grad, x, axes, starts, ends, steps)

- backward_op: contiguous
  grad:
    x: out_grad

- backward_op: concat
  grad:
    x: split_like(out_grad, x, axis)

- backward_op: stack
  grad:
    x: unstack(out_grad, x, axis)

- backward_op: split
  grad:
    x: concat(out_grad, axis)

- backward_op: tile
  grad:
    x: sum_to(split_tiles(out_grad, x), x)

- backward_op: flip
  grad:
    x: flip(out_grad, axis)

- backward_op: pad
  grad:
    x: unpad(out_grad, paddings)

- backward_op: tril
  grad:
    x: tril(out_grad, diagonal)

- backward_op: triu
  grad:
    x: triu(out_grad, diagonal)

- backward_op: expand_like
  grad:
    x: sum_to(out_grad, x)

- backward_op: reshape_like
  grad:
    x: reshape_like(out_grad, x)

- backward_op: swap_axes
  grad:
    x: swap_axes(out_grad, axis1, axis2)

- backward_op: unreduce
  grad:
    x: sum(out_grad, axis, keepdim)

- backward_op: untranspose
  grad:
    x: transpose(out_grad, perm)

- backward_op: unslice
  grad:
    x: slice(out_grad, axes, starts, ends, steps)

- backward_op: split_like
  grad:
    x: concat(out_grad, axis)

- backward_op: unstack
  grad:
    x: stack(out_grad, axis)

- backward_op: split_tiles
  grad:
    x: join_tiles(out_grad, x, like)

- backward_op: join_tiles
  grad:
    x: split_tiles(out_grad, tile)

- backward_op: unpad
  grad:
    x: pad(out_grad, paddings)

- backward_op: index_select
  grad:
    x: index_add(zeros_like(x), index, out_grad, axis)

- backward_op: index_add
  grad:
    x: out_grad
    values: index_select(out_grad, index, axis)

- backward_op: take_along_axis
  grad:
    x: put_along_axis(zeros_like(x), indices, out_grad, axis, "add")

- backward_op: put_along_axis
  grad:
    x: if reduce == "add" { out_grad } else { put_along_axis(out_grad, indices, zeros_like(values), axis) }
    # Writing each value's turn in its place shows which duplicate came last.
    values: |
      let taken = take_along_axis(out_grad, indices, axis);
      if reduce == "add" {
          taken
      } else {
          let turn = cumsum(ones_like(indices), axis);
          let last = put_along_axis(expand_like(full([], 0, dtype(turn)), x), indices, turn, axis);
          where(take_along_axis(last, indices, axis) == turn, taken, 0)
      }

- backward_op: embedding
  grad:
    weight: |
      if sparse {
          embedding_sparse_grad(out_grad, x, weight, padding_idx)
      } else {
          embedding_grad(out_grad, x, weight, padding_idx)
      }

- backward_op: masked_select
  grad:
    x: sum_to(masked_scatter(out_grad, mask, x), x)

- backward_op: embedding_grad
  grad:
    x: unpadded_embedding(indices, out_grad, padding_idx)

- backward_op: unpadded_embedding
  grad:
    weight: embedding_grad(out_grad, x, weight, padding_idx)

- backward_op: masked_scatter
  grad:
    x: masked_select(out_grad, mask)

- backward_op: matmul
  grad:
    x: |-
      if rank(y) == 1 {
          unsqueeze(out_grad, [-1]) * conj(y)
      } else if rank(x) == 1 {
          squeeze(matmul(conj(y), unsqueeze(out_grad, [-1])), [-1])
      } else {
          matmul(out_grad, swap_axes(conj(y), -1, -2))
      }
    # A `y` with no batch axes gets its gradient from one product over all the rows of `x`.
    y: |-
      if rank(x) == 1 {
          if rank(y) == 1 { out_grad * conj(x) } else { unsqueeze(conj(x), [-1]) * unsqueeze(out_grad, [-2]) }
      } else if rank(y) == 1 {
          matmul(flatten(out_grad), flatten(conj(x), 0, -2))
      } else if rank(y) == 2 && rank(x) > 2 {
          matmul(swap_axes(flatten(conj(x), 0, -2), 0, 1), flatten(out_grad, 0, -2))
      } else {
          matmul(swap_axes(conj(x), -1, -2), out_grad)
      }

- backward_op: conv2d
  grad:
    x: conv2d_input_grad(out_grad, weight, x, strides, paddings, dilations, groups)
    weight: conv2d_weight_grad(x, out_grad, weight, strides, paddings, dilations, groups)
    bias: sum(out_grad, [0, 2, 3])

- backward_op: conv2d_input_grad
  grad:
    grad: conv2d(out_grad, weight, None, strides, paddings, dilations, groups)
    weight: conv2d_weight_grad(out_grad, grad, weight, strides, paddings, dilations, groups)

- backward_op: conv2d_weight_grad
  grad:
    x: conv2d_input_grad(grad, out_grad, x, strides, paddings, dilations, groups)
    grad: conv2d(x, out_grad, None, strides, paddings, dilations, groups)

- backward_op: attention
  let:
    queries: cast(query, wide(dtype(query)))
    keys: cast(key, wide(dtype(query)))
    grad: cast(out_grad, wide(dtype(query)))
    factor: sqrt(divide_by_count(ones_like(queries), query, [-1]))
    scaled: queries * factor
    scores: |-
      let products = matmul(scaled, swap_axes(keys, -1, -2));
      let masked = if let Some(mask) = mask { products + mask } else { products };
      if causal { where(tril(ones_like(masked)) > 0, masked, log(zeros_like(masked))) } else { masked }
    # A row with nothing but minus infinity would make the softmax NaN.
    blind: all(isinf(scores) & (scores < 0), [-1], true)
    weights: where(blind, zeros_like(scores), softmax(where(blind, zeros_like(scores), scores), -1))
    pulls: matmul(grad, swap_axes(cast(value, wide(dtype(query))), -1, -2))
    slopes: weights * (pulls - sum(pulls * weights, [-1], true))
  grad:
    query: matmul(slopes, keys) * factor
    key: matmul(swap_axes(slopes, -1, -2), scaled)
    value: matmul(swap_axes(weights, -1, -2), grad)
    mask: slopes
  kernel: attention::attention_grad
  reads: [query, key, value, mask, out, log_sum, out_grad]

- backward_op: softmax
  let:
    grad: cast(out_grad, wide(dtype(out)))
  grad:
    x: out * (grad - sum(grad * out, [axis], true))
  kernel: softmax::softmax_grad
  reads: [out, out_grad]

- backward_op: log_softmax
  let:
    grad: cast(out_grad, wide(dtype(out)))
  grad:
    x: grad - exp(cast(out, wide(dtype(out)))) * sum(grad, [axis], true)
  kernel: softmax::log_softmax_grad
  reads: [out, out_grad]

- backward_op: layer_norm
  let:
    values: cast(x, wide(dtype(x)))
    grad: cast(out_grad, wide(dtype(x)))
    centered: values - mean(values, [-1], true)
    inverse: rsqrt(mean(square(centered), [-1], true) + epsilon)
    normal: centered * inverse
    scaled: if let Some(scale) = scale { grad * scale } else { grad }
  grad:
    x: (scaled - mean(scaled, [-1], true) - normal * mean(scaled * normal, [-1], true)) * inverse
    scale: grad * normal
    bias: grad
  kernel: norm::layer_norm_grad
  reads: [x, scale, out_grad]

- backward_op: rms_norm
  let:
    values: cast(x, wide(dtype(x)))
    grad: cast(out_grad, wide(dtype(x)))
    inverse: rsqrt(mean(square(values), [-1], true) + epsilon)
    normal: values * inverse
    scaled: if let Some(scale) = scale { grad * scale } else { grad }
  grad:
    x: (scaled - normal * mean(scaled * normal, [-1], true)) * inverse
    scale: grad * normal
  kernel: norm::rms_norm_grad
  reads: [x, scale, out_grad]

- backward_op: batch_norm
  let:
    axes: map(range(rank(x) - 1), |i| if i == 0 { 0 } else { i + 1 })
    values: cast(x, wide(dtype(x)))
    grad: cast(out_grad, wide(dtype(x)))
    center: if training { mean(values, axes) } else { cast(mean, wide(dtype(x))) }
    centered: values - unreduce(center, x, axes, false)
    spread: if training { mean(square(centered), axes) } else { cast(variance, wide(dtype(x))) }
    inverse: rsqrt(spread + epsilon)
    factor: if let Some(scale) = scale { inverse * scale } else { inverse }
    total: sum(grad, axes)
    dot: sum(grad * centered, axes)
    by_mean: -factor * total
    by_variance: -0.5 * factor * square(inverse) * dot
  grad:
    x: |-
      let direct = grad * unreduce(factor, x, axes, false);
      if training {
          let share = divide_by_count(ones_like(center), x, axes);
          let offset = (by_mean + (1.0 - momentum) * mean_out_grad) * share;
          let slope = 2 * (by_variance + (1.0 - momentum) * variance_out_grad / (1 - share)) * share;
          direct + centered * unreduce(slope, x, axes, false) + unreduce(offset, x, axes, false)
      } else {
          direct
      }
    mean: if training { momentum * cast(mean_out_grad, wide(dtype(x))) } else { mean_out_grad + by_mean }
    variance: if training { momentum * cast(variance_out_grad, wide(dtype(x))) } else { variance_out_grad + by_variance }
    scale: dot * inverse
    bias: total
  kernel: norm::batch_norm_grad
  reads: [x, mean, variance, scale, out_grad, mean_out_grad, variance_out_grad]

- backward_op: cross_entropy
  let:
    kept: cast(label, int64) != ignore_index
    weight: unsqueeze(where(kept, cast(out_grad, wide(dtype(logits))), 0), [1])
    shares: softmax(cast(logits, wide(dtype(logits))), 1) * weight
  grad:
    logits: put_along_axis(shares, unsqueeze(where(kept, label, 0), [1]), -weight, 1, "add")
  kernel: loss::cross_entropy_grad
  reads: [logits, label, out_grad]

- backward_op: label_smooth
  grad:
    label: scale(out_grad, 1.0 - epsilon)
    prior_dist: scale(out_grad, epsilon)

- backward_op: max_pool2d
  grad:
    x: |
      let (_, indices) = max_pool2d_with_index(x, kernel_size, strides, paddings);
      let planes = put_along_axis(flatten(zeros_like(x), -2), flatten(indices, -2), flatten(out_grad, -2), -1, "add");
      reshape_like(planes, x)

- backward_op: max_pool2d_with_index
  grad:
    x: |
      let planes = put_along_axis(flatten(zeros_like(x), -2), flatten(indices, -2), flatten(out_grad, -2), -1, "add");
      reshape_like(planes, x)

- backward_op: avg_pool2d
  grad:
    x: avg_pool2d_grad(out_grad, x, kernel_size, strides, paddings)

- backward_op: avg_pool2d_grad
  grad:
    x: avg_pool2d(out_grad, kernel_size, strides, paddings)

- backward_op: unpool
  grad:
    x: reshape_like(take_along_axis(flatten(out_grad, -2), flatten(indices, -2), -1), x)

- backward_op: nearest_interp
  grad:
    x: interp_like(out_grad, x, "nearest", false, true)

- backward_op: linear_interp
  grad:
    x: interp_like(out_grad, x, "linear", align_corners, true)

- backward_op: bilinear_interp
  grad:
    x: interp_like(out_grad, x, "linear", align_corners, true)

- backward_op: trilinear_interp
  grad:
    x: interp_like(out_grad, x, "linear", align_corners, true)

- backward_op: bicubic_interp
  grad:
    x: interp_like(out_grad, x, "cubic", align_corners, true)

- backward_op: interp_like
  grad:
    x: interp_like(out_grad, x, filter, align_corners, !adjoint)

- backward_op: grid_sample
  grad:
    x: grid_sample_adjoint(out_grad, grid, x, [0, 0, 0], mode, padding_mode, align_corners)
    grid: grid_sample_coordinate_grad(x, grid, out_grad, [0, 0, 0], mode, padding_mode, align_corners)

- backward_op: grid_sample_partial
  grad:
    x: grid_sample_adjoint(out_grad, grid, x, orders, mode, padding_mode, align_corners)
    grid: grid_sample_coordinate_grad(x, grid, out_grad, orders, mode, padding_mode, align_corners)

- backward_op: grid_sample_adjoint
  grad:
    samples: grid_sample_partial(out_grad, grid, orders, mode, padding_mode, align_corners)
    grid: grid_sample_coordinate_grad(out_grad, grid, samples, orders, mode, padding_mode, align_corners)

# Coordinate `i` of the result pairs `samples` with the next derivative along `i`, so each gradient is a sum over `i`.
- backward_op: grid_sample_coordinate_grad
  let:
    coordinates: range(rank(grid) - 2)
    weights: map(coordinates, |i| unsqueeze(squeeze(slice(out_grad, [-1], [i], [i + 1]), [-1]), [1]))
  grad:
    x: |
      add_n(map(coordinates, |i| {
          let next = map(range(3), |axis| if axis == i { orders[axis] + 1 } else { orders[axis] });
          grid_sample_adjoint(samples * weights[i], grid, x, next, mode, padding_mode, align_corners)
      }))
    grid: |
      add_n(map(coordinates, |i| {
          let next = map(range(3), |axis| if axis == i { orders[axis] + 1 } else { orders[axis] });
          grid_sample_coordinate_grad(x, grid, samples * weights[i], next, mode, padding_mode, align_corners)
      }))
    samples: |
      add_n(map(coordinates, |i| {
          let next = map(range(3), |axis| if axis == i { orders[axis] + 1 } else { orders[axis] });
          weights[i] * grid_sample_partial(x, grid, next, mode, padding_mode, align_corners)
      }))

# Where `x` is clipped, `direction` has length 1, so its product with `x` is the norm and squares nothing.
- backward_op: clip_by_norm
  let:
    values: cast(x, wide(dtype(x)))
    grad: cast(out_grad, wide(dtype(x)))
    direction: scale(if is_half(x) { clip_by_norm(values, max_norm) } else { out }, 1 / max_norm)
    excess: scale(sum(direction * values), 1 / max_norm)
  grad:
    x: (grad - direction * where(excess >= 1, sum(grad * direction), 0)) / clip(excess, 1)

- backward_op: selected_rows
  grad:
    values: index_select(out_grad, rows)

- backward_op: embedding_sparse_grad
  grad:
    x: unpadded_embedding(indices, out_grad, padding_idx)

- backward_op: add_scaled
  grad:
    x: out_grad
    y: scale(out_grad, alpha)

- backward_op: dropout
  grad:
    x: apply_mask(out_grad, mask, p, training)

- backward_op: apply_mask
  grad:
    x: apply_mask(out_grad, mask, p, training)
