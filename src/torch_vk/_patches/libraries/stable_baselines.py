"""stable-baselines3."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map

from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap, wrap_everywhere


@patch("stable_baselines3.common.utils", "get_device")
def stable_baselines_takes_vk(module: ModuleType) -> None:
    """In stable-baselines3, "auto" means CUDA or else the CPU."""

    def get_device(original: Callable[..., Any], device: Any = "auto") -> Any:
        return original("vk" if device == "auto" and choice.takes_vk() else choice.device_argument(device))

    wrap_everywhere(module, "get_device", get_device)


def _narrowed(arrays: Any, device: torch.device | str) -> Any:
    if torch.device(device).type != "vk" or not choice.lacks_float64():
        return arrays
    return tree_map(lambda array: array.astype("float32") if array.dtype == "float64" else array, arrays)


@patch("stable_baselines3.common.utils", "obs_as_tensor")
def stable_baselines_narrows_observations(module: ModuleType) -> None:
    """A float64 observation becomes float32 only on the device, which may have no float64."""
    wrap_everywhere(module, "obs_as_tensor", lambda move, obs, device: move(_narrowed(obs, device), device))


@patch("stable_baselines3.common.buffers", "BaseBuffer.to_torch")
def stable_baselines_narrows_samples(module: ModuleType) -> None:
    """A buffer's float64 observations become float32 only on the device, which may have no float64."""

    def to_torch(move: Callable[..., Any], self: Any, array: Any, copy: bool = True) -> Any:
        return move(self, _narrowed(array, self.device), copy)

    wrap(module.BaseBuffer, "to_torch", to_torch)
