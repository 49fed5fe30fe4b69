"""What torch.distributed's Python side needs to know. The collectives themselves are in csrc/ops/collectives.cpp."""

import atexit
import functools
import weakref
from types import ModuleType
from typing import Any

import torch

from torch_vk._imports import when_imported


def _communicate_through_gloo() -> None:
    """A "vk" collective is Gloo's CPU one on staged tensors, so a group that has Gloo for either has it for both.

    That also keeps CPU programs working: a plain `init_process_group()` serves only the accelerator, which is now "vk".
    """
    from torch.distributed.distributed_c10d import Backend, BackendConfig

    Backend.default_device_backend_map["vk"] = Backend.GLOO
    Backend.backend_capability[Backend.GLOO].append("vk")
    configure = BackendConfig.__init__

    @functools.wraps(configure)
    def configure_both(self: BackendConfig, backend: Backend) -> None:
        configure(self, backend)
        backends = self.device_backend_map
        if Backend.GLOO in (backends.get("cpu"), backends.get("vk")):
            for device in ("cpu", "vk"):
                backends.setdefault(device, Backend(Backend.GLOO))

    BackendConfig.__init__ = configure_both  # type: ignore[method-assign]


def _keep_groups_past_reducers() -> None:
    """A Gloo group ends by joining its threads, which may be waiting for the GIL to free a tensor.

    Its Python object releases the GIL for that. DDP's reducer does not, so it must never be the last owner.
    """
    from torch._C._distributed_c10d import ProcessGroup, Reducer

    construct = Reducer.__init__

    def construct_and_keep(self: Reducer, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        groups = [value for value in (*args, *kwargs.values()) if isinstance(value, ProcessGroup)]
        weakref.finalize(self, groups.clear).atexit = False  # type: ignore[misc]

    Reducer.__init__ = construct_and_keep  # type: ignore[method-assign]


def _show_dtensor_the_generator_state(random: ModuleType) -> None:
    """DTensor edits a state's bytes to give each shard its own numbers. It expects CUDA's: a seed, then an offset.

    Ours ends with those two, after a format number.
    """

    def wrap(self: Any, state: torch.Tensor) -> None:
        self._whole = state.cpu()
        self._state = self._whole[-16:]

    random._PhiloxState.__init__ = wrap
    random._PhiloxState.state = property(lambda self: self._whole)


def _save_checkpoints_beside_cuda(filesystem: ModuleType) -> None:
    """The writer that overlaps its copies fetches from only one kind of device, and takes CUDA if there is any."""
    overlapping = filesystem._OverlappingCpuLoader

    def choose_loader(resolve: Any, *args: Any, **kwargs: Any) -> Any:
        if filesystem._get_available_device_type() == "vk":
            return overlapping(resolve, *args, **kwargs)
        return filesystem._SerialCpuLoader(resolve)

    filesystem._OverlappingCpuLoader = choose_loader  # type: ignore[attr-defined]


def register() -> None:
    _communicate_through_gloo()
    _keep_groups_past_reducers()
    when_imported("torch.distributed.tensor._random", _show_dtensor_the_generator_state)
    when_imported("torch.distributed.checkpoint.filesystem", _save_checkpoints_beside_cuda)
    atexit.register(torch.ops.torch_vk.finish_collectives)
