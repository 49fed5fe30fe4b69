"""Times the candidate kernels on the device in about two minutes, and stores what later runs need to take the best."""

import argparse
import contextlib
import math
import statistics
from collections.abc import Iterator

from torch_vk._commands import compare
from torch_vk._tuning.survey import Outcome, tune
from torch_vk._tuning.workloads import all_workloads
from torch_vk.vk._utils import native


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, but got {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, metavar="N", help="use vk:N")
    parser.add_argument("--seconds", type=_seconds, default=120, help="take about this long; more times more shapes")
    parser.add_argument("--forget", action="store_true", help="delete the table, and what is known of driver faults")


def _report(outcome: Outcome) -> Iterator[str]:
    rates = outcome.table.rates
    flops = ", ".join(f"{name} {2e-9 * getattr(rates, name):,.0f}" for name in ("float32", "float16", "bfloat16"))
    yield f"Memory: {rates.memory / 1e9:,.0f} GB/s. GFLOP/s with the smallest tile: {flops}."
    for name, slow in [("float16", rates.slow_float16_matrices), ("bfloat16", rates.slow_bfloat16_matrices)]:
        if slow:
            yield f"Plain kernels are faster than the matrix units in {name}, and will be used instead."

    yield "\n| case | timings | speed-up on a shape that was not timed |\n|---|---|---|"
    for workload, timings in outcome.timings.items():
        gains = [t[c.taken] / t[outcome.forecasts[c]] for c, t in timings if c.taken in t]
        gain = f"{statistics.geometric_mean(gains):.2f}" if gains else "nothing to compare"
        yield f"| {workload.name} | {sum(len(timing.seconds) for timing in timings)} | {gain} |"
    if left_out := len(all_workloads()) - len(outcome.timings):
        yield f"\nThere was no time for {left_out} more cases. A second run gets further, and so do more --seconds."

    for workload, sizes, candidate, fault in outcome.findings:
        what = "differs from the CPU" if fault == "wrong" else "could not be built"
        yield f"FAILED: candidate {candidate} of {workload.name}, at sizes {sizes}, {what}. It will not be chosen."
    if outcome.findings:
        yield "Please report all of the above."


def _tune(seconds: float) -> int:
    from tqdm import tqdm  # The other commands diagnose broken installations, so they must not need it.

    native.check_tuning_folder()
    with tqdm(total=1, bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} {desc}", leave=False) as bar:

        def show(share: float, label: str) -> None:
            bar.n = max(bar.n, share)
            bar.set_description_str(label)

        outcome = tune(all_workloads(), seconds, show)
    print("", *_report(outcome), sep="\n")
    print(f"\nStored in {outcome.table.store()}")
    return int(bool(outcome.findings))


def main(arguments: argparse.Namespace) -> int:
    compare.use_device(arguments.device)
    try:
        if not arguments.forget:
            return _tune(arguments.seconds)
        print(
            f"\nForgot what was stored for vk:{arguments.device}."
            if native.forget_findings()
            else "\nNothing was stored."
        )
        return 0
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The stored table is as it was.") from None
    except RuntimeError as error:
        raise SystemExit(f"{error}\nThe stored table is as it was.") from None
