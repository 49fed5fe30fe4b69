"""ultralytics: the choice of device, mixed precision, several devices and timing.

It names devices as "npu:0,1", and reaches their modules through `torch.get_device_module`, so "vk:0,1" fits most of it.
"""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import wrap_everywhere

_FOR_OLD_PYTORCH = ("amp", "get_device_capability")


def _parse_device(original: Callable[..., str], device: Any = "") -> str:
    name = original(device)
    if name.startswith("vk"):
        choice.choose_vk()
        return name.replace(",vk:", ",")
    # Bare indices mean CUDA's devices where there are any.
    is_ours = re.fullmatch(r"\d[\d,]*", name) and not torch.cuda.is_available() and choice.takes_vk()
    return f"vk:{name}" if is_ours else name


def _indices_of(name: str) -> list[int]:
    texts = name.removeprefix("vk:").split(",") if name not in ("", "vk") else [str(vk.current_device())]
    known = [str(index) for index in range(vk.device_count())]
    if not set(texts) <= set(known) or len(set(texts)) < len(texts):
        raise ValueError(f'Invalid device={name}: the "vk" devices are {known}, and each may be named once')
    return [int(text) for text in texts]


@patch("ultralytics.utils.torch_utils", "parse_device", "select_device", "LOGGER")
def ultralytics_takes_vk(module: ModuleType) -> None:
    """ultralytics defaults to CUDA or else the CPU, and takes any name that it does not know for a CUDA index."""

    def select_device(
        original: Callable[..., Any], device: Any = "", newline: bool = False, verbose: bool = True
    ) -> Any:
        name = module.parse_device(device)
        if not (name.startswith("vk") or (name == "" and choice.takes_vk())):
            return original(device, newline, verbose)
        indices = _indices_of(name)
        if len(indices) == 1:  # Of several, each rank sets its own.
            vk.set_device(indices[0])
        if verbose:
            module.LOGGER.info(", ".join(f"vk:{index} ({vk.get_device_name(index)})" for index in indices))
        return torch.device("vk", indices[0])

    wrap_everywhere(module, "parse_device", _parse_device)
    wrap_everywhere(module, "select_device", select_device)


@patch("ultralytics.utils.torch_utils", "autocast")
def ultralytics_autocasts(module: ModuleType) -> None:
    """ultralytics allows bfloat16 only on CUDA, and means CUDA's autocast where it turns one off."""
    take_cuda_branches(module.autocast, unreached=_FOR_OLD_PYTORCH)


@patch("ultralytics.engine.trainer", "BaseTrainer._setup_train")
def ultralytics_scales_gradients(module: ModuleType) -> None:
    """The trainer would make CUDA's gradient scaler, which turns itself off, and small float16 gradients vanish."""
    take_cuda_branches(module.BaseTrainer._setup_train, unreached=_FOR_OLD_PYTORCH)


@patch("ultralytics.engine.trainer", "BaseTrainer._setup_ddp")
def ultralytics_joins_ranks(module: ModuleType) -> None:
    """Each rank of the trainer takes a CUDA device, unless its kind of device is on a fixed list."""
    take_cuda_branches(module.BaseTrainer._setup_ddp)


@patch("ultralytics.engine.validator", "BaseValidator.__call__")
def ultralytics_validates_on_each_rank(module: ModuleType) -> None:
    """Each rank of the last validation takes a CUDA device, unless its kind of device is on a fixed list."""
    take_cuda_branches(module.BaseValidator.__call__)


@patch("ultralytics.utils.ops", "Profile.__init__")
def ultralytics_waits_before_timing(module: ModuleType) -> None:
    """The times that ultralytics prints wait only for the devices on a fixed list."""
    take_cuda_branches(module.Profile.__init__)
