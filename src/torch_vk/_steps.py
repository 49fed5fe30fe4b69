"""Takes back what a skipped optimizer step did on the host.

The device skips a step's kernels while an error is pending (csrc/kernels/launch/step_guard.h), but the host has gone
on: it has counted the step, and may have made new state. Each step leaves a record of that, until the device is known
to have applied it. A record holds no device memory.
"""

import threading
import weakref
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from torch_vk.vk._utils import native

Table = dict[Any, Any]

_ABSENT = object()
_lock = threading.RLock()
_unsettled: dict["Step", weakref.ref[Optimizer]] = {}  # Oldest first.


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return list(chain.from_iterable(group["params"] for group in optimizer.param_groups))


def _tables(optimizer: Optimizer) -> list[Table]:
    """The dictionaries in which an optimizer keeps what it knows."""
    states = [state for state in optimizer.state.values() if isinstance(state, dict)]
    return [vars(optimizer), *optimizer.param_groups, optimizer.state, *states]


def _values(tables: list[Table]) -> Iterable[Any]:
    return chain.from_iterable(map(dict.values, tables))


class Step:
    """The part of `optimizer.step()` from its start, or from its closure's return, to its end or the next closure."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._thread = threading.current_thread()
        self._number = native.begin_step()
        self._device: int | None = None  # Where its verdict is given, once it has ended.
        self._tables: list[Table] = []
        self._copies: list[Table] = []
        self._counts: list[tuple[Tensor, Any]] = []
        self._weights: list[tuple[Tensor, Tensor]] = []
        self._changes: list[tuple[int, Any, Any]] = []  # A table's place, a key, and its value before.
        try:
            self._forget_applied_steps()
            if self._number:
                self._remember(optimizer)
        except BaseException:
            native.end_step()
            raise

    def _forget_applied_steps(self) -> None:
        ended = [step for step in list(_unsettled) if step._device is not None]
        last = {device: native.last_applied_step(device) for device in {step._device for step in ended}}
        for step in ended:
            if not self._number or (step._thread is self._thread and step._number <= last[step._device]):
                step._forget()

    def _forget(self) -> Optimizer | None:
        with _lock:
            optimizer = _unsettled.pop(self, None)
        return optimizer() if optimizer else None

    def _remember(self, optimizer: Optimizer) -> None:
        parameters = _parameters(optimizer)
        on_host = sum(map(attrgetter("is_cpu"), parameters))
        if on_host == len(parameters):
            return  # Its gradients came through a wait.
        tables = _tables(optimizer)
        counts = [value for value in _values(tables) if isinstance(value, Tensor) and value.is_cpu]
        if on_host or sum(map(Tensor.numel, counts)) != len(counts):
            native.raise_pending_errors()  # The host's own arithmetic cannot be skipped, and is too much to copy.
            return
        self._tables, self._copies = tables, list(map(dict.copy, tables))
        self._counts = list(zip(counts, map(Tensor.item, counts), strict=True))
        if not type(optimizer).__module__.startswith("torch.optim."):  # PyTorch's never assign to `data`.
            self._weights = [(parameter, parameter.data) for parameter in parameters]
        with _lock:
            _unsettled[self] = weakref.ref(optimizer, lambda _: self._forget())

    def _find_changes(self) -> None:
        tables, copies = self._tables, self._copies
        if list(map(len, tables)) != list(map(len, copies)) or not all(map(is_, _values(tables), _values(copies))):
            for place, (now, before) in enumerate(zip(tables, copies, strict=True)):
                keys = [
                    key for key in now.keys() | before.keys() if now.get(key, _ABSENT) is not before.get(key, _ABSENT)
                ]
                self._changes += [(place, key, before.get(key, _ABSENT)) for key in keys]
        self._weights = [(parameter, old) for parameter, old in self._weights if not parameter.is_set_to(old)]
        self._tables = self._copies = []

    def end(self) -> None:
        device = native.end_step()
        if self not in _unsettled:
            return
        self._find_changes()
        if device < 0:
            self._forget()
            return
        self._device = device
        if self._weights or any(isinstance(old, Tensor) and not old.is_cpu for _, _, old in self._changes):
            # It has replaced tensors, not changed them. Keeping the old ones until later would double its memory.
            try:
                native.raise_pending_errors()
            finally:
                self._forget()

    def undo(self) -> None:
        if (optimizer := self._forget()) is None:
            return
        self._find_changes()
        tables = _tables(optimizer)
        for place, key, old in self._changes:
            if place < len(tables) and old is _ABSENT:
                tables[place].pop(key, None)
            elif place < len(tables):
                tables[place][key] = old
        for count, value in self._counts:
            count.data.fill_(value)
        for parameter, old in self._weights:
            parameter.data = old


def undo(first_skipped: list[int]) -> None:
    """The library calls this before it raises an error, with the first step that each thread has had skipped."""
    with _lock:
        steps = list(_unsettled)
    firsts = {step._thread: step._number for step in steps if step._number in first_skipped}
    for step in reversed(steps):
        is_interrupted = step._device is None and step._thread is threading.current_thread()
        if is_interrupted or step._number >= firsts.get(step._thread, float("inf")):
            step.undo()
