"""The caching allocator's statistics and controls. Sizes are in bytes."""

import torch
from torch.types import Device

from torch_vk.vk._utils import _get_device_index, native
from torch_vk.vk.properties import get_device_properties


def empty_cache() -> None:
    """Returns the memory that no tensor uses to the driver, on every device."""
    torch.accelerator.empty_cache()


def memory_stats(device: Device = None) -> dict[str, int]:
    """Counters under `torch.cuda.memory_stats`' names. Empty until a device has been opened."""
    return torch.accelerator.memory_stats(_get_device_index(device))


def memory_allocated(device: Device = None) -> int:
    """What tensors occupy now."""
    return torch.accelerator.memory_allocated(_get_device_index(device))


def max_memory_allocated(device: Device = None) -> int:
    """The peak of `memory_allocated`."""
    return torch.accelerator.max_memory_allocated(_get_device_index(device))


def memory_reserved(device: Device = None) -> int:
    """What the allocator holds from the driver now, in use or cached."""
    return torch.accelerator.memory_reserved(_get_device_index(device))


def max_memory_reserved(device: Device = None) -> int:
    """The peak of `memory_reserved`."""
    return torch.accelerator.max_memory_reserved(_get_device_index(device))


def reset_peak_memory_stats(device: Device = None) -> None:
    """Starts the peaks again from the present values."""
    torch.accelerator.reset_peak_memory_stats(_get_device_index(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    """Zeroes the running totals of `memory_stats`."""
    torch.accelerator.reset_accumulated_memory_stats(_get_device_index(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The device's free and total memory. Cached memory counts as used."""
    return torch.accelerator.get_memory_info(_get_device_index(device))


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Limits `memory_reserved` to a share of the device's memory; past it, `torch.OutOfMemoryError` is raised."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"The memory fraction must be from 0 to 1, but got {fraction}")
    native.set_memory_limit(_get_device_index(device), int(fraction * get_device_properties(device).total_memory))
