"""Takes back what a skipped optimizer step did on the host.

The device skips a step's kernels while an error is pending (csrc/kernels/launch/step_guard.h), but the host has gone
on: it has counted the step, and may have made new state. Each step leaves a record of that, until the device is known
to have applied it. A record holds no device memory that the optimizer has let go.
"""

import threading
import weakref
from itertools import chain
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from torch_vk.vk._utils import native

Table = dict[Any, Any]

_ABSENT = object()
_COUNTING_IN_PYTHON = (torch.optim.LBFGS, torch.optim.SparseAdam)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return list(chain.from_iterable(group["params"] for group in optimizer.param_groups))


class InPlaceRecord:
    """For PyTorch's optimizers, which change their tensors in place and only ever add to their state.

    Knowing that saves a look at every value, which would add a fifth to the host's time for a fused step.
    """

    is_complete = True

    def __init__(self, optimizer: Optimizer) -> None:
        states = optimizer.state.values()
        self._lengths = list(map(len, states))
        self._counts: list[Tensor] = []
        if not all(group.get("fused") or group.get("capturable") for group in optimizer.param_groups):
            for key in ("step", "mu_product"):
                self._counts += [state[key] for state in states if key in state]
            self._counts = list(filter(attrgetter("is_cpu"), self._counts))
        self._values = list(map(Tensor.item, self._counts))

    def close(self) -> bool:
        return True

    def undo(self, optimizer: Optimizer) -> None:
        for parameter in list(optimizer.state)[len(self._lengths) :]:
            del optimizer.state[parameter]
        for state, length in zip(optimizer.state.values(), self._lengths, strict=False):
            while len(state) > length:
                state.popitem()
        for count, value in zip(self._counts, self._values, strict=True):
            count.data.fill_(value)


class GeneralRecord:
    """For any optimizer: its dictionaries' entries, the numbers in its CPU tensors, and its parameters' memory."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._tables = self._tables_of(optimizer)
        self._copies = list(map(dict.copy, self._tables))
        on_host = [value for value in self._values(self._tables) if isinstance(value, Tensor) and value.is_cpu]
        self._counts = [(count, count.item()) for count in on_host if count.numel() == 1]
        self.is_complete = len(self._counts) == len(on_host)  # Larger tensors are too much to copy.
        self._weights = [(parameter, parameter.data) for parameter in _parameters(optimizer)]
        self._changes: list[tuple[int, Any, Any]] = []  # A table's place, a key, and its value before.

    @staticmethod
    def _tables_of(optimizer: Optimizer) -> list[Table]:
        states = [state for state in optimizer.state.values() if isinstance(state, dict)]
        return [vars(optimizer), *optimizer.param_groups, optimizer.state, *states]

    @staticmethod
    def _values(tables: list[Table]) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, tables)))

    def close(self) -> bool:
        """Keeps only what the step has replaced. False if device memory is among that, which it must not hold on to."""
        for place, (now, before) in enumerate(zip(self._tables, self._copies, strict=True)):
            if len(now) != len(before) or not all(map(is_, now.values(), before.values())):
                olds = {key: before.get(key, _ABSENT) for key in now.keys() | before.keys()}
                self._changes += [(place, key, old) for key, old in olds.items() if now.get(key, _ABSENT) is not old]
        self._tables = self._copies = []
        is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
        self._weights = [(parameter, old) for parameter, old in self._weights if not is_alias(parameter, old)]
        return not self._weights and all(old.is_cpu for _, _, old in self._changes if isinstance(old, Tensor))

    def undo(self, optimizer: Optimizer) -> None:
        self.close()
        tables = self._tables_of(optimizer)
        for place, key, old in self._changes:
            if place < len(tables) and old is _ABSENT:
                tables[place].pop(key, None)
            elif place < len(tables):
                tables[place][key] = old
        for count, value in self._counts:
            count.data.fill_(value)
        for parameter, old in self._weights:
            parameter.data = old


class Step:
    """The part of `optimizer.step()` from its start, or from its closure's return, to its end or the next closure."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.thread = threading.current_thread()
        self.number = native.begin_step()
        self.device: int | None = None  # Where its verdict is given, once it has ended.
        try:
            _forget_applied_steps(self)
            if self.number:
                self._record(optimizer)
        except BaseException:
            native.end_step()
            raise

    def _record(self, optimizer: Optimizer) -> None:
        on_host = set(map(attrgetter("is_cpu"), _parameters(optimizer)))
        if on_host == {True}:
            return  # Its gradients came through a wait.
        is_pytorchs = type(optimizer).__module__.startswith("torch.optim.") and not isinstance(
            optimizer, _COUNTING_IN_PYTHON
        )
        record = InPlaceRecord(optimizer) if is_pytorchs else GeneralRecord(optimizer)
        if True in on_host or not record.is_complete:
            native.raise_pending_errors()  # The host's own arithmetic cannot be skipped.
        else:
            _unsettled[self] = (weakref.ref(optimizer, lambda _: _unsettled.pop(self, None)), record)

    def end(self) -> None:
        device = native.end_step()
        if (entry := _unsettled.get(self)) is None:
            return
        self.device = device
        if device >= 0 and entry[1].close():
            return
        try:
            if device >= 0:
                native.raise_pending_errors()
        finally:
            _unsettled.pop(self, None)


# Oldest first. Threads share it, so each use is one operation on the dictionary.
_unsettled: dict[Step, tuple[weakref.ref[Optimizer], InPlaceRecord | GeneralRecord]] = {}


def _forget_applied_steps(latest: Step) -> None:
    for step in list(_unsettled):
        if step.device is None or step.device < 0:
            continue
        if step.thread is latest.thread:
            if latest.number and step.number > native.last_applied_step(step.device):
                return
            _unsettled.pop(step, None)
        elif not latest.number and not step.thread.is_alive():
            _unsettled.pop(step, None)


def undo(first_skipped: list[int]) -> None:
    """The library calls this before it raises an error, with the first step that each thread has had skipped."""
    steps = list(_unsettled)
    firsts = {step.thread: step.number for step in steps if step.number in first_skipped}
    for step in reversed(steps):
        is_interrupted = step.device is None and step.thread is threading.current_thread()
        if is_interrupted or step.number >= firsts.get(step.thread, float("inf")):
            reference, record = _unsettled.pop(step)
            if (optimizer := reference()) is not None:
                record.undo(optimizer)
