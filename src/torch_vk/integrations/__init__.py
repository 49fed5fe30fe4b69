"""Makes libraries, and scripts written for CUDA, use "vk". Nothing here takes effect until `enable` is called."""

import functools
import importlib

from torch_vk import vk

__all__ = ["enable"]

_LIBRARIES = ("accelerate", "lightning", "safetensors", "transformers")


def enable(*, as_cuda: bool = False) -> None:
    """From now on, accelerate, Lightning, safetensors and transformers choose and accept "vk", imported yet or not.

    With `as_cuda`, "cuda" devices and `torch.cuda` mean "vk" too. docs/integrations.md has the details.
    """
    if not vk.is_available():
        raise RuntimeError('There is no "vk" device. Run `python -m torch_vk` to see the drivers and what to install.')
    _install_all(as_cuda)


def _install_all(as_cuda: bool) -> None:
    for name in (*_LIBRARIES, "cuda") if as_cuda else _LIBRARIES:
        _install(name)


@functools.cache
def _install(name: str) -> None:
    importlib.import_module(f"{__name__}._{name}").install()
