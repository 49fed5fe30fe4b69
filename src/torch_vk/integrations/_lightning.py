"""Lightning's `Trainer` and `Fabric`. The accelerator is registered; its strategy and precision need patches."""

import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.wrapping import wrap
from torch_vk.integrations._patching import adapt, take_cuda_branches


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
        return 1 if hasattr(sys, "ps1") else vk.device_count()

    @staticmethod
    def is_available() -> bool:
        return vk.is_available()

    @staticmethod
    def name() -> str:
        return "vk"


def _teach_connector(module: ModuleType, connector: Any, registry: Any) -> None:
    """The connector turns a `Trainer`'s or a `Fabric`'s arguments into an accelerator, a strategy and a precision."""
    # Stored where pickle will look for it, for the strategies that spawn.
    accelerator = type("VulkanAccelerator", (_Accelerator, module.Accelerator), {"__module__": module.__name__})
    setattr(module, accelerator.__name__, accelerator)
    registry.register("vk", accelerator, description=accelerator.__name__, override=True)

    def check_flags(check: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        check(self, *args, **kwargs)
        as_cuda = "torch_vk.integrations._cuda" in sys.modules
        if self._accelerator_flag in ("auto", "gpu") or (self._accelerator_flag == "cuda" and as_cuda):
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


def _without_device_ids(determine: Callable[..., Any], strategy: Any) -> Any:
    """With them, Lightning would build DDP on a CUDA stream. It moves the batches itself, so DDP needs none."""
    return None if strategy.root_device.type == "vk" else determine(strategy)


def _report_the_device(setup: ModuleType) -> None:
    def report(original: Callable[..., None], trainer: Any) -> None:
        if not isinstance(trainer.accelerator, _Accelerator):
            return original(trainer)
        setup.rank_zero_info("GPU available: True (vk), used: True")

    wrap(setup, "_log_device_info", report)


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        connector = f"{package}.trainer.connectors.accelerator_connector"
        adapt(connector, lambda m: _teach_connector(m, m._AcceleratorConnector, m.AcceleratorRegistry))
        adapt(
            f"{package}.strategies.ddp", lambda m: wrap(m.DDPStrategy, "determine_ddp_device_ids", _without_device_ids)
        )
        adapt(f"{package}.trainer.setup", _report_the_device)
    for package in ("lightning.fabric", "lightning_fabric"):
        adapt(f"{package}.connector", lambda m: _teach_connector(m, m._Connector, m.ACCELERATOR_REGISTRY))
        adapt(
            f"{package}.strategies.ddp", lambda m: wrap(m.DDPStrategy, "_determine_ddp_device_ids", _without_device_ids)
        )
        take_cuda_branches(f"{package}.utilities.seed", "_collect_rng_states", "_set_rng_states")
