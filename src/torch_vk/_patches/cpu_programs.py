"""Where PyTorch turns to the accelerator unasked, and so would change a program that never names "vk"."""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import require_names, wrap, wrap_everywhere
from torch_vk.vk._utils import native


def program_uses_vk() -> bool:
    """Whether it has chosen a device or given one work. Pinning memory, which also opens a device, does not count."""
    return bool(native.device_was_set()) or any(vk.stats().values())


vars(program_uses_vk)["_dynamo_marked_constant"] = True  # `assume_constant_result`, without importing Dynamo.


@patch("torch.distributed.fsdp._fully_shard._fsdp_init", "_init_default_mesh", "init_device_mesh")
def shard_cpu_programs_on_the_cpu(module: ModuleType) -> None:
    """Without a mesh, `fully_shard` moves the module to the accelerator."""

    def default_mesh(original: Callable[..., Any], mesh_dim_names: tuple[str, ...] | None = None) -> Any:
        if program_uses_vk():
            return original(mesh_dim_names)
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group()
        return module.init_device_mesh("cpu", (torch.distributed.get_world_size(),), mesh_dim_names=mesh_dim_names)

    wrap_everywhere(module, "_init_default_mesh", default_mesh)


@patch("torch.nn.attention.flex_attention", "create_mask", "create_block_mask")
def make_masks_of_cpu_programs_on_the_cpu(module: ModuleType) -> None:
    """Without a device, FlexAttention makes its masks on the accelerator."""

    def create(position: int, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if len(args) <= position and kwargs.get("device") is None and not program_uses_vk():
            kwargs["device"] = "cpu"
        return original(*args, **kwargs)

    for name in ("create_mask", "create_block_mask"):
        position = list(inspect.signature(getattr(module, name)).parameters).index("device")
        wrap_everywhere(module, name, partial(create, position))


@patch("torch.random", "fork_rng", since="2.13")
def fork_every_generator_quietly(module: ModuleType) -> None:
    """With several devices, `fork_rng` warns that it must open them all. Saving our generators opens none."""

    def fork(original: Callable[..., Any], devices: Any = None, *args: Any, **kwargs: Any) -> Any:
        if devices is None and len(args) < 4 and kwargs.get("device_type") in (None, "vk"):
            devices = range(vk.device_count())
        return original(devices, *args, **kwargs)

    require_names(module.fork_rng, "current_accelerator")
    wrap(module, "fork_rng", fork)


@patch("torch.optim.optimizer", "Optimizer._accelerator_graph_capture_health_check", since="2.13")
def step_without_starting_drivers(module: ModuleType) -> None:
    """To learn whether a graph is being captured, each optimizer step counts the devices, which starts the drivers."""

    def check_if_open(check: Callable[..., None], self: Any) -> None:
        if torch.compiler.is_compiling() or vk.is_initialized():
            check(self)

    wrap(module.Optimizer, "_accelerator_graph_capture_health_check", check_if_open)
