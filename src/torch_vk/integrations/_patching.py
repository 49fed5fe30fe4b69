"""The few ways in which the integrations change a library that has no extension point for a device."""

import functools
import inspect
import re
import warnings
from operator import attrgetter
from types import CodeType, ModuleType
from typing import Any

from torch_vk import vk
from torch_vk._imports import Adapter, when_imported

_NAMES = {"cuda": "vk", "is_cuda_available": "is_vk_available", "is_torch_cuda_available": "is_vk_available"}
_STRINGS = {"CUDA": "VK", "nccl": "gloo"}


def adapt(module_name: str, adapter: Adapter) -> None:
    """Calls `adapter` on a module once it is imported. A version that the adapter does not fit must still import."""

    def attempt(module: ModuleType) -> None:
        try:
            adapter(module)
        except AttributeError as error:
            warnings.warn(f'This version of {module_name} may not use "vk": {error}', RuntimeWarning, stacklevel=2)

    when_imported(module_name, attempt)


def take_cuda_branches(module_name: str, *function_names: str) -> None:
    """Makes functions that choose among a fixed list of devices do for "vk" what they do for CUDA.

    Their code is kept, with `torch.vk` for `torch.cuda`, "vk" for "cuda" and Gloo for NCCL. Unlike a replacement, that
    keeps the library's own rules, such as those for a user who asks for the CPU, in whichever version is installed.
    """

    def retarget(name: str, module: ModuleType) -> None:
        member = attrgetter(name)(module)
        function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "func", member))
        function.__code__ = _renamed(function.__code__)
        function.__globals__["is_vk_available"] = vk.is_available
        if hasattr(member, "cache_clear"):
            member.cache_clear()

    for name in function_names:
        adapt(module_name, functools.partial(retarget, name))


def _renamed(value: Any) -> Any:
    if isinstance(value, CodeType):
        names = tuple(_NAMES.get(name, name) for name in value.co_names)
        return value.replace(co_names=names, co_consts=_renamed(value.co_consts))
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_renamed, value))
    if isinstance(value, str):
        return _STRINGS.get(value) or re.sub(r"^cuda(?=(:\d*)?$)", "vk", value)
    return value
