"""`torch.vk`: the counterpart of `torch.cuda` for Vulkan devices. docs/api.md is the reference."""

from torch_vk.vk._config import show_config
from torch_vk.vk._device import (
    current_device,
    device,
    device_count,
    get_amp_supported_dtype,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    stats,
    synchronize,
)
from torch_vk.vk._utils import native as _native
from torch_vk.vk.fallback import (
    FallbackStats,
    fallback_report,
    fallback_stats,
    is_fallback_enabled,
    reset_fallback_stats,
    set_fallback_enabled,
)
from torch_vk.vk.graphs import Graph, graph, graph_pool_handle, is_current_stream_capturing
from torch_vk.vk.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from torch_vk.vk.properties import DeviceProperties, get_device_name, get_device_properties
from torch_vk.vk.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_vk.vk.shaders import compile_shader
from torch_vk.vk.streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "DeviceProperties",
    "Event",
    "FallbackStats",
    "Graph",
    "Stream",
    "compile_shader",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "fallback_report",
    "fallback_stats",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "graph",
    "graph_pool_handle",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_fallback_enabled",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_fallback_stats",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_fallback_enabled",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "show_config",
    "stats",
    "stream",
    "synchronize",
]


def _lazy_init() -> None:
    """Devices open by themselves. But unless PyTorch has called this, `torch.accelerator.synchronize` does nothing."""


def _is_in_bad_fork() -> bool:
    return bool(_native.in_bad_fork())


def __getattr__(name: str) -> bool:
    # Activation checkpointing restores a device's generator only if this attribute is true.
    if name == "_initialized":
        return is_initialized()
    raise AttributeError(f"module 'torch.vk' has no attribute {name!r}")
