"""Kernels whose GLSL is written at run time, by `torch.compile` or by a user. See also kernels/launch/custom.h."""

import functools
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from torch_vk.vk._utils import native


class Definition(NamedTuple):
    """A shader whose arguments are a pointer for each tensor, a `Bounds` for each check, and 64-bit numbers."""

    name: str
    source: str
    threads: int
    dtypes: tuple[torch.dtype, ...]  # Those whose pointer types the source may name.
    tensors: tuple[tuple[bool, int], ...]  # Whether each is written, and the alignment in bytes that ALIGNED asks.
    checks: tuple[str, ...]
    numbers: int


class Kernel:
    """`launch(tensors, numbers)` takes the device, three counts of groups, how many positions the shader counts,
    whether it may assume alignment, and then the shader's own numbers."""

    def __init__(self, definition: Definition) -> None:
        name, source, threads, dtypes, tensors, checks, self._numbers = definition
        written, alignments = [int(written) for written, _ in tensors], [alignment for _, alignment in tensors]
        type_names = [pointer_type(dtype) for dtype in dtypes]
        self._handle = native.define_kernel(name, source, threads, type_names, dtypes, written, alignments, checks)
        # Streams and captured graphs keep the library's kernel for as long as they need it.
        weakref.finalize(self, native.release_kernel, self._handle).atexit = False  # type: ignore[misc]
        self.launch: Callable[[Sequence[torch.Tensor], Sequence[int]], None] = functools.partial(
            native.launch_kernel.default, self._handle
        )

    def compile(self, device: int) -> None:
        """Does now what the first launch would. Threads can do so at once."""
        native.compile_kernel(self._handle, device, self._numbers)


_living: weakref.WeakValueDictionary[Definition, Kernel] = weakref.WeakValueDictionary()


def define(definition: Definition) -> Kernel:
    """Equal definitions share a kernel, which is freed with the last graph or library that holds it."""
    return _living.get(definition) or _living.setdefault(definition, Kernel(definition))


def pointer_type(dtype: torch.dtype) -> str:
    """The name in GLSL, such as `Float32`."""
    return str(dtype).removeprefix("torch.").capitalize().replace("Bfloat", "BFloat").replace("Uint", "UInt")


def float64_bits(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


def float32_bits(number: float) -> int:
    try:
        bits: int = struct.unpack("i", struct.pack("f", number))[0]
    except OverflowError:
        return float32_bits(number * float("inf"))
    return bits
