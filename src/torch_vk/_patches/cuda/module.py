"""Makes `torch.cuda` answer with `torch.vk`, except to those who would go wrong by believing in a CUDA device."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.types import Device

from torch_vk import vk
from torch_vk._patches.registry import patch

# These have a path for "vk", and a path for CUDA that may lead to cuDNN, Triton or NCCL. They are told of no CUDA.
KNOW_VK = {"torch", "torch_vk", "torchvision", "accelerate", "diffusers", "peft", "transformers"}
KNOW_VK |= {"lightning", "lightning_fabric", "pytorch_lightning"}
_NO_CUDA = {"is_available": lambda: False, "device_count": lambda: 0}


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class LegacyType(type):
    """The class of `torch.cuda.FloatTensor` and its kin."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Device = None) -> Any:
        is_tensor = len(args) == 1 and isinstance(args[0], torch.Tensor)
        return (args[0].to(cls.dtype) if is_tensor else torch.empty(0, dtype=cls.dtype, device="cpu").new(*args)).cuda(
            device
        )

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.device.type == "vk" and instance.dtype == cls.dtype


LEGACY_TYPES = {
    name: LegacyType(name, (), {"dtype": legacy.dtype})
    for name, legacy in vars(torch.cuda).items()
    if name.endswith("Tensor") and hasattr(legacy, "dtype")
}


def _get_device_capability(device: Device = None) -> tuple[int, int]:
    """That of the first NVIDIA GPUs with the same matrix units, which is what scripts want to learn from it."""
    properties = vk.get_device_properties(device)
    return 8 if properties.has_bfloat16_matrices else 7 if properties.has_float16_matrices else 6, 0


def _get_device_properties(device: Device = None) -> SimpleNamespace:
    major, minor = _get_device_capability(device)
    return SimpleNamespace(**dataclasses.asdict(vk.get_device_properties(device)), major=major, minor=minor)


def _set_rng_state(new_state: torch.Tensor, device: Device = "vk") -> None:
    """Also takes a state that CUDA saved, a seed and an offset, which ours ends with. The draws will differ."""
    if new_state.numel() == 16:
        new_state = torch.cat([vk.get_rng_state(device)[:-16], new_state.cpu()])
    vk.set_rng_state(new_state, device)


def _set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        _set_rng_state(state, index)


def _memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name:36} {value:,}" for name, value in vk.memory_stats(device).items() if ".all." in name)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextlib.contextmanager
def _unmarked(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _counterparts() -> dict[str, Any]:
    ours: dict[str, Any] = {name: getattr(vk, name) for name in vk.__all__ if hasattr(torch.cuda, name)} | {
        "CUDAGraph": vk.Graph,
        "get_device_capability": _get_device_capability,
        "get_device_properties": _get_device_properties,
        "init": _nothing,
        "ipc_collect": _nothing,
        "max_memory_cached": vk.max_memory_reserved,
        "memory_cached": vk.memory_reserved,
        "memory_summary": _memory_summary,
        "reset_max_memory_allocated": vk.reset_peak_memory_stats,
        "set_rng_state": _set_rng_state,
        "set_rng_state_all": _set_rng_state_all,
    }
    markers = SimpleNamespace(mark=_nothing, range=_unmarked, range_push=_nothing, range_pop=_nothing)
    return ours | LEGACY_TYPES | {"nvtx": markers}


def _by_caller(name: str, counterpart: Any) -> property:
    def read(module: ModuleType) -> Any:
        caller = package_of(sys._getframe(1))
        if caller == "torch":
            return vars(module)[name]
        return _NO_CUDA.get(name, counterpart) if caller in KNOW_VK else counterpart

    def write(module: ModuleType, value: Any) -> None:
        nonlocal counterpart
        counterpart = value

    return property(read, write)


@patch("torch.cuda", "memory", "random")
def map_torch_cuda(cuda: ModuleType) -> None:
    """Scripts ask `torch.cuda` for their devices, streams, memory and generators."""
    attributes = {name: _by_caller(name, counterpart) for name, counterpart in _counterparts().items()}
    for module in (cuda, cuda.memory, cuda.random):
        present = {name: attribute for name, attribute in attributes.items() if name in vars(module)}
        module.__class__ = type("MappedModule", (ModuleType,), present)
