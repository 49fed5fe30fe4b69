"""Where PyTorch saves and restores the generators of CUDA when it is told no type of device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk._patches.cpu_programs import program_uses_vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap, wrap_everywhere


@patch("torch.random", "fork_rng", before="2.13")
def fork_the_generators_of_vk(module: ModuleType) -> None:
    """Without a type of device, `fork_rng` forks CUDA's generators, and leaves ours to go on."""

    def fork(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **({"device_type": "vk"} if len(args) < 5 and program_uses_vk() else {}) | kwargs)

    wrap(module, "fork_rng", fork)


@patch("torch.utils.checkpoint", "set_device_states", before="2.13")
def restore_the_generators_of_vk(module: ModuleType) -> None:
    """`get_device_states` saves our generators, but `set_device_states` hands their states to CUDA's."""

    def restore(original: Callable[..., None], devices: Any, states: Any, *, device_type: str | None = None) -> None:
        original(devices, states, device_type=device_type or ("vk" if program_uses_vk() else None))

    wrap_everywhere(module, "set_device_states", restore)
