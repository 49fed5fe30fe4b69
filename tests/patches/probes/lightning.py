import logging
from types import SimpleNamespace
from unittest import TestCase, mock

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from tests.patches.groups import group_of_one
from tests.patches.probes import in_fresh_process


def _assert_builds_ddp(strategy, build):
    with group_of_one("gloo"):
        build(
            strategy(
                parallel_devices=[torch.device("vk", 0)], cluster_environment=SimpleNamespace(local_rank=lambda: 0)
            ),
            torch.nn.Linear(1, 1).vk(),
        )


def lightning_takes_vk():
    from lightning import Trainer

    assert Trainer(devices=1, barebones=True).strategy.root_device.type == "vk"


def fabric_takes_vk():
    from lightning import Fabric

    assert Fabric(devices=1).device.type == "vk"


def lightning_builds_ddp_without_cuda():
    from lightning.pytorch.strategies import DDPStrategy

    _assert_builds_ddp(DDPStrategy, DDPStrategy._setup_model)


def fabric_builds_ddp_without_cuda():
    from lightning.fabric.strategies import DDPStrategy

    _assert_builds_ddp(DDPStrategy, DDPStrategy.setup_module)


def lightning_reports_the_gpu():
    from lightning import Trainer

    with TestCase().assertLogs("lightning.pytorch", logging.INFO) as logs:
        Trainer(devices=1, barebones=True)
    assert any("used: True" in line for line in logs.output)


def lightning_isolates_the_generator():
    from lightning.pytorch.utilities.seed import isolate_rng

    torch.ones(1).vk()
    state = torch.vk.get_rng_state()
    with isolate_rng():
        torch.vk.manual_seed(1234)
    assert torch.vk.get_rng_state().equal(state)


def lightning_knows_out_of_memory():
    from lightning.pytorch.utilities.memory import is_oom_error

    torch.vk.set_per_process_memory_fraction(0)
    with pytest.raises(torch.OutOfMemoryError) as raised:
        torch.empty(1 << 20, device="vk")
    assert is_oom_error(raised.value)


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def fabric_run_counts_the_gpus():
    from lightning.fabric.cli import _get_num_processes

    assert [_get_num_processes(*flags) for flags in (("gpu", "1,"), (None, "auto"), ("cpu", "3"))] == [1, 2, 3]


def lightning_modules_know_their_device():
    from lightning import LightningModule

    assert LightningModule().vk().device == LightningModule().to("vk").device == torch.device("vk", 0)


def lightning_modules_are_on_a_gpu():
    from lightning import LightningModule

    assert (LightningModule().to("vk").on_gpu, LightningModule().on_gpu) == (True, False)


def lightning_registers_ddp_hooks():
    from lightning.pytorch.strategies import DDPStrategy

    def hook(state, bucket):
        buckets.append(bucket)
        return allreduce_hook(state, bucket)

    strategy, buckets = DDPStrategy(parallel_devices=[torch.device("vk", 0)], ddp_comm_hook=hook), []
    with group_of_one("gloo"):
        strategy.model = strategy._setup_model(torch.nn.Linear(1, 1).vk())
        strategy._register_ddp_hooks()
        strategy.model(torch.ones(1, device="vk")).backward()
    assert buckets


def lightning_waits_before_timing():
    from lightning.pytorch.callbacks import ThroughputMonitor

    monitor, trainer = ThroughputMonitor(len), mock.Mock(**{"strategy.root_device": torch.device("vk", 0)})
    monitor._throughputs = monitor._t0s = monitor._samples = monitor._batches = mock.MagicMock()
    with mock.patch.object(torch.vk, "synchronize") as wait:
        monitor._update(trainer, mock.Mock(), [1], 1)
    wait.assert_called_once()


def lightning_profiles_the_kernels():
    from lightning.pytorch.profilers import PyTorchProfiler

    assert torch.profiler.ProfilerActivity.PrivateUse1 in PyTorchProfiler()._default_activities()


def lightning_quantizes_on_vk():
    from lightning import Fabric
    from lightning.fabric.plugins import BitsandbytesPrecision

    fabric = Fabric(devices=1, plugins=BitsandbytesPrecision("nf4", dtype=torch.float32))
    with fabric.init_module():
        layer = torch.nn.Linear(64, 2, bias=False)
    layer.load_state_dict({"weight": torch.ones(2, 64)})
    assert layer.weight.dtype == torch.uint8
    assert layer(torch.ones(1, 64, device="vk")).tolist() == [[64, 64]]
