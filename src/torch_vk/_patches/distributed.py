"""What torch.distributed's Python side needs to know. The collectives themselves are operators, in C++."""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.cpu_programs import program_uses_vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import require_names, wrap


@patch(
    "torch.distributed.distributed_c10d",
    "Backend.default_device_backend_map",
    "Backend.backend_capability",
    "BackendConfig.__init__",
)
def communicate_through_gloo(module: ModuleType) -> None:
    """A "vk" collective is Gloo's CPU one on staged tensors, so a group that has Gloo for either needs it for both.

    That also keeps CPU programs working: a plain `init_process_group()` serves only the accelerator, which is now "vk".
    """
    gloo = module.Backend.GLOO

    def configure_both(configure: Callable[..., None], self: Any, /, *args: Any, **kwargs: Any) -> None:
        configure(self, *args, **kwargs)
        backends = self.device_backend_map
        if gloo in (backends.get("cpu"), backends.get("vk")):
            for device in ("cpu", "vk"):
                backends.setdefault(device, module.Backend(gloo))

    require_names(module.BackendConfig.__init__, "device_backend_map")
    wrap(module.BackendConfig, "__init__", configure_both)
    module.Backend.backend_capability[gloo].append("vk")
    module.Backend.default_device_backend_map["vk"] = gloo


@patch("torch.distributed.distributed_c10d", "ProcessGroup", "torch.distributed.Reducer.__init__")
def keep_groups_past_reducers(module: ModuleType) -> None:
    """A Gloo group ends by joining its threads, which may need the GIL, and DDP's reducer ends while holding that.

    The group's Python object releases the GIL, so the reducer must never be the last owner.
    """

    def construct_and_keep(construct: Callable[..., None], self: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        groups = [value for value in (*args, *kwargs.values()) if isinstance(value, module.ProcessGroup)]
        weakref.finalize(self, groups.clear).atexit = False  # type: ignore[misc]

    wrap(module.torch.distributed.Reducer, "__init__", construct_and_keep)


@patch("torch.distributed.tensor._random", "_PhiloxState.__init__", "_PhiloxState.state", "_PhiloxState.offset")
def show_dtensor_the_generator_state(module: ModuleType) -> None:
    """DTensor edits a generator's state for each shard, and expects CUDA's bytes: a seed, then an offset.

    Ours ends with those two, after a format number.
    """

    def show_the_end(construct: Callable[..., None], self: Any, state: torch.Tensor) -> None:
        self._whole = state.cpu()
        construct(self, self._whole[-16:])

    require_names(module._PhiloxState.offset.fget, "_state")
    wrap(module._PhiloxState, "__init__", show_the_end)
    module._PhiloxState.state = property(lambda self: self._whole)


@patch(
    "torch.distributed.checkpoint.filesystem", "_OverlappingCpuLoader", "_SerialCpuLoader", "_get_available_device_type"
)
def overlap_checkpoint_copies_only_from_vk(module: ModuleType) -> None:
    """The writer that overlaps its copies takes CUDA if there is any, and otherwise opens "vk" even for CPU tensors."""
    overlapping = module._OverlappingCpuLoader

    def choose_loader(resolve_fun: Any, *args: Any, **kwargs: Any) -> Any:
        if program_uses_vk() and module._get_available_device_type() == "vk":
            return overlapping(resolve_fun, *args, **kwargs)
        return module._SerialCpuLoader(resolve_fun)

    vars(module)["_OverlappingCpuLoader"] = choose_loader
