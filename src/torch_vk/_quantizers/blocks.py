"""bitsandbytes' codes into a table, with a scale for each block: NF4 and FP4 weights, and its 8-bit statistics.

Functions that are named for one of its operators take that one's arguments.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_vk.vk._utils import native

# fmt: off
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)
# fmt: on
_FP4 = tuple(sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3))
_TABLES = {"nf4": _NF4, "fp4": _FP4}


@functools.cache
def _table(quant_type: str, device: torch.device) -> Tensor:
    """bitsandbytes' own is in the default dtype, which loaders set to a half type."""
    if quant_type not in _TABLES:
        raise ValueError(f'quant_type must be "nf4" or "fp4", but got {quant_type!r}')
    with torch.inference_mode(False):  # A later call may save it for the backward pass.
        return torch.tensor(_TABLES[quant_type], dtype=torch.float32, device=device)


def _bytes_of(packed: Tensor, shape: Sequence[int]) -> Tensor:
    """The codes of a weight of this shape, from a storage of any dtype, without what fills its last element."""
    codes, needed = packed.reshape(-1), (math.prod(shape) + 1) // 2
    if codes.numel() != -(-needed // codes.itemsize):
        raise ValueError(
            f"A 4-bit weight of shape {list(shape)} takes {needed} bytes, but the packed weight is {codes.dtype} of "
            f"shape {list(packed.shape)}"
        )
    return codes if codes.dtype is torch.uint8 else codes.view(torch.uint8)[:needed]


def quantize_blockwise(values: Tensor, table: Tensor, block_size: int) -> tuple[Tensor, Tensor]:
    codes, absmax = native.quantize_blocks(values, table, block_size)
    return codes.view(values.shape), absmax


def dequantize_blockwise(codes: Tensor, absmax: Tensor, table: Tensor, block_size: int, dtype: torch.dtype) -> Tensor:
    values: Tensor = native.dequantize_blocks(codes, absmax, table, block_size, codes.shape, dtype)
    return values


def quantize_4bit(values: Tensor, block_size: int, quant_type: str, storage: torch.dtype) -> tuple[Tensor, Tensor]:
    codes, absmax = native.quantize_blocks(values, _table(quant_type, values.device), block_size)
    if padding := -codes.numel() % storage.itemsize:
        codes = torch.nn.functional.pad(codes, (0, padding))
    return codes.view(storage).unsqueeze(1), absmax


def dequantize_4bit(
    packed: Tensor, absmax: Tensor, block_size: int, quant_type: str, shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    table = _table(quant_type, packed.device)
    values: Tensor = native.dequantize_blocks(_bytes_of(packed, shape), absmax, table, block_size, shape, dtype)
    return values


def _multiply(
    x: Tensor,
    packed: Tensor,
    shape: Sequence[int],
    scales: list[Tensor],
    block_size: int,
    bias: Tensor | None,
    transposed: bool = False,
) -> Tensor:
    """`scales` are those of the format "table4"."""
    rows, columns = shape
    codes = _bytes_of(packed, shape)
    if columns % 2 == 0:
        codes = codes.view(rows, columns // 2)
        product: Tensor = native.packed_linear.default(x, codes, scales, "table4", bias, block_size, transposed)
        return product
    # Every other row begins within a byte, which no decoder follows.
    table, absmax, *nested = scales
    if nested:
        absmax = (
            torch.ops.bitsandbytes.dequantize_blockwise(absmax, nested[1], nested[0], 256, torch.float32) + nested[2]
        )
    weight = native.dequantize_blocks(codes, absmax, table, block_size, shape, x.dtype)
    return torch.nn.functional.linear(x, weight.t() if transposed else weight, bias)


def gemv_4bit(
    x: Tensor, packed: Tensor, shape: Sequence[int], absmax: Tensor, table: Tensor, block_size: int
) -> Tensor:
    return _multiply(x, packed, shape, [table.float(), absmax], block_size, None)


def gemm_4bit(
    x: Tensor,
    packed: Tensor,
    shape: Sequence[int],
    absmax: Tensor,
    block_size: int,
    quant_type: str,
    bias: Tensor | None = None,
    *nested: Tensor,
) -> Tensor:
    """With double quantization, `nested` has the scales' codes, their table and their offset."""
    scales = [absmax]
    if nested:
        codes, table, offset = nested
        scales = [codes, table, absmax, offset]
    return _multiply(x, packed, shape, [_table(quant_type, x.device), *scales], block_size, bias)


def matmul_4bit(x: Tensor, packed: Tensor, state: Any, bias: Tensor | None) -> Tensor:
    """`state` is a `QuantState`. As in bitsandbytes, the weight is turned if only that fits the input."""
    table, shape = state.code, state.shape
    if table is None or table.dtype is not torch.float32:
        table = _table(state.quant_type, x.device)
    scales = [table, state.absmax]
    if state.nested:
        if state.state2.blocksize != 256:
            raise ValueError(f"The nested scales (state2) must have blocks of 256, but got {state.state2.blocksize}")
        scales += [state.state2.code, state.state2.absmax, state.offset]
    transposed = x.shape[-1] != shape[1] and x.shape[-1] == shape[0]
    return _multiply(x, packed, shape, scales, state.blocksize, bias, transposed)
