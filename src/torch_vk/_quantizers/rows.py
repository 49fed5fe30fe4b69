"""bitsandbytes' LLM.int8(): codes from -127 to 127, with a scale for each row, and columns of outliers kept apart.

Functions that are named for one of its operators take that one's arguments.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_vk.vk._utils import native


def int8_vectorwise_quant(values: Tensor, threshold: float = 0.0) -> tuple[Tensor, Tensor, Tensor | None]:
    """With a threshold it waits for the device, to learn how many columns it must list."""
    codes, absmax = native.quantize_rows(values, threshold)
    if threshold <= 0:
        return codes, absmax, None
    return codes, absmax, (values.abs() >= threshold).reshape(-1, values.shape[-1]).any(0).nonzero().flatten()


def int8_double_quant(values: Tensor, threshold: float = 0.0) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
    row_codes, row_absmax, outlier_columns = int8_vectorwise_quant(values, threshold)
    ordinary = values.masked_fill(values.abs() >= threshold, 0) if threshold > 0 else values
    column_codes, column_absmax = native.quantize_rows(ordinary.reshape(-1, values.shape[-1]).t(), 0.0)
    return row_codes, column_codes.t().contiguous().view(values.shape), row_absmax, column_absmax, outlier_columns


def int8_linear_matmul(a: Tensor, b: Tensor) -> Tensor:
    return torch._int_mm(a.reshape(-1, a.shape[-1]), b.t()).view(*a.shape[:-1], b.shape[0])


class _RoundedRows(torch.autograd.Function):
    """The gradient passes through, as in bitsandbytes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, threshold: float) -> Any:
        return native.round_rows.default(x, threshold)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def matmul_int8(x: Tensor, state: Any, bias: Tensor | None) -> Tensor:
    """The product with the frozen weight in a `MatmulLtState`.

    An integer product beside another for the outliers needs the list of those on the host. One product with what the
    input's codes stand for has the same terms. In training the input is not rounded, as on the CPU.
    """
    if state.SCB is None:
        raise ValueError("The int8 weight has no scales (SCB)")
    if not state.is_training:
        needs_gradient = x.requires_grad and torch.is_grad_enabled()
        round_rows: Callable[..., Tensor] = _RoundedRows.apply if needs_gradient else native.round_rows.default
        x = round_rows(x, float(state.threshold))
    # Unlike the other products, bitsandbytes' keeps its input's dtype under autocast.
    with torch.autocast("vk", enabled=False):
        product: Tensor = native.packed_linear.default(x, state.CB, [state.SCB * (1 / 127)], "int8", bias)
    return product
