"""transformers: `Trainer`, `pipeline` and `device_map`. It has no extension point, and leaves much to accelerate."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch_vk import vk
from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import require_names, wrap, wrap_everywhere, wrap_property


@patch("transformers.training_args", "TrainingArguments._setup_devices")
def trainer_takes_vk(module: ModuleType) -> None:
    """`Trainer` takes its device from a fixed list."""
    take_cuda_branches(module.TrainingArguments._setup_devices)


@patch("transformers.trainer", "Trainer.__init__")
def trainer_chooses_again(module: ModuleType) -> None:
    """`TrainingArguments` made before the program's first use of a software device have settled on the CPU."""

    def construct(original: Callable[..., None], self: Any, /, *positional: Any, **named: Any) -> None:
        arguments: Any = positional[1] if len(positional) > 1 else named.get("args")
        settled = getattr(arguments, "__dict__", {}).get("_setup_devices")
        if str(settled) == "cpu" and not arguments.use_cpu and choice.takes_vk():
            del arguments._setup_devices
        original(self, *positional, **named)

    wrap(module.Trainer, "__init__", construct)


@patch("transformers.training_args", "TrainingArguments.n_gpu")
def trainer_takes_one_device(module: ModuleType) -> None:
    """With several devices `Trainer` turns to `DataParallel`, which copies the weights through the host in each step.

    torchrun uses the others.
    """

    def n_gpu(count: Callable[..., int], self: Any) -> int:
        if count(self) > 1 and self.device.type == "vk":
            self._n_gpu = 1
        return int(self._n_gpu)

    require_names(module.TrainingArguments.n_gpu.fget, "_n_gpu")
    wrap_property(module.TrainingArguments, "n_gpu", n_gpu)


@patch("transformers.utils.import_utils", "is_torch_bf16_gpu_available")
def trainer_allows_bfloat16(module: ModuleType) -> None:
    """`Trainer` refuses bfloat16 on a device that is not on a fixed list."""
    wrap_everywhere(module, "is_torch_bf16_gpu_available", lambda original: choice.takes_vk() or original())


@patch("transformers.trainer", "Trainer._save_rng_state", "Trainer._load_rng_state")
def trainer_saves_the_generator(module: ModuleType) -> None:
    """`Trainer` saves and restores the generators only of the devices on a fixed list."""
    take_cuda_branches(module.Trainer._save_rng_state, module.Trainer._load_rng_state)


@patch("transformers.trainer_utils", *(f"TrainerMemoryTracker.{name}" for name in ("__init__", "start", "stop")))
def trainer_measures_memory(module: ModuleType) -> None:
    """`Trainer` reports the memory only of the devices on a fixed list."""
    tracker = module.TrainerMemoryTracker
    take_cuda_branches(tracker.__init__, tracker.start, tracker.stop)


@patch("transformers.pipelines.base", "Pipeline.__init__", "Pipeline.device_placement")
def pipelines_take_vk(module: ModuleType) -> None:
    """A pipeline takes its device from a fixed list, and makes only those the current one."""

    def device_placement(original: Callable[..., Any], self: Any) -> Any:
        return vk.device(self.device) if self.device.type == "vk" else original(self)

    wrap(module.Pipeline, "device_placement", device_placement)
    take_cuda_branches(module.Pipeline.__init__)


@patch("transformers.integrations.accelerate", "get_max_memory")
def device_maps_count_cached_memory(module: ModuleType) -> None:
    """A device map counts cached memory as free only on the devices of a fixed list."""
    take_cuda_branches(module.get_max_memory)


@patch("transformers.utils.type_validators", "device_validator")
def processors_accept_vk(module: ModuleType) -> None:
    """Image and video processors refuse a device that is not on a fixed list."""
    take_cuda_branches(module.device_validator)


@patch("transformers.utils.import_utils", "is_cuda_stream_capturing")
def transformers_notices_captures(module: ModuleType) -> None:
    """To skip an attention mask, a model reads it on the host, unless it knows that a graph is being captured."""

    def is_capturing(original: Callable[[], bool]) -> bool:
        return (vk.is_initialized() and vk.is_current_stream_capturing()) or original()

    wrap_everywhere(module, "is_cuda_stream_capturing", is_capturing)


def _default_to_vk(update: Callable[..., Any], self: Any, device_map: Any) -> Any:
    return update(self, {"": vk.current_device()} if device_map is None and choice.takes_vk() else device_map)


@patch("transformers.quantizers.quantizer_bnb_4bit", "Bnb4BitHfQuantizer.update_device_map")
def four_bit_models_take_vk(module: ModuleType) -> None:
    """Without a device map, a 4-bit model goes to a device from a fixed list."""
    wrap(module.Bnb4BitHfQuantizer, "update_device_map", _default_to_vk)


@patch("transformers.quantizers.quantizer_bnb_8bit", "Bnb8BitHfQuantizer.update_device_map")
def eight_bit_models_take_vk(module: ModuleType) -> None:
    """Without a device map, an 8-bit model goes to a device from a fixed list."""
    wrap(module.Bnb8BitHfQuantizer, "update_device_map", _default_to_vk)
