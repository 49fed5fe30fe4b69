"""Where a library checks or keeps a script's "cuda", instead of handing it to PyTorch."""

import functools
from types import ModuleType
from typing import Any

from torch.utils._pytree import tree_map

from torch_vk._patches.choice import to_vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap_everywhere


def _map_device_map_of(owner: Any) -> None:
    load = owner.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        if "device_map" in kwargs:
            kwargs["device_map"] = tree_map(to_vk, kwargs["device_map"])
        return load(*args, **kwargs)

    owner.from_pretrained = classmethod(from_pretrained)


@patch("diffusers.pipelines.pipeline_utils", "DiffusionPipeline.from_pretrained")
def map_device_maps_of_pipelines(module: ModuleType) -> None:
    """A diffusers pipeline refuses `device_map="cuda"` unless CUDA is PyTorch's accelerator."""
    _map_device_map_of(module.DiffusionPipeline)


@patch("diffusers.models.modeling_utils", "ModelMixin.from_pretrained")
def map_device_maps_of_diffusers(module: ModuleType) -> None:
    """A diffusers model keeps its device map, and would be loaded as for CUDA's allocator."""
    _map_device_map_of(module.ModelMixin)


@patch("transformers.integrations.accelerate", "check_and_set_device_map")
def map_device_maps_of_transformers(module: ModuleType) -> None:
    """A transformers model keeps its device map, and would be loaded as for CUDA's allocator."""
    wrap_everywhere(module, "check_and_set_device_map", lambda check, *a, **k: tree_map(to_vk, check(*a, **k)))
