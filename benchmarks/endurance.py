"""Checks that memory stays flat over a long run, and that costs grow in step with the work.

    python benchmarks/endurance.py [soak | scaling] [--steps 100000] [--shrink 1]

`soak` trains on shapes that change at every step, and prints the memory after each tenth of the run. `scaling` runs
each case at its usual size and at ten times that. Either exits with an error if it exceeds its limit.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable

import psutil
import torch
import torch.nn.functional as F
from torch import nn

import torch_vk  # noqa: F401

MIB = 1 << 20
# After the first fifth of the run, by which every kernel is compiled. A leak of 100 bytes a step exceeds the first.
HOST_GROWTH = 7 * MIB
DEVICE_GROWTH = 1.1
# For ten times the work. The margin on time is for caches that the usual size fits, and for sorting's logarithm.
TIME_RATIO = 15
MEMORY_RATIO = 11

Step = Callable[[], object]


def soak(steps: int, shrink: int) -> bool:
    most_rows, longest = max(64 // shrink, 2), max(256 // shrink, 16)
    embedding, mix = nn.Embedding(1000, 32).vk(), nn.Conv1d(32, 32, 3, padding=1, bias=False).vk()
    optimizer = torch.optim.AdamW([embedding.weight, mix.weight], fused=True)
    sizes, side = random.Random(0), torch.vk.Stream()

    def upload(batch: int, length: int) -> torch.Tensor:
        tokens = torch.randint(1000, (batch, length))
        if (batch + length) % 16:
            return tokens.vk()
        with torch.vk.stream(side):
            tokens = tokens.pin_memory().vk(non_blocking=True)
        torch.vk.current_stream().wait_stream(side)
        tokens.record_stream(torch.vk.current_stream())
        return tokens

    def step() -> torch.Tensor:
        tokens = upload(sizes.randint(1, most_rows), sizes.randint(9, longest))
        x = F.interpolate(mix(embedding(tokens).mT), sizes.randint(9, longest), mode="linear")
        loss = F.cross_entropy(x.mean(2), tokens[:, 0] % 32)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    print(
        f"{'steps':>8} {'host MiB':>9} {'allocated':>10} {'reserved':>9} {'compiles':>9} {'us a step':>10} {'loss':>6}"
    )
    hosts, devices = [], []
    for tenth in range(1, 11):
        start = time.perf_counter()
        for _ in range(steps // 10):
            loss = step()
        value, each = loss.item(), (time.perf_counter() - start) / (steps // 10)
        hosts.append(psutil.Process().memory_info().rss)
        devices.append(torch.vk.memory_reserved())
        print(
            f"{tenth * (steps // 10):8} {hosts[-1] / MIB:9.1f} {torch.vk.memory_allocated() / MIB:10.2f} "
            f"{devices[-1] / MIB:9.1f} {torch.vk.stats()['compiles']:9} {each * 1e6:10.0f} {value:6.2f}",
            flush=True,
        )
    return hosts[-1] - hosts[1] <= HOST_GROWTH and devices[-1] <= DEVICE_GROWTH * devices[1]


def training(model: nn.Module, *shape: int) -> Step:
    model, x = model.vk(), torch.randn(shape, device="vk")
    return lambda: model(x).square().mean().backward()


def sorting(count: int) -> Step:
    return torch.randn(count, device="vk").sort


def embedding_gradient(count: int) -> Step:
    table, index = nn.Embedding(1000, 64).vk(), torch.randint(1000, (count,), device="vk")
    return lambda: table(index).sum().backward()


def live_tensors(count: int) -> Step:
    return lambda: [torch.empty(128 << index % 5, device="vk") for index in range(count)]


def uploads(count: int) -> Step:
    x = torch.ones(256)
    return lambda: [x.vk() for _ in range(count)]


def optimizer_step(count: int) -> Step:
    parameters = [torch.ones(1000, device="vk", requires_grad=True) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    return torch.optim.AdamW(parameters, fused=True).step


def capture_and_replay(count: int) -> Step:
    x = torch.ones(256, device="vk")

    def step() -> None:
        graph = torch.vk.Graph()
        graph.capture_begin()
        for _ in range(count):
            x.copy_(x + 1)
        graph.capture_end()
        graph.replay()

    return step


# What grows: (its usual size, the step at a size)
CASES: dict[str, tuple[int, Callable[[int], Step]]] = {
    "images through a convolution": (
        32,
        lambda n: training(nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU()), n, 64, 56, 56),
    ),
    "sequences through a transformer layer": (
        8,
        lambda n: training(nn.TransformerEncoderLayer(512, 8, batch_first=True), n, 512, 512),
    ),
    "sorted elements": (10_000_000, sorting),
    "indices of an embedding's gradient": (500_000, embedding_gradient),
    "live tensors": (5_000, live_tensors),
    "small uploads": (2_000, uploads),
    "parameters of an optimizer": (500, optimizer_step),
    "commands of a graph": (1_000, capture_and_replay),
}


def measure(build: Callable[[int], Step], size: int) -> tuple[float, int]:
    """The mean of five steps in seconds, and the peak of allocated memory."""
    torch.vk.empty_cache()
    torch.vk.reset_peak_memory_stats()
    before, step, times = torch.vk.memory_allocated(), build(size), []
    for _ in range(6):
        start = time.perf_counter()
        step()
        torch.vk.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.fmean(times[1:]), torch.vk.max_memory_allocated() - before


def scaling(shrink: int) -> bool:
    print(f"{'ten times the':40} {'usual ms':>9} {'time':>6} {'memory':>7}")
    holds = True
    for name, (usual, build) in CASES.items():
        (seconds, memory), (more_seconds, more_memory) = (measure(build, max(usual // shrink, 1) * n) for n in (1, 10))
        print(f"{name:40} {seconds * 1e3:9.2f} {more_seconds / seconds:6.1f} {more_memory / memory:7.1f}", flush=True)
        holds &= more_seconds <= TIME_RATIO * seconds and more_memory <= MEMORY_RATIO * memory
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["soak", "scaling"], help="by default, both")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--shrink", type=int, default=1, help="divides the usual sizes, for a small device")
    options = parser.parse_args()
    print(f"{torch.vk.get_device_name()}, PyTorch {torch.__version__}")
    parts = {"scaling": lambda: scaling(options.shrink), "soak": lambda: soak(max(options.steps, 10), options.shrink)}
    if failed := [name for name, run in parts.items() if options.part in (None, name) and not run()]:
        sys.exit(f"Past its limit: {', '.join(failed)}")


if __name__ == "__main__":
    main()
