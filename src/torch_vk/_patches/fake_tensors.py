"""What fake tensors predict of operators' results, whichever backend compiles."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

from torch_vk._inductor.operators import RESIZING
from torch_vk._patches.registry import patch

aten = torch.ops.aten


def _with_our_layout(convolve: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(convolve)
    def convolution(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        results = convolve(mode, op, *args, **kwargs)
        operands = args[1:3] if isinstance(results, tuple) else args[:2]
        if len(operands) < 2 or operands[0].fake_device.type != "vk":
            return results
        with mode:
            formats = [suggest_memory_format(operand) for operand in operands]
            of_images = formats[1] if formats[0] == torch.contiguous_format else formats[0]

            def arranged(result: torch.Tensor | None, format: torch.memory_format) -> torch.Tensor | None:
                return result if result is None else torch.empty_like(result, memory_format=format)

            if not isinstance(results, tuple):
                return arranged(results, of_images)
            return arranged(results[0], of_images), arranged(results[1], formats[1]), results[2]

    return convolution


@patch("torch._subclasses.fake_impls", "op_implementations_dict")
def predict_layouts_of_convolutions(module: ModuleType) -> None:
    """PyTorch predicts contiguous results for any convolution but its own. Ours follow channels-last operands."""
    for op in (aten.convolution.default, aten.convolution_backward.default):
        module.op_implementations_dict[op] = _with_our_layout(module.op_implementations_dict[op])


@patch("torch._subclasses.fake_impls", "op_implementations_dict", before="2.13")
def predict_unique_values(module: ModuleType) -> None:
    """PyTorch has no rule for `_unique`, and would count the values of a tensor of zeros."""
    rules = module.op_implementations_dict

    def unique(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        return rules[aten._unique2.default](mode, op, *args, **kwargs)[:2]

    rules.setdefault(aten._unique.default, unique)


@patch("torch._inductor.decomposition")
def predict_gradients_of_resizing(module: ModuleType) -> None:
    """ATen's rules for the gradients of resizing take no symbolic sizes.

    This one serves every device, so it predicts the same layouts.
    """

    def gradient_of(name: str, gradient: torch.Tensor, _: Any, input_size: list[int], *options: Any) -> Any:
        layout = suggest_memory_format(gradient) if "linear" in name else torch.contiguous_format
        return torch.empty(input_size, dtype=gradient.dtype, device=gradient.device, memory_format=layout)

    for name in RESIZING:
        backward = getattr(aten, f"{name}_backward").default
        if DispatchKey.Meta not in backward.py_kernels:
            backward.py_impl(DispatchKey.Meta)(functools.partial(gradient_of, name))


def _add_rule(module: ModuleType, op: OpOverload, predict: Callable[..., Any]) -> None:
    """`predict` takes the operator and its fake arguments. It returns NotImplemented where PyTorch's rule is right."""
    if op in module.op_implementations_dict:
        raise ValueError(f"{op} has a rule of its own")

    def rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        if args[0].fake_device.type != "vk":
            return NotImplemented
        with mode:
            return predict(op, *args, **kwargs)

    module.op_implementations_dict[op] = rule


def _in_format_of(place: int, op: OpOverload, *args: Any) -> Any:
    if (layout := suggest_memory_format(args[place])) == torch.contiguous_format or args[place].is_contiguous():
        return NotImplemented
    result = op(*args[:place], args[place].contiguous(), *args[place + 1 :])
    return torch.empty_like(result, memory_format=layout)


@patch("torch._subclasses.fake_impls", "op_implementations_dict")
def predict_channels_last_results(module: ModuleType) -> None:
    """PyTorch predicts contiguous results for some pooling and padding. Ours keep an image channels-last."""
    _add_rule(module, aten._adaptive_avg_pool3d.default, functools.partial(_in_format_of, 0))
    paddings = [f"{mode}_pad{rank}d_backward" for mode in ("reflection", "replication") for rank in (2, 3)]
    for name in ("_adaptive_avg_pool3d_backward", *paddings):
        _add_rule(module, getattr(aten, name).default, functools.partial(_in_format_of, 1))


def _of_dense_rows(places: range, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    strided = [place for place in places if args[place].stride(-1) != 1 and not args[place].is_contiguous()]
    if not strided:
        return NotImplemented
    return op(*(arg.contiguous() if place in strided else arg for place, arg in enumerate(args)), **kwargs)


@patch("torch._subclasses.fake_impls", "op_implementations_dict")
def predict_layouts_of_attention(module: ModuleType) -> None:
    """PyTorch predicts that attention's results are laid out as its operands. Ours have dense rows in any case."""
    forward = aten._scaled_dot_product_fused_attention_overrideable.default
    backward = aten._scaled_dot_product_fused_attention_overrideable_backward.default
    _add_rule(module, forward, functools.partial(_of_dense_rows, range(1)))
    _add_rule(module, backward, functools.partial(_of_dense_rows, range(1, 4)))


@patch("torch._subclasses.fake_impls", "op_implementations_dict")
def predict_contiguous_poisson_variates(module: ModuleType) -> None:
    """PyTorch predicts the layout of the rates, but its own kernels and ours return a contiguous tensor."""
    _add_rule(module, aten.poisson.default, lambda op, rates, *args, **kwargs: rates.new_empty(rates.shape))


@patch("torch._subclasses.fake_impls", "op_implementations_dict")
def predict_fused_gru_cells(module: ModuleType) -> None:
    """PyTorch has no rule for the fused GRU cell, and would run it on zeros, which have no symbolic sizes."""

    def forward(op: OpOverload, input_gates: Any, hidden_gates: Any, hidden: torch.Tensor, *biases: Any) -> Any:
        batch, size = hidden.shape
        return hidden.new_empty(batch, size), hidden.new_empty(batch, 5 * size)

    def backward(op: OpOverload, gradient: torch.Tensor, workspace: Any, has_bias: bool) -> Any:
        batch, size = gradient.shape
        gates = [gradient.new_empty(batch, 3 * size) for _ in range(2)]
        biases = [gradient.new_empty(3 * size) if has_bias else None for _ in range(2)]
        return *gates, gradient.new_empty(batch, size), *biases

    _add_rule(module, aten._thnn_fused_gru_cell.default, forward)
    _add_rule(module, aten._thnn_fused_gru_cell_backward.default, backward)
