"""Makes a "cuda" device mean "vk" wherever PyTorch takes one.

Only the functions that take a device are wrapped: a `TorchFunctionMode` would slow every operator, and serve only one
thread. `torch.device("cuda")` stays what it is, so a script's `device.type == "cuda"` still turns its fast paths on.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function

from torch_vk._patches.choice import to_vk
from torch_vk._patches.cuda.callers import believes_in_cuda
from torch_vk._patches.cuda.counterparts import LEGACY_TYPES, LegacyType
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import stand_in, wrap, wrap_everywhere
from torch_vk.vk import _utils

_FACTORIES = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_AUTOCAST_STATE = ("get_autocast_dtype", "is_autocast_enabled", "set_autocast_dtype", "set_autocast_enabled")


def call_on_vk(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*[to_vk(value) for value in args], **{name: to_vk(kwargs[name]) for name in kwargs})


def _legacy_type(kind: Any) -> LegacyType | None:
    """`torch.cuda.FloatTensor` or one of its kin, if `kind` is that or its name."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        return LEGACY_TYPES.get(kind.removeprefix("torch.cuda."))
    return kind if isinstance(kind, LegacyType) else None


def _wrap_builtin(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """TorchScript knows PyTorch's functions by their identity, so it must be told of the replacement."""
    operator = torch.jit._builtins._find_builtin(getattr(owner, name))  # type: ignore[no-untyped-call]
    wrap(owner, name, wrapper)
    if operator:
        torch.jit._builtins._register_builtin(getattr(owner, name), operator)


def _translate_arguments_of(owner: Any, *names: str) -> None:
    for name in names:
        _wrap_builtin(owner, name, call_on_vk)


def _translate_arguments_of_function(owner: Any, name: str) -> Any:
    """Tensor subclasses and modes know a function by its identity too, and PyTorch would show them the original."""

    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        first = args[:1] or (None,)  # Only that may be a tensor, and modes are looked for only beside some argument.
        if torch.compiler.is_compiling() or not has_torch_function(first):
            return call_on_vk(original, *args, **kwargs)
        return call_on_vk(partial(handle_torch_function, replacement, first), *args, **kwargs)

    _wrap_builtin(owner, name, call)
    replacement = getattr(owner, name)
    return replacement


def _translate_arguments_of_class(name: str) -> None:
    original = getattr(torch, name)
    replacement = stand_in(original, partial(call_on_vk, original))
    replacement.__module__ = "torch"  # An instance is pickled as a call of this class.
    setattr(torch, name, replacement)


@patch("torch", "Tensor.to", "accelerator._get_device_index")
def map_device_arguments(module: ModuleType) -> None:
    """Scripts name CUDA to factories, to `Tensor.to` and as the default device."""
    from torch.utils import _device

    constructors: set[Any] = _device._device_constructors()  # Those that a `with torch.device(...)` block recognizes.
    constructors |= {
        _translate_arguments_of_function(owner, function.__name__.removeprefix("fft_"))
        for function in constructors
        for owner in (torch, torch.fft)
        if function is vars(owner).get(function.__name__.removeprefix("fft_"), False)
    }
    for name in ("normal", *(f"{name}_like" for name in _FACTORIES)):
        _translate_arguments_of_function(torch, name)
    methods = ("to", "new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")
    _translate_arguments_of(torch.Tensor, *methods, "pin_memory", "is_pinned")
    _translate_arguments_of(torch._C._nn, "_parse_to")  # How modules and parameters of libraries read their `to`.
    _translate_arguments_of(torch.UntypedStorage, "to", "pin_memory", "is_pinned")
    _translate_arguments_of(_device.DeviceContext, "__init__")
    for owner in (torch.accelerator, _utils):
        wrap_everywhere(owner, "_get_device_index", call_on_vk)


@patch("torch", "Generator", "random.fork_rng")
def map_generators(module: ModuleType) -> None:
    """Scripts make generators on CUDA, and `fork_rng` may mean CUDA when it is given no type of device."""
    _translate_arguments_of_class("Generator")
    wrap(
        torch.random, "fork_rng", lambda fork, *a, device_type="vk", **k: fork(*a, device_type=to_vk(device_type), **k)
    )


@patch("torch", "Stream", "Event")
def map_streams_and_events(module: ModuleType) -> None:
    """Scripts name CUDA to the streams and events that serve any accelerator."""
    for name in ("Stream", "Event"):
        _translate_arguments_of_class(name)


@patch("torch", "set_default_tensor_type")
def map_default_tensor_type(module: ModuleType) -> None:
    """Older scripts make CUDA the default device by naming one of its tensor types."""
    set_device = False

    def set_default(original: Callable[..., None], kind: Any, /) -> None:
        nonlocal set_device
        if legacy := _legacy_type(kind):
            torch.set_default_dtype(legacy.dtype)
        else:
            original(kind)
        if legacy or set_device:
            torch.set_default_device("vk" if legacy else None)
        set_device = bool(legacy)

    wrap(torch, "set_default_tensor_type", set_default)


@patch("torch", "Tensor.cuda", "Tensor.is_cuda", "Tensor.type", "UntypedStorage.cuda")
def map_tensor_methods(module: ModuleType) -> None:
    """Scripts call `.cuda()`, test `.is_cuda`, and convert to `torch.cuda.FloatTensor` and its kin."""
    from torch._subclasses.functional_tensor import FunctionalTensor

    def cuda(_: Any, self: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        target = torch.device("vk", device) if isinstance(device, int) else torch.device(to_vk(device or "vk"))
        if target.type != "vk":
            raise RuntimeError(f"cuda() needs a CUDA device, but got {device}")
        return self.to(device=target, non_blocking=non_blocking, **options)

    def convert(original: Callable[..., Any], self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if legacy := _legacy_type(dtype):
            return self.to(self.device if self.device.type == "vk" else "vk", legacy.dtype)
        return original(self, dtype, *args, **kwargs)

    is_cuda: Any = torch.Tensor.is_cuda

    def passes_for_cuda(self: torch.Tensor) -> bool:
        return bool(is_cuda.__get__(self)) or (
            self.device.type == "vk" and believes_in_cuda(sys._getframe(1).f_globals)
        )

    for owner in (torch.Tensor, FunctionalTensor, torch.UntypedStorage):
        wrap(owner, "cuda", cuda)
    wrap(torch.Tensor, "type", convert)
    torch.Tensor.is_cuda = property(passes_for_cuda)  # type: ignore[assignment]


@patch("torch", "autocast.__init__", "GradScaler.__init__", "get_autocast_gpu_dtype", *_AUTOCAST_STATE)
def map_mixed_precision(module: ModuleType) -> None:
    """Scripts ask for CUDA's autocast and gradient scaler, by name or by default."""
    _translate_arguments_of(torch.autocast, "__init__")
    _translate_arguments_of(torch.amp, "custom_fwd", "custom_bwd")
    _translate_arguments_of(torch, *_AUTOCAST_STATE)
    # These mean CUDA when they are given no device.
    _wrap_builtin(torch, "is_autocast_enabled", lambda ask, device_type="vk": ask(device_type))
    torch.get_autocast_gpu_dtype = partial(torch.get_autocast_dtype, "vk")
    wrap(torch.GradScaler, "__init__", lambda init, self, device="vk", *a, **k: init(self, to_vk(device), *a, **k))


@patch("torch.serialization", "register_package", "default_restore_location")
def map_checkpoints(module: ModuleType) -> None:
    """A checkpoint from CUDA names the device to restore each tensor on."""

    def restore(storage: Any, location: str) -> Any:
        target = to_vk(location)
        return None if target == location else module.default_restore_location(storage, target)

    module.register_package(19, lambda storage: None, restore)  # Just ahead of CUDA's own.


@patch("torch.jit._serialization", "load")
def map_scripted_checkpoints(module: ModuleType) -> None:
    """TorchScript restores tensors by itself, on the device that a script names."""

    def load(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(f, to_vk(map_location), *args, **kwargs)

    wrap_everywhere(module, "load", load)


@patch("torch.nn.parallel.data_parallel", "DataParallel.__init__")
def keep_data_parallel_to_one_device(module: ModuleType) -> None:
    """Scripts spread over every GPU that they see, which is slow where GPUs differ and copies pass through the host."""

    def construct(
        original: Callable[..., None],
        self: Any,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        first = _utils._get_device_index(to_vk(device_ids[0]) if device_ids else None)
        original(self, module, [torch.device("vk", first)], None, dim)

    wrap(module.DataParallel, "__init__", construct)


@patch("torch.distributed.distributed_c10d", "init_process_group", "new_group")
def map_process_groups(module: ModuleType) -> None:
    """Scripts ask for NCCL."""

    def to_gloo(value: Any) -> Any:
        return re.sub(r"^(cpu:gloo,)?(cuda:)?nccl(,cpu:gloo)?$", "gloo", value) if isinstance(value, str) else value

    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call_on_vk(original, *map(to_gloo, args), **{name: to_gloo(kwargs[name]) for name in kwargs})

    for name in ("init_process_group", "new_group"):
        wrap_everywhere(module, name, start)


@patch("torch.distributed.device_mesh", "DeviceMesh.__init__")
def map_device_meshes(module: ModuleType) -> None:
    """Scripts ask for a mesh of CUDA devices."""
    _translate_arguments_of(module.DeviceMesh, "__init__")


@patch("torch.profiler", "profile.__init__", "ProfilerActivity.PrivateUse1")
def map_profiler(module: ModuleType) -> None:
    """Scripts ask the profiler for CUDA's kernels."""

    def start(original: Callable[..., None], self: Any, *, activities: Any = None, **options: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        mapped = activities and [kinds.PrivateUse1 if kind == kinds.CUDA else kind for kind in activities]
        original(self, activities=mapped, **options)

    wrap(torch.profiler.profile, "__init__", start)


@patch("torch.autograd.profiler", "profile.__init__")
def map_autograd_profiler(module: ModuleType) -> None:
    """Scripts ask the older profiler for CUDA's kernels."""

    def start(original: Callable[..., None], self: Any, /, *args: Any, **options: Any) -> None:
        if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
            options |= {"use_device": "vk", "use_kineto": True}
        original(self, *args, **options)

    wrap(module.profile, "__init__", start)
