"""Counting, choosing and waiting for devices."""

import torch
from torch.types import Device

from torch_vk.vk._utils import _get_device_index, native

_compiler_counters = {"layout_copies": 0}


def device_count() -> int:
    """The number of usable devices. Starts the Vulkan drivers, but opens no device."""
    return int(native.device_count())


def is_available() -> bool:
    """Whether there is a usable device. `show_config` says why not."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether this process has opened a device."""
    return bool(native.is_initialized())


def current_device() -> int:
    """The index of the device that plain "vk" means in this thread."""
    return int(native.current_device())


def set_device(device: Device) -> None:
    """Makes `device` the current one in this thread. A negative index changes nothing."""
    torch.accelerator.set_device_index(_get_device_index(device, optional=False))


class device(torch.accelerator.device_index):
    """A context in which `device` is the current one. None or a negative index changes nothing."""

    def __init__(self, device: Device) -> None:
        index = -1 if device is None else _get_device_index(device)
        super().__init__(index if index >= 0 else None)


def synchronize(device: Device = None) -> None:
    """Waits for every stream of a device, and raises any error that its kernels met."""
    native.synchronize(-1 if device is None else _get_device_index(device))


def stats() -> dict[str, int]:
    """Counts of the work that this process has done, on all devices."""
    return dict(native.stats()) | _compiler_counters


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The dtypes that `torch.autocast("vk")` accepts."""
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Always true: without hardware for it, bfloat16 is computed in float32."""
    return True
