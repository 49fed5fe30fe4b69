"""The Inductor backend: `torch.compile` on "vk" generates GLSL. docs/compile.md describes it."""

import importlib

from torch_vk._imports import when_imported


def register() -> None:
    """Each part waits for the compiler to be imported, which takes seconds."""
    when_imported("torch._dynamo.device_interface", lambda _: _register("tracing"))
    when_imported("torch._inductor.compile_fx", lambda _: _register("backend"))


def _register(part: str) -> None:
    importlib.import_module(f"{__name__}.{part}").register()
