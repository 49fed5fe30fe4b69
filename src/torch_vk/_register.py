"""Plugs the loaded library into PyTorch's Python side."""

import atexit
import functools

import torch
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend, rename_privateuse1_backend

from torch_vk import vk

_library = torch.library.Library("torch_vk", "IMPL")  # type: ignore[no-untyped-call]


def _keep_gloo_as_the_default() -> None:
    """A plain `init_process_group()` serves only the accelerator, which is now "vk". CPU programs need it too."""
    from torch.distributed.distributed_c10d import Backend, BackendConfig

    Backend.default_device_backend_map["vk"] = Backend.GLOO
    configure = BackendConfig.__init__

    @functools.wraps(configure)
    def configure_with_cpu(self: BackendConfig, backend: Backend) -> None:
        configure(self, backend)
        if backend == Backend.UNDEFINED:
            self.device_backend_map.setdefault("cpu", Backend(Backend.GLOO))

    BackendConfig.__init__ = configure_with_cpu  # type: ignore[method-assign]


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
    if torch.distributed.is_available():
        _keep_gloo_as_the_default()
    # Merely entering Python runs its signal handlers, which is how Ctrl-C ends a wait.
    _library.impl("poll_interrupt", lambda: None, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    atexit.register(torch.ops.torch_vk.finish)
