"""Libraries that need no more than to do for "vk" what they do for CUDA."""

from types import ModuleType

from torch_vk._patches.registry import patch
from torch_vk._patches.rewriting import take_cuda_branches, throughout


def _asks_for_cuda(names: set[str]) -> bool:
    return {"cuda", "is_available"} <= names


@patch("sentence_transformers.util.environment", "get_device_name")
def sentence_transformers_takes_vk(module: ModuleType) -> None:
    """sentence-transformers takes its default device from a fixed list."""
    take_cuda_branches(module.get_device_name)


@patch("sentence_transformers.base.model", "BaseModel.start_multi_process_pool")
def sentence_transformers_pools_devices(module: ModuleType) -> None:
    """sentence-transformers starts a worker for each device only if their kind is on a fixed list."""
    take_cuda_branches(module.BaseModel.start_multi_process_pool)


@patch("stable_baselines3.common.utils", "get_device")
def stable_baselines_takes_vk(module: ModuleType) -> None:
    """In stable-baselines3, "auto" means CUDA or else the CPU."""
    take_cuda_branches(module.get_device)


@patch("torch_geometric", "device")
def geometric_takes_vk(package: ModuleType) -> None:
    """PyTorch Geometric's "auto" device, and its loaders and datasets that compute, look only for CUDA and XPU."""
    take_cuda_branches(package.device)
    throughout(package, take_cuda_branches, _asks_for_cuda)


@patch("fastai")
def fastai_takes_vk(package: ModuleType) -> None:
    """fastai names CUDA for its default device, its mixed precision, its checkpoints and its random state."""
    throughout(package, take_cuda_branches, lambda names: "cuda" in names)
