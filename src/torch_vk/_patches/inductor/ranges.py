"""Decompositions whose intermediate values would leave their dtype's range on "vk". Eager kernels do the same."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from torch_vk._patches.registry import patch

aten = torch.ops.aten
# As in kernels/lib/squares.glsl: a root below the first is taken again, of elements times the second.
_TINY_ROOT = 2.0**-30
_MAGNIFICATION = 2.0**80


def _replace_on_vk(
    module: ModuleType, op: OpOverload, dtypes: set[torch.dtype], replacement: Callable[..., Any]
) -> None:
    """`replacement` takes PyTorch's decomposition, then the arguments."""
    decompose = module.decompositions[op]

    @functools.wraps(decompose)
    def choose(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        applies = x.device.type == "vk" and x.dtype in dtypes
        return replacement(decompose, x, *args, **kwargs) if applies else decompose(x, *args, **kwargs)

    module.decompositions[op] = choose
    module.fast_random_decomps.cache_clear()


def _loss_in_float32(decompose: Callable[..., Any], scores: torch.Tensor, *args: Any) -> Any:
    widened = tree_map_only(torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, args)
    loss, total_weight = decompose(scores.float(), *widened)
    return loss.to(scores.dtype), total_weight


@patch("torch._inductor.decomposition", "decompositions", "fast_random_decomps.cache_clear")
def count_labels_in_float32(module: ModuleType) -> None:
    """The decomposition of `nll_loss` saves its count of labels in the scores' dtype, where 65,520 is infinite."""
    for op in (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default):
        _replace_on_vk(module, op, {torch.float16, torch.bfloat16}, _loss_in_float32)


def _without_underflow(root: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Both reductions fuse, so the elements are read once."""
    plain, magnified = root(x.float()), root(x.float() * _MAGNIFICATION)
    return torch.where((plain < _TINY_ROOT) & (magnified < torch.inf), magnified * (1 / _MAGNIFICATION), plain)


def _norm(decompose: Callable[..., Any], x: torch.Tensor, order: Any = 2, *args: Any, dtype: Any = None) -> Any:
    if order != 2 or dtype not in (None, x.dtype, torch.float32):
        return decompose(x, order, *args, dtype=dtype)
    return _without_underflow(lambda x: decompose(x, 2, *args), x).to(dtype or x.dtype)


def _deviation(decompose: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return _without_underflow(lambda x: decompose(x, *args, **kwargs), x).to(x.dtype)


def _deviation_and_mean(decompose: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    deviation = _without_underflow(lambda x: decompose(x, *args, **kwargs)[0], x)
    return deviation.to(x.dtype), decompose(x, *args, **kwargs)[1]


@patch("torch._inductor.decomposition", "decompositions", "fast_random_decomps.cache_clear")
def keep_tiny_norms(module: ModuleType) -> None:
    """Decomposed norms sum squares, which for elements near 1e-20 are denormal numbers that a device may flush."""
    for op, replacement in [
        (aten.linalg_vector_norm.default, _norm),
        (aten.std.correction, _deviation),
        (aten.std_mean.correction, _deviation_and_mean),
    ]:
        _replace_on_vk(module, op, {torch.float32, torch.bfloat16}, replacement)


@patch("torch._inductor.decomposition", "extra_random_decomps", "fast_random_decomps.cache_clear")
def draw_exponential_variates_eagerly(module: ModuleType) -> None:
    """The decomposition of `exponential` can give zero or infinity, and programs take the variates' logarithms."""
    decompose = module.extra_random_decomps[aten.exponential.default]

    @functools.wraps(decompose)
    def exponential(like: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented if like.device.type == "vk" else decompose(like, *args, **kwargs)

    module.extra_random_decomps[aten.exponential.default] = exponential
    module.fast_random_decomps.cache_clear()
