"""Mends the places where PyTorch's Python assumes float64, or knows only its own devices by name."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_vk.vk import get_device_properties


def _choose_print_formats_on_the_host() -> None:
    """PyTorch chooses a tensor's number format in float64, which not every device has."""
    formatter = torch._tensor_str._Formatter
    measure = formatter.__init__

    @functools.wraps(measure)
    def measure_on_the_host(self: torch._tensor_str._Formatter, shown: torch.Tensor) -> None:
        measure(self, shown.cpu() if shown.device.type == "vk" else shown)  # type: ignore[no-untyped-call]

    formatter.__init__ = measure_on_the_host  # type: ignore[method-assign]


def _unscale_without_float64() -> None:
    """GradScaler inverts `scale.double()`, but for MPS. On a device like that, the scale's `double` does nothing."""
    create_scale = torch.GradScaler._lazy_init_scale_growth_tracker

    @functools.wraps(create_scale)
    def create_float32_scale(self: Any, dev: torch.device) -> None:
        create_scale(self, dev)
        if dev.type == "vk" and not get_device_properties(dev).has_float64:
            self._scale.double = self._scale.detach().float

    torch.GradScaler._lazy_init_scale_growth_tracker = create_float32_scale  # type: ignore[method-assign]


def _accumulate_chunked_losses_as_the_cpu(options: Any) -> None:
    """On a device that it does not know, `linear_cross_entropy` would sum half types without widening them."""
    resolve_defaults = options._adjust

    def as_cpu(device: torch.device) -> torch.device:
        return torch.device("cpu") if device.type == "vk" else device

    @functools.wraps(resolve_defaults)
    def resolve_as_the_cpu(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.device, as_cpu, (args, kwargs))
        return resolve_defaults(*args, **kwargs)

    options._adjust = resolve_as_the_cpu


def register() -> None:
    _choose_print_formats_on_the_host()
    _unscale_without_float64()
    if hasattr(options := getattr(torch.nn, "LinearCrossEntropyOptions", None), "_adjust"):  # From PyTorch 2.13.
        _accumulate_chunked_losses_as_the_cpu(options)
