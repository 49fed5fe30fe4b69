import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch


def _fail_later():
    torch.ones(8, device="vk")[torch.tensor([999]).to("vk")]


def _assert_keeps_its_files(save):
    """`save` takes a folder and a number, which goes into what it saves."""

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(folder, 1)
        before = contents()
        with pytest.raises(IndexError):  # noqa: PT012
            save(folder, 2, _fail_later)
            torch.vk.synchronize()
        assert contents() == before


def _layer(number):
    layer = torch.nn.Linear(2, 2, device="vk")
    torch.nn.init.constant_(layer.weight, number)
    return layer


def _nothing():
    pass


def skip_steps_after_errors():
    weight = torch.ones(2, device="vk", requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), torch.optim.SGD([weight], 0.5)
    _fail_later()
    with contextlib.suppress(IndexError):
        optimizer.step()
        torch.vk.synchronize()
    assert weight.tolist() == [1, 1]


def raise_errors_before_torch_save():
    def save(folder, number, just_before=_nothing):
        state = _layer(number).state_dict()
        just_before()
        torch.save(state, folder / "last.pt")

    _assert_keeps_its_files(save)


def raise_errors_before_jit_save():
    def save(folder, number, just_before=_nothing):
        module = torch.jit.script(_layer(number))
        just_before()
        torch.jit.save(module, folder / "last.pt")

    _assert_keeps_its_files(save)


def raise_errors_before_export_save():
    def save(folder, number, just_before=_nothing):
        program = torch.export.export(_layer(number), (torch.ones(2, device="vk"),))
        just_before()
        torch.export.save(program, folder / "last.pt2")

    _assert_keeps_its_files(save)


def raise_errors_before_packaging():
    def save(folder, number, just_before=_nothing):
        weight = _layer(number).weight.detach()
        just_before()
        with torch.package.PackageExporter(str(folder / "last.pt")) as exporter:
            exporter.save_pickle("model", "weight.pkl", weight)

    _assert_keeps_its_files(save)


def raise_errors_before_distributed_save():
    from torch.distributed import checkpoint

    for method in (checkpoint.save, lambda *args, **kwargs: checkpoint.async_save(*args, **kwargs).result()):

        def save(folder, number, just_before=_nothing, method=method):
            state = _layer(number).state_dict()
            just_before()
            try:
                method(state, storage_writer=checkpoint.FileSystemWriter(folder, thread_count=2), no_dist=True)
            except checkpoint.CheckpointException as error:  # Which is no `Exception`.
                raise IndexError from error

        _assert_keeps_its_files(save)


def raise_errors_before_safetensors_save():
    from safetensors.torch import save_file

    def save(folder, number, just_before=_nothing):
        state = _layer(number).state_dict()
        with torch.vk.stream(torch.vk.Stream()):
            just_before()
        save_file(state, folder / "last.safetensors")

    _assert_keeps_its_files(save)


def _assert_keeps_shards(model):
    def save(folder, number, just_before=_nothing):
        just_before()
        model.save_pretrained(folder, max_shard_size=1000 if number == 1 else "1GB")

    _assert_keeps_its_files(save)


def raise_errors_before_transformers_save():
    from transformers import GPT2Config, GPT2Model

    _assert_keeps_shards(GPT2Model(GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1)).to("vk"))


def raise_errors_before_diffusers_save():
    from diffusers import ModelMixin
    from diffusers.configuration_utils import ConfigMixin, register_to_config

    class Model(ModelMixin, ConfigMixin):
        @register_to_config
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(*(torch.nn.Linear(12, 12) for _ in range(3)))

    _assert_keeps_shards(Model().to("vk"))


def raise_errors_before_accelerate_save():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState
    from accelerate.utils import ProjectConfiguration

    def save(folder, number, just_before=_nothing):
        project = ProjectConfiguration(str(folder), automatic_checkpoint_naming=True, total_limit=1, iteration=number)
        accelerator = Accelerator(project_config=project)
        accelerator.register_for_checkpointing(_layer(number))
        just_before()
        accelerator.save_state()

    try:
        _assert_keeps_its_files(save)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def finish_in_forked_children():
    program = """
import multiprocessing, torch, torch_vk
child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(8).vk()[torch.tensor([999]).vk()])
child.start()
child.join()
"""
    assert "index 999" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
