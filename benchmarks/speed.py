"""Times the same PyTorch calls on "vk" and on CUDA, on one card, and prints CUDA's time over ours.

    python benchmarks/speed.py [PATTERN] [--device vk] [--peer cuda] [--json FILE]

PATTERN is a regular expression on "group/case". Each side runs in a process of its own with
PyTorch's default settings. A case counts only if both sides computed the same values: within 2% for
operators, and 20% for a model's gradients, which rounding alone moves by up to 12%. Cases bound by the
host vary by up to 20% between processes, the others by under 8%.
"""

import argparse
import json
import math
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from workloads import WORKLOADS, Step, noise

Case = Callable[[str], Step]
Table = Callable[[], dict[str, Case]]
Shape = tuple[int, ...]
Measurement = tuple[float, list[list[float]]] | str  # seconds and samples of the results, or an error
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
NCHW, NHWC = torch.contiguous_format, torch.channels_last

# group: (floor for every case, floor for the geometric mean)
FLOORS = {
    "launch": (0.9, 1.2),
    "upsample": (0.95, 3.0),
    "optimizer": (0.95, 1.0),
    "linear16": (0.28, 0.48),
    "linear32": (0.65, 0.75),
    "matvec": (0.85, 0.95),
    "memory": (0.85, 1.2),
    "conv": (0.22, 0.5),
    "attention": (0.15, 0.22),
    "model": (0.8, 1.1),
}


def operand(shape: Shape, device: str, dtype: torch.dtype = F32, layout: torch.memory_format = NCHW) -> torch.Tensor:
    return noise(shape, device, dtype).clone(memory_format=layout if len(shape) == 4 else NCHW)


def forward(op: Callable, *shapes: Shape, dtype: torch.dtype = F32, layout: torch.memory_format = NCHW) -> Case:
    def build(device: str) -> Step:
        inputs = [operand(shape, device, dtype, layout) for shape in shapes]
        return lambda: (op(*inputs),)

    return build


def backward(op: Callable, *shapes: Shape, dtype: torch.dtype = F32, layout: torch.memory_format = NCHW) -> Case:
    def build(device: str) -> Step:
        inputs = [operand(shape, device, dtype, layout).requires_grad_() for shape in shapes]
        output = op(*inputs)
        upstream = operand(tuple(output.shape), device, output.dtype, layout)
        return lambda: torch.autograd.grad(output, inputs, upstream, retain_graph=True)

    return build


def both(name: str, op: Callable, *shapes: Shape, **options: object) -> dict[str, Case]:
    return {name: forward(op, *shapes, **options), f"{name} backward": backward(op, *shapes, **options)}


def optimizer(make: Callable, shapes: list[Shape]) -> Case:
    def build(device: str) -> Step:
        parameters = [operand(shape, device).requires_grad_() for shape in shapes]
        for parameter in parameters:
            parameter.grad = operand(tuple(parameter.shape), device)
        update = make(parameters, lr=0.1, fused=True)
        update.step()  # so that the checked step uses the optimizer's state
        return lambda: update.step() or parameters

    return build


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {}

    table["launch/add"] = forward(torch.add, (1024,), (1024,))
    table["launch/linear"] = forward(F.linear, (8, 64), (64, 64), (64,))
    table["launch/sum to host"] = forward(lambda x: x.sum().cpu(), (1024,))

    for mode in ("nearest", "bilinear"):
        for dtype, kind in ((F32, "f32"), (F16, "f16")):
            for layout, order in ((NCHW, "nchw"), (NHWC, "nhwc")):
                resize = partial(F.interpolate, scale_factor=2, mode=mode)
                table |= both(
                    f"upsample/{mode} {kind} {order}", resize, (16, 128, 128, 128), dtype=dtype, layout=layout
                )
    table |= both(
        "upsample/bilinear to size", partial(F.interpolate, size=(1080, 1920), mode="bilinear"), (32, 3, 405, 721)
    )

    many, large = [(256, 256, 3), (256,), (256,)] * 54, [(4096, 4096)] * 12
    table["optimizer/sgd many"] = optimizer(partial(torch.optim.SGD, momentum=0.9), many)
    table["optimizer/sgd large"] = optimizer(partial(torch.optim.SGD, momentum=0.9), large)
    table["optimizer/adamw large"] = optimizer(torch.optim.AdamW, large)

    for m, n, k in ((4096, 4096, 4096), (16384, 3072, 768), (8192, 50257, 768)):
        table |= both(f"linear16/bf16 {m}x{n}x{k}", F.linear, (m, k), (n, k), (n,), dtype=BF16)
    table["linear16/f16 4096x4096x4096"] = forward(F.linear, (4096, 4096), (4096, 4096), dtype=F16)
    table |= both("linear32/4096x4096x4096", F.linear, (4096, 4096), (4096, 4096), (4096,))
    table |= both("linear32/8000x1000x777", F.linear, (8000, 777), (1000, 777), (1000,))
    for rows in (1, 8):
        table[f"matvec/bf16 {rows} rows"] = forward(F.linear, (rows, 4096), (128256, 4096), dtype=BF16)

    square, tokens, images = (16384, 8192), (131072, 1024), (128, 256, 56, 56)
    table["memory/add"] = forward(torch.add, square, square)
    table["memory/broadcast mul bf16"] = forward(torch.mul, square, (8192,), dtype=BF16)
    table["memory/cast"] = forward(lambda x: x.bfloat16(), square)
    table["memory/transpose"] = forward(lambda x: x.t().contiguous(), square)
    table["memory/cat"] = forward(lambda a, b: torch.cat([a, b], 1), images, images, dtype=F16)
    table["memory/sum rows"] = forward(lambda x: x.sum(1), square)
    table["memory/sum columns"] = forward(lambda x: x.sum(0), square)
    table["memory/cumsum"] = forward(lambda x: x.cumsum(1), square)
    table |= both("memory/gelu bf16", F.gelu, square, dtype=BF16)
    table |= both("memory/log_softmax", lambda x: x.log_softmax(1), (4096, 50257))
    table |= both(
        "memory/layer_norm bf16", lambda x, w, b: F.layer_norm(x, (1024,), w, b), tokens, (1024,), (1024,), dtype=BF16
    )
    table |= both("memory/group_norm", lambda x: F.group_norm(x, 8), images)
    table |= both(
        "memory/batch_norm bf16", lambda x: F.batch_norm(x, None, None, training=True), images, dtype=BF16, layout=NHWC
    )
    table |= both("memory/max_pool2d bf16", lambda x: F.max_pool2d(x, 3, 2, 1), images, dtype=BF16, layout=NHWC)

    conv = partial(F.conv2d, padding=1)
    table |= both("conv/3x3 bf16 nhwc", conv, (256, 128, 28, 28), (128, 128, 3, 3), dtype=BF16, layout=NHWC)
    table |= both("conv/3x3 f16 nchw", conv, (16, 96, 256, 256), (32, 96, 3, 3), dtype=F16)
    table |= both("conv/1x1 bf16 nhwc", F.conv2d, (256, 256, 56, 56), (64, 256, 1, 1), dtype=BF16, layout=NHWC)
    table |= both(
        "conv/depthwise bf16 nhwc", partial(conv, groups=256), images, (256, 1, 3, 3), dtype=BF16, layout=NHWC
    )

    causal = partial(F.scaled_dot_product_attention, is_causal=True)
    table |= both("attention/causal 1024x64", causal, *[(32, 12, 1024, 64)] * 3, dtype=BF16)
    table |= both("attention/full 4096x128", F.scaled_dot_product_attention, *[(2, 16, 4096, 128)] * 3, dtype=BF16)

    return table | {f"model/{name}": build for name, build in WORKLOADS.items()}


def time_step(step: Step, synchronize: Callable[[], None], seconds: float = 0.05) -> float:
    """Mean wall time of one call over five batches of about `seconds`, after warming up."""

    def batch(calls: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        synchronize()
        return (time.perf_counter() - start) / calls

    batch(2)
    calls = max(1, round(seconds / batch(2)))
    return statistics.fmean(batch(calls) for _ in range(5))


def samples(name: str, results: Sequence[torch.Tensor]) -> list[list[float]]:
    flat = [result.detach().flatten() for result in results]
    if name.startswith("model/") and len(flat) > 1:
        # The loss, every gradient's size, and the last layer's gradients: rounding turns the earlier ones.
        flat = [flat[0], torch.stack([gradient.square().sum().sqrt() for gradient in flat[1:]]), *flat[-2:]]
    return [values[:: len(values) // 4096 | 1].cpu().double().tolist() for values in flat]


def measure(table: Table, device: str, pattern: str) -> dict[str, Measurement]:
    if device == "vk":
        import torch_vk  # noqa: F401
    results: dict[str, Measurement] = {}
    for name, build in table().items():
        if not re.search(pattern, name):
            continue
        torch.manual_seed(0)
        try:
            step = build(device)
            first = samples(name, step())
            results[name] = time_step(step, torch.get_device_module(device).synchronize), first
        except (RuntimeError, NotImplementedError) as error:
            results[name] = str(error).splitlines()[0][:100]
    return results


def speedup(ours: Measurement, peer: Measurement, tolerance: float) -> tuple[float, str]:
    """The ratio and a remark; the ratio is zero where a side failed or the values differ."""
    if isinstance(ours, str) or isinstance(peer, str):
        return 0.0, ours if isinstance(ours, str) else f"peer: {peer}"
    for index, (got, expected) in enumerate(zip(ours[1], peer[1], strict=True)):
        if len(got) != len(expected) or not math.dist(got, expected) <= tolerance * math.hypot(*expected):
            return 0.0, f"result {index} differs"
    return peer[0] / ours[0], f"{ours[0] * 1e3:9.3f} ms, peer {peer[0] * 1e3:9.3f} ms"


def compare(table: Table, floors: dict[str, tuple[float, float]], usage: str) -> int:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="vk")
    parser.add_argument("--peer", default="cuda")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # the peer's process must not load our device
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, peer = (pool.submit(measure, table, device, args.pattern).result() for device in (args.device, args.peer))
    if not ours:
        parser.error(f"no case matches {args.pattern!r}")
    ratios: dict[str, float] = {}
    for name in ours:
        ratios[name], remark = speedup(ours[name], peer[name], 0.2 if name.startswith("model/") else 0.02)
        print(f"{name:44} {ratios[name]:5.2f}x  {remark}")
    if args.peer != "cuda":  # The floors are stated against CUDA.
        if args.json:
            args.json.write_text(json.dumps({"ratios": ratios}, indent=1))
        return not all(ratios.values())

    short = []
    for group, (least, mean_floor) in floors.items():
        if values := [ratio for name, ratio in ratios.items() if name.startswith(f"{group}/")]:
            mean = statistics.geometric_mean(values) if min(values) else 0.0
            print(f"{group:10} mean {mean:5.2f}x (floor {mean_floor}), worst {min(values):5.2f}x (floor {least})")
            if mean < mean_floor or min(values) < least:
                short.append(group)
    if args.json:
        args.json.write_text(json.dumps({"ratios": ratios, "short": short}, indent=1))
    print("below the floor:", ", ".join(short) or "nothing")
    return bool(short)


if __name__ == "__main__":
    raise SystemExit(compare(cases, FLOORS, __doc__))
