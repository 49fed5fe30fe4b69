"""Libraries that need no more than to do for "vk" what they do for CUDA."""

from collections.abc import Callable
from types import ModuleType

from torch_vk._patches import choice
from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches, throughout
from torch_vk._patches.wrapping import wrap_everywhere


def _asks_for_cuda(names: set[str]) -> bool:
    return {"cuda", "is_available"} <= names


@patch("peft.utils.other", "infer_device")
def peft_chooses_as_the_others(module: ModuleType) -> None:
    """peft loads adapters onto PyTorch's accelerator, which would put a software device to use in a CPU program."""

    def infer_device(original: Callable[[], str]) -> str:
        return "vk" if choice.takes_vk() else original().replace("vk", "cpu")

    wrap_everywhere(module, "infer_device", infer_device)


@patch("sentence_transformers.util.environment", "get_device_name")
def sentence_transformers_takes_vk(module: ModuleType) -> None:
    """sentence-transformers takes its default device from a fixed list."""
    take_cuda_branches(module.get_device_name)


@patch("sentence_transformers.base.model", "BaseModel.start_multi_process_pool")
def sentence_transformers_pools_devices(module: ModuleType) -> None:
    """sentence-transformers starts a worker for each device only if their kind is on a fixed list."""
    take_cuda_branches(module.BaseModel.start_multi_process_pool)


@patch("torch_geometric", "device")
def geometric_takes_vk(package: ModuleType) -> None:
    """PyTorch Geometric's "auto" device, and its loaders and datasets that compute, look only for CUDA and XPU."""
    take_cuda_branches(package.device)
    throughout(package, take_cuda_branches, _asks_for_cuda)


@patch("fastai")
def fastai_takes_vk(package: ModuleType) -> None:
    """fastai names CUDA for its default device, its mixed precision, its checkpoints and its random state."""
    throughout(package, take_cuda_branches, lambda names: "cuda" in names)
