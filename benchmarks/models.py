"""Shows where each workload's step goes on "vk" and on CUDA, on one card, as a Markdown table.

    python models.py [NAME ...] [--device vk] [--peer cuda] [--compiled]

A slow host flatters cheap launches, so the time that the GPU is busy, from torch.profiler, stands beside the wall time.
Every measurement has a process of its own. Ours runs twice: with empty kernel caches, then with the ones that left.
The error is the relative difference between both sides' first loss or output.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
from everyday import EVERYDAY
from speed import samples, time_step
from torch.profiler import ProfilerActivity, profile
from workloads import WORKLOADS

MODELS = WORKLOADS | EVERYDAY
DRIVER_CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")


@dataclass
class Measurement:
    first_step: float
    wall: float
    busy: float
    peak_bytes: int
    fallbacks: int
    result: list[float]


def measure(name: str, device: str, compiled: bool) -> Measurement:
    if device == "vk":
        import torch_vk  # noqa: F401
    module = torch.get_device_module(device)
    torch.manual_seed(0)
    step = MODELS[name](device)
    if compiled:
        step.model.compile()
    module.synchronize()
    module.reset_peak_memory_stats()
    start = time.perf_counter()
    (result,) = samples(name, step()[:1])
    module.synchronize()
    first_step = time.perf_counter() - start
    wall = time_step(step, module.synchronize)
    on_device = ProfilerActivity.PrivateUse1 if device == "vk" else ProfilerActivity.CUDA
    with profile(activities=[ProfilerActivity.CPU, on_device]) as profiler:
        step()
        module.synchronize()
    busy = sum(kernel.duration for event in profiler.events() for kernel in event.kernels) / 1e6
    fallbacks = module.stats()["fallbacks"] if device == "vk" else 0
    return Measurement(first_step, wall, busy, module.max_memory_allocated(), fallbacks, result)


def measure_apart(name: str, device: str, compiled: bool = False) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, name, device, compiled).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--device", default="vk")
    parser.add_argument("--peer", default="cuda")
    parser.add_argument("--compiled", action="store_true", help="compile our side, of the models of everyday.py")
    args = parser.parse_args()
    offered = EVERYDAY if args.compiled else MODELS
    if unknown := set(args.names) - set(offered):
        parser.error(f"no workload is named {' or '.join(sorted(unknown))}")

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # The peer's process must not load our device.
    print("| workload | ratio | step, ms | peer's | GPU busy, ms | peer's | peak memory over peer's ", end="")
    print("| first step, s: cold | warm | fallbacks | error |\n" + "|---" * 11 + "|")
    ratios = []
    for name in args.names or offered:
        with tempfile.TemporaryDirectory() as caches:
            os.environ.update(dict.fromkeys(("TORCH_VK_CACHE_DIR", *DRIVER_CACHE_VARIABLES), caches))
            cold, ours = (measure_apart(name, args.device, args.compiled) for _ in range(2))
            peer = measure_apart(name, args.peer)
        ratios.append(peer.wall / ours.wall)
        error = math.dist(ours.result, peer.result) / (math.hypot(*peer.result) or 1)
        times = " | ".join(f"{seconds * 1e3:.2f}" for seconds in (ours.wall, peer.wall, ours.busy, peer.busy))
        print(
            f"| {name} | {ratios[-1]:.2f} | {times} | {ours.peak_bytes / peer.peak_bytes:.2f} "
            f"| {cold.first_step:.1f} | {ours.first_step:.1f} | {ours.fallbacks} | {error:.0e} |",
            flush=True,
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
