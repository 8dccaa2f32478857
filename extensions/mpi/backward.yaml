# yaml-language-server: $schema=../../docs/schema/backward.schema.json
# Each is the gradient of the sum of every rank's loss. No rule reads the rank, so one graph serves them all.

# For `prod`, row `r` of `others` is the product without rank `r`, which needs no division and so allows zeros.
- backward_op: all_reduce
  grad:
    x: |
      if reduce == "sum" {
          all_reduce(out_grad, "sum")
      } else if reduce == "mean" || is_complex(x) {
          all_reduce(out_grad, "mean")
      } else if reduce == "prod" {
          let factors = cast(all_gather(unsqueeze(x, [0])), wide(dtype(x)));
          let others = linear_recurrence(factors, None, 1.0, [0], false) * linear_recurrence(factors, None, 1.0, [0], true);
          reshape_like(reduce_scatter(out_grad * others), x)
      } else {
          let ties = cast(x == out, wide(dtype(x)));
          ties * (all_reduce(cast(out_grad, wide(dtype(x)))) / all_reduce(ties))
      }

- backward_op: reduce_scatter
  grad:
    x: |
      if reduce == "sum" {
          all_gather(out_grad, axis)
      } else if reduce == "mean" || is_complex(x) {
          all_gather(cast(out_grad / all_reduce(full([], 1, wide(dtype(x)))), dtype(x)), axis)
      } else if reduce == "prod" {
          let factors = cast(alltoall(unsqueeze(x, [0]), if axis < 0 { axis } else { axis + 1 }, 0), wide(dtype(x)));
          let others = linear_recurrence(factors, None, 1.0, [0], false) * linear_recurrence(factors, None, 1.0, [0], true);
          reshape_like(alltoall(out_grad * others, 0, if axis < 0 { axis } else { axis + 1 }), x)
      } else {
          let ties = cast(x == all_gather(out, axis), wide(dtype(x)));
          ties * all_gather(out_grad / reduce_scatter(ties, "sum", axis), axis)
      }

- backward_op: all_gather
  grad:
    x: reshape_like(reduce_scatter(out_grad, "sum", axis), x)

- backward_op: alltoall
  grad:
    x: alltoall(out_grad, concat_axis, split_axis)

- backward_op: broadcast
  grad:
    x: sum_to_root(out_grad, root)

- backward_op: sum_to_root
  grad:
    x: broadcast(out_grad, root)
