import lightning
import pytest
import torch

from .models import Regressor, samples

PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Regressor()

    def training_step(self, batch):
        return self.model(batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def make_trainer(**options):
    return lightning.Trainer(max_epochs=1, barebones=True, **options)


def fit(**options):
    torch.manual_seed(0)
    task = Task()
    make_trainer(**options).fit(task, torch.utils.data.DataLoader(samples(), batch_size=4))
    return task.model


@pytest.mark.parametrize(("accelerator", "precision"), list(zip(("vk", "auto", "gpu"), PRECISIONS, strict=True)))
def test_the_trainer_takes_the_device(accelerator, precision):
    assert fit(accelerator=accelerator, devices=1, precision=precision).seen == {("vk", PRECISIONS[precision])}


def test_the_trainer_reaches_the_weights_of_the_cpu():
    reference = fit(accelerator="cpu")
    assert reference.seen == {("cpu", torch.float32)}
    torch.testing.assert_close(fit(devices=1).state_dict(), reference.state_dict())


def test_devices_are_chosen_as_on_cuda():
    for devices, indices in [(1, [0]), ("1,", [1]), ([1], [1]), ("2", [0, 1]), (-1, [0, 1]), ("auto", [0, 1])]:
        assert make_trainer(devices=devices).device_ids == indices
    for devices in (3, [0, 0], [2], -2):
        with pytest.raises(ValueError, match='"vk" devices'):
            make_trainer(devices=devices)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fabric_takes_the_device(precision):
    fabric, model = lightning.Fabric(devices=1, precision=precision), Regressor()
    wrapped, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
    fabric.backward(wrapped(fabric.to_device(torch.stack(samples(4))))["loss"])
    optimizer.step()
    assert model.seen == {("vk", PRECISIONS[precision])}
