"""Bindings that follow a storage's pointer on the host, without asking which device it is on."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _is_on_device(value: Any) -> bool:
    return torch.is_storage(value) and value.device.type == "vk"


@patch("torch.storage", "UntypedStorage._byteswap")
def swap_bytes_on_the_device(module: ModuleType) -> None:
    """`UntypedStorage.byteswap` swaps in the host's memory, and would crash."""

    def swap(on_host: Callable[..., None], storage: torch.UntypedStorage, element_size: int) -> None:
        if not _is_on_device(storage):
            return on_host(storage, element_size)
        # The original raises for a size that does not fit.
        on_host(torch.zeros(storage.nbytes() % 8, dtype=torch.uint8, device="cpu").untyped_storage(), element_size)
        elements = bytes_of(storage).view(-1, element_size)
        elements.copy_(elements.flip(1))

    wrap(module.UntypedStorage, "_byteswap", swap)


@patch("torch._C", "PyTorchFileWriter.write_record")
def fetch_storages_for_archives(module: ModuleType) -> None:
    """An archive's writer reads a storage as the host's memory, and would crash."""

    def write(on_host: Callable[..., None], writer: Any, name: str, data: Any, size: int) -> None:
        on_host(writer, name, data.cpu() if _is_on_device(data) else data, size)

    wrap(module.PyTorchFileWriter, "write_record", write)
