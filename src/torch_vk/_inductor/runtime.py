"""What the Python of a compiled graph calls when it is loaded and run."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from torch_vk._inductor import replay
from torch_vk.vk._device import _compiler_counters
from torch_vk.vk._kernel import Definition, Kernel, define, float32_bits, float64_bits, pointer_type

__all__ = ["Definition", "FlexAttention", "Kernels", "conform", "float32_bits", "float64_bits", "replay"]

_assert_size_stride = torch._C._dynamo.guards.assert_size_stride


class Kernels:
    """Those of one graph, which the driver compiles side by side."""

    def __init__(self) -> None:
        self._pending: list[tuple[Kernel, int]] = []

    def add(self, device: int, definition: Definition) -> Kernel:
        kernel = define(definition)
        self._pending.append((kernel, device))
        return kernel

    def compile(self) -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None) as pool:
            for job in [pool.submit(kernel.compile, device) for kernel, device in self._pending]:
                job.result()


class FlexAttention:
    """The fused kernel, with a graph's own `score_mod` and `mask_mod`. See ops/attention/flex.cpp."""

    def __init__(self, source: str, dtypes: Sequence[torch.dtype], changes_scores: bool) -> None:
        names = [pointer_type(dtype) for dtype in dtypes]
        self._kernel = torch.classes.torch_vk.FlexAttention(source, names, dtypes, changes_scores)

    def __call__(
        self,
        operands: list[Any],
        scale: float,
        lists: list[torch.Tensor | None],
        sizes: list[int],
        captures: list[torch.Tensor | int],
        strides: list[tuple[int, ...]],
    ) -> list[torch.Tensor]:
        """In the backward pass, a gradient among the operands may be None. The results get these `strides`."""
        query, key, value, *saved = operands
        if saved:
            saved[2:] = (
                torch.zeros_like(x) if given is None else given for x, given in zip(saved, saved[2:], strict=False)
            )
        shared = [each.expand(len(query), -1, -1, -1) for each in (key, value)]
        results = self._kernel.run([query, *shared, *saved], scale, lists, sizes, tuple(captures))
        if saved:
            results[1:] = results[1].sum_to_size(key.shape), results[2].sum_to_size(value.shape)
        return [_with_strides(result, wanted) for result, wanted in zip(results, strides, strict=True)]


def _with_strides(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def conform(tensor: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], *operator: str) -> None:
    """Copies an ATen operator's result into the layout that tracing predicted, if it has another, and counts that."""
    try:
        _assert_size_stride(tensor, sizes, strides, *operator)
    except AssertionError:
        if not (operator and operator[0].startswith("torch.ops.aten.")) or tensor.shape != sizes:
            raise
        _compiler_counters["layout_copies"] += 1
        tensor.data = tensor.new_empty_strided(sizes, strides).copy_(tensor)
