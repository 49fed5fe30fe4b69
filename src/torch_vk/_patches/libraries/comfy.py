"""ComfyUI: attention, dtypes and the device's name.

It reaches "vk" through `torch.cuda`, so it needs `python -m torch_vk run`. It then chooses by the GPU's maker, and
takes ours for one that it does not know. Its own options, such as `--force-fp32`, still overrule what is chosen here.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap

_MANAGEMENT = "comfy.model_management"


def _runs_on_vk(management: ModuleType) -> bool:
    return bool(management.get_torch_device().type == "vk")


@patch(_MANAGEMENT, "ENABLE_PYTORCH_ATTENTION", "XFORMERS_IS_AVAILABLE", "pytorch_attention_flash_attention")
def comfy_fuses_attention(module: ModuleType) -> None:
    """ComfyUI takes PyTorch's attention, and counts on its small memory, only on GPUs whose maker it knows."""
    if _runs_on_vk(module):
        asks_for_another = module.args.use_split_cross_attention or module.args.use_quad_cross_attention
        vars(module).update(ENABLE_PYTORCH_ATTENTION=not asks_for_another, XFORMERS_IS_AVAILABLE=False)
        wrap(module, "pytorch_attention_flash_attention", lambda _: not asks_for_another)


@patch(_MANAGEMENT, "should_use_fp16", "should_use_bf16", "unet_dtype", "unet_manual_cast", "vae_dtype", "FORCE_FP32")
def comfy_takes_half_precision(module: ModuleType) -> None:
    """ComfyUI takes float32 on a GPU without matrix units, though half types work on all, in half the memory."""

    def is_allowed(original: Callable[..., bool], device: Any = None, *args: Any, **kwargs: Any) -> bool:
        return original(device, *args, **kwargs) or not (module.FORCE_FP32 or module.is_device_cpu(device))

    def prefer_float16(choices: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Without matrix units for it, bfloat16 is slower, and is only for the models that overflow in float16."""
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        arguments = call.arguments
        if torch.float16 in arguments[choices] and not vk.get_device_properties().has_bfloat16_matrices:
            arguments[choices] = [dtype for dtype in arguments[choices] if dtype != torch.bfloat16]
        return original(**arguments)

    if _runs_on_vk(module):
        wrap(module, "should_use_fp16", is_allowed)
        wrap(module, "should_use_bf16", is_allowed)
        wrap(module, "unet_dtype", partial(prefer_float16, "supported_dtypes"))
        wrap(module, "unet_manual_cast", partial(prefer_float16, "supported_dtypes"))
        wrap(module, "vae_dtype", partial(prefer_float16, "allowed_dtypes"))


@patch(_MANAGEMENT, "get_torch_device_name")
def comfy_describes_the_device(module: ModuleType) -> None:
    """ComfyUI knows the name only of the devices on a fixed list, and thinks that all others have float64."""

    def get_name(original: Callable[..., str], device: Any) -> str:
        is_ours = isinstance(device, torch.device) and device.type == "vk"
        return f"{device} {vk.get_device_name(device)}" if is_ours else original(device)

    def supports_fp64(original: Callable[..., bool], device: Any = None) -> bool:
        return original(device) and (module.is_device_cpu(device) or vk.get_device_properties(device).has_float64)

    if _runs_on_vk(module):
        wrap(module, "get_torch_device_name", get_name)
        if hasattr(module, "supports_fp64"):  # Before it, each model had a list of its own.
            wrap(module, "supports_fp64", supports_fp64)


@patch("comfy.ldm.flux.math", "rope")
def comfy_rotates_without_float64(module: ModuleType) -> None:
    """Flux and its kin make their table of rotations in float64, and move that to the CPU only for a fixed list."""

    def rope(original: Callable[..., torch.Tensor], pos: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        lacks_float64 = pos.device.type == "vk" and not vk.get_device_properties(pos.device).has_float64
        return original(pos.cpu() if lacks_float64 else pos, *args, **kwargs).to(pos.device)

    wrap(module, "rope", rope)
