"""Plugs the loaded library into PyTorch's Python side."""

import atexit
import functools
from types import ModuleType
from typing import Any

import torch
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend, rename_privateuse1_backend

from torch_vk import _inductor, vk
from torch_vk._imports import when_imported

_library = torch.library.Library("torch_vk", "IMPL")  # type: ignore[no-untyped-call]


def _communicate_through_gloo() -> None:
    """A "vk" collective is Gloo's CPU one on staged tensors, so a group that has Gloo for either has it for both.

    That also keeps CPU programs working: a plain `init_process_group()` serves only the accelerator, which is now "vk".
    """
    from torch.distributed.distributed_c10d import Backend, BackendConfig

    Backend.default_device_backend_map["vk"] = Backend.GLOO
    Backend.backend_capability[Backend.GLOO].append("vk")
    configure = BackendConfig.__init__

    @functools.wraps(configure)
    def configure_both(self: BackendConfig, backend: Backend) -> None:
        configure(self, backend)
        backends = self.device_backend_map
        if Backend.GLOO in (backends.get("cpu"), backends.get("vk")):
            for device in ("cpu", "vk"):
                backends.setdefault(device, Backend(Backend.GLOO))

    BackendConfig.__init__ = configure_both  # type: ignore[method-assign]


def _show_dtensor_the_generator_state(random: ModuleType) -> None:
    """DTensor edits a state's bytes to give each shard its own numbers. It expects CUDA's: a seed, then an offset.

    Ours ends with those two, after a format number.
    """

    def wrap(self: Any, state: torch.Tensor) -> None:
        self._whole = state.cpu()
        self._state = self._whole[-16:]

    random._PhiloxState.__init__ = wrap
    random._PhiloxState.state = property(lambda self: self._whole)


def _choose_print_formats_on_the_host() -> None:
    """PyTorch chooses a tensor's number format in float64, which not every device has."""
    formatter = torch._tensor_str._Formatter
    measure = formatter.__init__

    @functools.wraps(measure)
    def measure_on_the_host(self: torch._tensor_str._Formatter, shown: torch.Tensor) -> None:
        measure(self, shown.cpu() if shown.device.type == "vk" else shown)  # type: ignore[no-untyped-call]

    formatter.__init__ = measure_on_the_host  # type: ignore[method-assign]


def register() -> None:
    rename_privateuse1_backend("vk")
    torch._register_device_module("vk", vk)  # type: ignore[no-untyped-call]
    generate_methods_for_privateuse1_backend(for_storage=True)
    _choose_print_formats_on_the_host()
    _inductor.register()
    if torch.distributed.is_available():
        _communicate_through_gloo()
        when_imported("torch.distributed.tensor._random", _show_dtensor_the_generator_state)
    # Merely entering Python runs its signal handlers, which is how Ctrl-C ends a wait.
    _library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    atexit.register(torch.ops.torch_vk.finish)
    atexit.register(torch.ops.torch_vk.finish_collectives)  # Exit handlers run in reverse, so this comes first.
