"""Where PyTorch saves and restores the generators of CUDA when it is told no type of device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk._patches.cpu_programs import program_uses_vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("torch.random", "fork_rng", before="2.13")
def fork_the_generators_of_vk(module: ModuleType) -> None:
    """Without a type of device, `fork_rng` forks CUDA's generators, and leaves ours to go on."""

    def fork(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **({"device_type": "vk"} if len(args) < 5 and program_uses_vk() else {}) | kwargs)

    wrap(module, "fork_rng", fork)
