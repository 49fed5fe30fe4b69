"""Makes a "cuda" device mean "vk" wherever PyTorch takes one.

Only the functions that take a device are wrapped: a `TorchFunctionMode` would slow every operator, and serve only one
thread. `torch.device("cuda")` stays what it is, so a script's `device.type == "cuda"` still turns its fast paths on.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils import _device
from torch.utils._pytree import tree_map_only

from torch_vk.integrations import _cuda_module
from torch_vk.integrations._cuda_module import LegacyType, to_vk, translating
from torch_vk.integrations._patching import rebind, stand_in, wrap

_FACTORIES = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_AUTOCAST_STATE = ("get_autocast_dtype", "is_autocast_enabled", "set_autocast_dtype", "set_autocast_enabled")


def _translate_arguments_of(owner: Any, *names: str) -> None:
    for name in names:
        original = getattr(owner, name)
        setattr(owner, name, translating(original))
        # TorchScript knows PyTorch's functions by their identity.
        if builtin := torch.jit._builtins._find_builtin(original):  # type: ignore[no-untyped-call]
            torch.jit._builtins._register_builtin(getattr(owner, name), builtin)


def _map_factories() -> None:
    # This call also fixes the set that a `with torch.device(...)` block recognizes, which must hold the originals.
    constructors: set[Any] = _device._device_constructors()
    _translate_arguments_of(torch, *(f.__name__ for f in constructors if f is vars(torch).get(f.__name__, False)))
    _translate_arguments_of(torch.fft, "fftfreq", "rfftfreq")
    _translate_arguments_of(torch, "normal", *(f"{name}_like" for name in _FACTORIES))
    methods = ("to", "new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")
    _translate_arguments_of(torch.Tensor, *methods)
    _translate_arguments_of(_device.DeviceContext, "__init__")
    torch.Generator = stand_in(torch.Generator, translating(torch.Generator))  # type: ignore[misc,assignment]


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
    wrap(torch, "is_autocast_enabled", lambda ask, device_type="vk": ask(device_type))
    torch.jit._builtins._register_builtin(torch.is_autocast_enabled, "aten::is_autocast_enabled")
    torch.get_autocast_gpu_dtype = functools.partial(torch.get_autocast_dtype, "vk")
    wrap(torch.GradScaler, "__init__", lambda init, self, device="vk", *a, **k: init(self, to_vk(device), *a, **k))


def _map_checkpoints() -> None:
    def restore(storage: Any, location: str) -> Any:
        target = to_vk(location)
        return None if target == location else torch.serialization.default_restore_location(storage, target)  # type: ignore[no-untyped-call]

    torch.serialization.register_package(19, lambda storage: None, restore)  # Just ahead of CUDA's own.


def _map_parallelism() -> None:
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
    if dist.is_available():
        for name in ("init_process_group", "new_group"):
            rebind(name, getattr(dist, name), translating(getattr(dist, name), _to_gloo))
        _translate_arguments_of(dist.device_mesh.DeviceMesh, "__init__")


def _to_gloo(value: Any) -> Any:
    return (
        value.replace("nccl", "gloo").replace("cuda:", "vk:")
        if isinstance(value, str) and "://" not in value
        else to_vk(value)
    )


def _map_profiler() -> None:
    def start(original: Callable[..., None], self: Any, *, activities: Any = None, **options: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        mapped = activities and [kinds.PrivateUse1 if kind == kinds.CUDA else kind for kind in activities]
        original(self, activities=mapped, **options)

    wrap(torch.profiler.profile, "__init__", start)


def install() -> None:
    _map_factories()
    _map_tensors()
    _map_mixed_precision()
    _map_checkpoints()
    _map_parallelism()
    _map_profiler()
    _cuda_module.install()
