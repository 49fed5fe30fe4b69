"""openai-whisper: the default device, and word timestamps."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import wrap


@patch("whisper", "load_model")
def whisper_takes_vk(module: ModuleType) -> None:
    """Whisper loads a model on CUDA or else on the CPU."""
    take_cuda_branches(module.load_model)


@patch("whisper.transcribe", "cli")
def whisper_command_takes_vk(module: ModuleType) -> None:
    """The default of the `whisper` command's `--device` is CUDA or else the CPU."""
    take_cuda_branches(module.cli)


@patch("whisper.timing", "dtw")
def whisper_aligns_words_without_float64(module: ModuleType) -> None:
    """Whisper aligns words on the host, but first widens their scores to float64, which not every device has."""

    def dtw(original: Callable[..., Any], x: torch.Tensor) -> Any:
        return original(x.cpu() if x.device.type == "vk" else x)

    wrap(module, "dtw", dtw)
