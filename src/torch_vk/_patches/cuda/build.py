"""What `torch.version` tells a program that takes PyTorch's build for the maker of its GPU."""

import sys
from types import ModuleType
from typing import Any

from torch_vk._patches.cuda.callers import package_of
from torch_vk._patches.registry import patch


def _hidden_from_comfy(name: str) -> property:
    def read(module: ModuleType) -> Any:
        return None if package_of(sys._getframe(1).f_globals) == "comfy" else vars(module)[name]

    def write(module: ModuleType, value: Any) -> None:
        vars(module)[name] = value

    return property(read, write)


@patch("torch.version", "cuda", "hip")
def hide_the_build_from_comfy(version: ModuleType) -> None:
    """With a CUDA or ROCm build, which is pip's default on Linux, ComfyUI pins and pages weights with that runtime."""
    version.__class__ = type("Version", (ModuleType,), {name: _hidden_from_comfy(name) for name in ("cuda", "hip")})
