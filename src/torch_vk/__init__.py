"""The "vk" device for PyTorch, on Vulkan compute. Importing this package registers it as `torch.vk`."""

import atexit
from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("libtorch_vk.so"))  # type: ignore[no-untyped-call]

from torch_vk import vk  # noqa: E402

torch.utils.rename_privateuse1_backend("vk")
torch._register_device_module("vk", vk)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

_library = torch.library.Library("torch_vk", "IMPL")
_library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")
atexit.register(torch.ops.torch_vk.finish)
