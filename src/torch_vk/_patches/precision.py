"""Where PyTorch assumes that a device has float64, or keeps precision only on the devices that it knows by name."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import require_names, wrap


@patch("torch._tensor_str", "_Formatter.__init__")
def choose_print_formats_on_the_host(module: ModuleType) -> None:
    """PyTorch chooses a tensor's number format in float64, which not every device has."""

    def measure_on_the_host(measure: Callable[..., None], self: Any, tensor: torch.Tensor) -> None:
        measure(self, tensor.cpu() if tensor.device.type == "vk" else tensor)

    wrap(module._Formatter, "__init__", measure_on_the_host)


@patch("torch.amp.grad_scaler", "GradScaler._lazy_init_scale_growth_tracker", "GradScaler.unscale_")
def unscale_without_float64(module: ModuleType) -> None:
    """GradScaler inverts its scale in float64, which not every device has."""

    def create_float32_scale(create_scale: Callable[..., None], self: Any, dev: torch.device) -> None:
        create_scale(self, dev)
        if dev.type == "vk" and not vk.get_device_properties(dev).has_float64:
            self._scale.double = self._scale.detach().float

    require_names(module.GradScaler._lazy_init_scale_growth_tracker, "_scale")
    require_names(module.GradScaler.unscale_, "_scale", "double")
    wrap(module.GradScaler, "_lazy_init_scale_growth_tracker", create_float32_scale)


@patch("torch.nn", "LinearCrossEntropyOptions._adjust", since="2.13")
def accumulate_chunked_losses_as_the_cpu(module: ModuleType) -> None:
    """On a device that it does not know, `linear_cross_entropy` would sum half types without widening them."""

    def as_cpu(device: torch.device) -> torch.device:
        return torch.device("cpu") if device.type == "vk" else device

    def resolve_as_the_cpu(resolve_defaults: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.device, as_cpu, (args, kwargs))
        return resolve_defaults(*args, **kwargs)

    wrap(module.LinearCrossEntropyOptions, "_adjust", resolve_as_the_cpu)
