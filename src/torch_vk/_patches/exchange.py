"""Handing tensors to another library or process."""

import contextlib
import pickle
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


@patch("torch.utils.dlpack", "DLDeviceType.kDLExtDev")
def name_the_device_to_dlpack(module: ModuleType) -> None:
    """`torch.from_dlpack` asks a tensor for its device, which knows an out-of-tree one only as "privateuse1"."""

    def device(original: Callable[..., Any], self: torch.Tensor) -> Any:
        return (module.DLDeviceType.kDLExtDev, self.device.index) if self.device.type == "vk" else original(self)

    wrap(torch.Tensor, "__dlpack_device__", device)


def _refuse_sharing(device: torch.device) -> None:
    if device.type == "vk":
        raise RuntimeError(
            f"A tensor on {device} cannot be shared with another process. Send `tensor.cpu()`, and move it there."
        )


@patch("torch.storage", "UntypedStorage._share_fd_cpu_", "UntypedStorage._share_filename_cpu_")
def refuse_to_share_between_processes(module: ModuleType) -> None:
    """PyTorch takes a storage that is bound for another process for the CPU's, and fails with no advice."""

    def share(original: Callable[..., Any], self: torch.UntypedStorage, /, *args: Any, **kwargs: Any) -> Any:
        _refuse_sharing(self.device)
        return original(self, *args, **kwargs)

    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        wrap(module.UntypedStorage, name, share)


class _DeviceFinder(pickle.Pickler):
    """Visits what pickling would, but keeps nothing, and stops at tensors and storages."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=len), protocol=5, buffer_callback=lambda buffer: None)
        self.devices: set[torch.device] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor | torch.UntypedStorage):
            return NotImplemented
        self.devices.add(value.device)
        return tuple, ()


@patch("multiprocessing.queues", "Queue.put", "JoinableQueue.put", "Queue._on_queue_feeder_error")
def refuse_to_queue_between_processes(module: ModuleType) -> None:
    """A queue pickles in a thread of its own, where the error would reach nobody, and the item would vanish."""

    def put(original: Callable[..., None], self: Any, obj: Any, block: bool = True, timeout: Any = None) -> None:
        # An executor's queue hands that error to the future.
        if vk.is_initialized() and self._on_queue_feeder_error is module.Queue._on_queue_feeder_error:
            finder = _DeviceFinder()
            with contextlib.suppress(Exception):  # What else cannot be pickled is for the queue to report.
                finder.dump(obj)
            for device in finder.devices:
                _refuse_sharing(device)
        original(self, obj, block, timeout)

    for kind in (module.Queue, module.JoinableQueue):
        wrap(kind, "put", put)
