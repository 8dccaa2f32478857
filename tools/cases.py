#!/usr/bin/env python3
"""Prints timing cases as JSON lines, in the format that `cargo xtask eval --time` and the peers' runner read.

sweep    every op in float32, bfloat16 and int32; contiguous and strided; forward and gradient; small and large
shapes   the groups of the headline benchmark, on other shapes, axes and dtypes
"""
import itertools
import json
import sys

FLOAT, NUMBER, INT = ("float32", "bfloat16"), ("float32", "bfloat16", "int32"), ("int32",)


class Tensor:
    """An input. Without a dtype of its own it takes the case's, and has a gradient."""

    def __init__(self, *shape, low=-2, high=2, dtype=None):
        self.shape, self.low, self.high, self.dtype = list(shape), low, high, dtype


def positive(*shape):
    return Tensor(*shape, low=1, high=3)


def indices(bound, *shape):
    return Tensor(*shape, low=0, high=bound, dtype="int64")


def mask(*shape):
    return Tensor(*shape, low=0, high=2, dtype="bool")


def case(name, op, dtype, args, outputs=1, strided=False, gradient=False):
    """One call. `strided` passes each input as the transpose of its last two axes; `gradient` adds a backward pass."""
    inputs, steps, wrt = {}, [], []

    def resolve(value):
        if isinstance(value, list):
            return [resolve(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        key, shape = f"t{len(inputs)}", value.shape
        swapped = strided and len(shape) > 1
        fill = dict(low=value.low, high=value.high, seed=len(inputs))
        inputs[key] = dict(dtype=value.dtype or dtype, shape=shape[:-2] + shape[:-3:-1] if swapped else shape, fill=fill)
        wrt.extend([] if value.dtype else [key])
        if swapped:
            axes = list(range(len(shape)))
            steps.append(dict(op="transpose", args=dict(x=f"${key}", perm=axes[:-2] + axes[:-3:-1]), out=[key + "v"]))
        return f"${key}v" if swapped else f"${key}"

    results = [f"y{n}" for n in range(outputs)]
    steps.append(dict(op=op, args={key: dtype if value is DTYPE else resolve(value) for key, value in args.items()}, out=results))
    if gradient:
        # Through a square, so that the gradient that flows in is a real tensor and not a broadcast 1.
        wrt = wrt[:1] if op == "batch_norm" else wrt  # PyTorch has no gradient in the running statistics.
        results = [f"d{key}" for key in wrt]
        steps += [dict(op="square", args=dict(x="$y0"), out=["s"]), dict(op="sum", args=dict(x="$s"), out=["loss"])]
        steps.append(dict(grad="loss", wrt=wrt, out=results))
    return dict(id=name, inputs=inputs, steps=steps, outputs=results)


DTYPE = object()


def catalog(rows, columns, image):
    """(ops, dtypes, has a gradient, arguments, outputs), for matrices and images of the given sizes."""
    x, y, (n, c, h, w) = Tensor(rows, columns), positive(rows, columns), image
    row, pixels, window = Tensor(columns), Tensor(*image), dict(kernel_size=[3, 3], strides=[2, 2], paddings=[1, 1])
    along, heads = indices(columns, rows, columns), Tensor(n, 4, h * 4, 32)
    return [
        ("exp sin cos tanh expm1 tan atan sinh cosh erf sigmoid floor ceil round trunc relu leaky_relu elu gelu silu softplus "
         "hardswish softmax log_softmax mean logsumexp", FLOAT, True, dict(x=x), 1),
        ("log sqrt reciprocal log1p log2 rsqrt", FLOAT, True, dict(x=y), 1),
        ("asin acos", FLOAT, True, dict(x=Tensor(rows, columns, low=-0.9, high=0.9)), 1),
        ("abs negative square sign conj sum cumsum contiguous flatten squeeze tril triu", NUMBER, True, dict(x=x), 1),
        ("isnan isinf isfinite", FLOAT, False, dict(x=x), 1),
        ("argmax argmin", NUMBER, False, dict(x=x, axis=1), 1),
        ("nonzero shape", NUMBER, False, dict(x=x), 1),
        ("bitwise_not", INT, False, dict(x=x), 1),
        ("logical_not all any", ("bool",), False, dict(x=mask(rows, columns)), 1),
        ("real imag", ("complex64",), True, dict(x=x), 1),
        ("complex", ("float32",), False, dict(real=x, imag=y), 1),
        ("scale", NUMBER, True, dict(x=x, scale=3, bias=1), 1),
        ("pow", FLOAT, True, dict(x=y, y=1.7), 1),
        ("clip", NUMBER, True, dict(x=x, min=-1, max=1), 1),
        ("cast", NUMBER, True, dict(x=x, dtype="float64"), 1),
        ("add subtract multiply remainder maximum minimum", NUMBER, True, dict(x=x, y=y), 1),
        ("elementwise_pow", NUMBER, True, dict(x=y, y=y), 1),
        ("divide atan2", FLOAT, True, dict(x=x, y=y), 1),
        ("floor_divide equal not_equal less_than less_equal greater_than greater_equal", NUMBER, False, dict(x=x, y=y), 1),
        ("bitwise_and bitwise_or bitwise_xor", INT, False, dict(x=x, y=y), 1),
        ("logical_and logical_or logical_xor", ("bool",), False, dict(x=mask(rows, columns), y=mask(rows, columns)), 1),
        ("where", NUMBER, True, dict(condition=mask(rows, columns), x=x, y=y), 1),
        ("add_n", NUMBER, True, dict(inputs=[x, y, x]), 1),
        ("prod", FLOAT, True, dict(x=Tensor(rows, columns, low=0.9, high=1.1), axis=[1]), 1),
        ("max min", NUMBER, True, dict(x=x, axis=[0]), 1),
        ("argsort", NUMBER, True, dict(x=x), 2),
        ("topk", NUMBER, True, dict(x=x, k=3), 2),
        ("reshape", NUMBER, True, dict(x=x, shape=[-1]), 1),
        ("transpose", NUMBER, True, dict(x=x, perm=[1, 0]), 1),
        ("unsqueeze flip", NUMBER, True, dict(x=x, axis=[1]), 1),
        ("expand", NUMBER, True, dict(x=x, shape=[2, -1, -1]), 1),
        ("slice", NUMBER, True, dict(x=x, axes=[1], starts=[1], ends=[-1], steps=[2]), 1),
        ("concat stack", NUMBER, True, dict(x=[x, y], axis=1), 1),
        ("split", NUMBER, True, dict(x=x, sections=[3, columns - 3], axis=1), 2),
        ("tile", NUMBER, True, dict(x=x, repeat_times=[1, 2]), 1),
        ("pad", NUMBER, True, dict(x=x, paddings=[1, 1, 2, 2]), 1),
        ("full", NUMBER, False, dict(shape=[rows, columns], value=1, dtype=DTYPE), 1),
        ("arange", NUMBER, False, dict(start=0, end=rows * columns, step=1, dtype=DTYPE), 1),
        ("index_select", NUMBER, True, dict(x=x, index=indices(columns, columns), axis=1), 1),
        ("index_add", NUMBER, True, dict(x=x, index=indices(rows, rows), values=y), 1),
        ("take_along_axis", NUMBER, True, dict(x=x, indices=along, axis=1), 1),
        ("put_along_axis", NUMBER, True, dict(x=x, indices=along, values=y, axis=1, reduce="add"), 1),
        ("embedding", FLOAT, True, dict(x=indices(rows, rows), weight=x), 1),
        ("one_hot", ("float32",), False, dict(x=indices(columns, rows), num_classes=columns), 1),
        ("masked_select", NUMBER, True, dict(x=x, mask=mask(rows, columns)), 1),
        ("matmul", FLOAT, True, dict(x=x, y=Tensor(columns, rows // 2)), 1),
        ("layer_norm", FLOAT, True, dict(x=x, scale=row, bias=row), 1),
        ("rms_norm", FLOAT, True, dict(x=x, scale=row), 1),
        ("batch_norm", FLOAT, True, dict(x=pixels, mean=Tensor(c), variance=positive(c), training=True), 3),
        ("cross_entropy", FLOAT, True, dict(logits=x, label=indices(columns, rows)), 1),
        ("label_smooth", FLOAT, True, dict(label=x), 1),
        ("attention", FLOAT, True, dict(query=heads, key=heads, value=heads), 1),
        ("conv2d", FLOAT, True, dict(x=pixels, weight=Tensor(c, c, 3, 3), paddings=[1, 1]), 1),
        ("max_pool2d avg_pool2d", FLOAT, True, dict(x=pixels, **window), 1),
        ("max_pool2d_with_index", FLOAT, True, dict(x=pixels, **window), 2),
        ("unpool", FLOAT, True, dict(x=pixels, indices=indices(4 * h * w, *image), kernel_size=[2, 2], strides=[2, 2]), 1),
        ("nearest_interp bilinear_interp bicubic_interp", FLOAT, True, dict(x=pixels, size=[h * 3 // 2, w * 3 // 2]), 1),
        ("linear_interp", FLOAT, True, dict(x=Tensor(1, rows, columns), size=[columns * 3 // 2]), 1),
        ("trilinear_interp", FLOAT, True, dict(x=Tensor(1, *image), size=[c + 1, h + 3, w + 3]), 1),
        ("grid_sample", FLOAT, True, dict(x=pixels, grid=Tensor(n, h, w, 2, low=-1, high=1)), 1),
        ("sgd", FLOAT, False, dict(param=x, grad=y, learning_rate=0.1), 1),
        ("momentum", FLOAT, False, dict(param=x, grad=y, velocity=x, learning_rate=0.1), 2),
        ("adamw", FLOAT, False, dict(param=x, grad=y, moment1=x, moment2=y, learning_rate=0.1, step=3), 3),
        ("clip_by_norm", FLOAT, True, dict(x=x, max_norm=1.0), 1),
        ("snake", FLOAT, True, dict(x=x, alpha=2.0), 1),
        ("swap_axes", NUMBER, True, dict(x=x, axis1=0, axis2=1), 1),
        ("zeros_like ones_like", NUMBER, False, dict(like=x), 1),
        ("uniform gaussian truncated_gaussian_random", FLOAT, False, dict(shape=[rows, columns], dtype=DTYPE), 1),
        ("dropout", FLOAT, True, dict(x=x, p=0.3), 2),
    ]


def sparse_case(name, op, dtype, rows, columns):
    """`op` on a SelectedRows, which a case can make only as the gradient of a sparse embedding."""
    lookup = case(name, "embedding", dtype, dict(x=indices(rows, rows), weight=Tensor(rows, columns), sparse=True), gradient=True)
    lookup["steps"].append(dict(op=op, args=dict(x="$dt1"), out=["z"]))
    return dict(lookup, outputs=["z"])


def sweep():
    for size, sizes in dict(small=(6, 10, (1, 2, 6, 6)), large=(600, 900, (4, 24, 60, 60))).items():
        for ops, dtypes, has_gradient, args, outputs in catalog(*sizes):
            for op, dtype, strided, gradient in itertools.product(ops.split(), dtypes, (False, True), (False, True)):
                if gradient and not (has_gradient and dtype != "int32") or strided and "dtype" in args and "x" not in args:
                    continue
                name = "-".join([size, dtype, "strided" if strided else "contiguous", "gradient" if gradient else "forward"])
                yield case(f"sweep/{op}/{name}", op, dtype, args, outputs, strided, gradient)
        for op, dtype in itertools.product(("merge_selected_rows", "get_tensor_from_selected_rows", "to_dense"), FLOAT):
            yield sparse_case(f"sweep/{op}/{size}-{dtype}-sparse-forward", op, dtype, *sizes[:2])


def shapes():
    T = Tensor
    calls = [
        ("elementwise", "subtract", "float64", dict(x=T(300, 170), y=T(300, 170))),
        ("elementwise", "multiply", "float32", dict(x=T(8, 96, 40, 40), y=T(96, 1, 1))),
        ("elementwise", "maximum", "float16", dict(x=T(1500, 1100), y=T(1500, 1))),
        ("elementwise", "add", "int64", dict(x=T(90, 1000), y=T(1000))),
        ("elementwise", "sigmoid", "float32", dict(x=T(123457))),
        ("elementwise", "sin", "float32", dict(x=T(1300, 1700))),
        ("elementwise", "silu", "bfloat16", dict(x=T(64, 11008))),
        ("elementwise", "sqrt", "float64", dict(x=positive(700, 700))),
        ("elementwise", "remainder", "int32", dict(x=T(500, 400, low=-9999, high=9999), y=T(400, low=1, high=99))),
        ("elementwise", "cast", "float16", dict(x=T(1000, 3000), dtype="float32")),
        ("elementwise", "equal", "int8", dict(x=T(1000, 1000), y=T(1000, 1000))),
        ("reduce", "sum", "float32", dict(x=T(64, 300, 70), axis=[1])),
        ("reduce", "sum", "float64", dict(x=T(50000, 12), axis=[1])),
        ("reduce", "mean", "float32", dict(x=T(16, 64, 28, 28), axis=[0, 2, 3])),
        ("reduce", "min", "int32", dict(x=T(900, 1300, low=-9999, high=9999), axis=[0])),
        ("reduce", "logsumexp", "float32", dict(x=T(400, 1000), axis=[1])),
        ("reduce", "argmin", "float32", dict(x=T(700, 500), axis=0)),
        ("reduce", "cumsum", "float64", dict(x=T(600, 400), axis=0)),
        ("reduce", "argsort", "float16", dict(x=T(100, 5000), descending=True)),
        ("reduce", "argsort", "int64", dict(x=T(700, 300, low=-1e6, high=1e6), axis=0)),
        ("reduce", "topk", "float32", dict(x=T(16, 50000), k=50)),
        ("move", "concat", "bfloat16", dict(x=[T(8, 64, 900), T(8, 30, 900), T(8, 2, 900)], axis=1)),
        ("move", "stack", "float32", dict(x=[T(400, 300)] * 3, axis=2)),
        ("move", "index_select", "float32", dict(x=T(500, 700), index=indices(700, 400), axis=1)),
        ("move", "embedding", "float32", dict(x=indices(30000, 16, 128), weight=T(30000, 384))),
        ("move", "take_along_axis", "float64", dict(x=T(400, 600), indices=indices(400, 200, 600), axis=0)),
        ("move", "pad", "float32", dict(x=T(4, 32, 60, 60), paddings=[0, 0, 0, 0, 1, 1, 1, 1])),
        ("nn", "softmax", "float32", dict(x=T(8, 12, 128, 128))),
        ("nn", "log_softmax", "bfloat16", dict(x=T(64, 32000))),
        ("nn", "layer_norm", "float32", dict(x=T(2048, 384), scale=T(384), bias=T(384))),
        ("nn", "rms_norm", "bfloat16", dict(x=T(256, 4096), scale=T(4096))),
        ("nn", "cross_entropy", "float32", dict(logits=T(512, 1000), label=indices(1000, 512))),
        ("nn", "bicubic_interp", "float32", dict(x=T(1, 3, 300, 400), size=[450, 600])),
        ("nn", "nearest_interp", "float32", dict(x=T(2, 128, 20, 20), size=[40, 40])),
        ("nn", "avg_pool2d", "float32", dict(x=T(8, 96, 28, 28), kernel_size=[2, 2], strides=[2, 2])),
        ("nn", "adamw", "float32", dict(param=T(700, 700), grad=T(700, 700), moment1=T(700, 700), moment2=positive(700, 700),
                                        learning_rate=0.01, step=5)),
        ("dense", "matmul", "float32", dict(x=T(700, 500), y=T(500, 900))),
        ("dense", "matmul", "float32", dict(x=T(24, 100, 64), y=T(24, 64, 100))),
        ("dense", "matmul", "float32", dict(x=T(8, 1500), y=T(1500, 1100))),
        ("dense", "matmul", "float64", dict(x=T(400, 400), y=T(400, 400))),
        ("dense", "conv2d", "float32", dict(x=T(1, 3, 224, 224), weight=T(64, 3, 7, 7), strides=[2, 2], paddings=[3, 3])),
        ("dense", "conv2d", "float32", dict(x=T(8, 256, 14, 14), weight=T(256, 256, 3, 3), paddings=[1, 1])),
        ("dense", "conv2d", "float32", dict(x=T(4, 128, 28, 28), weight=T(256, 128, 1, 1))),
        ("dense", "attention", "float32", dict(query=T(4, 12, 200, 32), key=T(4, 12, 200, 32), value=T(4, 12, 200, 32))),
    ]
    for n, (group, op, dtype, args) in enumerate(calls):
        yield case(f"{group}/{op}/{dtype}-{n}", op, dtype, args, dict(argsort=2, topk=2, adamw=3).get(op, 1))
    gradients = [
        ("multiply", dict(x=T(600, 800), y=T(600, 1))),
        ("gelu", dict(x=T(512, 1536))),
        ("softmax", dict(x=T(1000, 500))),
        ("matmul", dict(x=T(4, 100, 256), y=T(256, 300))),
    ]
    for op, args in gradients:
        yield case(f"program/{op}/gradient", op, "float32", args, gradient=True)


if __name__ == "__main__":
    sets = dict(sweep=sweep, shapes=shapes)
    if len(sys.argv) != 2 or sys.argv[1] not in sets:
        sys.exit(__doc__)
    for each in sets[sys.argv[1]]():
        print(json.dumps(each))
