"""With no call, libraries take a GPU, and a software device once the program has used it. This file comes first."""

import dataclasses
import os

import accelerate
import lightning
import pytest
import torch
from transformers import Trainer, TrainingArguments

from torch_vk._patches import choice


@pytest.fixture(autouse=True)
def device_in_use():
    pass


def choices(folder):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    return {
        accelerate.Accelerator().device.type,
        Trainer(torch.nn.Linear(1, 1), TrainingArguments(folder, report_to="none")).model.weight.device.type,
        lightning.Trainer(devices=1, barebones=True).strategy.root_device.type,
        lightning.Fabric(devices=1).device.type,
    }


def test_importing_the_libraries_starts_no_driver():
    if (child := os.fork()) == 0:
        os._exit(torch.vk._is_in_bad_fork())
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(torch.cuda.device_count(), reason="the libraries would turn to CUDA")
def test_only_a_software_device_waits_to_be_used(tmp_path, monkeypatch):
    def pretend(kind):
        monkeypatch.setattr(
            choice, "_devices", lambda: (dataclasses.replace(torch.vk.get_device_properties(), kind=kind),)
        )

    pretend("software")
    assert choices(tmp_path) == {"cpu"}
    assert accelerate.utils.get_max_memory().keys() == {"cpu"}
    assert not torch.vk.is_initialized()
    early = TrainingArguments(tmp_path, report_to="none")
    model = torch.nn.Linear(1, 1).to("vk")
    assert Trainer(model, early).model.weight.is_vk
    assert choices(tmp_path) == {"vk"}

    monkeypatch.setattr(choice, "_chosen", False)
    monkeypatch.setattr(choice, "program_uses_vk", lambda: False)
    pretend("integrated")
    assert choices(tmp_path) == {"vk"}
