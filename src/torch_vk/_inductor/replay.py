"""`mode="reduce-overhead"`: a compiled graph is captured after a call or two, and replayed from then on."""

import logging
import re
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torch_vk import vk
from torch_vk.vk._host_state import open_captures
from torch_vk.vk._utils import native

MOST_CAPTURES = 16  # For each compiled graph. Every one keeps memory of its own.
MOST_SHAPES = 1024  # That are remembered while they wait for a capture.
# The library has no exception types of its own, but every error that is due to a capture says one of these.
REFUSAL = re.compile("graph is being captured|graph's capture|graph is captured|graph cannot replay")

Call = Callable[[list[Any]], Sequence[Any]]
View = tuple[torch.dtype, torch.Size, tuple[int, ...], int]  # With strides, and an offset in bytes.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signature:
    """What the compiler knows of a graph. Inputs are named by their places."""

    device: int
    is_backward: bool
    mutated: Collection[int]
    unbounded: Collection[int]  # It may read their storage outside their own elements, as `as_strided` can.
    dynamic: Collection[int]  # Their sizes or strides do not follow from the numbers among the inputs.


def with_host_inputs(call: Call, places: list[int]) -> Call:
    """For a graph that takes CPU tensors. It is not replayed, but a program's capture must see what it reads."""

    def noting_call(inputs: list[Any]) -> Sequence[Any]:
        if open_captures:
            native.compiled_graph([inputs[place] for place in places])
        return call(inputs)

    return noting_call


def _addresses(inputs: list[Any]) -> list[int]:
    return [value.data_ptr() if isinstance(value, torch.Tensor) else 0 for value in inputs]


def _differences(previous: list[int], addresses: list[int]) -> set[int]:
    return {place for place, address in enumerate(previous) if addresses[place] != address}


def _span(tensor: torch.Tensor) -> torch.Tensor:
    """The memory from a tensor's first element to its last, which can be copied even if elements overlap."""
    length = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return tensor.detach().as_strided((length if tensor.numel() else 0,), (1,))


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _offset(tensor: torch.Tensor) -> int:
    """In bytes."""
    return int(tensor.storage_offset()) * tensor.itemsize


class Capture:
    """Inputs that stay at one address are read in place, and those in `moving` are copied in before each replay.

    Outputs are given to the caller in place, but for those in `held`, which are copied out after each replay.
    """

    def __init__(self, call: Call, inputs: list[Any], moving: set[int], held: set[int], is_backward: bool) -> None:
        self.stream = vk.current_stream()
        self.addresses = {place: address for place, address in enumerate(_addresses(inputs)) if place not in moving}
        self.copies = {place: torch.empty_like(_span(inputs[place])) for place in moving}
        arguments = list(inputs)
        for place, copy in self.copies.items():
            arguments[place] = copy.as_strided(inputs[place].shape, inputs[place].stride())
        tensors = {place: value for place, value in enumerate(arguments) if isinstance(value, torch.Tensor)}
        self.graph = vk.Graph()
        with vk.graph(self.graph):
            outputs = list(call(list(arguments)))
            native.release_from_capture([value for place, value in tensors.items() if place not in moving])

        # An output that is a view of an input is made anew from each call's own input. But a backward graph may
        # write its results over its inputs, and a copy then has values that the original lacks.
        owners = {_storage(value): place for place, value in tensors.items() if not (is_backward and place in moving)}
        self.computed: list[int] = []
        self.views: dict[int, tuple[int, View | None]] = {}  # With the input, or None for the input itself.
        for place, output in enumerate(outputs):
            if not isinstance(output, torch.Tensor):
                continue
            if same := [owner for owner in owners.values() if output is tensors[owner]]:
                self.views[place] = (same[0], None)
            elif (owner := owners.get(_storage(output))) is not None:
                offset = _offset(output) - _offset(tensors[owner])
                self.views[place] = (owner, (output.dtype, output.shape, output.stride(), offset))
            else:
                self.computed.append(place)
        copied = [index for index, place in enumerate(self.computed) if place in held]
        graph_outputs = torch.classes.torch_vk.GraphOutputs([outputs[place] for place in self.computed], copied)
        self._take, self._in_use = graph_outputs.take, graph_outputs.in_use
        self.numbers = [None if isinstance(output, torch.Tensor) else output for output in outputs]

    def moved_inputs(self, addresses: list[int]) -> set[int]:
        return {place for place, address in self.addresses.items() if addresses[place] != address}

    def outputs_in_use(self) -> set[int]:
        return {self.computed[index] for index in self._in_use()}

    def replay(self, inputs: list[Any]) -> list[Any]:
        for place, copy in self.copies.items():
            copy.copy_(_span(inputs[place]))
        self.graph.replay()
        outputs = list(self.numbers)
        for place, tensor in zip(self.computed, self._take(), strict=True):
            outputs[place] = tensor
        for place, (owner, view) in self.views.items():
            outputs[place] = source = inputs[owner]
            if view is not None:
                dtype, sizes, strides, offset = view
                start = (_offset(source) + offset) // dtype.itemsize
                outputs[place] = source.new_empty(0, dtype=dtype).set_(source.untyped_storage(), start, sizes, strides)
        inputs.clear()
        return outputs


@dataclass
class Shape:
    """What is known of the calls with one set of sizes. `moving` and `held` only grow, so they soon settle."""

    calls: int = 0
    addresses: list[int] = field(default_factory=list)  # Of the latest call's inputs.
    results: dict[int, StorageWeakRef] = field(default_factory=dict)  # Of that call.
    moving: set[int] = field(default_factory=set)
    held: set[int] = field(default_factory=set)
    capture: Capture | None = None
    weights: list[weakref.ref[Any]] = field(default_factory=list)  # The capture goes when any of these does.


_replayers: weakref.WeakValueDictionary[int, "Replayer"] = weakref.WeakValueDictionary()


def _all_replayers() -> list["Replayer"]:
    return [replayer for reference in _replayers.valuerefs() if (replayer := reference())]


def reset() -> None:
    """Frees every capture, and forgets every call. Results that are still in use stay."""
    for replayer in _all_replayers():
        replayer.can_capture, replayer.shapes = True, {}


def _drop_captures(weight: weakref.ref[Any]) -> None:
    """Frees those of a deleted model. One without weights may be its backward pass or its loss, so those go too.

    It may run on any thread, in the middle of anything, and so takes no lock.
    """
    for replayer in _all_replayers():
        for key, shape in replayer.shapes.copy().items():
            if shape.capture and (not shape.weights or any(each is weight for each in shape.weights)):
                replayer.shapes.pop(key, None)


class Replayer:
    """Stands in for a compiled graph's `call`. Where a replay could differ from that, it runs `call` itself."""

    def __init__(self, call: Call, signature: Signature) -> None:
        self.call, self.signature = call, signature
        # A backward graph's inputs settle only once its forward graph is captured.
        self.warm_up = 2 if signature.is_backward else 1
        self.can_capture = True
        self.shapes: dict[tuple[Any, ...], Shape] = {}
        self.lock = threading.Lock()
        _replayers[id(self)] = self

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        with vk.device(self.signature.device):
            if not self.can_capture or vk.is_current_stream_capturing():
                return self.call(inputs)
            with self.lock:
                shape = self._shape_of(inputs)
                try:
                    if shape and (capture := self._capture_for(shape, inputs)):
                        return capture.replay(inputs)
                except RuntimeError as error:
                    if not (isinstance(error, torch.OutOfMemoryError) or REFUSAL.search(str(error))):
                        raise
                    log.warning("A compiled graph runs without replay, as it cannot be captured: %s", error)
                    self.can_capture, self.shapes, shape = False, {}, None
            outputs = self.call(inputs)
            if shape and not shape.capture:
                tensors = [(place, value) for place, value in enumerate(outputs) if isinstance(value, torch.Tensor)]
                shape.results = {place: StorageWeakRef(value.untyped_storage()) for place, value in tensors}
            return outputs

    def _shape_of(self, inputs: list[Any]) -> Shape | None:
        key = (
            torch.is_inference_mode_enabled(),
            *(value for value in inputs if not isinstance(value, torch.Tensor)),
            *((inputs[place].shape, inputs[place].stride()) for place in self.signature.dynamic),
        )
        if (shape := self.shapes.get(key)) is None and len(self.shapes) < MOST_SHAPES:
            shape = self.shapes[key] = Shape()
        return shape

    def _capture_for(self, shape: Shape, inputs: list[Any]) -> Capture | None:
        previous, shape.addresses = shape.addresses, (addresses := _addresses(inputs))
        if shape.capture is None:
            shape.calls += 1
            if shape.calls <= self.warm_up or self._count_captures() >= MOST_CAPTURES:
                return None
            moved = _differences(previous, addresses)
            held = {place for place, result in shape.results.items() if not result.expired()}
        elif shape.capture.stream == vk.current_stream():
            moved, held = shape.capture.moved_inputs(addresses), shape.capture.outputs_in_use()
        else:
            return None
        # An input that cannot be copied in, such as the next text's cache, is captured anew where it has come to rest.
        is_stale = shape.capture is None or bool(moved or held)
        if moved and not self._can_copy(inputs, moved):
            moved = _differences(previous, addresses)
        if not self._can_copy(inputs, shape.moving | moved):
            return None
        if is_stale:
            shape.moving |= moved
            shape.held |= held
            self._capture(shape, inputs)
        return shape.capture

    def _count_captures(self) -> int:
        return sum(shape.capture is not None for shape in self.shapes.copy().values())

    def _can_copy(self, inputs: list[Any], places: set[int]) -> bool:
        """Whether the graph would compute the same from copies of these inputs."""
        written = {_storage(inputs[place]) for place in self.signature.mutated} if places else ()
        for place in places:
            tensor = inputs[place]
            if tensor.is_conj() or tensor.is_neg() or (written and _storage(tensor) in written):
                return False
            if place in self.signature.unbounded and _span(tensor).nbytes < tensor.untyped_storage().nbytes():
                return False
        return True

    def _capture(self, shape: Shape, inputs: list[Any]) -> None:
        # The results of the old one stay where they are, and the rest of its memory is freed.
        shape.capture, shape.results = None, {}
        shape.weights = [
            weakref.ref(value if place in shape.moving else value.untyped_storage(), _drop_captures)
            for place, value in enumerate(inputs)
            if isinstance(value, torch.nn.Parameter)
        ]
        shape.capture = Capture(self.call, inputs, shape.moving, shape.held, self.signature.is_backward)
