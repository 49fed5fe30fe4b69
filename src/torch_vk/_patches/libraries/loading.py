"""`from_pretrained(device_map=...)` in transformers and diffusers, for a model that is larger than one buffer.

Both warm CUDA's allocator with one tensor of the whole model's size. Ours gains little from that, and could then return
none of the memory until the last weight is gone.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap_everywhere


def _warm_other_devices(original: Callable[..., None], model: Any, places: Any, *args: Any, **kwargs: Any) -> None:
    others = {name: place for name, place in places.items() if place == "disk" or torch.device(place).type != "vk"}
    original(model, others, *args, **kwargs)


@patch("transformers.modeling_utils", "caching_allocator_warmup")
def transformers_loads_weight_by_weight(module: ModuleType) -> None:
    """transformers first allocates one tensor of the whole model's size, which may be past the largest buffer."""
    wrap_everywhere(module, "caching_allocator_warmup", _warm_other_devices)


@patch("diffusers.models.model_loading_utils", "_caching_allocator_warmup")
def diffusers_loads_weight_by_weight(module: ModuleType) -> None:
    """diffusers first allocates one tensor of half the model's size, which may be past the largest buffer."""
    wrap_everywhere(module, "_caching_allocator_warmup", _warm_other_devices)
