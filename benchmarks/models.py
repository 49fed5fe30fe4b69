"""Shows where each workload's step goes on "vk" and on CUDA, on one card, as a Markdown table.

    python models.py [NAME ...] [--device vk] [--peer cuda]

A slow host flatters cheap launches, so the time that the GPU is busy, from torch.profiler, stands beside the wall time.
Every measurement has a process of its own. Ours runs twice: with empty kernel caches, then with the ones that left.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
from speed import time_step
from torch.profiler import ProfilerActivity, profile
from workloads import WORKLOADS

DRIVER_CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")


@dataclass
class Measurement:
    first_step: float
    wall: float
    busy: float
    peak_bytes: int
    fallbacks: int


def measure(name: str, device: str) -> Measurement:
    if device == "vk":
        import torch_vk  # noqa: F401
    module = torch.get_device_module(device)
    step = WORKLOADS[name](device)
    module.synchronize()
    module.reset_peak_memory_stats()
    start = time.perf_counter()
    step()
    module.synchronize()
    first_step = time.perf_counter() - start
    wall = time_step(step, module.synchronize)
    on_device = ProfilerActivity.PrivateUse1 if device == "vk" else ProfilerActivity.CUDA
    with profile(activities=[ProfilerActivity.CPU, on_device]) as profiler:
        step()
        module.synchronize()
    busy = sum(kernel.duration for event in profiler.events() for kernel in event.kernels) / 1e6
    fallbacks = module.stats()["fallbacks"] if device == "vk" else 0
    return Measurement(first_step, wall, busy, module.max_memory_allocated(), fallbacks)


def measure_apart(name: str, device: str) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, name, device).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--device", default="vk")
    parser.add_argument("--peer", default="cuda")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no workload is named {' or '.join(sorted(unknown))}")

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # The peer's process must not load our device.
    print("| workload | step, ms | peer's | GPU busy, ms | peer's | peak memory over peer's ", end="")
    print("| first step, s: cold | warm | fallbacks |\n" + "|---" * 9 + "|")
    for name in args.names or WORKLOADS:
        with tempfile.TemporaryDirectory() as caches:
            os.environ.update(dict.fromkeys(("TORCH_VK_CACHE_DIR", *DRIVER_CACHE_VARIABLES), caches))
            cold, ours, peer = (measure_apart(name, device) for device in (args.device, args.device, args.peer))
        times = " | ".join(f"{seconds * 1e3:.2f}" for seconds in (ours.wall, peer.wall, ours.busy, peer.busy))
        print(
            f"| {name} | {times} | {ours.peak_bytes / peer.peak_bytes:.2f} "
            f"| {cold.first_step:.1f} | {ours.first_step:.1f} | {ours.fallbacks} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
