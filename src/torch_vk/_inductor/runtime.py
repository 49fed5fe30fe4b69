"""What the Python of a compiled graph calls when it is loaded and run."""

import os
from concurrent.futures import ThreadPoolExecutor

import torch

from torch_vk._inductor import replay
from torch_vk.vk._device import _compiler_counters
from torch_vk.vk._kernel import Definition, Kernel, define, float32_bits, float64_bits

__all__ = ["Definition", "Kernels", "conform", "float32_bits", "float64_bits", "replay"]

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


def conform(tensor: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], *operator: str) -> None:
    """Copies an ATen operator's result into the layout that tracing predicted, if it has another, and counts that."""
    try:
        _assert_size_stride(tensor, sizes, strides, *operator)
    except AssertionError:
        if not (operator and operator[0].startswith("torch.ops.aten.")) or tensor.shape != sizes:
            raise
        _compiler_counters["layout_copies"] += 1
        tensor.data = tensor.new_empty_strided(sizes, strides).copy_(tensor)
