"""A tensor that passes for a dense weight, with its shape and dtype, and holds only GGUF's bytes.

So a model keeps its own modules, and code that reads a weight's dtype or multiplies by it by hand stays right. Products
and lookups decode as they go, and operators that move whole rows move the bytes. Any other operator gets the expanded
weight for that one call.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from torch_vk._gguf import BLOCKS

aten = torch.ops.aten
# Each is a dispatch, and a node to compile. More share one product, for which they are expanded.
MOST_SEPARATE_PRODUCTS = 16


def _dense_shape(codes: Tensor, format: str) -> tuple[int, ...]:
    values, size = BLOCKS[format]
    return (*codes.shape[:-1], codes.shape[-1] // size * values)


class PackedWeight(Tensor):
    """`codes` is [..., rows, bytes of a row]. If `transposed`, those rows are this tensor's columns."""

    codes: Tensor
    format: str
    transposed: bool

    def __new__(
        cls,
        codes: Tensor,
        format: str = "",
        dtype: torch.dtype = torch.float32,
        transposed: bool = False,
        requires_grad: bool = False,
    ) -> "PackedWeight":
        if isinstance(codes, PackedWeight):  # accelerate moves a parameter as `type(old)(new, requires_grad=...)`.
            return cls(codes.codes, codes.format, codes.dtype, codes.transposed, requires_grad)
        dense = torch.empty(_dense_shape(codes, format), device="meta")
        dense = dense.mT if transposed else dense
        self: PackedWeight = Tensor._make_wrapper_subclass(
            cls, dense.shape, dense.stride(), dtype=dtype, device=codes.device, requires_grad=requires_grad
        )
        self.codes, self.format, self.transposed = codes, format, transposed
        return self

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"PackedWeight({self.format}, size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def with_codes(self, codes: Tensor) -> "PackedWeight":
        return PackedWeight(codes, self.format, self.dtype, self.transposed)

    def dequantize(self) -> Tensor:
        dense = _unpack(self.codes, self.format, self.dtype)
        return dense.mT if self.transposed else dense

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["codes"], (self.format, self.dtype, self.transposed)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, *_: Any) -> "PackedWeight":
        return PackedWeight(inner["codes"], *context)

    def _stable_hash_for_caching(self) -> str:
        """All that a graph in the compiler's cache may have assumed."""
        return f"{self!r} {self.transposed} {self.requires_grad} {self.codes.stride()} {self.codes.storage_offset()}"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            # This spares the host the operators that it is made of, and autocast a copy of the weight.
            if function is torch.nn.functional.linear and not kwargs and _is_frozen_product(*args[:2]):
                return _multiply(*args)
            if function == Tensor.data.__set__ and args[0] is not args[1]:  # type: ignore[attr-defined]
                old, new = args  # PyTorch's own setter would leave `codes` behind.
                return torch.utils.swap_tensors(old, torch.nn.Parameter(new, old.requires_grad))  # type: ignore[no-untyped-call]
            if function is Tensor.__setitem__ and isinstance(args[0], PackedWeight):
                _refuse("An assignment", args[0])  # It could go to an expanded copy, and be lost.
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if operator in _RULES and (result := _RULES[operator](operator, *args, **kwargs)) is not None:
            if not operator.is_view:
                return result
            with torch.inference_mode(args[0].is_inference()):  # A view is of its base's kind, whatever the mode.
                result = PackedWeight(result)
            return return_and_correct_aliasing(operator, args, kwargs, result)  # type: ignore[no-untyped-call]
        if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:  # Inference mode leaves it whole.
            return result
        named = dict(zip((parameter.name for parameter in operator._schema.arguments), args, strict=False)) | kwargs
        for parameter in operator._schema.arguments:
            if parameter.is_write:
                tree_map_only(PackedWeight, lambda weight: _refuse(operator, weight), named.get(parameter.name))
        if operator in (aten.mm.default, aten.addmm.default) and args[0].is_cpu:
            _warn_of_products_on_the_cpu()
        args, kwargs = tree_map_only(PackedWeight, PackedWeight.dequantize, (args, kwargs))
        return operator(*args, **kwargs)


@torch.library.custom_op("torch_vk::unpack_gguf_on_cpu", mutates_args=(), device_types="cpu")
def _unpack_on_cpu(codes: Tensor, format: str) -> Tensor:
    import gguf

    return torch.from_numpy(gguf.dequantize(codes.contiguous().numpy(), gguf.GGMLQuantizationType[format.upper()]))


@_unpack_on_cpu.register_fake
def _(codes: Tensor, format: str) -> Tensor:
    return codes.new_empty(_dense_shape(codes, format), dtype=torch.float32)


def _unpack(codes: Tensor, format: str, dtype: torch.dtype) -> Tensor:
    rows = codes.reshape(-1, codes.shape[-1])
    if codes.device.type == "vk":
        dense: Tensor = torch.ops.torch_vk.unpack_weight(rows, [], format, dtype)
    elif codes.is_meta or len(rows) == 0:
        dense = rows.new_empty(_dense_shape(rows, format), dtype=dtype)
    else:
        dense = _unpack_on_cpu(rows.cpu(), format).to(codes.device, dtype)
    return dense.view(*codes.shape[:-1], dense.shape[1])


def _refuse(operator: Any, weight: PackedWeight) -> None:
    raise RuntimeError(
        f"{operator} would change a weight that is packed as {weight.format.upper()}. Train an adapter beside it. To "
        "change it, or to merge an adapter into it, first expand the model with `model.dequantize()`."
    )


@functools.cache
def _warn_of_products_on_the_cpu() -> None:
    logging.getLogger("torch_vk").warning(
        'torch-vk: this GGUF model is packed for "vk", and on the CPU expands each weight at each call. '
        'Move it with `.to("vk")`, or load it with `device_map="cpu"`.'
    )


def _can_multiply(input: Tensor, weight: Tensor) -> bool:
    packed = isinstance(weight, PackedWeight) and not isinstance(input, PackedWeight)
    return packed and weight.device.type == "vk" and (input.dtype == weight.dtype or torch.is_autocast_enabled("vk"))


def _is_frozen_product(input: Tensor, weight: Tensor) -> bool:
    return _can_multiply(input, weight) and weight.dim() == 2 and not weight.requires_grad


def _multiply(input: Tensor, weight: PackedWeight, bias: Tensor | None = None, as_linear: bool = True) -> Tensor:
    """`input @ weight.T + bias`, or unless `as_linear`, `input @ weight + bias`."""
    transposed = weight.transposed == as_linear
    product: Tensor = torch.ops.torch_vk.packed_linear(input, weight.codes, [], weight.format, bias, 0, transposed)
    return product


# Each takes the operator and its arguments, and returns None for a call that needs the expanded weight.
_RULES: dict[Any, Callable[..., Any]] = {}


def _rule(*operators: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: _RULES.update(dict.fromkeys(operators, function))


def _moves_whole_rows(weight: Tensor, dim: int) -> bool:
    return isinstance(weight, PackedWeight) and dim % weight.dim() < weight.dim() - 1 - weight.transposed


@_rule(aten.mm.default)
def _mm(_: Any, input: Tensor, weight: PackedWeight) -> Tensor | None:
    return _multiply(input, weight, as_linear=False) if _can_multiply(input, weight) else None


@_rule(aten.addmm.default)
def _addmm(_: Any, bias: Tensor, input: Tensor, weight: PackedWeight, beta: float = 1, alpha: float = 1) -> Any:
    is_linear = bias.shape == weight.shape[1:] and beta == alpha == 1
    return _multiply(input, weight, bias, as_linear=False) if is_linear and _can_multiply(input, weight) else None


@_rule(aten.bmm.default)
def _bmm(_: Any, experts: PackedWeight, columns: Tensor) -> Tensor | None:
    """A new token's product with each expert that it chose."""
    if not (_can_multiply(columns, experts) and 0 < len(experts) == len(columns) <= MOST_SEPARATE_PRODUCTS):
        return None
    pairs = zip(columns.mT.unbind(), experts.codes.unbind(), strict=True)
    return torch.stack([_multiply(rows, experts.with_codes(codes)) for rows, codes in pairs]).mT.contiguous()


@_rule(aten.embedding.default)
def _embedding(operator: Any, weight: PackedWeight, indices: Tensor, *options: Any) -> Tensor | None:
    if not _moves_whole_rows(weight, 0):
        return None
    return _unpack(operator(weight.codes, indices), weight.format, weight.dtype)


@_rule(aten.detach.default, aten.alias.default, aten.clone.default, aten._pin_memory.default)
def _same(operator: Any, weight: PackedWeight, *args: Any, memory_format: Any = None) -> PackedWeight | None:
    if weight.transposed and memory_format == torch.contiguous_format:
        return None
    return weight.with_codes(operator(weight.codes, *args))


@_rule(aten._to_copy.default)
def _to_copy(_: Any, weight: PackedWeight, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    dtype = dtype or weight.dtype
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return None
    codes = weight.codes.to(device or weight.device, non_blocking=options.get("non_blocking", False), copy=True)
    return PackedWeight(codes, weight.format, dtype, weight.transposed)


@_rule(aten.copy_.default)
def _copy(_: Any, target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor | None:
    """For `load_state_dict`."""
    if not (isinstance(target, PackedWeight) and isinstance(source, PackedWeight)):
        return None
    if (target.format, target.transposed, target.shape) != (source.format, source.transposed, source.shape):
        return None
    target.codes.copy_(source.codes, non_blocking)
    return target


@_rule(aten.t.default, aten.transpose.int)
def _transpose(_: Any, weight: PackedWeight, first: int = -2, second: int = -1) -> PackedWeight | None:
    rank = weight.dim()
    if {first % rank, second % rank} != {rank - 2, rank - 1}:
        return None
    return PackedWeight(aten.alias(weight.codes), weight.format, weight.dtype, not weight.transposed)


@_rule(aten.slice.Tensor, aten.select.int, aten.index_select.default)
def _take_rows(operator: Any, weight: PackedWeight, dim: int = 0, *args: Any) -> PackedWeight | None:
    return weight.with_codes(operator(weight.codes, dim, *args)) if _moves_whole_rows(weight, dim) else None


@_rule(aten.index.Tensor)
def _index_rows(operator: Any, weight: PackedWeight, indices: Sequence[Tensor | None]) -> PackedWeight | None:
    by_number = len(indices) == 1 and indices[0] is not None and indices[0].dtype in (torch.int32, torch.int64)
    return weight.with_codes(operator(weight.codes, indices)) if by_number and _moves_whole_rows(weight, 0) else None


@_rule(aten.cat.default)
def _join_rows(operator: Any, weights: Sequence[PackedWeight], dim: int = 0) -> PackedWeight | None:
    if not all(_moves_whole_rows(weight, dim) for weight in weights):
        return None
    if len({weight.__tensor_flatten__()[1] for weight in weights}) > 1:
        return None
    return weights[0].with_codes(operator([weight.codes for weight in weights], dim))
