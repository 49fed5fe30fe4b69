"""Makes libraries, and scripts written for CUDA, use "vk". docs/integrations.md has the details."""

import os

from torch_vk import vk
from torch_vk._patches import choice, registry

__all__ = ["enable"]


def enable(*, as_cuda: bool = False) -> None:
    """From now on libraries choose "vk", as they do by default with a GPU, even if it is a software device.

    With `as_cuda`, "cuda" devices and `torch.cuda` mean "vk" too.
    """
    if not vk.is_available():
        raise RuntimeError('There is no "vk" device. Run `python -m torch_vk` to see the drivers and what to install.')
    _install(as_cuda)


def _install(as_cuda: bool) -> None:
    """Unlike `enable`, it starts no driver."""
    choice.choose_vk()
    registry.install("libraries")
    if as_cuda:
        registry.install("cuda")


def _install_by_default() -> None:
    if os.environ.get("TORCH_VK_AS_CUDA") == "1":
        _install(as_cuda=True)
    elif os.environ.get("TORCH_VK_INTEGRATIONS") != "0":
        registry.install("libraries")
