"""torchao's weight-only int4, int8 and float8.

These do not wait for `integrations`: they change only what happens on "vk", where a checkpoint in CUDA's tiles would
be misread without them.
"""

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import require_names, wrap

_WORKFLOWS = "torchao.quantization.quantize_.workflows"


def _implement_linear(kind: Any, linear: Callable[[Tensor, Any, Tensor | None], Tensor | None]) -> None:
    """Registers `linear` with a class of weights, for "vk", in front of torchao's own."""
    original = kind._TORCH_FN_TABLE[kind][torch.nn.functional.linear]

    def choose(function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        named = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        x, weight = named["input"], named["weight"]
        if x.device.type == "vk" and isinstance(weight, kind) and weight.dim() == 2:
            product = linear(x, weight, named.get("bias"))
            if product is not None:
                return product
        return original(function, types, args, kwargs)

    kind.implements(torch.ops.aten.linear.default)(choose)
    kind.implements_torch_function(torch.nn.functional.linear)(choose)


def _wrap_from_hp(kind: Any, wrapper: Callable[..., Any]) -> None:
    holder = type(kind.__name__, (), {"from_hp": kind.from_hp.__func__})
    wrap(holder, "from_hp", wrapper)
    kind.from_hp = classmethod(vars(holder)["from_hp"])


@patch(f"{_WORKFLOWS}.int8.int8_tensor", "Int8Tensor")
def torchao_keeps_int8_packed(module: ModuleType) -> None:
    """torchao expands an int8 weight for each product."""
    from torch_vk._quantizers.torchao import byte_linear

    _implement_linear(module.Int8Tensor, byte_linear)


@patch(f"{_WORKFLOWS}.float8.float8_tensor", "Float8Tensor")
def torchao_keeps_float8_packed(module: ModuleType) -> None:
    """torchao expands a float8 weight for each product."""
    from torch_vk._quantizers.torchao import byte_linear

    _implement_linear(module.Float8Tensor, byte_linear)


@patch(f"{_WORKFLOWS}.int4.int4_tensor", "Int4Tensor.from_hp")
def torchao_has_plain_int4(module: ModuleType) -> None:
    """torchao's default int4 format needs a library of CUDA kernels, both to quantize and to multiply."""
    from torch_vk._quantizers.torchao import plain_int4_linear, quantize_plain_int4

    def from_hp(
        original: Callable[..., Any],
        cls: Any,
        w: Tensor,
        block_size: list[int],
        activation_dtype: torch.dtype = torch.bfloat16,
    ) -> Any:
        is_by_groups = list(block_size[:-1]) == [1] * (w.dim() - 1)
        if w.device.type != "vk" or activation_dtype is not torch.bfloat16 or not is_by_groups:
            return original(cls, w, block_size, activation_dtype)
        _check_group_size(block_size[-1])
        return cls(*quantize_plain_int4(w, block_size[-1]), block_size, w.shape)

    _wrap_from_hp(module.Int4Tensor, from_hp)
    _implement_linear(module.Int4Tensor, plain_int4_linear)


def _check_group_size(size: int) -> None:
    """Before the weight is replaced by one that no product takes."""
    if size % 32:
        raise ValueError(f'On "vk", an int4 group_size is a multiple of 32, but got {size}')


class _TorchWithTensorCores:
    cuda = SimpleNamespace(get_device_capability=lambda: (8, 0))
    __getattr__ = staticmethod(functools.partial(getattr, torch))


@patch(f"{_WORKFLOWS}.int4.int4_tile_packed_to_4d_tensor", "Int4TilePackedTo4dTensor.from_hp")
def torchao_has_tiled_int4(module: ModuleType) -> None:
    """torchao's tiled int4 format asks for CUDA's compute capability, and its checkpoints are in CUDA's order."""
    from torch_vk._quantizers.torchao import in_tiles, tiled_int4_linear

    kind = module.Int4TilePackedTo4dTensor
    theirs = kind.from_hp.__func__
    require_names(theirs, "get_device_capability")
    names = vars(module) | {"torch": _TorchWithTensorCores()}
    without_asking = FunctionType(theirs.__code__, names, argdefs=theirs.__defaults__)

    def from_hp(
        original: Callable[..., Any], cls: Any, hp_tensor: Tensor, block_size: list[int], *args: Any, **kwargs: Any
    ) -> Any:
        if hp_tensor.device.type != "vk":
            return original(cls, hp_tensor, block_size, *args, **kwargs)
        _check_group_size(block_size[-1])
        weight = without_asking(cls, hp_tensor, block_size, *args, **kwargs)
        weight.qdata = in_tiles(weight.qdata)
        return weight

    _wrap_from_hp(kind, from_hp)
    _implement_linear(kind, tiled_int4_linear)
