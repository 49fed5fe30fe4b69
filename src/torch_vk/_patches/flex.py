"""FlexAttention. Eagerly it is PyTorch's formula, as on CUDA. Compiled, `_inductor/passes/flex.py` lowers it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap

# These mirror kernels/attention.
FUSED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
LARGEST_HEAD_SIZE = 512
_SMALLEST_MASK_BLOCK = 64


def fit_the_fused_kernel(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    return query.dtype in FUSED_DTYPES and all(
        each.dtype == query.dtype and each.numel() > 0 and each.size(-1) <= LARGEST_HEAD_SIZE
        for each in (query, key, value)
    )


@patch("torch.nn.attention.flex_attention", "_validate_device")
def admit_to_flex_attention(module: ModuleType) -> None:
    """`flex_attention` takes only the devices on a fixed list."""

    def validate(original: Callable[..., None], query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "vk":
            original(query, key, value)

    wrap(module, "_validate_device", validate)


@patch("torch._higher_order_ops.flex_attention", "FlexAttentionHOP.__call__", "sdpa_dense", "flex_attention_backward")
def choose_how_flex_attention_runs(module: ModuleType) -> None:
    """FlexAttention knows autocast only for the CPU and CUDA, and has no formula to compile where the kernel is unfit.

    The kernel gives no gradient to a tensor that `score_mod` captures: that would take atomic sums, which vary.
    """

    def call(
        original: Callable[..., Any], self: Any, query: Any, key: Any, value: Any, /, *rest: Any, **named: Any
    ) -> Any:
        if query.device.type != "vk":
            return original(self, query, key, value, *rest, **named)
        if torch.is_autocast_enabled("vk"):
            dtype = torch.get_autocast_dtype("vk")
            operands = [each.to(dtype) if each.dtype in FUSED_DTYPES else each for each in (query, key, value)]
            with torch.autocast("vk", enabled=False):
                return self(*operands, *rest, **named)
        block_mask, captures = rest[1], rest[4] if len(rest) > 4 else ()
        learns = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in captures)
        odd_blocks = any(size % _SMALLEST_MASK_BLOCK for size in block_mask[-3:-1])
        if fit_the_fused_kernel(query, key, value) and not (learns or odd_blocks):
            return original(self, query, key, value, *rest, **named)
        output, logsumexp, largest = module.sdpa_dense(query, key, value, *rest, **named)
        return output, logsumexp, largest.detach()

    wrap(module.FlexAttentionHOP, "__call__", call)
    module.flex_attention_backward.fallthrough(module.DispatchKey.AutocastPrivateUse1)
