"""Under torchrun each library must train one model on both ranks. tests/distributed/test_jobs.py starts the job."""

import os

import torch
import transformers

import torch_vk

from .check_lightning import Task, make_trainer
from .models import Regressor, samples

torch_vk.integrations.enable()


class PlainTask(Task):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def assert_took_one_step_on_the_whole_batch(model):
    torch.manual_seed(0)
    reference = Regressor()
    reference(torch.stack(samples(8)))["loss"].backward()
    torch.optim.SGD(reference.parameters(), lr=0.1).step()
    assert (model.seen, torch.vk.current_device()) == ({("vk", torch.float32)}, int(os.environ["LOCAL_RANK"]))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False)


def test_transformers(tmp_path):
    model, options = Regressor(), {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "report_to": "none"}
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, per_device_train_batch_size=4, **options)
    transformers.Trainer(model, arguments, train_dataset=[{"x": x} for x in samples(8)]).train()
    assert_took_one_step_on_the_whole_batch(model)


def test_lightning():
    task = PlainTask()
    make_trainer().fit(task, torch.utils.data.DataLoader(samples(8), batch_size=4))
    assert_took_one_step_on_the_whole_batch(task.model)
