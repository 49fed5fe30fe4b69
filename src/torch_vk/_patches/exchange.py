"""Handing tensors to another library or process."""

import contextlib
import os
import pickle
from collections.abc import Callable
from multiprocessing import reduction
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import torch
from torch.multiprocessing.reductions import StorageWeakRef, reduce_tensor, shared_cache, storage_from_cache

from torch_vk import vk
from torch_vk._patches.registry import patch
from torch_vk._patches.storages import bytes_of
from torch_vk._patches.wrapping import wrap
from torch_vk.vk._utils import native


@patch("torch.utils.dlpack", "DLDeviceType.kDLExtDev")
def name_the_device_to_dlpack(module: ModuleType) -> None:
    """`torch.from_dlpack` asks a tensor for its device, which knows an out-of-tree one only as "privateuse1"."""

    def device(original: Callable[..., Any], self: torch.Tensor) -> Any:
        return (module.DLDeviceType.kDLExtDev, self.device.index) if self.device.type == "vk" else original(self)

    wrap(torch.Tensor, "__dlpack_device__", device)


def _share(storage: Any) -> None:
    """Moves a storage into memory that other processes can open. Its name lets each of them open that only once."""
    if storage.nbytes() and native.share(bytes_of(storage)):
        storage._vk_shared_name = os.urandom(16)
        shared_cache[storage._vk_shared_name] = StorageWeakRef(storage)


def _receive(name: bytes, index: int, size: int, descriptor: Any, *description: Any) -> torch.UntypedStorage:
    number = descriptor.detach()
    try:
        if (storage := storage_from_cache(torch.UntypedStorage, name)) is None:
            storage = native.receive_shared(index, size, number, *description).untyped_storage()
            storage._vk_shared_name = name
            shared_cache[name] = StorageWeakRef(storage)
    finally:
        os.close(number)
    return cast(torch.UntypedStorage, storage)


def _receive_empty(device: torch.device) -> torch.UntypedStorage:
    return torch.empty(0, device=device).untyped_storage()


@patch("torch.multiprocessing.reductions", "reduce_storage")
def share_between_processes(module: ModuleType) -> None:
    """PyTorch takes a storage that is bound for another process for the CPU's, unless it is CUDA's."""

    def reduce(storage: Any) -> Any:
        if storage.device.type != "vk":
            return module.reduce_storage(storage)
        if not storage.nbytes():
            return _receive_empty, (storage.device,)
        _share(storage)
        vk.synchronize(storage.device)
        number, *description = native.describe_shared(bytes_of(storage))
        return _receive, (
            storage._vk_shared_name,
            storage.device.index,
            storage.nbytes(),
            reduction.DupFd(number),
            *description,
        )

    reduction.register(torch.UntypedStorage, reduce)


class _StorageFinder(pickle.Pickler):
    """Visits what pickling would, but keeps nothing, and stops at storages."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=len), protocol=5, buffer_callback=lambda buffer: None)
        self.storages: list[torch.UntypedStorage] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.device.type != "vk":
            return tuple, ()
        if isinstance(value, torch.Tensor) and type(value) in (torch.Tensor, torch.nn.Parameter):
            return reduce_tensor(value.detach())
        if isinstance(value, torch.TypedStorage):
            return list, ([value._untyped_storage],)
        if not isinstance(value, torch.UntypedStorage):
            return NotImplemented
        if value.device.type == "vk":
            self.storages.append(value)
        return tuple, ()


@patch("multiprocessing.queues", "Queue.put", "JoinableQueue.put", "Queue._on_queue_feeder_error")
def share_before_queueing(module: ModuleType) -> None:
    """A queue pickles in a thread of its own, where a storage would move while in use, and an error reach nobody."""

    def put(original: Callable[..., None], self: Any, obj: Any, block: bool = True, timeout: Any = None) -> None:
        # An executor's queue hands that error to the future.
        if vk.is_initialized() and self._on_queue_feeder_error is module.Queue._on_queue_feeder_error:
            finder = _StorageFinder()
            with contextlib.suppress(Exception):  # What else cannot be pickled is for the queue to report.
                finder.dump(obj)
            for storage in finder.storages:
                _share(storage)
        original(self, obj, block, timeout)

    for kind in (module.Queue, module.JoinableQueue):
        wrap(kind, "put", put)
