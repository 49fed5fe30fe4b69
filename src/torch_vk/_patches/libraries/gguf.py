"""GGUF files in transformers and diffusers: on "vk" their weights stay packed, and products decode them as they go."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._gguf import BLOCKS
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("transformers.quantizers.auto", "AUTO_QUANTIZER_MAPPING", "GgufHfQuantizer.get_state_dict")
def transformers_keeps_gguf_packed(module: ModuleType) -> None:
    """transformers expands the weights of a GGUF file to float32 as it loads them.

    `register_quantizer` refuses a name that is taken, so this writes to its table.
    """
    from torch_vk._gguf.quantizer import PackedGgufQuantizer

    module.AUTO_QUANTIZER_MAPPING["gguf"] = PackedGgufQuantizer


@patch("diffusers.quantizers.gguf.utils", "GGUFLinear.forward", "GGUFParameter.as_tensor", "dequantize_gguf_tensor")
def diffusers_multiplies_packed_gguf(module: ModuleType) -> None:
    """diffusers' GGUF layer expands its whole weight at each call, and keeps that for the backward pass."""
    formats = {module.gguf.GGMLQuantizationType[name.upper()]: name for name in BLOCKS}

    def forward(original: Callable[..., Any], self: Any, inputs: torch.Tensor) -> Any:
        format = formats.get(getattr(self.weight, "quant_type", None))
        if format is None or inputs.device.type != "vk":
            return original(self, inputs)
        dtype = torch.get_autocast_dtype("vk") if torch.is_autocast_enabled("vk") else self.compute_dtype
        bias = None if self.bias is None else module.dequantize_gguf_tensor(self.bias).to(dtype)
        return torch.ops.torch_vk.packed_linear(inputs.to(dtype), self.weight.as_tensor(), [], format, bias)

    wrap(module.GGUFLinear, "forward", forward)
