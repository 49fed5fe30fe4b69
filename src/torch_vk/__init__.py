"""The "vk" device for PyTorch, on Vulkan compute. Importing this package registers it as `torch.vk`."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("libtorch_vk.so"))  # type: ignore[no-untyped-call]

from torch_vk import _register  # noqa: E402

_register.register()
