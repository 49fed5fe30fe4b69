"""`nn.DataParallel`. PyTorch takes "vk" for its accelerator there, but moves the tensors with CUDA's own code."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import require_names, wrap, wrap_everywhere
from torch_vk.vk._utils import _get_device_index


def _is_vk(value: object) -> bool:
    """Whether it is a "vk" tensor or stream, or names a "vk" device."""
    return str(getattr(value, "device", value)).partition(":")[0] == "vk"


def _is_on_vk(module: nn.Module, inputs: object = None) -> bool:
    tensors = [value for value in tree_leaves(inputs) if isinstance(value, Tensor)]
    return any(tensor.device.type == "vk" for tensor in chain(module.parameters(), module.buffers(), tensors))


def _take_vk_devices(parallel: Any) -> None:
    """What the constructor does for CUDA."""
    device_ids, output_device = vars(parallel).pop("_requested_devices")
    parallel.device_ids = [_get_device_index(device) for device in device_ids or range(vk.device_count())]
    parallel.output_device = _get_device_index(parallel.device_ids[0] if output_device is None else output_device)
    parallel.src_device_obj = torch.device("vk", parallel.device_ids[0])
    if len(parallel.device_ids) == 1:
        parallel.module.to(parallel.src_device_obj)


def _follow_to_vk(parallel: Any, inputs: object = None) -> None:
    if "_requested_devices" in vars(parallel) and _is_on_vk(parallel.module, inputs):
        _take_vk_devices(parallel)


@patch("torch.nn.parallel.data_parallel", "DataParallel.__init__", "DataParallel.forward", "data_parallel")
def keep_data_parallel_with_its_module(module: ModuleType) -> None:
    """`DataParallel` would move a CPU program's module to "vk", and beside CUDA a "vk" program's module to CUDA.

    So it takes "vk" once its devices are named so, or once the module or an input is there.
    """

    def construct(
        original: Callable[..., None],
        self: Any,
        module: nn.Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        on_vk = _is_on_vk(module) or any(map(_is_vk, device_ids or ()))
        if not on_vk and (torch.cuda.is_available() or torch.xpu.is_available()):
            original(self, module, device_ids, output_device, dim)
        else:
            super(nn.DataParallel, self).__init__()
            self.module, self.device_ids, self.dim = module, [], dim  # Without devices, it just calls the module.
        self._requested_devices = device_ids, output_device
        if on_vk:
            _take_vk_devices(self)

    def convert(original: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
        converted = original(self, *args, **kwargs)
        _follow_to_vk(self)
        return converted

    def forward(original: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _follow_to_vk(self, (args, kwargs))
        return original(self, *args, **kwargs)

    def run_once(
        original: Callable[..., Any],
        module: nn.Module,
        inputs: Any,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        module_kwargs: Any = None,
    ) -> Any:
        if not _is_on_vk(module, inputs):
            return original(module, inputs, device_ids, output_device, dim, module_kwargs)
        inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
        return nn.DataParallel(module, device_ids, output_device, dim).forward(*inputs, **module_kwargs or {})

    require_names(module.DataParallel.forward, "module", "device_ids", "output_device", "src_device_obj")
    wrap(module.DataParallel, "__init__", construct)
    wrap(module.DataParallel, "forward", forward)
    wrap(module.DataParallel, "_apply", convert)
    wrap_everywhere(module, "data_parallel", run_once)


def _to_vk(tensor: Tensor, device: Any) -> Tensor:
    return tensor.to(torch.device("vk", _get_device_index(device)))


def _as_real(tensor: Tensor) -> Tensor:
    """The callers expect a complex tensor back as pairs of reals."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _broadcast(original: Callable[..., Any], tensors: Sequence[Tensor], devices: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_vk, tensors)):
        return original(tensors, devices, *args, **kwargs)
    # The first device gets the tensors themselves, which is how its replica updates the module's buffers.
    with torch.no_grad():
        return [[_to_vk(_as_real(tensor), device) for tensor in tensors] for device in devices]


def _scatter(
    original: Callable[..., Any],
    tensor: Tensor,
    devices: Any = None,
    chunk_sizes: Any = None,
    dim: int = 0,
    streams: Any = None,
    **kwargs: Any,
) -> Any:
    if devices is None or not any(map(_is_vk, [tensor, *(streams or ())])):
        return original(tensor, devices, chunk_sizes, dim, streams, **kwargs)
    whole = _as_real(tensor)
    dim += tensor.dim() if dim < 0 else 0
    chunks = whole.chunk(len(devices), dim) if chunk_sizes is None else whole.split_with_sizes(chunk_sizes, dim)
    return tuple(map(_to_vk, chunks, devices))


def _gather(
    original: Callable[..., Any], tensors: Sequence[Tensor], dim: int = 0, destination: Any = None, **kwargs: Any
) -> Any:
    if kwargs or not any(map(_is_vk, tensors)):
        return original(tensors, dim, destination, **kwargs)
    move = Tensor.cpu if str(destination) in ("cpu", "-1") else partial(_to_vk, device=destination)
    return _as_real(torch.cat([move(tensor) for tensor in tensors], dim))


def _reduce_add(original: Callable[..., Any], inputs: Sequence[Tensor], destination: Any = None) -> Any:
    if not any(map(_is_vk, inputs)):
        return original(inputs, destination)
    first, *others = (_to_vk(tensor, destination) for tensor in inputs)
    return sum(others, first)


@patch("torch.nn.parallel.comm", "broadcast_coalesced", "scatter", "gather", "reduce_add")
def move_tensors_between_replicas(module: ModuleType) -> None:
    """PyTorch broadcasts, scatters, gathers and sums across devices only for CUDA."""
    wrap(module, "broadcast_coalesced", _broadcast)
    wrap(module, "scatter", _scatter)
    wrap(module, "gather", _gather)
    wrap(module, "reduce_add", _reduce_add)


@patch("torch.nn.parallel.parallel_apply", "parallel_apply")
def autocast_in_replicas(module: ModuleType) -> None:
    """Each replica runs in a thread of its own, which is told only whether CUDA's autocast is on."""

    def apply(original: Callable[..., Any], modules: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if torch.is_autocast_enabled("vk"):
            dtype, cache = torch.get_autocast_dtype("vk"), torch.is_autocast_cache_enabled()

            def call(replica: Any, /, *args: Any, **kwargs: Any) -> Any:
                with torch.autocast("vk", dtype, cache_enabled=cache):
                    return replica(*args, **kwargs)

            modules = [partial(call, replica) for replica in modules]
        return original(modules, *args, **kwargs)

    wrap_everywhere(module, "parallel_apply", apply)
