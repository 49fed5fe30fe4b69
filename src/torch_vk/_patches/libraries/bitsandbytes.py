"""bitsandbytes' layers, where their operators (see bitsandbytes_operators.py) are no way in."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap, wrap_everywhere, wrap_property


@patch("bitsandbytes", "matmul_4bit")
def bitsandbytes_keeps_4_bits_packed(module: ModuleType) -> None:
    """bitsandbytes expands a 4-bit weight for the input's gradient."""
    from torch_vk._quantizers import blocks

    def matmul_4bit(
        original: Callable[..., Any],
        A: Tensor,
        B: Tensor,
        quant_state: Any,
        out: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Any:
        if A.device.type != "vk" or quant_state is None or len(quant_state.shape) != 2:
            return original(A, B, quant_state, out, bias)
        product = blocks.matmul_4bit(A, B, quant_state, bias)
        return product if out is None else out.copy_(product)

    wrap_everywhere(module, "matmul_4bit", matmul_4bit)


@patch("bitsandbytes", "matmul")
def bitsandbytes_multiplies_int8_without_waiting(module: ModuleType) -> None:
    """An int8 layer lists its input's outliers on the host, and expands its weight for the input's gradient."""
    from torch_vk._quantizers import rows

    def matmul(
        original: Callable[..., Any],
        A: Tensor,
        B: Tensor,
        out: Tensor | None = None,
        state: Any = None,
        threshold: float = 0.0,
        bias: Tensor | None = None,
    ) -> Any:
        if A.device.type != "vk" or state is None or state.has_fp16_weights or state.CB is None:
            return original(A, B, out, state, threshold, bias)
        if threshold > 0:
            state.threshold = threshold
        return rows.matmul_int8(A, state, bias)

    wrap(module, "matmul", matmul)


@patch("bitsandbytes.nn.modules", "Linear8bitLt._apply")
def bitsandbytes_moves_int8_scales(module: ModuleType) -> None:
    """Moving a model leaves behind each int8 layer's scales, and the reference to its codes that its products use."""

    def apply(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        original(self, *args, **kwargs)
        codes = self.weight.data
        for holder in (self.weight, self.state):  # The first call of the layer hands them from one to the other.
            old = getattr(holder, "CB", None)
            if codes.dtype is torch.int8 and old is not None and "vk" in (old.device.type, codes.device.type):
                holder.CB, holder.SCB = codes, None if holder.SCB is None else holder.SCB.to(codes.device)
        return self

    wrap(module.Linear8bitLt, "_apply", apply)


@patch("bitsandbytes.nn.modules", "Params4bit.to", "_convert_weight_packed_for_cpu_inverse")
def bitsandbytes_restores_the_order_of_codes(module: ModuleType) -> None:
    """On some CPUs a 4-bit layer reorders its weight as it runs, which only `cuda()` and `xpu()` undo."""

    def to(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        state = self.quant_state
        device = torch._C._nn._parse_to(*args, **kwargs)[0]
        if getattr(state, "packing_format_for_cpu", False) and device is not None and device.type == "vk":
            # bitsandbytes would quantize nested scales a second time, and leave others transposed.
            state.original_nested, state.absmax = False, state.absmax.t().flatten().float()
            self.data, _ = module._convert_weight_packed_for_cpu_inverse(self.data, state)
        return original(self, *args, **kwargs)

    wrap(module.Params4bit, "to", to)


@patch("transformers.quantizers.base", "HfQuantizer.is_compileable")
def transformers_compiles_bitsandbytes(module: ModuleType) -> None:
    """`generate` does not compile a model that bitsandbytes has quantized."""

    def is_compileable(original: Callable[..., Any], self: Any) -> Any:
        config = self.quantization_config
        is_frozen = config.quant_method == "bitsandbytes" and not config.llm_int8_has_fp16_weight
        return (is_frozen and choice.takes_vk()) or original(self)

    wrap_property(module.HfQuantizer, "is_compileable", is_compileable)
