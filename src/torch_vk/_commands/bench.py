"""Times products and small models beside this machine's CPU in about a minute, and prints a table for a bug report."""

import argparse
import multiprocessing
import operator
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_vk import vk
from torch_vk._commands import compare

Step = Callable[[], Tensor]
# Builds a step from a device, a dtype and the number by which to divide its sizes.
Builder = Callable[[str, torch.dtype, int], Step]

_BATCH_SECONDS, _CASE_SECONDS = 0.1, 0.7
_TOLERANCE = 0.05  # Only to keep a broken kernel from showing as a quick one; `check` is the test.


def _operator(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Builder:
    def build(device: str, dtype: torch.dtype, shrink: int) -> Step:
        sizes = [[size // shrink if size >= 64 else size for size in shape] for shape in shapes]
        return partial(function, *(torch.randn(size).to(device, dtype) for size in sizes))

    return build


def _training(model: nn.Module, shape: tuple[int, ...], device: str, dtype: torch.dtype) -> Step:
    model, inputs = model.to(device), torch.randn(shape).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=dtype == torch.float16):
            output: Tensor = model(inputs)
        output.float().sub(1).square().sum(1).mean().backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return output

    return step


def _mlp(device: str, dtype: torch.dtype, shrink: int) -> Step:
    width = 512 // shrink
    layers = [layer for _ in range(6) for layer in (nn.Linear(width, width), nn.ReLU())]
    return _training(nn.Sequential(*layers, nn.Linear(width, 10)), (128, width), device, dtype)


def _convnet(device: str, dtype: torch.dtype, shrink: int) -> Step:
    model, channels = nn.Sequential(), 3
    for width in (64 // shrink, 128 // shrink, 256 // shrink):
        for inputs in (channels, width):
            model += nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        model.append(nn.MaxPool2d(2))
        channels = width
    model += nn.Sequential(nn.Flatten(), nn.Linear(channels * 16, 10))
    return _training(model, (64 // shrink, 3, 32, 32), device, dtype)


def _transformer(device: str, dtype: torch.dtype, shrink: int) -> Step:
    width = 512 // shrink
    layers = [nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True) for _ in range(2)]
    return _training(nn.Sequential(*layers), (8, 256 // shrink, width), device, dtype)


_PRODUCT = _operator(torch.mm, (2048, 2048), (2048, 2048))
_CASES: dict[str, tuple[Builder, torch.dtype]] = {
    "add, 32M elements": (_operator(torch.add, (8192, 4096), (8192, 4096)), torch.float32),
    "matrix-vector product, 8192 x 4096": (_operator(torch.mv, (8192, 4096), (4096,)), torch.float32),
    "product, 2048 cubed": (_PRODUCT, torch.float32),
    "product, 2048 cubed, float16": (_PRODUCT, torch.float16),
    "product, 2048 cubed, bfloat16": (_PRODUCT, torch.bfloat16),
    "convolution, 3 x 3, float16": (_operator(F.conv2d, (16, 128, 58, 58), (128, 128, 3, 3)), torch.float16),
    "MLP, a training step": (_mlp, torch.float32),
    "convolutional net, a training step, float16": (_convnet, torch.float16),
    "transformer, a training step, float16": (_transformer, torch.float16),
}


def _measure(builder: Builder, dtype: torch.dtype, device: str, shrink: int) -> tuple[float, Tensor]:
    """The mean time of a step, and the result of the first, which also compiles the kernels."""
    torch.manual_seed(0)
    step = builder(device, dtype, shrink)
    first = step().detach().cpu()

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        vk.synchronize()
        return (time.perf_counter() - start) / calls

    end = time.perf_counter() + _CASE_SECONDS
    times, counts = [batch(1)], [1]
    while time.perf_counter() < end:
        counts.append(max(1, int(_BATCH_SECONDS / min(times))))
        times.append(batch(counts[-1]))
    return sum(map(operator.mul, times, counts)) / sum(counts), first


def _time_in_this_process(names: list[str], device: int, shrink: int) -> dict[str, float]:
    vk.set_device(device)
    return {name: _measure(*_CASES[name], "vk", shrink)[0] for name in names}


def _time_without_matrix_units(names: list[str], device: int, shrink: int) -> dict[str, float]:
    """Capabilities are fixed when the drivers start, so this takes another process."""
    hidden = ",".join(filter(None, [os.environ.get("TORCH_VK_DISABLE"), "cooperative_matrix"]))
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, TORCH_VK_DISABLE=hidden), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(_time_in_this_process, names, device, shrink).result()


def _compare_engines(times: dict[str, float], device: int, shrink: int) -> None:
    properties = vk.get_device_properties()
    if not properties.has_float16_matrices:
        return print("\nThis device has no matrix units that torch-vk can use.")
    has_units = {torch.float16: True, torch.bfloat16: properties.has_bfloat16_matrices}
    if not (names := [name for name in times if has_units.get(_CASES[name][1])]):
        return None
    vk.empty_cache()
    plain = _time_without_matrix_units(names, device, shrink)
    print("\n| case | matrix units, ms | plain kernels, ms | speed-up |\n|---|---|---|---|")
    for name in names:
        print(f"| {name} | {times[name] * 1e3:.3f} | {plain[name] * 1e3:.3f} | {plain[name] / times[name]:.2f} |")
    gain = statistics.geometric_mean(plain[name] / times[name] for name in names)
    advice = f"Plain kernels are {1 / gain:.2f} times as fast here: set TORCH_VK_DISABLE=cooperative_matrix."
    print(
        "", f"Matrix units are {gain:.2f} times as fast here, and are the default." if gain >= 1 else advice, sep="\n"
    )


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compare.add_arguments(parser)
    parser.add_argument("--small", action="store_true", help="divide the sizes by 8, as for a software driver")


def main(arguments: argparse.Namespace) -> int:
    compare.use_device(arguments.device)
    cases = compare.select(_CASES, arguments.pattern)
    shrink = 8 if arguments.small or vk.get_device_properties().kind == "software" else 1
    print(f"\nvk:{arguments.device} beside {_cpu_name()} with {torch.get_num_threads()} threads.")
    # Most CPUs emulate half types, which would flatter the GPU.
    print("The CPU always computes in float32.", f"The sizes are divided by {shrink}." if shrink > 1 else "")
    print("\n| case | vk, ms | CPU, ms | speed-up |\n|---|---|---|---|")
    times = {}
    for name, (builder, dtype) in cases.items():
        print(f"| {name} |", end=" ", flush=True)
        try:
            ours, result = _measure(builder, dtype, "vk", shrink)
        except RuntimeError as error:
            print(f"FAILED: {compare.summarize(error)} | | |")
            continue
        cpu, expected = _measure(builder, torch.float32, "cpu", shrink)
        if compare.relative_error([result], [expected]) > _TOLERANCE:
            print("FAILED: the result differs from the CPU's | | |")
            continue
        print(f"{ours * 1e3:.3f} | {cpu * 1e3:.3f} | {cpu / ours:.2f} |", flush=True)
        times[name] = ours
    _compare_engines(times, arguments.device, shrink)
    return int(len(times) < len(cases))
