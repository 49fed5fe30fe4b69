"""Plugs the loaded library into PyTorch's Python side."""

import atexit

import torch

from torch_vk import vk

_library = torch.library.Library("torch_vk", "IMPL")


def register() -> None:
    torch.utils.rename_privateuse1_backend("vk")
    torch._register_device_module("vk", vk)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    _library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")
    atexit.register(torch.ops.torch_vk.finish)
