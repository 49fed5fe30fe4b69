"""Streams, which order work, and events, which mark and time points in them."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch.types import Device

from torch_vk.vk._utils import _get_device_index

_DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1.value)


class Stream(torch.Stream):
    """A sequence of work that may overlap with other streams'. As a context, it is the current stream.

    Streams come from a pool of 32 for each device, in turn. `priority` is accepted and ignored.
    """

    def __new__(cls, device: Device = None, priority: int = 0, **identity: Any) -> Stream:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("vk", _get_device_index(device)), priority=priority)

    def __repr__(self) -> str:
        return f"<torch.vk.Stream device={self.device} stream_id={self.stream_id}>"


class _EventType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is torch._C.Event and instance.device.type == "vk"


class Event(torch.Event, metaclass=_EventType):
    """A point in a stream. With `enable_timing`, `elapsed_time` gives the GPU's milliseconds between two."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Event:
        if interprocess:
            raise NotImplementedError('A "vk" event cannot be shared between processes')
        # PyTorch's methods take no subclass of `torch.Event` as an argument.
        return cast(Event, torch.Event("vk", enable_timing=enable_timing))


def _stream(device: Device, stream_id: int) -> Stream:
    return Stream(stream_id=stream_id, device_index=_get_device_index(device), device_type=_DEVICE_TYPE)


def current_stream(device: Device = None) -> Stream:
    """The stream that this thread's work on a device goes to."""
    return _stream(device, torch.accelerator.current_stream(_get_device_index(device)).stream_id)


def default_stream(device: Device = None) -> Stream:
    """The stream that every thread starts with."""
    return _stream(device, 0)


def set_stream(stream: torch.Stream) -> None:
    """Makes `stream` and its device the current ones in this thread."""
    torch.accelerator.set_stream(stream)


class stream:
    """A context in which `stream` and its device are the current ones. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self._stream = stream
        self._to_restore: list[Stream] = []

    def __enter__(self) -> None:
        if self._stream is not None:
            self._to_restore = [current_stream(self._stream.device), current_stream()]
            set_stream(self._stream)

    def __exit__(self, *exception: object) -> None:
        for previous in self._to_restore:
            set_stream(previous)
