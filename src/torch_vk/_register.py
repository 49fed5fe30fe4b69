"""Plugs the loaded library into PyTorch's Python side."""

import atexit

import torch
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend, rename_privateuse1_backend

from torch_vk import _exit, _steps, vk
from torch_vk._patches import registry
from torch_vk_autoload import has_another_accelerator

_library = torch.library.Library("torch_vk", "IMPL")  # type: ignore[no-untyped-call]


def register() -> None:
    rename_privateuse1_backend("vk")
    torch._register_device_module("vk", vk)  # type: ignore[no-untyped-call]
    generate_methods_for_privateuse1_backend(for_storage=True)
    if not has_another_accelerator():
        torch.ops.torch_vk.hide_devices_from_autograd()
    registry.install("pytorch")
    # Merely entering Python runs its signal handlers, which is how Ctrl-C ends a wait.
    _library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _library.impl("undo_steps", _steps.undo, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    atexit.register(_exit.finish)
    if torch.distributed.is_available():
        atexit.register(torch.ops.torch_vk.finish_collectives)  # Handlers run in reverse, so before the devices end.
