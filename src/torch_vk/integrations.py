"""Makes libraries, and scripts written for CUDA, use "vk". Nothing here takes effect until `enable` is called."""

from torch_vk import vk
from torch_vk._patches import registry

__all__ = ["enable"]


def enable(*, as_cuda: bool = False) -> None:
    """From now on, accelerate, Lightning, safetensors and transformers choose and accept "vk", imported yet or not.

    With `as_cuda`, "cuda" devices and `torch.cuda` mean "vk" too. docs/integrations.md has the details.
    """
    if not vk.is_available():
        raise RuntimeError('There is no "vk" device. Run `python -m torch_vk` to see the drivers and what to install.')
    _install(as_cuda)


def _install(as_cuda: bool) -> None:
    registry.install("libraries")
    if as_cuda:
        registry.install("cuda")
