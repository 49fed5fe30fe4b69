from pathlib import Path

import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.modules import SPPF

from tests.apps.tiny import save_shapes, save_yolo
from tests.apps.watch import watching
from tests.backend.process import in_new_process

TRAINING = {"epochs": 2, "imgsz": 64, "batch": 4, "nbs": 4, "workers": 0, "plots": False, "warmup_epochs": 0}


@pytest.fixture
def weights(tmp_path):
    return save_yolo(tmp_path)


@pytest.fixture
def data(tmp_path):
    return save_shapes(tmp_path)


def train(weights, data, **options):
    """Returns the trainer, the loss of each step, and where the steps ran."""
    model, losses = YOLO(weights), []
    model.add_callback("on_train_batch_end", lambda trainer: losses.append(trainer.loss.item()))
    with watching(SPPF, when=lambda module: module.training and model.trainer.optimizer is not None) as seen:
        model.train(data=data, project=Path(data).parent / "runs", **TRAINING | options)
    return model.trainer, losses, seen


@pytest.mark.quick
@pytest.mark.parametrize("options", [{}, {"device": "vk"}], ids=str)
def test_predicting(weights, data, options):
    pictures, limits = Path(data).parent / "shapes" / "images", {"imgsz": 64, "conf": 1e-6, "max_det": 5}
    model = YOLO(weights)
    with watching(SPPF) as seen:
        results = model.predict(pictures, **limits, **options)
    assert seen == {("vk", torch.float32)}
    for ours, theirs in zip(results, YOLO(weights).predict(pictures, device="cpu", **limits), strict=True):
        assert (len(theirs.boxes), theirs.boxes.data.device.type) == (5, "cpu")
        torch.testing.assert_close(ours.boxes.data.cpu(), theirs.boxes.data, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"device": "vk", "optimizer": "MuSGD"}], ids=str)
def test_training(weights, data, options):
    _, losses, seen = train(weights, data, amp=False, **options)
    _, expected, seen_on_cpu = train(weights, data, **options | {"device": "cpu"})
    assert (seen, seen_on_cpu) == ({("vk", torch.float32)}, {("cpu", torch.float32)})
    assert losses == pytest.approx(expected, rel=1e-3)


def test_training_mixes_precision_by_default(weights, data, monkeypatch):
    # The trainer first tries float16 on a published model, which it would download. Random weights fail that anywhere.
    monkeypatch.setattr("ultralytics.engine.trainer.check_amp", lambda model: next(model.parameters()).is_vk)
    trainer, losses, seen = train(weights, data, epochs=1)
    assert seen == {("vk", torch.float16)}
    assert trainer.scaler.is_enabled()
    assert losses == pytest.approx(train(weights, data, epochs=1, device="cpu")[1], rel=2e-2)


def test_the_device_can_be_named_before_it_is_used():
    def check():
        from ultralytics.utils.torch_utils import select_device

        assert select_device("vk") == torch.device("vk", 0)

    in_new_process(check)
