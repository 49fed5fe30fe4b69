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
from torch_vk._patches.rewriting import take_cuda_branches
from torch_vk._patches.wrapping import require_names, wrap, wrap_everywhere, wrap_property
from torch_vk.vk._utils import _get_device_index

_CHOICES = ("_check_config_and_set_final_flags", "_choose_strategy", "_check_and_init_precision")
_CLASSES = ("Accelerator", "BitsandbytesPrecision", "MixedPrecision", "SingleDeviceStrategy")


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


def _means_vk(accelerator: object) -> bool:
    any_gpu = ("auto", "gpu", "cuda") if "cuda" in installed_groups else ("auto", "gpu")
    return accelerator in any_gpu and choice.takes_vk()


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
        if _means_vk(self._accelerator_flag):
            self._accelerator_flag = "vk"

    def choose_strategy(choose: Callable[..., Any], self: Any) -> Any:
        strategy = choose(self)
        if isinstance(self.accelerator, accelerator) and isinstance(strategy, module.SingleDeviceStrategy):
            return module.SingleDeviceStrategy(device=self._parallel_devices[0])
        return strategy

    def choose_precision(choose: Callable[..., Any], self: Any) -> Any:
        given = getattr(self, "_precision_instance", None) or getattr(self, "_precision_plugin_flag", None)
        if isinstance(self.accelerator, accelerator) and isinstance(given, module.BitsandbytesPrecision):
            return given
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


@patch(_in_fabric("cli"), "_get_num_processes")
def fabric_run_counts_the_gpus(module: ModuleType) -> None:
    """`fabric run --accelerator=gpu` starts a process for each GPU only of a fixed list."""

    def count(original: Callable[..., Any], accelerator: str | None, devices: str) -> Any:
        if not _means_vk(accelerator or "auto"):
            return original(accelerator, devices)
        return _Accelerator.auto_device_count() if devices == "auto" else len(_Accelerator.parse_devices(devices))

    wrap(module, "_get_num_processes", count)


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


@patch(_in_trainer("utilities.memory"), "is_cuda_out_of_memory")
def lightning_knows_out_of_memory(module: ModuleType) -> None:
    """Lightning's search for a batch size knows a GPU's lack of memory only by the word "CUDA" in the message."""
    wrap(module, "is_cuda_out_of_memory", lambda ask, error: isinstance(error, torch.OutOfMemoryError) or ask(error))


@patch(_in_fabric("utilities.device_dtype_mixin"), "_DeviceDtypeModuleMixin.device")
def lightning_modules_know_their_device(module: ModuleType) -> None:
    """A Lightning module notes its device, which `vk()` would leave stale, and `to("vk")` without an index."""

    def move(self: Any, device: torch.device | int | None = None) -> Any:
        return self.to(torch.device("vk", _get_device_index(device)))

    def device(read: Callable[..., Any], self: Any) -> Any:
        noted = read(self)
        return torch.device("vk", vk.current_device()) if noted == torch.device("vk") else noted

    module._DeviceDtypeModuleMixin.vk = move
    wrap_property(module._DeviceDtypeModuleMixin, "device", device)


@patch(_in_trainer("core.module"), "LightningModule.on_gpu")
def lightning_modules_are_on_a_gpu(module: ModuleType) -> None:
    """`on_gpu` is true only on CUDA."""
    wrap_property(module.LightningModule, "on_gpu", lambda ask, self: self.device.type == "vk" or ask(self))


@patch(_in_trainer("strategies.ddp"), "DDPStrategy._register_ddp_hooks")
def lightning_registers_ddp_hooks(module: ModuleType) -> None:
    """Lightning ignores a `ddp_comm_hook` unless the device is CUDA."""
    take_cuda_branches(module.DDPStrategy._register_ddp_hooks)


@patch(_in_trainer("callbacks.throughput_monitor"), "ThroughputMonitor._update")
def lightning_waits_before_timing(module: ModuleType) -> None:
    """`ThroughputMonitor` waits only for CUDA, and so would time the launches instead of the work."""

    def update(original: Callable[..., None], self: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer.strategy.root_device.type == "vk":
            vk.synchronize(trainer.strategy.root_device)
        original(self, trainer, *args, **kwargs)

    wrap(module.ThroughputMonitor, "_update", update)


@patch(_in_trainer("profilers.pytorch"), "PyTorchProfiler._default_activities")
def lightning_profiles_the_kernels(module: ModuleType) -> None:
    """`profiler="pytorch"` records the kernels only of CUDA."""
    ours = [torch.profiler.ProfilerActivity.PrivateUse1]
    wrap(module.PyTorchProfiler, "_default_activities", lambda theirs, self: theirs(self) + ours * choice.takes_vk())


@patch(_in_fabric("plugins.precision.bitsandbytes"), "_import_bitsandbytes")
def lightning_quantizes_on_vk(module: ModuleType) -> None:
    """`BitsandbytesPrecision` quantizes only on CUDA."""
    take_cuda_branches(module._import_bitsandbytes)
