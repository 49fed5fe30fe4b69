"""Makes a "cuda" device mean "vk" wherever PyTorch takes one.

Only the functions that take a device are wrapped: a `TorchFunctionMode` would slow every operator, and serve only one
thread. `torch.device("cuda")` stays what it is, so a script's `device.type == "cuda"` still turns its fast paths on.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils import _device
from torch.utils._pytree import tree_map_only

from torch_vk._patches.wrapping import stand_in, wrap, wrap_everywhere
from torch_vk.integrations import _cuda_module
from torch_vk.integrations._cuda_module import LegacyType, call_on_vk, to_vk
from torch_vk.vk import _utils

_FACTORIES = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_AUTOCAST_STATE = ("get_autocast_dtype", "is_autocast_enabled", "set_autocast_dtype", "set_autocast_enabled")


def _wrap_builtin(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """TorchScript knows PyTorch's functions by their identity, so it must be told of the replacement."""
    operator = torch.jit._builtins._find_builtin(getattr(owner, name))  # type: ignore[no-untyped-call]
    wrap(owner, name, wrapper)
    if operator:
        torch.jit._builtins._register_builtin(getattr(owner, name), operator)


def _translate_arguments_of(owner: Any, *names: str) -> None:
    for name in names:
        _wrap_builtin(owner, name, call_on_vk)


def _map_device_arguments() -> None:
    # This call also fixes the set that a `with torch.device(...)` block recognizes, which must hold the originals.
    constructors: set[Any] = _device._device_constructors()
    _translate_arguments_of(torch, *(f.__name__ for f in constructors if f is vars(torch).get(f.__name__, False)))
    _translate_arguments_of(torch.fft, "fftfreq", "rfftfreq")
    _translate_arguments_of(torch, "normal", *(f"{name}_like" for name in _FACTORIES))
    methods = ("to", "new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")
    _translate_arguments_of(torch.Tensor, *methods)
    _translate_arguments_of(_device.DeviceContext, "__init__")
    for module in (torch.accelerator, _utils):
        wrap_everywhere(module, "_get_device_index", call_on_vk)


def _map_generators() -> None:
    torch.Generator = stand_in(torch.Generator, partial(call_on_vk, torch.Generator))  # type: ignore[misc,assignment]
    torch.Generator.__module__ = "torch"  # A generator is pickled as a call of this class.
    wrap(
        torch.random, "fork_rng", lambda fork, *a, device_type="vk", **k: fork(*a, device_type=to_vk(device_type), **k)
    )


def _map_tensors() -> None:
    def cuda(_: Any, self: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        target = torch.device("vk", device) if isinstance(device, int) else torch.device(to_vk(device or "vk"))
        if target.type != "vk":
            raise RuntimeError(f"cuda() needs a CUDA device, but got {device}")
        return self.to(device=target, non_blocking=non_blocking, **options)

    def convert(original: Callable[..., Any], self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
            dtype = _cuda_module.LEGACY_TYPES.get(dtype.removeprefix("torch.cuda."), dtype)
        if isinstance(dtype, LegacyType):
            return self.to(self.device if self.device.type == "vk" else "vk", dtype.dtype)
        return original(self, dtype, *args, **kwargs)

    is_cuda: Any = torch.Tensor.is_cuda

    def passes_for_cuda(self: torch.Tensor) -> bool:
        asks_as_script = _cuda_module.package_of(sys._getframe(1)) not in _cuda_module.KNOW_VK
        return bool(is_cuda.__get__(self)) or (asks_as_script and self.device.type == "vk")

    for owner in (torch.Tensor, FunctionalTensor, torch.UntypedStorage):
        wrap(owner, "cuda", cuda)
    wrap(torch.Tensor, "type", convert)
    torch.Tensor.is_cuda = property(passes_for_cuda)  # type: ignore[assignment]


def _map_mixed_precision() -> None:
    _translate_arguments_of(torch.autocast, "__init__")
    _translate_arguments_of(torch.amp, "custom_fwd", "custom_bwd")
    _translate_arguments_of(torch, *_AUTOCAST_STATE)
    # These mean CUDA when they are given no device.
    _wrap_builtin(torch, "is_autocast_enabled", lambda ask, device_type="vk": ask(device_type))
    torch.get_autocast_gpu_dtype = partial(torch.get_autocast_dtype, "vk")
    wrap(torch.GradScaler, "__init__", lambda init, self, device="vk", *a, **k: init(self, to_vk(device), *a, **k))


def _map_checkpoints() -> None:
    def restore(storage: Any, location: str) -> Any:
        target = to_vk(location)
        return None if target == location else torch.serialization.default_restore_location(storage, target)  # type: ignore[no-untyped-call]

    torch.serialization.register_package(19, lambda storage: None, restore)  # Just ahead of CUDA's own.


def _map_data_parallel() -> None:
    def keep_to_one_device(
        _: Any, self: Any, module: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        torch.nn.Module.__init__(self)
        first = torch.device(to_vk(device_ids[0])) if device_ids else torch.device("vk")
        self.module, self.dim, self.src_device_obj = module.to(first), dim, first
        self.device_ids, self.output_device = [first.index or 0], first.index or 0

    def forward(_: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.src_device_obj), (args, kwargs))
        return self.module(*args, **kwargs)

    # DataParallel's scattering and gathering exist only for CUDA.
    wrap(torch.nn.DataParallel, "__init__", keep_to_one_device)
    wrap(torch.nn.DataParallel, "forward", forward)


def _map_process_groups() -> None:
    def to_gloo(value: Any) -> Any:
        return re.sub(r"^(cpu:gloo,)?(cuda:)?nccl(,cpu:gloo)?$", "gloo", value) if isinstance(value, str) else value

    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call_on_vk(original, *map(to_gloo, args), **{name: to_gloo(kwargs[name]) for name in kwargs})

    for name in ("init_process_group", "new_group"):
        wrap_everywhere(dist, name, start)
    _translate_arguments_of(dist.device_mesh.DeviceMesh, "__init__")


def _map_profiler() -> None:
    def start(original: Callable[..., None], self: Any, *, activities: Any = None, **options: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        mapped = activities and [kinds.PrivateUse1 if kind == kinds.CUDA else kind for kind in activities]
        original(self, activities=mapped, **options)

    wrap(torch.profiler.profile, "__init__", start)


def install() -> None:
    _map_device_arguments()
    _map_generators()
    _map_tensors()
    _map_mixed_precision()
    _map_checkpoints()
    _map_data_parallel()
    if dist.is_available():
        _map_process_groups()
    _map_profiler()
    _cuda_module.install()
