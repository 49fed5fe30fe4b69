"""`mode="reduce-overhead"`: a compiled graph is captured after a call or two, and replayed from then on."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_vk import vk

MOST_CAPTURES = 16  # For each compiled graph. Every one keeps memory of its own.
MOST_SHAPES = 1024  # That are remembered while they wait for a capture.

Call = Callable[[list[Any]], Sequence[Any]]
View = tuple[torch.dtype, torch.Size, tuple[int, ...], int]  # With strides, and an offset in bytes.
log = logging.getLogger(__name__)


def _addresses(inputs: list[Any]) -> list[int]:
    return [value.data_ptr() if isinstance(value, torch.Tensor) else 0 for value in inputs]


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """The memory from a tensor's first element to its last, which can be copied even if elements overlap."""
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return tensor.detach().as_strided((span if tensor.numel() else 0,), (1,))


class Capture:
    """Inputs that stay at one address are read in place, and the others are copied into place before each replay."""

    def __init__(self, call: Call, inputs: list[Any], moving: set[int]) -> None:
        self.stream = vk.current_stream()
        self.addresses = {place: address for place, address in enumerate(_addresses(inputs)) if place not in moving}
        self.copies = {place: torch.empty_like(_whole(inputs[place])) for place in moving}
        arguments = list(inputs)
        for place, copy in self.copies.items():
            arguments[place] = copy.as_strided(inputs[place].shape, inputs[place].stride())
        self.graph = vk.Graph()
        with vk.graph(self.graph):
            outputs = list(call(arguments))

        # An output that is a view of an input is made anew from each call's own input.
        owners = {
            value.untyped_storage()._cdata: place
            for place, value in enumerate(inputs)
            if isinstance(value, torch.Tensor) and place not in moving
        }
        self.outputs = outputs
        self.lent: list[int] = []
        self.views: dict[int, tuple[int, View | None]] = {}  # With the input, or None for the input itself.
        for place, output in enumerate(outputs):
            if not isinstance(output, torch.Tensor):
                continue
            if (owner := owners.get(output.untyped_storage()._cdata)) is None:
                self.lent.append(place)
            elif output is inputs[owner]:
                self.views[place] = (owner, None)
            else:
                offset = output.data_ptr() - inputs[owner].data_ptr()
                self.views[place] = (owner, (output.dtype, output.shape, output.stride(), offset))
        self.lender = torch.classes.torch_vk.Lender([outputs[place] for place in self.lent])
        for place in self.views:
            outputs[place] = None

    def moved(self, addresses: list[int]) -> set[int]:
        return {place for place, address in self.addresses.items() if addresses[place] != address}

    def replay(self, inputs: list[Any]) -> list[Any]:
        for place, copy in self.copies.items():
            copy.copy_(_whole(inputs[place]))
        self.graph.replay()
        outputs = list(self.outputs)
        for place, tensor in zip(self.lent, self.lender.lend(), strict=True):
            outputs[place] = tensor
        for place, (owner, view) in self.views.items():
            outputs[place] = source = inputs[owner]
            if view is not None:
                dtype, sizes, strides, offset = view
                start = (source.storage_offset() * source.itemsize + offset) // dtype.itemsize
                outputs[place] = source.new_empty(0, dtype=dtype).set_(source.untyped_storage(), start, sizes, strides)
        inputs.clear()
        return outputs


@dataclass
class Shape:
    """What is known of the calls with one set of sizes."""

    calls: int = 0
    addresses: list[int] = field(default_factory=list)
    moving: set[int] = field(default_factory=set)
    capture: Capture | None = None


class Replayer:
    """Results that the caller still holds are moved out of the way before a replay, so none is ever overwritten."""

    def __init__(self, call: Call, device: int, mutated: list[int], is_backward: bool) -> None:
        self.call, self.device, self.mutated = call, device, set(mutated)
        # A backward graph's inputs settle only once its forward graph is captured.
        self.warm_up = 2 if is_backward else 1
        self.captures_left = MOST_CAPTURES
        self.shapes: dict[tuple[Any, ...], Shape] = {}
        self.lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        with vk.device(self.device):
            if not vk.is_current_stream_capturing():
                with self.lock:
                    if capture := self._capture_for(inputs):
                        return capture.replay(inputs)
            return self.call(inputs)

    def _capture_for(self, inputs: list[Any]) -> Capture | None:
        key = (torch.is_inference_mode_enabled(), *(value for value in inputs if not isinstance(value, torch.Tensor)))
        if (shape := self.shapes.get(key)) is None:
            if len(self.shapes) >= MOST_SHAPES:
                return None
            shape = self.shapes[key] = Shape()
        if shape.capture is not None:
            if shape.capture.stream != vk.current_stream():
                return None
            shape.capture.lender.recall()
            if not (moved := shape.capture.moved(_addresses(inputs))):
                return shape.capture
        else:
            previous, shape.addresses = shape.addresses, _addresses(inputs)
            shape.calls += 1
            if shape.calls <= self.warm_up:
                return None
            moved = {place for place, address in enumerate(previous) if shape.addresses[place] != address}
            if any(isinstance(value, torch.Tensor) and value.is_cpu for value in inputs):
                self.captures_left = 0  # Its value would be captured, not read again.
        # What the graph writes to is never copied, as another input may share its memory.
        if moved & self.mutated or self.captures_left == 0:
            return None
        self.captures_left -= 1
        shape.moving |= moved
        shape.capture = None
        try:
            shape.capture = Capture(self.call, inputs, shape.moving)
        except RuntimeError as error:
            log.warning("A compiled graph runs without replay, as it cannot be captured: %s", error)
            self.captures_left = 0
        return shape.capture
