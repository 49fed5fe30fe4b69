"""What `import torch` calls: loads torch-vk, unless PyTorch already has an accelerator.

Loading any out-of-tree device breaks `backward()` on CUDA, so this is a package of its own, which decides first.
It starts no driver to find out, because a started driver does not survive `fork`.
"""

import functools
import importlib
import logging
import os
import sys
import warnings
from importlib.metadata import entry_points

import torch


def autoload() -> None:
    if os.environ.get("TORCH_VK_AS_CUDA") != "1" and has_another_accelerator():
        return
    try:
        importlib.import_module("torch_vk")
    except Exception as error:
        # Neither an exception nor a warning, which `-W error` turns into one: `import torch` must succeed.
        logging.getLogger("torch_vk").warning('The "vk" device is not available: %s', error)


@functools.cache
def has_another_accelerator() -> bool:
    return _has_cuda_device() or _has_other_backend()


def _has_cuda_device() -> bool:
    if not torch.cuda._is_compiled() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # The driver's file settles it at no cost. NVIDIA's may appear only at first use, so then NVML is asked.
    # Windows has no such file, and no `fork` for a started driver to spoil.
    if sys.platform == "linux" and os.path.exists("/dev/kfd" if torch.version.hip else "/dev/nvidiactl"):
        return True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.cuda.device_count() > 0


def _has_other_backend() -> bool:
    """Counting these devices would start their drivers, so having their software counts as having one."""
    return (
        torch.backends.mps.is_built()
        or torch.xpu._is_compiled()
        or any(entry.module != __name__ for entry in entry_points(group="torch.backends"))
    )
