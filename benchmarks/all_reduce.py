"""Times all-reduce on "vk" tensors and on CPU tensors, in one Gloo group, and prints the CPU's time over ours.

    torchrun --nproc-per-node 2 benchmarks/all_reduce.py [MEGABYTES ...]

Ranks share a GPU where there are too few. The two sides take turns, and each time is a mean.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist

import torch_vk  # noqa: F401

FLOOR, FLOOR_MEGABYTES = 0.7, 100
REPEATS = 15


def time_all_reduce(tensor: torch.Tensor) -> float:
    ranks = dist.get_world_size()
    tensor.fill_(dist.get_rank() + 1)
    torch.vk.synchronize()
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(tensor)
    torch.vk.synchronize()
    seconds = time.perf_counter() - start
    if not tensor.eq(ranks * (ranks + 1) // 2).all():
        raise SystemExit(f"The sum on {tensor.device} is wrong")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("megabytes", nargs="*", type=float, default=[0.004, 1, 25, FLOOR_MEGABYTES])
    sizes = parser.parse_args().megabytes
    torch.vk.set_device(int(os.environ["LOCAL_RANK"]) % torch.vk.device_count())
    dist.init_process_group()
    short = False
    for megabytes in sizes:
        tensors = [torch.empty(round(megabytes * 1e6 / 4), device=device) for device in ("vk", "cpu")]
        turns = [[time_all_reduce(tensor) for tensor in tensors] for _ in range(1 + REPEATS)][1:]
        ours, peer = map(statistics.fmean, zip(*turns, strict=True))
        if dist.get_rank() == 0:
            floor = f" (floor {FLOOR})" if megabytes == FLOOR_MEGABYTES else ""
            print(
                f"{megabytes:7g} MB {peer / ours:5.2f}x {ours * 1e3:8.2f} ms, CPU tensors {peer * 1e3:8.2f} ms{floor}"
            )
            short |= bool(floor) and peer / ours < FLOOR
    dist.destroy_process_group()
    return short


if __name__ == "__main__":
    raise SystemExit(main())
