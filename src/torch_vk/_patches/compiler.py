"""Registers the Inductor backend. Its extension points are private, so they may cease to fit as any patch may."""

from types import ModuleType

from torch_vk._patches.registry import patch


@patch("torch._dynamo.device_interface")
def register_with_dynamo(module: ModuleType) -> None:
    """`torch.compile` knows a device, and its streams and events, only through an interface."""
    from torch_vk._inductor import interface

    interface.register()


@patch("torch._inductor.compile_fx")
def register_with_inductor(module: ModuleType) -> None:
    """`torch.compile` needs a code generator for "vk"."""
    from torch_vk._inductor import backend

    backend.register()
