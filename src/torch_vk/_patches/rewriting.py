"""The last resort of a patch, where a choice of device lies in the middle of a function, out of a wrapper's reach."""

import dis
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from torch_vk import vk

_NAMES = {"cuda": "vk", "is_cuda_available": "is_vk_available", "is_torch_cuda_available": "is_vk_available"}
_STRINGS = {"CUDA": "VK", "nccl": "gloo"}


def take_cuda_branches(*members: Any) -> None:
    """Makes functions or properties that choose among a fixed list of devices do for "vk" what they do for CUDA.

    Their code is kept, with `torch.vk` for `torch.cuda`, "vk" for "cuda" and Gloo for NCCL. Unlike a replacement, that
    keeps the library's own rules, such as those for a user who asks for the CPU, in whichever version is installed.
    It raises, and changes none of them, if one does not mention CUDA or uses a name that `torch.vk` lacks.
    """
    functions = [inspect.unwrap(getattr(member, "fget", None) or getattr(member, "func", member)) for member in members]
    rewritten = [_rewrite(function.__code__) for function in functions]
    for function, code in zip(functions, rewritten, strict=True):
        function.__code__ = code
        function.__globals__["is_vk_available"] = vk.is_available


def _rewrite(code: CodeType) -> CodeType:
    renamed: CodeType = _renamed(code)
    if renamed == code:
        raise LookupError(f"{code.co_name} has no branch for CUDA")
    if missing := {name for name in _names_from_torch_cuda(code) if not hasattr(vk, name)}:
        raise LookupError(f"{code.co_name} uses torch.cuda's {', '.join(sorted(missing))}, which torch.vk lacks")
    return renamed


def _renamed(value: Any) -> Any:
    if isinstance(value, CodeType):
        names = tuple(_NAMES.get(name, name) for name in value.co_names)
        return value.replace(co_names=names, co_consts=_renamed(value.co_consts))
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_renamed, value))
    if isinstance(value, str):
        return _STRINGS.get(value) or re.sub(r"^cuda(?=(:\d*)?$)", "vk", value)
    return value


def _names_from_torch_cuda(code: CodeType) -> Iterator[str]:
    instructions = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    attributes = (step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else None for step in instructions)
    yield from (name for owner, name in pairwise(attributes) if owner == "cuda" and name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_from_torch_cuda(constant)
