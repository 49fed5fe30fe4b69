"""Makes `torch.cuda` answer with `counterparts`, except to those who would go wrong by believing in a CUDA device."""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from torch_vk._patches.cuda import absent, counterparts
from torch_vk._patches.cuda.callers import believes_in_cuda, package_of
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap

_SUBMODULES = ("graphs", "memory", "random", "streams")


def _source_for(caller: dict[str, Any], name: str, source: Any) -> Any:
    return absent if name in vars(absent) and not believes_in_cuda(caller) else source


def _by_caller(name: str, source: Any) -> property:
    ours = vars(source).get(name)

    def read(module: ModuleType) -> Any:
        caller = sys._getframe(1).f_globals
        return vars(module)[name] if package_of(caller) == "torch" else getattr(_source_for(caller, name, source), name)

    def write(module: ModuleType, value: Any) -> None:
        # `mock.patch` ends by writing back what it found in the module's dictionary.
        setattr(source, name, ours if value is vars(module)[name] else value)

    return property(read, write)


def _map(module: ModuleType, source: Any) -> None:
    theirs, ours = vars(module), vars(source)
    # What both merely import is the same thing.
    names = [name for name in dir(source) if name in theirs and ours.get(name) is not theirs[name]]
    attributes = {name: _by_caller(name, source) for name in names if not name.startswith("__")}
    module.__class__ = type("MappedModule", (ModuleType,), attributes)


@patch("torch.cuda", "nvtx", "profiler", *_SUBMODULES)
def map_torch_cuda(cuda: ModuleType) -> None:
    """Scripts ask `torch.cuda` for their devices, streams, memory and generators."""
    for name in _SUBMODULES:
        _map(vars(cuda)[name], counterparts)
    for name in ("nvtx", "profiler"):
        _map(vars(cuda)[name], getattr(counterparts, name))
    _map(cuda, counterparts)


@patch("torch", "backends.mps.is_available", "mps.is_available", "xpu.is_available")
def hide_other_accelerators(module: ModuleType) -> None:
    """On a Mac or an Arc, scripts may ask for PyTorch's own device before they ask for CUDA."""
    for other in (module.backends.mps, module.mps, module.xpu):
        _map(other, SimpleNamespace(is_available=absent.is_available, device_count=absent.device_count))


@patch("torch._dynamo.variables.misc", "PythonModuleVariable", "VariableTracker.build", "AttrSource")
def map_torch_cuda_when_compiled(module: ModuleType) -> None:
    """Dynamo reads `torch.cuda` on a script's behalf, and would get the answers that are meant for PyTorch."""

    def read(original: Callable[..., Any], self: Any, tx: Any, name: str) -> Any:
        is_mapped = self.value is torch.cuda and name in vars(type(self.value))
        if not is_mapped or package_of(tx.f_globals) == "torch":
            return original(self, tx, name)
        holder = _source_for(tx.f_globals, name, counterparts)
        source = module.AttrSource(tx.import_source(holder.__name__), name)
        return module.VariableTracker.build(tx, getattr(holder, name), source)

    names = ("var_getattr", "tp_getattro_impl")  # Before PyTorch 2.14, and since.
    wrap(module.PythonModuleVariable, next(name for name in names if name in vars(module.PythonModuleVariable)), read)


@patch("torch._dynamo.variables.tensor", "TensorVariable.method_attr_is_cuda", "ConstantVariable")
def map_is_cuda_when_compiled(module: ModuleType) -> None:
    """Dynamo answers `is_cuda` by itself."""

    def is_cuda(original: Callable[..., Any], self: Any, tx: Any) -> Any:
        if self.device is not None and self.device.type == "vk":
            return module.ConstantVariable.create(believes_in_cuda(tx.f_globals))
        return original(self, tx)

    wrap(module.TensorVariable, "method_attr_is_cuda", is_cuda)
