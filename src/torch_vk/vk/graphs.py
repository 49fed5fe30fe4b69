"""Graphs, which record a step once and replay it without the cost of Python or of launches. See docs/graphs.md."""

import contextlib
import os
from collections.abc import Iterator

import torch

from torch_vk.vk import streams
from torch_vk.vk._device import current_device, synchronize
from torch_vk.vk._host_state import HostState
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

    def __init__(self, *, num_rng_states: int = 8) -> None:
        """`num_rng_states` is accepted and ignored, since a graph here may use any number of generators."""
        self._native = torch.classes.torch_vk.Graph()
        self._replay = self._native.replay
        self._host_state = HostState()

    def capture_begin(self, pool: PoolHandle | None = None, capture_error_mode: str = "global") -> None:
        """Starts to capture the current stream. `capture_error_mode` is accepted and ignored."""
        self._native.capture_begin(pool or (0, 0))
        self._host_state.begin()

    def capture_end(self) -> None:
        """Ends the capture, after which the graph can be replayed. One that a replay could not repeat is an error."""
        self._host_state.end(self._native.capture_end, self._native.reset)

    def replay(self) -> None:
        """Runs the captured work on the current stream, on the same memory and with new random numbers."""
        self._host_state.replay(self._replay)

    def reset(self) -> None:
        """Drops the capture, finished or not, and the memory that it holds. The graph can then capture again."""
        self._native.reset()
        self._host_state.reset()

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
def graph(
    graph: Graph,
    pool: PoolHandle | None = None,
    stream: torch.Stream | None = None,
    capture_error_mode: str = "global",
    *,
    enable_annotations: bool = False,
) -> Iterator[None]:
    """A context whose work is captured into `graph` and not run. An exception leaves the graph empty.

    `pool` shares the memory of other graphs, and `stream` replaces the side stream on which the block runs.
    The other options are CUDA's, and are accepted and ignored.
    """
    synchronize()
    empty_cache()
    with streams.stream(stream or _capture_stream(current_device())):
        graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        except BaseException:
            graph.reset()
            raise
        graph.capture_end()
