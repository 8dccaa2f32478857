"""Prints the nanoseconds for one call of each case in eager PyTorch, timed as opsmith is."""
import json
import statistics
import sys
import time

import torch
import torch.nn.functional as F

device, calls, cases = json.loads(sys.argv[1])
# opsmith computes float32 convolutions in float32.
torch.backends.cudnn.allow_tf32 = False


def gradients(inputs, f):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(f(inputs).square().mean(), inputs)


def batch(run, inputs):
    start, count = time.perf_counter_ns(), 0
    while time.perf_counter_ns() - start < 1e7:
        for _ in range(calls):
            run(inputs)
        if device != "cpu":
            torch.accelerator.synchronize()
        count += calls
    return (time.perf_counter_ns() - start) / count


times = []
for dtype, shapes, expression in cases:
    inputs = [(2 * torch.rand(shape, device=device) - 1).to(getattr(torch, dtype)) for shape in shapes]
    run = eval(f"lambda x: {expression}")
    times.append(statistics.median([batch(run, inputs) for _ in range(8)][1:]))
print(json.dumps(times))
