import pytest
import torch
from torch import nn

from tests.models.compare import assert_outputs_match

onnxruntime = pytest.importorskip("onnxruntime")


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.mixer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        return self.head(self.mixer(self.features(images).flatten(2).transpose(1, 2)).mean(1))


@pytest.mark.parametrize("dynamo", [True, False])
def test_an_exported_model_gives_the_devices_outputs(dynamo, tmp_path):
    model, path = Classifier().to("vk").eval(), tmp_path / "model.onnx"
    torch.onnx.export(model, (torch.randn(2, 3, 8, 8).to("vk"),), path, input_names=["images"], dynamo=dynamo)
    images = torch.randn(2, 3, 8, 8)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, {"images": images.numpy()})
    assert_outputs_match(model(images.to("vk")), torch.from_numpy(expected))
