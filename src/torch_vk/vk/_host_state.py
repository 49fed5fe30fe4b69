"""Python state that a capture freezes although eager code would change it: optimizers' and NumPy's generator's.

CPU tensors and PyTorch's CPU generators are watched by csrc/backend/host_inputs.h.
"""

import copy
import functools
import numbers
import operator
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from torch_vk.vk._utils import native

live_optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()  # By `id`.
# Of the open captures, by number. Not weak, since Dynamo must be able to trace a test for emptiness.
open_captures: dict[int, weakref.ref["HostState"]] = {}


def _is_same(value: Any, captured: Any) -> bool:
    """Numbers are compared by value. A tensor must be the same one, as a graph knows it by its memory."""
    if value is captured:
        return True
    if isinstance(value, list | tuple) and isinstance(captured, list | tuple):
        return len(value) == len(captured) and all(map(_is_same, value, captured))
    plain = (numbers.Number, str)
    return isinstance(value, plain) and isinstance(captured, plain) and bool(value == captured)


class Settings:
    """An optimizer's `param_groups` at one moment."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.groups = [dict(group) for group in optimizer.param_groups]
        # A list may change in place. That of the parameters is too long to compare at each replay.
        self.lists = [
            (key, value, list(value))
            for group in self.groups
            for key, value in group.items()
            if isinstance(value, list) and key not in ("params", "param_names")
        ]

    def change(self) -> str | None:
        """Names a setting that differs now."""
        groups = self.optimizer.param_groups
        if len(groups) != len(self.groups):
            return "the number of parameter groups"
        for group, captured in zip(groups, self.groups, strict=True):
            if not all(map(operator.is_, group.values(), captured.values())):
                for key, value in captured.items():
                    if not _is_same(group.get(key), value):
                        return repr(key)
        for key, value, elements in self.lists:
            if not _is_same(value, elements):
                return repr(key)
        return None


def _parameters_with_idle_counts(optimizer: Optimizer) -> set[torch.Tensor]:
    """Adagrad counts steps on the host. Without a decay no kernel depends on that, so a replay can do the counting."""
    groups = optimizer.param_groups if type(optimizer) is torch.optim.Adagrad else []
    parameters = [parameter for group in groups if group["lr_decay"] == 0 for parameter in group["params"]]
    return {parameter for parameter in parameters if (entry := optimizer.state.get(parameter)) and entry["step"].is_cpu}


class State:
    """An optimizer's state at one moment, with the numbers among its attributes."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.table = optimizer, optimizer.state
        self.entries = {parameter: copy.copy(entry) for parameter, entry in optimizer.state.items() if entry}
        self.numbers = {name: value for name, value in vars(optimizer).items() if type(value) in (int, float)}
        self.counting = _parameters_with_idle_counts(optimizer)
        for parameter in self.counting:
            self.table[parameter]["step"] = torch.zeros((), device="cpu")  # Until `take_counts`.
        self.host_tensors = [
            (key, value, value.clone())
            for parameter, entry in self.entries.items()
            if isinstance(entry, dict)
            for key, value in entry.items()
            if isinstance(value, torch.Tensor) and value.is_cpu and value.dim() == 0 and parameter not in self.counting
        ]

    def take_counts(self) -> list[torch.Tensor]:
        """Puts the idle counts back, and lists each as often as the capture has advanced it."""
        counts = []
        for parameter in self.counting:
            entry, count = self.table[parameter], self.entries[parameter]["step"]
            counts += [count] * int(entry["step"])
            entry["step"] = count
        return counts

    def problem(self) -> str | None:
        """What a captured step has done that no replay would."""
        for parameter, entry in self.optimizer.state.items():
            if entry and parameter not in self.entries:
                return (
                    "made its state during the capture, so every replay would start it anew. "
                    "Run one step before capturing."
                )
        for key, value in self._host_changes():
            if isinstance(value, torch.Tensor) and not value.is_cpu:
                return f"replaces the tensor {key!r} in each step, which a graph cannot replay. Update it in place."
            forms = [f"{form}=True" for form in ("capturable", "fused") if form in self.optimizer.defaults]
            remedy = f"Construct it with {' or '.join(forms)}, or call" if forms else "Call"
            return f"changes {key!r} on the host, which a graph cannot replay. {remedy} step() outside the capture."
        return None

    def _host_changes(self) -> Iterator[tuple[Any, Any]]:
        yield from ((key, value) for key, value, before in self.host_tensors if not torch.equal(value, before))
        pairs = [(self.optimizer.state.get(parameter), entry) for parameter, entry in self.entries.items()]
        for now, before in [*pairs, (vars(self.optimizer), self.numbers)]:
            if isinstance(now, dict):
                yield from ((key, now.get(key)) for key, value in before.items() if not _is_same(now.get(key), value))
            elif not _is_same(now, before):
                yield "state", now

    def restore(self) -> None:
        """Tensors from the capture hold no values, since nothing ran."""
        self.table.clear()
        self.table.update(self.entries)
        vars(self.optimizer).update(self.numbers)


def _numpy_generator_state() -> bytes | None:
    numpy = sys.modules.get("numpy")  # Which imports `random` only when it is first used.
    return pickle.dumps(numpy.random.get_state(legacy=False)) if numpy else None


class HostState:
    """What one graph takes for granted."""

    def __init__(self) -> None:
        self._optimizers: list[tuple[Settings, Any, int]] = []  # With the table of their state, and its size.
        self._counts: list[torch.Tensor] = []  # Each replay adds one to these.
        # The rest serves only during the capture.
        self._number = 0
        self._settings_at_start: dict[int, Settings] = {}
        self._stepped: dict[int, tuple[Settings, State]] = {}
        self._numpy_state: bytes | None = None
        self._refusal: str | None = None

    def begin(self) -> None:
        """Once the current stream is capturing."""
        _hook_steps()
        known = [reference() for reference in live_optimizers.valuerefs()]
        self._settings_at_start = {id(optimizer): Settings(optimizer) for optimizer in known if optimizer is not None}
        self._numpy_state = _numpy_generator_state()
        self._number = number = native.capture_number()
        open_captures[number] = weakref.ref(self, lambda _: open_captures.pop(number, None))

    def refuse(self, reason: str) -> None:
        """The capture cannot end well, even if the program catches this error."""
        self._refusal = reason
        raise RuntimeError(reason)

    def note_step(self, optimizer: Optimizer) -> None:
        if not all(group.get("capturable", True) for group in optimizer.param_groups):
            self.refuse(
                f"{type(optimizer).__name__} may count its steps on the host, which a graph cannot replay. "
                "Construct it with capturable=True."
            )
        if id(optimizer) not in self._stepped:
            settings = self._settings_at_start.get(id(optimizer)) or Settings(optimizer)
            self._stepped[id(optimizer)] = settings, State(optimizer)

    def end(self, end_capture: Callable[[], None], reset_graph: Callable[[], None]) -> None:
        """Ends the capture. If a replay would not repeat what it did, drops it instead, and raises."""
        if self._number == 0:
            return end_capture()  # Which says what is wrong.
        try:
            self._counts = [count for _, state in self._stepped.values() for count in state.take_counts()]
            self._check_capture()
            end_capture()
        except BaseException:
            reset_graph()
            self.reset()
            raise
        self._optimizers = [(settings, state.table, len(state.entries)) for settings, state in self._stepped.values()]
        self._close()

    def _check_capture(self) -> None:
        if self._refusal is not None:
            raise RuntimeError(self._refusal)
        # The generator serves all threads, so it matters only if this one has made a tensor from an array.
        if native.capture_has_read_an_array() and self._numpy_state not in (None, _numpy_generator_state()):
            raise RuntimeError(
                "NumPy drew random numbers during a graph's capture, so every replay would repeat them. "
                'Draw them with PyTorch and device="vk", or before the capture.'
            )
        for settings, state in self._stepped.values():
            name = type(state.optimizer).__name__
            if problem := state.problem():
                raise RuntimeError(f"{name} {problem}")
            if change := settings.change():
                raise RuntimeError(
                    f"A graph's capture changed {change} in the param_groups of {name}, which no replay would do. "
                    "Change it outside the capture, and make it a tensor on the device if it changes between replays."
                )

    def reset(self) -> None:
        """Forgets the capture, and undoes its steps if it is unfinished."""
        self._optimizers, self._counts = [], []
        for _, state in self._stepped.values():
            state.restore()
        self._close()

    def _close(self) -> None:
        open_captures.pop(self._number, None)
        self._number, self._settings_at_start, self._stepped, self._refusal = 0, {}, {}, None

    def replay(self, replay_graph: Callable[[], None]) -> None:
        """Raises instead, if eager code would now do something else."""
        self._check_optimizers()
        replay_graph()
        if self._counts:
            torch._foreach_add_(self._counts, torch.ones((), device="cpu"), alpha=1)

    def _check_optimizers(self) -> None:
        for settings, table, size in self._optimizers:
            optimizer = settings.optimizer
            if optimizer.state is not table or len(table) < size:
                raise RuntimeError(
                    f"The state of {type(optimizer).__name__} has been replaced since this graph's capture, and a "
                    "replay would update the old one. Capture the graph again."
                )
            if change := settings.change():
                raise RuntimeError(
                    f"In the param_groups of {type(optimizer).__name__}, {change} has changed since this graph's "
                    "capture, and a replay would use the old value. Capture the graph again. A learning rate that "
                    'changes can instead be a tensor on the device, lr=torch.tensor(rate, device="vk"), which a '
                    "scheduler or fill_() changes in place. SGD then needs fused=True."
                )


def current() -> HostState | None:
    """That of the capture to which this thread's work now goes."""
    reference = open_captures.get(native.capture_number())
    return reference() if reference else None


@_disable_dynamo
def _note_step(optimizer: Optimizer) -> None:
    if state := current():
        state.note_step(optimizer)


@functools.cache
def _hook_steps() -> None:
    """The hook stays, since removing it would break a step that another thread is taking."""
    register_optimizer_step_pre_hook(lambda optimizer, *_: _note_step(optimizer) if open_captures else None)
