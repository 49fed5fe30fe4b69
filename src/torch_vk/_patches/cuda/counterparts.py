"""`torch.cuda` as a script sees it: the names of `torch.vk`, and these in CUDA's form."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.types import Device

from torch_vk import vk
from torch_vk._patches.choice import constant_when_compiled
from torch_vk.vk._utils import _get_device_index


def _constant(function: Callable[..., Any]) -> Callable[..., Any]:
    return constant_when_compiled(lambda *args, **kwargs: function(*args, **kwargs))


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextlib.contextmanager
def _unmarked(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


globals().update({name: getattr(vk, name) for name in vk.__all__ if hasattr(torch.cuda, name)})

is_available = _constant(vk.is_available)
device_count = _constant(vk.device_count)
current_device = _constant(vk.current_device)
get_device_name = _constant(vk.get_device_name)
CUDAGraph = vk.Graph
StreamContext = vk.stream
memory_cached = vk.memory_reserved
max_memory_cached = vk.max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = vk.reset_peak_memory_stats

# Settings and markers that change no result.
init = _lazy_init = ipc_collect = set_sync_debug_mode = _set_allocator_settings = _nothing
nvtx = SimpleNamespace(
    range=_unmarked, **dict.fromkeys(("mark", "range_push", "range_pop", "range_start", "range_end"), _nothing)
)
profiler = SimpleNamespace(profile=_unmarked, start=_nothing, stop=_nothing)


def cudart() -> SimpleNamespace:
    return SimpleNamespace(cudaProfilerStart=_nothing, cudaProfilerStop=_nothing)


def __getattr__(name: str) -> tuple[torch.Generator, ...]:
    if name == "default_generators":  # Not made in advance, as counting the devices starts the drivers.
        return tuple(map(vk.random._generator, range(vk.device_count())))
    raise AttributeError(name)


def __dir__() -> list[str]:
    return [*globals(), "default_generators"]


@constant_when_compiled
def get_device_capability(device: Device = None) -> tuple[int, int]:
    """That of the first NVIDIA GPUs with the same matrix units, which is what scripts want to learn from it."""
    properties = vk.get_device_properties(device)
    return 8 if properties.has_bfloat16_matrices else 7 if properties.has_float16_matrices else 6, 0


@constant_when_compiled
def get_device_properties(device: Device = None) -> SimpleNamespace:
    properties, (major, minor) = vk.get_device_properties(device), get_device_capability(device)
    return SimpleNamespace(
        **dataclasses.asdict(properties),
        major=major,
        minor=minor,
        gcnArchName=properties.name,
        is_integrated=int(properties.kind == "integrated"),
        is_multi_gpu_board=0,
        max_threads_per_block=properties.max_threads_per_group,
        shared_memory_per_block=properties.shared_memory_per_group,
        warp_size=properties.subgroup_size or 1,
    )


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    """Copies between devices pass through the host."""
    return False


def device_of(value: Any) -> vk.device:
    return vk.device(value.device if value.device.type == "vk" else None)


def get_sync_debug_mode() -> int:
    return 0


def get_allocator_backend() -> str:
    return "native"


def device_memory_used(device: Device = None) -> int:
    free, total = vk.mem_get_info(device)
    return total - free


_memory_fractions: dict[int, float] = {}


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    vk.set_per_process_memory_fraction(fraction, device)
    _memory_fractions[_get_device_index(device)] = fraction


def get_per_process_memory_fraction(device: Device = None) -> float:
    return _memory_fractions.get(_get_device_index(device), 1.0)


def memory_stats(device: Device = None) -> dict[str, int]:
    vk.mem_get_info(device)  # Opens the device, as nearly any earlier call would have on CUDA.
    return vk.memory_stats(device)


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in memory_stats(device).items():
        *path, last = name.split(".")
        functools.reduce(lambda level, key: level.setdefault(key, {}), path, nested)[last] = value
    return nested


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name:36} {value:,}" for name, value in memory_stats(device).items() if ".all." in name)


def set_rng_state(new_state: torch.Tensor, device: Device = "vk") -> None:
    """Also takes a state that CUDA saved, a seed and an offset, which ours ends with. The draws will differ."""
    if new_state.numel() == 16:
        new_state = torch.cat([vk.get_rng_state(device)[:-16], new_state.cpu()])
    vk.set_rng_state(new_state, device)


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def _as_our_own(function: Any) -> Callable[..., Any]:
    """A copy of a function of PyTorch's, which finds these names in `torch.cuda` and in its own module."""
    namespace = function.__globals__ | {"__name__": __name__, "graph_pool_handle": vk.graph_pool_handle}
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


make_graphed_callables = _as_our_own(vars(torch.cuda)["make_graphed_callables"])


class LegacyType(type):
    """The class of `torch.cuda.FloatTensor` and its kin."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Device = None) -> Any:
        if len(args) == 1 and isinstance(args[0], torch.Tensor):
            return args[0].to(cls.dtype).cuda(device)
        return torch.empty(0, dtype=cls.dtype, device="cpu").new(*args).cuda(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.device.type == "vk" and instance.dtype == cls.dtype


LEGACY_TYPES = {
    name: LegacyType(name, (), {"dtype": legacy.dtype, "is_cuda": True})
    for name, legacy in vars(torch.cuda).items()
    if name.endswith("Tensor") and hasattr(legacy, "dtype")
}
globals().update(LEGACY_TYPES)
