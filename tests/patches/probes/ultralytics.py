import tempfile
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests.apps.tiny import save_shapes, save_yolo
from tests.patches.probes import in_fresh_process


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def ultralytics_takes_vk():
    from ultralytics.utils.torch_utils import parse_device, select_device

    for name in ("", None, "vk", "vk:0", torch.device("vk"), 0, "cuda", [0, 1]):
        assert select_device(name) == torch.device("vk", 0)
    assert select_device("vk:1") == select_device() == torch.device("vk", 1)
    assert parse_device(["vk:0", "vk:1"]) == parse_device("0,1") == "vk:0,1"
    assert select_device("cpu").type == "cpu"
    for name in ("vk:2", "vk:0,0", "vk:x", "vkk"):
        with pytest.raises(ValueError, match="devices are"):
            select_device(name)


def ultralytics_autocasts():
    from ultralytics.utils.torch_utils import autocast

    with autocast(torch.bfloat16, "vk"):
        assert torch.get_autocast_dtype("vk") == torch.bfloat16
        with autocast(False):
            assert not torch.is_autocast_enabled("vk")


def ultralytics_scales_gradients():
    from ultralytics.models.yolo.detect import DetectionTrainer

    with tempfile.TemporaryDirectory() as folder, mock.patch("ultralytics.engine.trainer.check_amp", return_value=True):
        options = {"model": save_yolo(folder), "data": save_shapes(folder), "project": folder}
        trainer = DetectionTrainer(overrides=options | {"imgsz": 64, "workers": 0, "plots": False})
        trainer._setup_train()
        assert trainer.scaler.scale(torch.ones((), device="vk")) > 1


@in_fresh_process(TORCH_VK_VISIBLE_DEVICES="0,0")
def ultralytics_joins_ranks():
    from ultralytics.engine import trainer

    last_rank = SimpleNamespace(args=SimpleNamespace(device="vk:0,1"), world_size=2)
    with mock.patch.object(trainer, "LOCAL_RANK", 1), mock.patch("torch.distributed.init_process_group") as start:
        trainer.BaseTrainer._setup_ddp(last_rank)
    assert (last_rank.device, start.call_args.kwargs["backend"]) == (torch.device("vk", 1), "gloo")


def ultralytics_validates_on_each_rank():
    from ultralytics.engine import validator

    loading = mock.patch.object(validator, "AutoBackend", side_effect=StopIteration)
    with tempfile.TemporaryDirectory() as folder:
        validate = validator.BaseValidator(args={"device": "vk:0,1", "project": folder, "data": save_shapes(folder)})
        with loading as load, mock.patch.object(validator, "RANK", 1), pytest.raises(StopIteration):
            validate(model=torch.nn.Identity())
    assert load.call_args.kwargs["device"].type == "vk"


def ultralytics_waits_before_timing():
    from ultralytics.utils.ops import Profile

    with mock.patch.object(torch.vk, "synchronize") as synchronize, Profile(device=torch.device("vk")):
        synchronize.assert_called()
