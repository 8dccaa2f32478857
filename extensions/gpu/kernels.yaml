# yaml-language-server: $schema=../../docs/schema/kernels.schema.json
# The GPU computes in float32, int32 and int64, and moves any element of up to 8 bytes.

- ops:
    [cast, negative, square, abs, sign, reciprocal, sqrt, rsqrt, exp, expm1, log, log1p, log2, sin, cos, tan, asin,
     acos, atan, sinh, cosh, tanh, erf, floor, ceil, round, trunc, relu, leaky_relu, elu, gelu, gelu_slope, sigmoid,
     silu, softplus, hardswish, pow, pow_derivative, scale, clip, isnan, isinf, isfinite, logical_not, bitwise_not]
  dtypes: [bool, int, float16, bfloat16, float32]
  untyped: true
  kernel: elementwise::unary

- ops:
    [add, subtract, multiply, divide, floor_divide, remainder, elementwise_pow, maximum, minimum, atan2, add_scaled,
     equal, not_equal, less_than, less_equal, greater_than, greater_equal, logical_and, logical_or, logical_xor,
     bitwise_and, bitwise_or, bitwise_xor]
  dtypes: [bool, int, float16, bfloat16, float32]
  untyped: true
  kernel: elementwise::binary

- ops:
    [where]
  dtypes: [bool, int, float16, bfloat16, float32]
  untyped: true
  kernel: elementwise::ternary

- {op: complex, dtypes: [float32], untyped: true, kernel: elementwise::complex}
- {op: real, dtypes: [complex64], untyped: true, kernel: elementwise::real}
- {op: imag, dtypes: [complex64], untyped: true, kernel: elementwise::imag}
- {op: abs, dtypes: [complex64], untyped: true, kernel: elementwise::complex_abs}
- {op: add_n, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: elementwise::add_n}
- {op: apply_mask, dtypes: [float16, bfloat16, float32], untyped: true, kernel: dropout::apply_mask}
- {op: dropout, dtypes: [float16, bfloat16, float32], untyped: true, kernel: dropout::dropout}
- {op: label_smooth, dtypes: [float16, bfloat16, float32], untyped: true, kernel: elementwise::label_smooth}

- {op: sum, dtypes: [bool, int, float16, bfloat16, float32], untyped: true, kernel: reduce::sum}
- {op: sum_to, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: reduce::sum_to}
- {op: max, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: reduce::max}
- {op: min, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: reduce::min}
- {op: argmax, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: reduce::argmax}
- {op: argmin, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: reduce::argmin}
- {op: mean, dtypes: [float16, bfloat16, float32], untyped: true, kernel: reduce::mean}
- {op: prod, dtypes: [float16, bfloat16, float32], untyped: true, kernel: reduce::prod}
- {op: logsumexp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: reduce::logsumexp}
- {op: divide_by_count, dtypes: [float16, bfloat16, float32], untyped: true, kernel: reduce::divide_by_count}
- {op: all, dtypes: [bool], untyped: true, kernel: reduce::min}
- {op: any, dtypes: [bool], untyped: true, kernel: reduce::max}

- {op: cumsum, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: scan::cumsum}
- {op: linear_recurrence, dtypes: [float32], untyped: true, kernel: scan::linear_recurrence}
- {op: reverse_cumsum, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: scan::reverse_cumsum}

- {op: argsort, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: sort::argsort}
- {op: topk, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: sort::topk}

- {op: concat, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::concat}
- {op: stack, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::stack}
- {op: split_like, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::split_like}
- {op: tile, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::tile}
- {op: join_tiles, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::join_tiles}
- {op: pad, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::pad}
- {op: unpad, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::unpad}
- {op: unslice, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::unslice}
- {op: tril, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::tril}
- {op: triu, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::triu}
- {op: full, dtypes: [bool, int, float, complex64], untyped: true, kernel: layout::full}
- {op: arange, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: layout::arange}
- {op: shape, dtypes: [all], untyped: true, kernel: layout::shape}

- {op: index_select, dtypes: [bool, int, float, complex64], untyped: true, kernel: index::index_select}
- {op: take_along_axis, dtypes: [bool, int, float, complex64], untyped: true, kernel: index::take_along_axis}
- {op: index_add, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: index::index_add}
- {op: put_along_axis, dtypes: [int, float16, bfloat16, float32], untyped: true, kernel: index::put_along_axis}
- {op: embedding, dtypes: [float], untyped: true, kernel: index::embedding}
- {op: unpadded_embedding, dtypes: [float], untyped: true, kernel: index::unpadded_embedding}
- {op: embedding_grad, dtypes: [float16, bfloat16, float32], untyped: true, kernel: index::embedding_grad}
- {op: one_hot, dtypes: [float32], untyped: true, kernel: index::one_hot}

- {op: softmax, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::softmax}
- {op: softmax_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::softmax_grad}
- {op: log_softmax, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::log_softmax}
- {op: log_softmax_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::log_softmax_grad}
- {op: cross_entropy, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::cross_entropy}
- {op: cross_entropy_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: softmax::cross_entropy_grad}

- {op: clip_by_norm, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::clip_by_norm}
- {op: layer_norm, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::layer_norm}
- {op: layer_norm_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::layer_norm_grad}
- {op: rms_norm, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::rms_norm}
- {op: rms_norm_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::rms_norm_grad}
- {op: batch_norm, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::batch_norm}
- {op: batch_norm_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: norm::batch_norm_grad}

- {op: matmul, dtypes: [float16, bfloat16, float32], untyped: true, kernel: product::matmul}
- {op: conv2d, dtypes: [float16, bfloat16, float32], untyped: true, kernel: product::conv2d}
- {op: conv2d_input_grad, dtypes: [float16, bfloat16, float32], untyped: true, kernel: product::conv2d_input_grad}
- {op: conv2d_weight_grad, dtypes: [float16, bfloat16, float32], untyped: true, kernel: product::conv2d_weight_grad}

- {op: attention, dtypes: [float16, bfloat16, float32], untyped: true, kernel: attention::attention}
- {op: attention_backward, dtypes: [float16, bfloat16, float32], untyped: true, kernel: attention::attention_grad}

- {op: max_pool2d, dtypes: [float16, bfloat16, float32], untyped: true, kernel: pool::max_pool2d}
- {op: max_pool2d_with_index, dtypes: [float16, bfloat16, float32], untyped: true, kernel: pool::max_pool2d_with_index}
- {op: avg_pool2d, dtypes: [float16, bfloat16, float32], untyped: true, kernel: pool::avg_pool2d}
- {op: avg_pool2d_grad, dtypes: [float16, bfloat16, float32], untyped: true, kernel: pool::avg_pool2d_grad}
- {op: unpool, dtypes: [float], untyped: true, kernel: pool::unpool}

- {op: nearest_interp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::nearest}
- {op: linear_interp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::linear}
- {op: bilinear_interp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::linear}
- {op: trilinear_interp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::linear}
- {op: bicubic_interp, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::cubic}
- {op: interp_like, dtypes: [float16, bfloat16, float32], untyped: true, kernel: interp::interp_like}

- {op: grid_sample, dtypes: [float16, bfloat16, float32], untyped: true, kernel: grid::sample}
- {op: grid_sample_partial, dtypes: [float16, bfloat16, float32], untyped: true, kernel: grid::partial}
- {op: grid_sample_adjoint, dtypes: [float16, bfloat16, float32], untyped: true, kernel: grid::adjoint}
- {op: grid_sample_coordinate_grad, dtypes: [float16, bfloat16, float32], untyped: true, kernel: grid::coordinate_grad}
