"""Graphs, which record a step once and replay it without the cost of Python or of launches. See docs/graphs.md."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torch_vk.vk import streams
from torch_vk.vk._device import current_device, synchronize
from torch_vk.vk._utils import native
from torch_vk.vk.memory import empty_cache

PoolHandle = tuple[int, int]


def is_current_stream_capturing() -> bool:
    """Whether work on the current stream goes to a graph instead of the device."""
    return bool(native.is_current_stream_capturing())


def graph_pool_handle() -> PoolHandle:
    """The name of a new memory pool, for several graphs to share."""
    first, second = native.new_pool_id()
    return first, second


class Graph:
    """A captured sequence of work. Capture it with `torch.vk.graph`."""

    def __init__(self) -> None:
        self._native = torch.classes.torch_vk.Graph()
        self._replay = self._native.replay

    def capture_begin(self, pool: PoolHandle | None = None, capture_error_mode: str = "global") -> None:
        """Starts to capture the current stream. `capture_error_mode` is accepted and ignored."""
        self._native.capture_begin(pool or (0, 0))

    def capture_end(self) -> None:
        """Ends the capture, after which the graph can be replayed."""
        self._native.capture_end()

    def replay(self) -> None:
        """Runs the captured work on the current stream, on the same memory and with new random numbers."""
        self._replay()

    def reset(self) -> None:
        """Drops the capture, finished or not, and the memory that it holds. The graph can then capture again."""
        self._native.reset()

    def pool(self) -> PoolHandle:
        """The name of this graph's memory pool, for another capture to share."""
        first, second = self._native.pool()
        return first, second

    def debug_dump(self, path: str | os.PathLike[str]) -> None:
        """Writes the commands as text, in the order in which a replay runs them."""
        self._native.dump(os.fspath(path))


def _capture_stream(device: int) -> streams.Stream:
    return streams._stream(device, native.capture_stream_id(device))


@contextlib.contextmanager
def _refusing_optimizers_that_cannot_replay() -> Iterator[None]:
    """Either mistake would train wrongly without a word. Older versions of PyTorch see the first only on CUDA."""
    known: dict[Optimizer, set[torch.Tensor]] = {}

    def parameters_with_state(optimizer: Optimizer) -> set[torch.Tensor]:
        return {parameter for parameter, state in optimizer.state.items() if state}

    def before(optimizer: Optimizer, *_: Any) -> None:
        known[optimizer] = parameters_with_state(optimizer)
        on_host = any(not group.get("capturable", True) for group in optimizer.param_groups)
        if on_host and is_current_stream_capturing():
            raise RuntimeError(
                f"{type(optimizer).__name__} may count its steps on the host, which a graph cannot replay. "
                "Construct it with capturable=True."
            )

    def after(optimizer: Optimizer, *_: Any) -> None:
        if is_current_stream_capturing() and (new := parameters_with_state(optimizer) - known[optimizer]):
            for parameter in new:
                del optimizer.state[parameter]  # It holds no values, since nothing ran.
            raise RuntimeError(
                f"{type(optimizer).__name__} made its state during the capture, so every replay would start it anew. "
                "Run one step before capturing."
            )

    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after):
        yield


@contextlib.contextmanager
def graph(
    graph: Graph, pool: PoolHandle | None = None, stream: torch.Stream | None = None, capture_error_mode: str = "global"
) -> Iterator[None]:
    """A context whose work is captured into `graph` and not run. An exception leaves the graph empty.

    `pool` shares the memory of other graphs, and `stream` replaces the side stream on which the block runs.
    """
    synchronize()
    empty_cache()
    with streams.stream(stream or _capture_stream(current_device())), _refusing_optimizers_that_cannot_replay():
        graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        except BaseException:
            graph.reset()
            raise
        graph.capture_end()
