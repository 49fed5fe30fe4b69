"""Watches and forces the choices of this thread's launchers, and times them. See csrc/kernels/tuning/choice.h."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from torch_vk import vk
from torch_vk.vk._utils import native

Step = Callable[[], Sequence[torch.Tensor]]

# A replay lasts about this long, so that the wait for it is a small part of its time.
_REPLAY_SECONDS, _MOST_REPEATS = 1e-3, 64
_ROUNDS = 3
# A candidate that is this many times slower than the best needs no second reading.
_HOPELESS = 3


class Candidate(NamedTuple):
    key: int
    groups: int
    length: int
    partial_sums: int


class Choice(NamedTuple):
    kind: int
    traits: int
    sizes: tuple[int, ...]
    taken: int
    candidates: tuple[Candidate, ...]


@contextlib.contextmanager
def trial(index: int | None = None, kind: int | None = None) -> Iterator[dict[int, Choice]]:
    """Makes problems of `kind`, or all, take candidate `index`. On exit the result holds a choice of each kind."""
    choices: dict[int, Choice] = {}
    native.begin_trial(index, kind)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # A trial belongs to one thread.
            yield choices
    finally:
        for row in native.end_trial():
            candidates = tuple(Candidate(*row[at : at + 4]) for at in range(7, len(row), 4))
            choices[row[0]] = Choice(row[0], row[1], tuple(row[2:6]), row[6], candidates)


def choices_of(step: Step) -> dict[int, Choice]:
    with trial() as choices:
        step()
    return choices


def one_after_another(step: Step, operand: torch.Tensor) -> Step:
    """Makes each call wait for the one before, as a model's layers do, for a small time that all candidates share.

    Calls with small results would otherwise overlap, and a candidate that leaves the device half idle would look fast.
    """

    def waiting_step() -> Sequence[torch.Tensor]:
        results = step()
        first = results[0].as_strided((1,), (1,))
        operand.as_strided((1,), (1,)).masked_fill_(first != first, 0)
        return results

    return waiting_step


def seconds_of(work: Callable[[], object]) -> float:
    vk.synchronize()
    start = time.perf_counter()
    work()
    vk.synchronize()
    return time.perf_counter() - start


def capture(step: Step, repeats: int, pool: tuple[int, int] | None = None) -> vk.Graph:
    """On the current stream, because a gradient runs on that of its forward pass."""
    graph = vk.Graph()
    graph.capture_begin(pool)
    try:
        for _ in range(repeats):
            step()
    except BaseException:
        graph.reset()
        raise
    graph.capture_end()
    return graph


def time_candidates(step: Step, kind: int, indices: Iterable[int], estimate: float) -> dict[int, float]:
    """The seconds of `step` with each candidate. It is replayed from a graph, as Python would hide a short kernel."""
    repeats = min(math.ceil(_REPLAY_SECONDS / estimate), _MOST_REPEATS)
    graphs, pool = {}, vk.graph_pool_handle()
    try:
        for index in indices:
            with trial(index, kind):
                graphs[index] = capture(step, repeats, pool)
        # Candidates take turns, in both directions, so that a clock that rises or falls favours none.
        order, times = list(graphs), dict.fromkeys(graphs, math.inf)
        for _ in range(_ROUNDS):
            for index in order:
                times[index] = min(times[index], seconds_of(graphs[index].replay) / repeats)
            order = [index for index in reversed(order) if times[index] < _HOPELESS * min(times.values())]
        return times
    finally:
        for graph in graphs.values():
            graph.reset()
