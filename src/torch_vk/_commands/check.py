"""Tests the device against the CPU in about a minute, and prints a report fit for a bug report."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_vk import vk
from torch_vk._commands import compare
from torch_vk._commands.compare import add_arguments as add_arguments

# Returns its error as a share of the error that it allows.
Case = Callable[[], float]

# Of a tensor's largest magnitude. The reference is the CPU's float64 result for the same rounded inputs.
_TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def _like_cpu(
    function: Callable[..., Any], *shapes: tuple[int, ...], dtype: torch.dtype = torch.float32, gradients: bool = True
) -> Case:
    def results(device: str, precision: torch.dtype) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)

        def draw(shape: tuple[int, ...]) -> Tensor:
            return torch.randn(shape, generator=generator).to(dtype).to(precision).to(device)

        inputs = [draw(shape).requires_grad_(gradients) for shape in shapes]
        output = function(*inputs)
        if gradients:
            return [output, *torch.autograd.grad(output, inputs, draw(output.shape))]
        return [output] if isinstance(output, Tensor) else list(output)

    return lambda: compare.relative_error(results("vk", dtype), results("cpu", torch.float64)) / _TOLERANCES[dtype]


_forward = partial(_like_cpu, gradients=False)


def _indices(like: Tensor, limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(1)).to(like.device)


def _special_values(like: Tensor) -> list[Tensor]:
    x = like.new_tensor([math.nan, math.inf, -math.inf, 0.0, -2.0, 0.5, 20.0])
    return [x.tanh(), x.log(), x.pow(3), x.maximum(x.new_ones(())), x.amax()]


def _integers(like: Tensor) -> list[Tensor]:
    a, b = _indices(like, 2**50, 999) - 2**49, _indices(like, 20, 999) * 2 - 19
    return [a // b, a % b, (a >> 3).to(torch.int8), (a > b).sum()]


def _adamw(*tensors: Tensor) -> list[Tensor]:
    parameters = [tensor.clone() for tensor in tensors]
    for parameter in parameters:
        parameter.grad = parameter + 0.5
    optimizer = torch.optim.AdamW(parameters, lr=0.1, fused=True)
    for _ in range(2):
        optimizer.step()
    return parameters


def _dependent_launches(x: Tensor) -> Tensor:
    """Every step reads what the last one wrote, through an overlapping view, so a missing barrier shows."""
    x = _indices(x, 1000, *x.shape)
    for step in range(1, 200):
        x[step:] = x[:-step] + 1
    return x


def _two_streams() -> float:
    values, side = torch.arange(1 << 20).pin_memory(), vk.Stream()
    with vk.stream(side):
        doubled = values.to("vk", non_blocking=True) * 2
    vk.current_stream().wait_stream(side)
    return compare.relative_error([doubled + 1], [values * 2 + 1])


def _graph_replay() -> float:
    x, graph = torch.zeros(1000, device="vk"), vk.Graph()
    with vk.graph(graph):
        x.add_(1).mul_(2)
    for _ in range(3):
        graph.replay()
    return compare.relative_error([x], [torch.full((1000,), 14.0)])


def _random_numbers() -> float:
    count = 100_000
    first, second = (torch.randn(count, device="vk", generator=torch.Generator("vk").manual_seed(0)) for _ in range(2))
    values = first.cpu()
    deviation = max(abs(float(values.mean())), abs(float(values.std()) - 1))
    return deviation / (5 / math.sqrt(count)) if values.equal(second.cpu()) else math.inf


def _index_error() -> float:
    table = torch.ones(4, device="vk")
    try:
        table[torch.tensor([4], device="vk")].cpu()
    except IndexError:
        return compare.relative_error([table + 1], [torch.full((4,), 2.0)])
    return math.inf


def _cases() -> dict[str, Case]:
    image, rows, heads = (2, 8, 19, 21), (37, 1031), (1, 2, 70, 32)
    convolve = partial(F.conv2d, padding=1)
    attend = partial(F.scaled_dot_product_attention, is_causal=True)
    cases = {
        "copies": _forward(lambda x: [x.t().contiguous(), x[::2, 1::3].clone(), torch.cat([x, x[:5]])], rows),
        "arithmetic": _like_cpu(lambda a, b: a * b + a, rows, rows[1:]),
        "functions": _forward(lambda x: [x.exp(), (x * 1024).sin(), F.gelu(x)], rows),
        "NaN and infinity": _forward(_special_values, ()),
        "integers": _forward(_integers, ()),
        "reductions": _forward(lambda x: [x.sum(0), x.abs().sum(), x.var(1), x.argmax(1)], rows),
        "running sums": _forward(lambda x: x.cumsum(1), rows),
        "sorting": _forward(lambda x: [*x.sort(stable=True), (x > 1).nonzero()], (2, 5000)),
        "embedding": _like_cpu(lambda table: F.embedding(_indices(table, 50, 300), table), (50, 24)),
        "cross entropy": _like_cpu(lambda x: F.cross_entropy(x, _indices(x, rows[1], rows[0])), rows),
        "layer norm": _like_cpu(lambda x, w, b: F.layer_norm(x, rows[1:], w, b), rows, rows[1:], rows[1:]),
        "batch norm": _like_cpu(lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), image, (8,), (8,)),
        "pooling": _like_cpu(lambda x: F.max_pool2d(x, 3, 2, 1), image),
        "resizing": _like_cpu(partial(F.interpolate, scale_factor=2, mode="bilinear"), image),
        "matrix-vector product": _forward(F.linear, (1, 520), (300, 520)),
    }
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        kind = str(dtype).removeprefix("torch.")
        cases[f"product, {kind}"] = _like_cpu(F.linear, (136, 200), (152, 200), (152,), dtype=dtype)
        cases[f"convolution, {kind}"] = _like_cpu(convolve, image, (16, 8, 3, 3), dtype=dtype)
        cases[f"attention, {kind}"] = _like_cpu(attend, heads, heads, heads, dtype=dtype)
    if vk.get_device_properties().has_float64:
        cases["float64"] = _forward(lambda x: x.exp().sum(1), rows, dtype=torch.float64)
    return cases | {
        "fused optimizer": _forward(_adamw, rows, (7,), image),
        "dependent launches": _forward(_dependent_launches, (50_000,)),
        "two streams": _two_streams,
        "graph replay": _graph_replay,
        "random numbers": _random_numbers,
        "index error": _index_error,
    }


def _verdict(case: Case) -> str:
    try:
        share = case()
        vk.synchronize()
    except Exception as error:
        return f"FAILED: {compare.summarize(error)}"
    return "ok" if share <= 1 else f"FAILED: the error is {share:.3g} times the tolerance"


def main(arguments: argparse.Namespace) -> int:
    compare.use_device(arguments.device)
    cases = compare.select(_cases(), arguments.pattern)
    print(f"\nvk:{arguments.device} against the CPU:")
    start, failures = time.perf_counter(), 0
    for name, case in cases.items():
        print(f"  {name:24}", end=" ", flush=True)  # First, so that it is there if the driver crashes.
        verdict = _verdict(case)
        print(verdict)
        failures += verdict != "ok"
    print(f"{len(cases) - failures} passed and {failures} failed, in {time.perf_counter() - start:.0f} s.")
    if failures:
        print("Please report all of the above, and whether it passes with TORCH_VK_DISABLE=all.")
    return int(failures > 0)
