"""What patched libraries ask as they choose a device or a dtype.

They ask at each choice, not as they are imported: the answer starts the drivers, which a later `fork` does not survive,
and it changes once a program has used a software device.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torch_vk import vk
from torch_vk._patches.cpu_programs import program_uses_vk

Function = TypeVar("Function", bound=Callable[..., Any])

_chosen = False


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without importing Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def choose_vk() -> None:
    """Makes libraries take "vk" from now on, even if it is a software device."""
    global _chosen
    _chosen = True


@functools.cache
def _devices() -> tuple[vk.DeviceProperties, ...]:
    return tuple(map(vk.get_device_properties, range(vk.device_count())))


@constant_when_compiled
def takes_vk() -> bool:
    """Whether a library should choose "vk". A software device is slower than the CPU, so the program must want it."""
    return bool(_devices()) and (_chosen or _devices()[0].kind != "software" or program_uses_vk())


@constant_when_compiled
def lacks_float64() -> bool:
    """Whether any device does: a library's test seldom says which device it is about."""
    return not all(device.has_float64 for device in _devices())


def _names_vk(name: object) -> bool:
    return isinstance(name, str) and name.partition(":")[0] == "vk"


def to_vk(value: Any) -> Any:
    """The "vk" device for a CUDA one, in the same form. Anything else is returned as it is."""
    if isinstance(value, str):
        return "vk" + value[4:] if value == "cuda" or value.startswith("cuda:") else value
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("vk", value.index)
    return value


@constant_when_compiled
def device_argument(device: Any) -> Any:
    """What a library is to make of its `device` argument, in which "cuda" is often the default for any GPU."""
    if _names_vk(device.type if isinstance(device, torch.device) else device):
        choose_vk()
    mapped = to_vk(device)
    return mapped if mapped is not device and not torch.cuda.is_available() and takes_vk() else device


@constant_when_compiled
def instead_of_cuda(name: str) -> str:
    """What takes the place of "cuda", "cuda:1", "CUDA" or "nccl" in a library's code."""
    if not takes_vk():
        return name
    return {"CUDA": "VK", "nccl": "gloo"}.get(name) or re.sub("^cuda", "vk", name)


@constant_when_compiled
def as_cuda(name: Any) -> Any:
    """A device's name, for a library to compare with "cuda". A program that hands it "vk" has chosen that."""
    if not _names_vk(name):
        return name
    choose_vk()
    return "cuda" + name.removeprefix("vk")


@constant_when_compiled
def as_mps(name: Any) -> Any:
    """A device's name, for a library to compare with "mps" where that stands for having no float64."""
    return "mps" + name.removeprefix("vk") if _names_vk(name) and lacks_float64() else name
