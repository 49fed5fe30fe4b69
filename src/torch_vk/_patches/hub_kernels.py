"""transformers' kernels from the Hub. This makes no choice, so every program gets it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@contextlib.contextmanager
def _without_warnings(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@patch("transformers.integrations.hub_kernels")
def hub_kernels_leave_layers_plain(module: ModuleType) -> None:
    """Loading a model, and `train()`, look for the Hub's kernels, which raises for a device that is not on a list."""

    def kernelize(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if getattr(device, "type", device) != "vk":
            return original(*args, **kwargs)
        # With nothing to choose from, each layer gets its own code back, whichever device it came from.
        # Each would also log that it does.
        with module.use_kernel_mapping({}, inherit_mapping=False), _without_warnings(logging.getLogger("kernels")):
            return original(*args, **kwargs | {"device": "cpu"})

    if hasattr(module, "_kernels_kernelize"):  # Only with the package `kernels`.
        wrap(module, "_kernels_kernelize", kernelize)
