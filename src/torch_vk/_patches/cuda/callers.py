"""Who is to believe in a CUDA device: scripts and plain libraries, but not code that would reach for CUDA."""

import functools
import mmap
import re
import sys
from pathlib import Path
from typing import Any

# These have a path for "vk", and a path for CUDA that may lead to cuDNN, Triton or NCCL.
_KNOW_VK = {
    *("torch", "torch_vk", "torchvision", "torch_geometric", "ultralytics", "whisper"),
    *("accelerate", "diffusers", "peft", "transformers"),
    *("lightning", "lightning_fabric", "pytorch_lightning"),
}
# These load or compile kernels for CUDA, though an installation may hold no binary that shows it.
_BRING_KERNELS = {
    *("apex", "bitsandbytes", "comfy_kitchen", "cupy", "deepspeed", "fla", "flash_attn", "flash_attn_interface"),
    *("flashinfer", "kernels", "liger_kernel", "sageattention", "torchao", "triton", "xformers"),
}


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def believes_in_cuda(namespace: dict[str, Any]) -> bool:
    """Whether the code that has these globals should."""
    package = package_of(namespace)
    if package in ("__main__", "__mp_main__"):
        return True
    uses_triton = namespace.get("triton") is not None
    return not (package in _KNOW_VK or package in _BRING_KERNELS or uses_triton or _links_to_cuda(package))


@functools.cache
def _links_to_cuda(package: str) -> bool:
    module = sys.modules.get(package)
    # A namespace package may be any folder, such as one of data.
    folders = getattr(module, "__path__", []) if getattr(module, "__file__", None) else []
    files = (path for folder in folders for path in Path(folder).rglob("*"))
    return any(_names_cuda_runtime(path) for path in files if re.search(r"\.(so[.\d]*|pyd|dll)$", path.name))


def _names_cuda_runtime(binary: Path) -> bool:
    try:
        with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return any(contents.find(library) >= 0 for library in (b"c10_cuda", b"cudart"))
    except (OSError, ValueError):  # What cannot be read, or is empty, cannot be loaded either.
        return False
