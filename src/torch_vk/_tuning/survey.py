"""Checks every candidate of some workloads against the CPU, and times those that pass, for as long as it is given."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torch_vk import vk
from torch_vk._tuning.fit import Fit, Timing
from torch_vk._tuning.rates import measure_rates
from torch_vk._tuning.table import Fault, Table
from torch_vk._tuning.trials import Choice, Step, choices_of, one_after_another, time_candidates, trial
from torch_vk._tuning.workloads import Bounds, Sizes, Workload
from torch_vk.vk._utils import native

Verdict = Fault | Literal["passed", "not run"]

# Of a tensor's largest magnitude, beside the CPU's float32 result for the same inputs.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.int8: 0}
# Longer problems would rank the candidates no differently, and a candidate may be a hundred times slower than this.
_PROBLEM_SECONDS = 4e-3
# Of each workload, with a shape or two in each. Fewer cannot tell a tile's throughput from its latency.
_FEWEST_TURNS, _MOST_TURNS = 2, 24
# No further workload is compiled after this share of the time.
_COMPILING_SHARE = 0.5


class Finding(NamedTuple):
    """A candidate that will not be chosen."""

    workload: Workload
    sizes: Sizes
    candidate: int
    fault: Fault


class Outcome(NamedTuple):
    table: Table
    timings: dict[Workload, list[Timing]]  # Only of the workloads that there was time for.
    forecasts: dict[Choice, int]
    findings: list[Finding]


@contextlib.contextmanager
def _skipping_refusals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith(("The Vulkan driver could not build", "The Vulkan driver gave wrong")):
            raise


def _judge(workload: Workload, operands: list[Tensor], expected: Sequence[Tensor], choice: Choice, at: int) -> Verdict:
    # A kernel that writes nothing must not pass on what the one before it left in memory. Powers of two round alike.
    factor = (1, -1, 2, -2, 4, -4)[at % 6]
    step, results = workload.bind([operands[0] * factor, *operands[1:]]), None
    with _skipping_refusals(), trial(at, choice.kind) as made:
        results = step()
    if choice.kind not in made or made[choice.kind].candidates != choice.candidates:
        return "not run"  # A feature has been hidden since the choice was made.
    if results is None:
        return "refused"
    for ours, theirs in zip(results, expected, strict=True):
        if not (ours.cpu().float() / factor - theirs).abs().max() <= _TOLERANCES[workload.dtype] * theirs.abs().max():
            return "wrong"
    return "passed"


class Survey:
    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        # Each thread of the pool may hold a problem's results, and the desktop needs memory too.
        self._most_bytes = min(vk.mem_get_info()[0] / 32, vk.get_device_properties().largest_allocation / 2, 2**28)
        self.table = Table(measure_rates(pool, self._most_bytes))
        self.findings: list[Finding] = []
        self.timings: dict[Workload, list[Timing]] = {}
        self._passed: set[tuple[Workload, int, bool]] = set()
        self._rejecting = threading.Lock()

    def problems(self, workload: Workload) -> Iterator[Sizes]:
        least = vk.get_device_properties().multi_processor_count * 2**19
        most = max(self.table.rates.of(workload.dtype) * _PROBLEM_SECONDS, 4 * least)
        return workload.problems(Bounds(least, most, self._most_bytes))

    def check(self, workload: Workload, sizes: Sizes) -> tuple[Step, Choice, list[int]]:
        """Compiles and checks the variants that no earlier problem was offered, and returns the sound candidates."""
        operands = workload.operands(sizes)
        step = workload.bind(operands)
        choice = list(choices_of(step).values())[workload.subject]
        # Candidates with the same variant run the same code.
        variants = {at: (workload, each.key, each.partial_sums > 0) for at, each in enumerate(choice.candidates)}

        def unfaulted() -> list[int]:
            return [at for at, (_, key, _) in variants.items() if (choice.kind, key) not in self.table.faults]

        if new := {variants[at]: at for at in unfaulted() if variants[at] not in self._passed}.values():
            judge = partial(_judge, workload, operands, workload.expected(operands), choice)
            for at, verdict in zip(new, self._pool.map(judge, new), strict=True):
                if verdict == "passed":
                    self._passed.add(variants[at])
                elif verdict != "not run":
                    self._reject(choice, Finding(workload, sizes, at, verdict))
        return one_after_another(step, operands[0]), choice, [at for at in unfaulted() if variants[at] in self._passed]

    def time(self, workload: Workload, sizes: Sizes) -> None:
        """Nothing else may use the device meanwhile."""
        step, choice, sound = self.check(workload, sizes)
        rates = self.table.rates
        estimate = workload.multiplications(sizes) / rates.of(workload.dtype) + workload.memory(sizes) / rates.memory
        if len(sound) > 1:
            self.timings[workload].append(Timing(choice, time_candidates(step, choice.kind, sound, estimate)))

    def fit(self) -> Fit:
        """Also makes the device use all that is known so far."""
        timings = list(itertools.chain.from_iterable(self.timings.values()))
        fit = Fit(timings, vk.get_device_properties().multi_processor_count)
        self.table.compute_units, self.table.shapes = fit.compute_units, fit.shapes()
        self.table.use()
        return fit

    def _reject(self, choice: Choice, finding: Finding) -> None:
        name = choice.kind, choice.candidates[finding.candidate].key
        with self._rejecting:
            if self.table.faults.get(name) not in ("wrong", finding.fault):
                self.table.faults[name] = finding.fault
                self.findings.append(finding)
                self.table.use()


@contextlib.contextmanager
def device_threads(count: int) -> Iterator[Executor]:
    pool = ThreadPoolExecutor(count, initializer=vk.set_device, initargs=(vk.current_device(),))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _by_stage(workloads: Iterable[Workload]) -> list[list[Workload]]:
    stage = attrgetter("stage")
    return [list(group) for _, group in itertools.groupby(sorted(workloads, key=stage), stage)]


def tune(workloads: Sequence[Workload], seconds: float, show: Callable[[float, str], None]) -> Outcome:
    """Measures the current device, and leaves it using the new table. `show` is told the share done, and of what."""
    start, cores = time.perf_counter(), min(os.cpu_count() or 1, 16)

    def elapsed() -> float:
        return (time.perf_counter() - start) / seconds

    def compile_in_time(workload: Workload) -> bool:
        if workload is not workloads[0] and elapsed() > _COMPILING_SHARE:
            return False
        show(min(elapsed(), _COMPILING_SHARE), f"checking {workload.name}")
        with _skipping_refusals(), contextlib.suppress(torch.OutOfMemoryError):
            survey.check(workload, next(survey.problems(workload)))
        return True

    def time_until(deadline: float, stage: list[Workload]) -> None:
        # One with more sizes takes more shapes in a turn.
        turn = [workload for workload in stage for _ in workload.axes[::2]]
        problems = {workload: survey.problems(workload) for workload in stage}
        for number, workload in itertools.product(range(_MOST_TURNS), turn):
            if number >= _FEWEST_TURNS and elapsed() >= deadline:
                return
            show(min(elapsed(), deadline), f"timing {workload.name}")
            with _skipping_refusals(), contextlib.suppress(torch.OutOfMemoryError):
                survey.time(workload, next(problems[workload]))

    native.use_table("")
    with device_threads(cores) as pool, device_threads(max(cores // 2, 1)) as leaders:
        show(0, "measuring rates")
        survey = Survey(pool)
        for stage in _by_stage(workloads):
            survey.timings |= {each: [] for each in itertools.compress(stage, leaders.map(compile_in_time, stage))}
        waiting = sum(len(workload.axes) ** 2 for workload in survey.timings)
        for stage in _by_stage(survey.timings):
            share = sum(len(workload.axes) ** 2 for workload in stage)
            time_until(min(elapsed() + (1 - elapsed()) * share / waiting, 1), stage)
            waiting -= share
            fit = survey.fit()
    return Outcome(survey.table, survey.timings, fit.forecasts(), survey.findings)
