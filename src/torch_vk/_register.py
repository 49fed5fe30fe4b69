"""Plugs the loaded library into PyTorch's Python side."""

import atexit

import torch
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend, rename_privateuse1_backend

from torch_vk import _adaptations, _distributed, _exit, _inductor, _steps, vk
from torch_vk._patches import registry
from torch_vk_autoload import has_another_accelerator

_library = torch.library.Library("torch_vk", "IMPL")  # type: ignore[no-untyped-call]


def register() -> None:
    rename_privateuse1_backend("vk")
    torch._register_device_module("vk", vk)  # type: ignore[no-untyped-call]
    generate_methods_for_privateuse1_backend(for_storage=True)
    if not has_another_accelerator():
        torch.ops.torch_vk.hide_devices_from_autograd()
    _adaptations.register()
    _inductor.register()
    registry.install("pytorch")
    # Merely entering Python runs its signal handlers, which is how Ctrl-C ends a wait.
    _library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _library.impl("undo_steps", _steps.undo, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    atexit.register(_exit.finish)
    if torch.distributed.is_available():
        _distributed.register()  # Exit handlers run in reverse, so its collectives end before the devices do.
