"""diffusers. It finds "vk" through `torch.accelerator`, and leaves device maps to accelerate."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import wrap_everywhere

_QUANTIZER_CHOICES = [
    (kind, name)
    for kind in ("BnB4BitDiffusersQuantizer", "BnB8BitDiffusersQuantizer")
    for name in ("validate_environment", "update_device_map")
] + [("BnB4BitDiffusersQuantizer", "_dequantize")]


@patch("diffusers.quantizers.bitsandbytes.bnb_quantizer", *map(".".join, _QUANTIZER_CHOICES))
def diffusers_quantizes_on_vk(module: ModuleType) -> None:
    """diffusers loads a model through bitsandbytes only onto a device from a fixed list."""
    take_cuda_branches(*(getattr(getattr(module, kind), name) for kind, name in _QUANTIZER_CHOICES))


@patch("diffusers.pipelines.pipeline_utils", "DiffusionPipeline.to")
def diffusers_keeps_offloaded_pipelines(module: ModuleType) -> None:
    """diffusers objects to moving an offloaded pipeline, which undoes the offload, only for a fixed list of devices."""
    take_cuda_branches(module.DiffusionPipeline.to)


@patch("diffusers.utils.torch_utils", "maybe_adjust_dtype_for_device")
def diffusers_narrows_float64(module: ModuleType) -> None:
    """diffusers keeps a fixed list of the devices that have no float64."""

    def adjust(original: Callable[..., Any], dtype: torch.dtype, device: torch.device) -> Any:
        if dtype == torch.float64 and device.type == "vk" and choice.lacks_float64():
            return torch.float32
        return original(dtype, device)

    wrap_everywhere(module, "maybe_adjust_dtype_for_device", adjust)
