"""Shows that a tuned device does not depend on the cost models, which were fitted to one card.

    python benchmarks/tuning.py [PATTERN] [--seconds 120] [--small]

Every cost model is inverted, so that each launcher takes the candidate that it believes to be the slowest. The device
is then tuned, and some layers of real models are timed three ways: with the true models, with the inverted ones, and
tuned from those. Tuning takes shapes of its own, and not these. PATTERN is a regular expression on the cases' names.
Last, a long product in each dtype shows how long a submission takes at the measured rates. No table is stored.

It exits with an error if the tuned kernels take over 5% longer in the geometric mean,
or a submission over half a second.
"""

import argparse
import math
import os
import re
import statistics
from collections.abc import Sequence

import torch

from torch_vk import vk
from torch_vk._tuning.survey import device_threads, tune
from torch_vk._tuning.table import Rates, Table
from torch_vk._tuning.trials import Step, capture, seconds_of
from torch_vk._tuning.workloads import Bounds, Sizes, Workload, all_workloads
from torch_vk.vk._utils import native

ALLOWED = 1.05
LONGEST_SUBMISSION = 0.5
REPEATS, ROUNDS = 8, 5
# By operator, in the sizes of its workload.
LAYERS: dict[str, list[Sizes]] = {
    "linear layer": [(1, 2048, 11008, 4096), (1, 4096, 3072, 768), (1, 512, 768, 3072), (1, 32, 4096, 4096)],
    "product": [(1, 2048, 2048, 2048), (48, 512, 64, 512)],
    "weight's gradient": [(1, 768, 768, 8192)],
    "packed linear layer": [(1, 512, 4096, 4096), (1, 16, 14336, 4096)],
    "experts": [(64, 64, 1024, 2048)],
    "convolution": [(2, 64, 320, 320), (32, 56, 64, 64)],
    "convolution, channels last": [(2, 16, 1280, 1280), (64, 24, 128, 128)],
    "filter's gradient": [(32, 32, 128, 128)],
    "attention, heads of 64": [(96, 1024), (20, 1504)],
    "attention, heads of 80": [(16, 1024)],
    "attention, heads of 128": [(32, 2048)],
    "masked attention, heads of 64": [(192, 384)],
    "decoding, heads of 128": [(8, 4096), (128, 1024)],
    "gradient of key and value, heads of 64": [(96, 1024)],
    "gradient of key and value, heads of 128": [(32, 1024)],
}


def cases_of(workloads: Sequence[Workload], small: bool) -> list[tuple[Workload, Sizes]]:
    bounds = Bounds(0, 2e7 if small else math.inf, math.inf)
    return [(each, each.shrink(sizes, bounds)) for each in workloads for sizes in LAYERS.get(each.operator, [])]


def graphs_of(steps: Sequence[Step], inverted: bool) -> list[vk.Graph]:
    native.invert_cost_models(inverted)
    with device_threads(os.cpu_count() or 1) as pool:
        list(pool.map(lambda step: len(step()), steps))  # Compiles them side by side.
    return [capture(step, REPEATS) for step in steps]


def time_in_turns(graphs: Sequence[vk.Graph]) -> list[float]:
    rounds = [[seconds_of(graph.replay) / REPEATS for graph in graphs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def seconds_per_submission(dtype: torch.dtype, rates: Rates) -> float:
    side = round((min(rates.of(dtype), rates.float32) / 2) ** (1 / 3) / 32) * 32
    a = torch.ones(side, side, dtype=dtype, device="vk")
    seconds_of(lambda: a @ a.T)
    before = vk.stats()["submits"]
    return seconds_of(lambda: a @ a.T) / (vk.stats()["submits"] - before)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--seconds", type=float, default=120, help="tune for this long")
    parser.add_argument("--small", action="store_true", help="shrink the layers, for a software driver")
    arguments = parser.parse_args()
    workloads = [each for each in all_workloads() if re.search(arguments.pattern, each.name)]
    if not (cases := cases_of(workloads, arguments.small)):
        parser.error(f"no case's name matches {arguments.pattern!r}")

    native.invert_cost_models(True)
    outcome = tune(workloads, arguments.seconds, show=lambda share, label: None)
    shapes = sum(map(len, outcome.timings.values()))
    print(f"{vk.get_device_name()}: tuned {len(outcome.timings)} of {len(workloads)} cases, on {shapes} shapes")

    steps = [workload.bind(workload.operands(sizes)) for workload, sizes in cases]
    tuned = graphs_of(steps, inverted=True)
    Table(outcome.table.rates).use()
    ours, wrong = graphs_of(steps, inverted=False), graphs_of(steps, inverted=True)

    print("\n| case | sizes | true model, µs | inverted model | tuned from it |\n|---|---|---|---|---|")
    ratios = []
    for (workload, sizes), *graphs in zip(cases, ours, wrong, tuned, strict=True):
        best, before, after = time_in_turns(graphs)
        ratios.append((before / best, after / best))
        print(f"| {workload.name} | {sizes} | {best * 1e6:,.1f} | {before / best:.2f} | {after / best:.2f} |")
    before, after = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean of {len(cases)} | | | {before:.2f} | {after:.3f} |")

    outcome.table.use()
    dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int64]
    dtypes += [torch.float64] * vk.get_device_properties().has_float64
    submissions = {dtype: seconds_per_submission(dtype, outcome.table.rates) for dtype in dtypes}
    print("\nSeconds for a submission:", ", ".join(f"{dtype} {time:.3f}" for dtype, time in submissions.items()))
    for finding in outcome.findings:
        print("FAILED:", finding)
    return int(after > ALLOWED or max(submissions.values()) > LONGEST_SUBMISSION or bool(outcome.findings))


if __name__ == "__main__":
    raise SystemExit(main())
