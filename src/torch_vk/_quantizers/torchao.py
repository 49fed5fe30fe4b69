"""torchao's weight-only tensors. Their bytes are the same as on CUDA, so a checkpoint runs on either.

Each `*_linear` returns None for a weight that no format fits, which torchao then multiplies in its own way.
"""

from typing import Any

import torch
from torch import Tensor

from torch_vk.vk._utils import native

_BYTE_FORMATS = {torch.int8: "int8", torch.float8_e4m3fn: "float8_e4m3fn", torch.float8_e5m2: "float8_e5m2"}


def _multiply(x: Tensor, codes: Tensor, scales: list[Tensor], format: str, bias: Tensor | None, group: int) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    product: Tensor = native.packed_linear.default(x, codes, scales, format, bias, group)
    return product


def _prescaled(x: Tensor, weight: Any) -> Tensor:
    """AWQ and SmoothQuant move a factor from the weight to the input."""
    factor = getattr(weight, "act_pre_scale", None)
    return x if factor is None else (x * factor).to(x.dtype)


def byte_linear(x: Tensor, weight: Any, bias: Tensor | None) -> Tensor | None:
    """For `Int8Tensor` and `Float8Tensor`."""
    rows, columns = weight.qdata.shape
    format = _BYTE_FORMATS.get(weight.qdata.dtype)
    if format is None or weight.act_quant_kwargs is not None or not weight.block_size:
        return None
    (height, group), scales = weight.block_size, [weight.scale]
    if group == columns and height in (1, rows):
        group = 0
    elif height != 1 or group % 16:
        return None
    elif getattr(weight, "zero_point", None) is not None:  # torchao's own product uses it only with groups.
        scales.append(weight.zero_point)
    return _multiply(_prescaled(x, weight), weight.qdata, scales, format, bias, group)


def plain_int4_linear(x: Tensor, weight: Any, bias: Tensor | None) -> Tensor | None:
    """For `Int4Tensor`."""
    if weight.activation_dtype is not torch.bfloat16:  # Its default, whatever the input's dtype.
        return None
    scales = [weight.scale, weight.zero_point]
    return _multiply(_prescaled(x, weight), weight.qdata, scales, "int4_signed", bias, weight.block_size[-1])


def tiled_int4_linear(x: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
    """For `Int4TilePackedTo4dTensor`, whose codes are padded in both directions."""
    tiles, (rows, columns) = weight.qdata, weight.shape
    if tiles.dtype is not torch.int32 or tiles.shape[2:] != (32, 4):
        raise ValueError(
            f"Expected the weight's codes (qdata) in CUDA's tiles, but got {tiles.dtype} {list(tiles.shape)}"
        )
    padded_rows, padded_columns = 8 * tiles.shape[0], 128 * tiles.shape[1]
    if rows > padded_rows or columns > padded_columns or x.shape[-1] != columns:
        raise ValueError(
            f"A weight of shape {[rows, columns]} does not fit both its codes (qdata) of shape {list(tiles.shape)} "
            f"and an input of shape {list(x.shape)}"
        )
    x = _prescaled(x, weight)
    if columns < padded_columns:
        x = torch.nn.functional.pad(x, (0, padded_columns - columns))
    if rows < padded_rows and bias is not None:
        bias = torch.nn.functional.pad(bias, (0, padded_rows - rows))
    codes = tiles.reshape(padded_rows, padded_columns // 8).view(torch.uint8)
    product = _multiply(x, codes, [weight.scale_and_zero], "int4_tiles", bias, weight.block_size[-1])
    return product if rows == padded_rows else product[..., :rows]


def quantize_plain_int4(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, scales and zeros of `Int4Tensor`: 16 even steps from each group's least value to its greatest."""
    groups = torch.unflatten(weight.detach(), -1, (-1, group_size))
    least, greatest = (bound.float() for bound in groups.aminmax(dim=-1, keepdim=True))
    scale = (greatest - least).clamp_(min=1e-6) / 15
    codes = (groups - least).div_(scale).round_().clamp_(0, 15).to(torch.uint8).flatten(-2) ^ 8
    scale, zero = (each.squeeze(-1).mT.to(weight.dtype).contiguous() for each in (scale, least + 8 * scale))
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.int8), scale, zero


def in_tiles(packed: Tensor) -> Tensor:
    """CUDA's order for the codes that `_convert_weight_to_int4pack` gives on "vk"; see formats/int4_tiles.glsl."""
    pairs = packed.view(torch.uint8).view(-1, 8, packed.shape[-3], 4, 2, 2, 4)
    codes = torch.stack([pairs >> 4, pairs & 15], -1)
    tiles = (codes.select(5, 0) | codes.select(5, 1) << 4).permute(0, 2, 1, 5, 3, 6, 4)
    return tiles.flatten().view(torch.int32).view(packed.shape)
