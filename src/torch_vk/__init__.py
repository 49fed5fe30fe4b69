"""The "vk" device for PyTorch, on Vulkan compute. Importing this package registers it as `torch.vk`."""

import sys
from pathlib import Path

import torch


def _library_path() -> Path:
    """The library for this PyTorch. One built for another could crash the process as it loads."""
    folder = Path(__file__).parent
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    built = {path.stem.removeprefix("libtorch_vk-torch"): path for path in folder.glob(f"libtorch_vk-torch*.{suffix}")}
    running = ".".join(torch.__version__.split(".")[:2])
    if not built:
        raise ImportError(f"torch-vk's library is missing from {folder}. In a checkout, run `make` to build it.")
    if running not in built:
        raise ImportError(
            f"torch-vk was built for PyTorch {', '.join(sorted(built))}, but this is PyTorch {torch.__version__}. "
            f'Upgrade torch-vk, or run `pip install "torch=={max(built)}.*"`, or build torch-vk again from its source '
            "with `pip install --no-cache-dir --force-reinstall --no-deps SOURCE`."
        )
    return built[running]


torch.ops.load_library(_library_path())  # type: ignore[no-untyped-call]

from torch_vk import _register, integrations  # noqa: E402

_register.register()
integrations._install_by_default()
