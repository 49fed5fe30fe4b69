"""accelerate: the default device, mixed precision, device maps, saved random state and torchrun.

Its one extension point, ACCELERATE_TORCH_DEVICE, overrules `cpu=True` and leaves torchrun's ranks to train apart.
From 1.16 on, it asks PyTorch for the accelerator in most places.
"""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import wrap, wrap_everywhere, wrap_property


@patch("accelerate.utils.imports", "get_torch_accelerator_backend", since="1.16")
def accelerate_chooses_as_the_others(module: ModuleType) -> None:
    """accelerate takes PyTorch's accelerator, which would put a software device to use in a CPU program."""

    def get_backend(original: Callable[..., Any], check_available: bool = True) -> Any:
        backend = original(check_available)
        return (None, None) if backend[0] == "vk" and check_available and not choice.takes_vk() else backend

    wrap_everywhere(module, "get_torch_accelerator_backend", get_backend)


@patch("accelerate.state", "PartialState.default_device", before="1.16")
def accelerate_defaults_to_vk(module: ModuleType) -> None:
    """accelerate takes its default device from a fixed list."""

    def default_device(original: Callable[..., Any], self: Any) -> Any:
        return torch.device("vk") if choice.takes_vk() else original(self)

    wrap_property(module.PartialState, "default_device", default_device)


@patch("accelerate.accelerator", "Accelerator.prepare", "Accelerator.prepare_model", "PartialState")
def accelerate_chooses_again(module: ModuleType) -> None:
    """A process's first `Accelerator` settles on the CPU if it comes before the first use of a software device."""

    def prepare(original: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
        models = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.nn.Module)]
        if self.device.type == "cpu" and any(p.device.type == "vk" for model in models for p in model.parameters()):
            state = module.PartialState()
            if not state._cpu and "ACCELERATE_TORCH_DEVICE" not in os.environ:
                self.state.device = state.device = state.default_device
        return original(self, *args, **kwargs)

    for name in ("prepare", "prepare_model"):
        wrap(module.Accelerator, name, prepare)


@patch("accelerate.state", "PartialState._prepare_backend", "PartialState.set_device")
def accelerate_joins_ranks(module: ModuleType) -> None:
    """Under torchrun, accelerate starts a process group and gives each rank a device only for those on a fixed list."""
    on_gpus = module.DistributedType.MULTI_GPU

    def prepare_backend(
        original: Callable[..., Any], self: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: Any = None
    ) -> Any:
        if cpu or sagemaker_dp or int(os.environ.get("LOCAL_RANK", -1)) == -1 or not choice.takes_vk():
            return original(self, cpu, sagemaker_dp, backend)
        return "gloo" if backend in (None, "nccl") else backend, on_gpus

    def set_device(original: Callable[..., None], self: Any) -> None:
        if self.device is None and self.distributed_type == on_gpus and choice.takes_vk():
            self.device = torch.device("vk", self.local_process_index % vk.device_count())
            vk.set_device(self.device)
        original(self)

    wrap(module.PartialState, "_prepare_backend", prepare_backend)
    wrap(module.PartialState, "set_device", set_device)


@patch("accelerate.accelerator", "Accelerator.__init__", before="1.16")
def accelerate_allows_float16(module: ModuleType) -> None:
    """`Accelerator` refuses float16 on a device that is not on a fixed list."""
    take_cuda_branches(module.Accelerator.__init__)


@patch("accelerate.utils.modeling", "get_grad_scaler", before="1.16")
def accelerate_scales_gradients(module: ModuleType) -> None:
    """accelerate would make CUDA's gradient scaler, which turns itself off."""

    def get_grad_scaler(original: Callable[..., Any], distributed_type: Any = None, **kwargs: Any) -> Any:
        if distributed_type == "FSDP" or not choice.takes_vk():
            return original(distributed_type, **kwargs)
        return torch.GradScaler("vk", **kwargs)

    wrap_everywhere(module, "get_grad_scaler", get_grad_scaler)


@patch("accelerate.checkpointing", "save_accelerator_state", "load_accelerator_state", before="1.16")
def accelerate_saves_the_generator(module: ModuleType) -> None:
    """accelerate saves and restores the generators only of the devices on a fixed list."""
    take_cuda_branches(module.save_accelerator_state, module.load_accelerator_state)


@patch("accelerate.utils.memory", "clear_device_cache", before="1.16")
def accelerate_empties_the_cache(module: ModuleType) -> None:
    """accelerate frees the cached memory only of the devices on a fixed list."""

    def clear_device_cache(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        vk.empty_cache()

    wrap_everywhere(module, "clear_device_cache", clear_device_cache)


@patch("accelerate.utils.modeling", "get_max_memory", "get_balanced_memory", before="1.16")
def accelerate_measures_memory(module: ModuleType) -> None:
    """A device map spreads a model only over the devices on a fixed list."""
    take_cuda_branches(module.get_max_memory, module.get_balanced_memory)


@patch("accelerate.utils.modeling", "set_module_tensor_to_device")
def accelerate_quantizes_on_arrival(module: ModuleType) -> None:
    """accelerate has bitsandbytes quantize a weight only as it places that on a device of a fixed list."""
    take_cuda_branches(module.set_module_tensor_to_device)


@patch("accelerate.utils.bnb", "load_and_quantize_model", "get_quantized_model_device_map")
def accelerate_quantizes_on_vk(module: ModuleType) -> None:
    """accelerate loads a model through bitsandbytes only onto a device from a fixed list."""
    take_cuda_branches(module.load_and_quantize_model, module.get_quantized_model_device_map)


@patch("accelerate.commands.config.default", "write_basic_config", before="1.16")
def accelerate_configures_the_gpu(module: ModuleType) -> None:
    """`accelerate config default` would write `use_cpu: true`, which every later `accelerate launch` obeys."""
    take_cuda_branches(module.write_basic_config)


@patch("accelerate.launchers", "notebook_launcher", before="1.16")
def accelerate_reports_the_gpu(module: ModuleType) -> None:
    """`notebook_launcher` would print that it trains on the CPU."""
    take_cuda_branches(module.notebook_launcher)
