"""Times the five workloads eager, captured, compiled, and compiled and captured, on "vk" and on CUDA, on one card.

    python benchmarks/compiled.py [NAME ...] [--peer cuda] [--timeout SECONDS] [--profile LINES] [--json FILE]

Every workload compiles in a process of its own, all at once. When all are ready, they take the card in turn. A form
counts only if its results are within 20% of the peer's eager ones, as in speed.py.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from forms import build
from speed import Measurement, samples, speedup, time_step
from torch.profiler import ProfilerActivity, profile
from workloads import WORKLOADS, Step

FORMS = {(False, False): "eager", (False, True): "captured", (True, False): "compiled", (True, True): "both"}
MEAN_FLOOR = 2.0  # Of our best forms, against the peer's eager one.
DECODE_FLOOR = 0.8  # Of captured `llama_decode`, against the peer's.
WARM_UP_SECONDS = 0.4  # A card that has waited needs this much work to raise its clock.
TOLERANCE = 0.2

Job = tuple[str, str, bool]  # The workload, the device, and whether it is compiled.
Results = dict[tuple[str, str, str], Measurement]  # By workload, device and form.


def kernel_profile(step: Step, lines: int) -> str:
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as profiler:
        step()
        torch.vk.synchronize()
    times, calls = Counter(), Counter()
    for event in profiler.events():
        if event.device_type != torch.autograd.DeviceType.CPU:
            times[event.name] += event.time_range.elapsed_us()
            calls[event.name] += 1
    rows = [("all kernels", times.total(), calls.total()), *((k, t, calls[k]) for k, t in times.most_common(lines))]
    return "\n".join(f"    {micros / 1e3:8.3f} ms {count:6} x {name}" for name, micros, count in rows)


def work(job: Job, small: bool, profile_lines: int, parent: Connection) -> None:
    """Compiles, says so, and measures when told to."""
    name, device, compiled = job
    if device == "vk":
        import torch_vk

        torch_vk.vk.set_fallback_enabled(False)
    torch.set_num_threads(2)
    module = torch.get_device_module(device)
    try:
        # CUDA cannot capture a backward pass whose parameters were first used on the default stream.
        with module.stream(module.Stream()):
            workload = build(name, device, compiled, small)
            workload.form(capture=False).results()
            module.synchronize()
            if device != "cpu":
                module.empty_cache()
            parent.send(None)
            parent.recv()
            for capture in (False, True):
                form = workload.form(capture)
                values = samples(f"model/{name}", form.results())
                warm = time.perf_counter() + WARM_UP_SECONDS
                while time.perf_counter() < warm:
                    form.step()
                    module.synchronize()
                seconds = time_step(form.step, module.synchronize)
                if profile_lines and capture and device == "vk":
                    print(
                        f"{name}, {FORMS[compiled, capture]}:\n{kernel_profile(form.step, profile_lines)}", flush=True
                    )
                parent.send((seconds, values))
    except Exception as error:
        traceback.print_exc()
        parent.send(f"{type(error).__name__}: {error}".splitlines()[0][:100])


def receive(worker: Connection, seconds: float) -> Measurement | None:
    try:
        return worker.recv() if worker.poll(max(seconds, 0)) else "timed out"
    except EOFError:
        return "the process died"


@contextlib.contextmanager
def started(job: Job, small: bool, profile_lines: int) -> Iterator[tuple[multiprocessing.Process, Connection]]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(job, small, profile_lines, theirs))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()


def measure(jobs: list[Job], small: bool, profile_lines: int, timeout: float) -> Results:
    results: Results = {}
    with contextlib.ExitStack() as stack:
        workers = {job: stack.enter_context(started(job, small, profile_lines)) for job in jobs}
        deadline = time.monotonic() + timeout
        failures = {job: receive(pipe, deadline - time.monotonic()) for job, (_, pipe) in workers.items()}
        for job in filter(failures.get, jobs):
            workers[job][0].kill()
        for (name, device, compiled), (process, pipe) in workers.items():
            result = failures[name, device, compiled]
            if result is None:
                pipe.send(None)
            for capture in (False, True):
                result = result if isinstance(result, str) else receive(pipe, timeout)
                results[name, device, FORMS[compiled, capture]] = result
                shown = result if isinstance(result, str) else f"{result[0] * 1e3:.3f} ms"
                print(f"{name:13} {device:5} {FORMS[compiled, capture]:9} {shown}", flush=True)
            process.kill()
    return results


def checked_times(results: Results, peer: str) -> dict[tuple[str, str, str], float]:
    """The seconds of each form that ran and computed the right values."""
    times = {}
    for (name, device, form), result in results.items():
        ratio, remark = speedup(result, results[name, peer, "eager"], TOLERANCE)
        if ratio:
            times[name, device, form] = result[0]
        else:
            print(f"{name}, {form}, on {device} does not count: {remark}")
    return times


def report(times: dict[tuple[str, str, str], float], names: list[str], peer: str) -> list[str]:
    """Prints both comparisons, and returns the floors that were missed."""

    def ratio(name: str, form: str, peer_form: str) -> float:
        return times.get((name, peer, peer_form), 0.0) / times.get((name, "vk", form), float("inf"))

    print("\n| workload | form | ms | peer's, ms | against the peer's eager form | against its same form |")
    print("|---" * 6 + "|")
    for name, form in itertools.product(names, FORMS.values()):
        ours, theirs = (times.get((name, device, form), float("nan")) * 1e3 for device in ("vk", peer))
        ratios = f"{ratio(name, form, 'eager'):.2f} | {ratio(name, form, form):.2f}"
        print(f"| {name} | {form} | {ours:.2f} | {theirs:.2f} | {ratios} |")

    best = {name: max(ratio(name, form, "eager") for form in FORMS.values() if form != "eager") for name in names}
    mean = statistics.geometric_mean(best.values()) if all(best.values()) else 0.0
    print(f"\nour best forms against the peer's eager one: geometric mean {mean:.2f} (floor {MEAN_FLOOR})")
    short = [f"{name} is fastest eager" for name in names if best[name] < ratio(name, "eager", "eager")]
    if mean < MEAN_FLOOR:
        short.append("the geometric mean")
    if "llama_decode" in names and ratio("llama_decode", "captured", "captured") < DECODE_FLOOR:
        short.append("captured llama_decode")
    return short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--peer", default="cuda", help="cpu checks the values, but has no captured forms")
    parser.add_argument("--small", action="store_true", help="shrink the models")
    parser.add_argument("--timeout", type=float, default=900, help="give up on what has not compiled by then")
    parser.add_argument("--profile", type=int, default=0, metavar="LINES", help="list our longest kernels")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no workload is named {' or '.join(sorted(unknown))}")
    names = args.names or list(WORKLOADS)

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # The peer's process must not load our device.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # For each of the peer's five compiling processes.
    jobs = list(itertools.product(names, ("vk", args.peer), (False, True)))
    times = checked_times(measure(jobs, args.small, args.profile, args.timeout), args.peer)
    short = report(times, names, args.peer)
    if args.json:
        seconds = {"/".join(key): value for key, value in times.items()}
        args.json.write_text(json.dumps({"seconds": seconds, "short": short}, indent=1))
    print("below the floor:", ", ".join(short) or "nothing")
    return bool(short)


if __name__ == "__main__":
    raise SystemExit(main())
