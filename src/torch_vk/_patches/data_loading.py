"""`torch.utils.data` with "vk" as the default device. It draws indices and seeds there, from a generator of the CPU."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap, wrap_everywhere


def _defaults_to_vk() -> bool:
    """`torch.get_default_device` would open the device, which a forked worker cannot."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    devices = [mode.device.type for mode in modes if type(mode).__name__ == "DeviceContext"]
    return devices[-1:] == ["vk"]


def _beside(generator: torch.Generator | None) -> contextlib.AbstractContextManager[Any]:
    if not _defaults_to_vk():
        return contextlib.nullcontext()
    return generator.device if generator else torch.device("cpu")


def _sample(original: Callable[..., Iterator[int]], self: Any) -> Iterator[int]:
    def one_at_a_time() -> Iterator[int]:
        """The program runs between two indices, and keeps its own default device."""
        place = _beside(getattr(self, "generator", None))
        with place:
            indices = original(self)
        while True:
            with place:
                index = next(indices, None)
            if index is None:
                return
            yield index

    return one_at_a_time() if _defaults_to_vk() else original(self)


@patch("torch.utils.data", "RandomSampler", "SubsetRandomSampler", "DistributedSampler", "WeightedRandomSampler")
def sample_beside_the_generator(module: ModuleType) -> None:
    """A sampler would shuffle on the default device with a generator of the CPU, which is an error."""

    def keep_weights(original: Callable[..., None], self: Any, /, *args: Any, **kwargs: Any) -> None:
        with _beside(args[3] if len(args) > 3 else kwargs.get("generator")):
            original(self, *args, **kwargs)

    for kind in (module.RandomSampler, module.SubsetRandomSampler, module.DistributedSampler):
        wrap(kind, "__iter__", _sample)
    wrap(module.WeightedRandomSampler, "__init__", keep_weights)


@patch("torch.utils.data.dataset", "random_split")
def split_beside_the_generator(module: ModuleType) -> None:
    """`random_split` would shuffle on the default device with a generator of the CPU, which is an error."""

    def split(
        original: Callable[..., Any], dataset: Any, lengths: Any, generator: Any = torch.default_generator
    ) -> Any:
        with _beside(generator):
            return original(dataset, lengths, generator)

    wrap_everywhere(module, "random_split", split)


@patch("torch.utils.data.dataloader", "_BaseDataLoaderIter.__init__")
def seed_workers_beside_the_generator(module: ModuleType) -> None:
    """A loader would draw its workers' seed on the default device with its own generator, which may be the CPU's."""

    def start(original: Callable[..., None], self: Any, loader: Any) -> None:
        with _beside(loader.generator):
            original(self, loader)

    wrap(module._BaseDataLoaderIter, "__init__", start)


@patch("torch.utils.data._utils.worker", "_worker_loop")
def keep_workers_on_the_cpu(module: ModuleType) -> None:
    """A forked worker inherits the default device, which it cannot use. A spawned one makes its batches on the CPU."""

    def work(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        with _beside(None):
            original(*args, **kwargs)

    wrap(module, "_worker_loop", work)
