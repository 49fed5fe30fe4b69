"""Lightning's `Trainer` and `Fabric`. The accelerator is registered; its strategy and precision need patches."""

import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches import choice
from torch_vk._patches.cpu_programs import program_uses_vk
from torch_vk._patches.registry import installed_groups, patch
from torch_vk._patches.wrapping import require_names, wrap, wrap_everywhere

_CHOICES = ("_check_config_and_set_final_flags", "_choose_strategy", "_check_and_init_precision")
_CLASSES = ("Accelerator", "MixedPrecision", "SingleDeviceStrategy")


def _in_trainer(name: str) -> list[str]:
    return [f"lightning.pytorch.{name}", f"pytorch_lightning.{name}"]


def _in_fabric(name: str) -> list[str]:
    return [f"lightning.fabric.{name}", f"lightning_fabric.{name}"]


class _Accelerator:
    """Lightning has four `Accelerator` classes, in two packages. This is mixed into each."""

    def setup_device(self, device: torch.device) -> None:
        if device.type != "vk":
            raise ValueError(f'The "vk" accelerator needs a "vk" device, but the strategy has {device}')
        vk.set_device(device.index or 0)

    def teardown(self) -> None:
        vk.empty_cache()

    def get_device_stats(self, device: torch.device) -> dict[str, int]:
        return vk.memory_stats(device)

    @staticmethod
    def parse_devices(devices: int | str | Sequence[int]) -> list[int]:
        """A count, -1 for all, or indices: as a list, or as a string with a comma."""
        if isinstance(devices, str):
            devices = [int(index) for index in devices.split(",") if index.strip()] if "," in devices else int(devices)
        available = list(range(vk.device_count()))
        indices = available if devices == -1 else list(range(devices) if isinstance(devices, int) else devices)
        if not indices or len(set(indices) & set(available)) != len(indices):
            raise ValueError(f'devices={devices!r} is no choice among the "vk" devices, which are {available}')
        return indices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("vk", index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        # In a notebook Lightning would fork for the others, which the drivers do not survive.
        if hasattr(sys, "ps1"):
            return 1
        # An integrated GPU beside a card would hold back every step.
        names = map(vk.get_device_name, range(vk.device_count()))
        return len(list(takewhile(vk.get_device_name(0).__eq__, names)))

    @staticmethod
    def is_available() -> bool:
        return vk.is_available()

    @staticmethod
    def name() -> str:
        return "vk"


def _teach_connector(module: ModuleType, connector: Any, registry: Any) -> None:
    """The connector turns a `Trainer`'s or a `Fabric`'s arguments into an accelerator, a strategy and a precision."""
    require_names(connector._check_config_and_set_final_flags, "_accelerator_flag")
    require_names(connector._choose_strategy, "_parallel_devices")
    # Stored where pickle will look for it, for the strategies that spawn.
    accelerator = type("VulkanAccelerator", (_Accelerator, module.Accelerator), {"__module__": module.__name__})
    setattr(module, accelerator.__name__, accelerator)
    registry.register("vk", accelerator, description=accelerator.__name__, override=True)

    def check_flags(check: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        check(self, *args, **kwargs)
        any_gpu = ("auto", "gpu", "cuda") if "cuda" in installed_groups else ("auto", "gpu")
        if self._accelerator_flag in any_gpu and choice.takes_vk():
            self._accelerator_flag = "vk"

    def choose_strategy(choose: Callable[..., Any], self: Any) -> Any:
        strategy = choose(self)
        if isinstance(self.accelerator, accelerator) and isinstance(strategy, module.SingleDeviceStrategy):
            return module.SingleDeviceStrategy(device=self._parallel_devices[0])
        return strategy

    def choose_precision(choose: Callable[..., Any], self: Any) -> Any:
        chosen = choose(self)
        if isinstance(self.accelerator, accelerator) and type(chosen) is module.MixedPrecision:
            return chosen if chosen.device == "vk" else module.MixedPrecision(chosen.precision, "vk")
        return chosen

    wrap(connector, "_check_config_and_set_final_flags", check_flags)
    wrap(connector, "_choose_strategy", choose_strategy)
    wrap(connector, "_check_and_init_precision", choose_precision)


@patch(
    _in_trainer("trainer.connectors.accelerator_connector"),
    *_CLASSES,
    *(f"_AcceleratorConnector.{name}" for name in _CHOICES),
)
def lightning_takes_vk(module: ModuleType) -> None:
    """Lightning's `Trainer` finds a GPU, and fits its strategy and precision to one, only from a fixed list."""
    _teach_connector(module, module._AcceleratorConnector, module.AcceleratorRegistry)


@patch(_in_fabric("connector"), *_CLASSES, *(f"_Connector.{name}" for name in _CHOICES))
def fabric_takes_vk(module: ModuleType) -> None:
    """Lightning's `Fabric` finds a GPU, and fits its strategy and precision to one, only from a fixed list."""
    _teach_connector(module, module._Connector, module.ACCELERATOR_REGISTRY)


def _without_device_ids(determine: Callable[..., Any], self: Any) -> Any:
    """Lightning moves the batches itself, so DDP needs none."""
    return None if self.root_device.type == "vk" else determine(self)


@patch(_in_trainer("strategies.ddp"), "DDPStrategy.determine_ddp_device_ids")
def lightning_builds_ddp_without_cuda(module: ModuleType) -> None:
    """Where DDP has device ids, Lightning's `Trainer` builds it on a CUDA stream."""
    wrap(module.DDPStrategy, "determine_ddp_device_ids", _without_device_ids)


@patch(_in_fabric("strategies.ddp"), "DDPStrategy._determine_ddp_device_ids")
def fabric_builds_ddp_without_cuda(module: ModuleType) -> None:
    """Where DDP has device ids, Lightning's `Fabric` builds it on a CUDA stream."""
    wrap(module.DDPStrategy, "_determine_ddp_device_ids", _without_device_ids)


@patch(_in_trainer("trainer.setup"), "_log_device_info", "rank_zero_info")
def lightning_reports_the_gpu(module: ModuleType) -> None:
    """Lightning would print that no GPU is used."""

    def report(original: Callable[..., None], trainer: Any) -> None:
        if not isinstance(trainer.accelerator, _Accelerator):
            return original(trainer)
        module.rank_zero_info("GPU available: True (vk), used: True")

    wrap(module, "_log_device_info", report)


@patch(_in_fabric("utilities.seed"), "_collect_rng_states", "_set_rng_states")
def lightning_isolates_the_generator(module: ModuleType) -> None:
    """Around a sanity check, Lightning restores the generators only of the CPU and CUDA."""

    def collect(original: Callable[..., Any], include_cuda: bool = True) -> Any:
        states = {"torch.vk": vk.get_rng_state_all()} if include_cuda and program_uses_vk() else {}
        return original(include_cuda) | states

    def restore(original: Callable[..., None], rng_state_dict: dict[str, Any]) -> None:
        original(rng_state_dict)
        vk.set_rng_state_all(rng_state_dict.get("torch.vk", []))

    wrap_everywhere(module, "_set_rng_states", restore)
    wrap_everywhere(module, "_collect_rng_states", collect)
