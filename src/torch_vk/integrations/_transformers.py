"""transformers: `Trainer`, `pipeline` and `device_map`. It has no extension point, and leaves much to accelerate."""

from types import ModuleType
from typing import Any

from torch_vk.integrations._patching import adapt, take_cuda_branches


def _use_one_device_in_a_process(training_args: ModuleType) -> None:
    """With more, `Trainer` would turn to `DataParallel`, which needs CUDA. torchrun uses the others."""
    arguments = training_args.TrainingArguments
    count = arguments.n_gpu.fget

    def n_gpu(self: Any) -> int:
        self._n_gpu = min(count(self), 1)
        return int(self._n_gpu)

    arguments.n_gpu = property(n_gpu, doc=count.__doc__)


def install() -> None:
    take_cuda_branches("transformers.integrations.accelerate", "get_max_memory")
    take_cuda_branches("transformers.pipelines.base", "Pipeline.__init__", "Pipeline.device_placement")
    take_cuda_branches("transformers.trainer", "Trainer._save_rng_state", "Trainer._load_rng_state")
    take_cuda_branches("transformers.training_args", "TrainingArguments._setup_devices")
    take_cuda_branches("transformers.utils.import_utils", "is_torch_bf16_gpu_available")
    adapt("transformers.training_args", _use_one_device_in_a_process)
