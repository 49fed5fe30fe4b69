import logging
from types import SimpleNamespace
from unittest import TestCase

import torch

from tests.patches.groups import group_of_one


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
