"""The Inductor backend: `torch.compile` on "vk" generates GLSL. docs/compile.md describes it.

`passes` rewrite a graph before Inductor lowers it, and `codegen` writes the kernels that Inductor has fused. What needs
a change to Dynamo or Inductor themselves is in `torch_vk._patches.inductor`.
"""

import importlib
import logging

from torch_vk._imports import when_imported

log = logging.getLogger("torch_vk")


def register() -> None:
    """Each part waits for the compiler to be imported, which takes seconds."""
    when_imported("torch._dynamo.device_interface", lambda _: _register("interface"))
    when_imported("torch._inductor.compile_fx", lambda _: _register("backend"))


def _register(part: str) -> None:
    try:
        importlib.import_module(f"{__name__}.{part}").register()
    except Exception as error:  # A program that compiles for another device must still be able to import the compiler.
        log.warning('torch.compile will not work on "vk", as its %s does not fit this PyTorch (%r).', part, error)
