"""Attention over jagged nested tensors, whose sequences stay packed end to end."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import is_fake

from torch_vk._patches.flex import fit_the_fused_kernel
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap_everywhere
from torch_vk.vk._utils import native


def _starts_and_lengths(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
    offsets = jagged.offsets()
    return offsets[:-1], offsets.diff() if jagged.lengths() is None else jagged.lengths()


def _like_positions_first(model: torch.Tensor, size: int) -> torch.Tensor:
    return model.new_empty(model.size(0), model.size(2), model.size(1), size).transpose(1, 2)


def _define_operator() -> None:
    """What tracing and autograd need of ops/attention/jagged.cpp."""

    def predict(query: Any, key: Any, value: Any, *rest: Any) -> Any:
        logsumexp = query.new_empty(query.shape[:3], dtype=torch.float32)
        return _like_positions_first(query, value.size(3)), logsumexp, query.new_empty(2, dtype=torch.int64)

    def predict_backward(*arguments: Any) -> Any:
        return tuple(_like_positions_first(operand, operand.size(3)) for operand in arguments[4:7])

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.save_for_backward(*output, *inputs[:4])
        ctx.mark_non_differentiable(*output[1:])
        ctx.numbers = inputs[4:]

    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor, *_: Any) -> Any:
        return *native.jagged_attention_backward(gradient, *ctx.saved_tensors, *ctx.numbers), *[None] * 5

    torch.library.register_fake("torch_vk::jagged_attention", predict)
    torch.library.register_fake("torch_vk::jagged_attention_backward", predict_backward)
    torch.library.register_autograd("torch_vk::jagged_attention", backward, setup_context=save)


def _packed_attention(query: Any, key: Any, value: Any, dropout: float, causal: bool, scale: float | None) -> Any:
    spans = torch.stack([*_starts_and_lengths(query), *_starts_and_lengths(key)], 1).int()
    operands = (each.values().unsqueeze(0) for each in (query, key, value))
    longest = key.values().size(1) if is_fake(key) else key._get_max_seqlen()
    output, *_ = native.jagged_attention(*operands, spans, longest, dropout, causal, scale)
    return output.squeeze(0)


def _attention_in_turn(query: Any, key: Any, value: Any, **options: Any) -> Any:
    values = query.values()
    output = values.new_zeros(values.size(1), values.size(0), value.size(-1)).transpose(0, 1)
    for start, *operands in zip(query.offsets().tolist(), query.unbind(), key.unbind(), value.unbind(), strict=False):
        output[:, start : start + operands[0].size(1)] = F.scaled_dot_product_attention(*operands, **options)
    return output


@patch("torch.nested._internal.sdpa", "jagged_scaled_dot_product_attention", "_autocast", "_validate_sdpa_input")
def attend_within_jagged_sequences(module: ModuleType) -> None:
    """For jagged tensors PyTorch chooses among CUDA's kernels, and otherwise takes a kind of tensor that "vk" lacks."""

    def attend(
        original: Callable[..., Any],
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        if query.device.type != "vk" or (query.dim() > 3 and getattr(query, "_ragged_idx", 1) == 1):
            return original(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        query, key, value, attn_mask = module._autocast(query, key, value, attn_mask)
        module._validate_sdpa_input(query, key, value, attn_mask, dropout_p, is_causal, scale)
        if query.dim() == 3:
            query, key, value = (each.unsqueeze(2).transpose(1, 2) for each in (query, key, value))
            return attend(original, query, key, value, None, dropout_p, is_causal, scale).transpose(1, 2).flatten(2)
        _check_shapes(query, key, value, enable_gqa)
        if fit_the_fused_kernel(query.values(), key.values(), value.values()):
            output = _packed_attention(query, key, value, dropout_p, is_causal, scale)
        else:
            options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
            output = _attention_in_turn(query, key, value, **options)
        extremes = {"min_seqlen": query._maybe_min_seqlen, "max_seqlen": query._maybe_max_seqlen}
        pack: Any = torch.nested._internal.nested_tensor.nested_view_from_values_offsets_lengths
        return pack(output.transpose(0, 1), query.offsets(), query.lengths(), **extremes).transpose(1, 2)

    _define_operator()
    wrap_everywhere(module, "jagged_scaled_dot_product_attention", attend)


def _check_shapes(query: Any, key: Any, value: Any, grouped: bool) -> None:
    if any(each.dim() != 4 or each._ragged_idx != 2 for each in (query, key, value)):
        problem = "must have the shape [batch, head, ragged position, size]"
    elif (
        query.size(0) != key.size(0)
        or key.size(0) != value.size(0)
        or key.values().shape[:2] != value.values().shape[:2]
    ):
        problem = "must have one batch size, and key and value the same heads and positions"
    elif query.size(1) != key.size(1) and key.size(1) != 1 and not grouped:
        problem = "must have as many heads as each other, unless enable_gqa=True"
    else:
        return
    shapes = ", ".join(str(tuple(each.shape)) for each in (query, key, value))
    raise ValueError(f"scaled_dot_product_attention: jagged tensors {problem}, but got {shapes}")
