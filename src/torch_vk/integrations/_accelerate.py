"""accelerate: the default device, mixed precision, device maps, saved random state and torchrun.

Its one extension point, ACCELERATE_TORCH_DEVICE, overrules `cpu=True` and leaves torchrun's ranks to train apart.
"""

from torch_vk.integrations._patching import take_cuda_branches


def install() -> None:
    state = ("default_device", "set_device", "_prepare_backend")
    take_cuda_branches("accelerate.state", *(f"PartialState.{name}" for name in state))
    take_cuda_branches("accelerate.accelerator", "Accelerator.__init__")
    take_cuda_branches("accelerate.checkpointing", "save_accelerator_state", "load_accelerator_state")
    take_cuda_branches("accelerate.utils.memory", "clear_device_cache")
    take_cuda_branches("accelerate.utils.modeling", "get_balanced_memory", "get_grad_scaler", "get_max_memory")
