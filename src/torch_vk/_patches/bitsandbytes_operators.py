"""Kernels for bitsandbytes' operators. They only ever see "vk" tensors, so they do not wait for `integrations`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.registry import patch

_libraries: list[torch.library.Library] = []  # A kernel lasts as long as its library.


def _into_last_argument(kernel: Callable[..., Tensor]) -> Callable[..., None]:
    def write(*arguments: Any) -> None:
        result, out = kernel(*arguments[:-1]), arguments[-1]
        if (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError(
                f"{kernel.__name__}: expected out to be {result.dtype} of shape {list(result.shape)}, but got "
                f"{out.dtype} of shape {list(out.shape)}"
            )
        out.copy_(result)

    return write


@patch("bitsandbytes._ops")
def bitsandbytes_has_kernels(module: ModuleType) -> None:
    """bitsandbytes' kernels for any device expand each weight, some through the compiler, and lack 8-bit optimizers."""
    from torch_vk._quantizers import blocks, optimizers, rows

    with_out: list[Callable[..., Any]] = [
        blocks.dequantize_blockwise,
        blocks.dequantize_4bit,
        blocks.gemv_4bit,
        rows.int8_linear_matmul,
    ]
    others: list[Callable[..., Any]] = [
        blocks.quantize_blockwise,
        blocks.quantize_4bit,
        blocks.gemm_4bit,
        rows.int8_vectorwise_quant,
        rows.int8_double_quant,
        optimizers.optimizer_update_32bit,
        optimizers.optimizer_update_8bit_blockwise,
    ]
    kernels = {kernel.__name__: kernel for kernel in with_out + others}
    kernels |= {f"{kernel.__name__}.out": _into_last_argument(kernel) for kernel in with_out}
    _libraries.append(library := torch.library.Library("bitsandbytes", "IMPL"))  # type: ignore[no-untyped-call]
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")  # type: ignore[no-untyped-call]
