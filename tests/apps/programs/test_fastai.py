import torch
from fastai.basics import SGD, DataLoaders, Learner, default_device, defaults
from fastai.callback.fp16 import MixedPrecision

from tests.apps.watch import watching


def fit(device, dtype=torch.float32, **options):
    torch.manual_seed(0)
    pairs = list(zip(torch.randn(8, 4), torch.randn(8, 1), strict=True))
    loaders = DataLoaders.from_dsets(pairs, pairs, bs=4, shuffle=False, num_workers=0, device=default_device())
    learner = Learner(loaders, torch.nn.Linear(4, 1), torch.nn.MSELoss(), SGD, **options)
    with watching(torch.nn.Linear) as seen:
        learner.fit(1, 0.1)
    assert seen == {(device, dtype)}
    learner.save("fitted")
    return learner.load("fitted").model.cpu().state_dict()


def test_fitting(monkeypatch):
    single, half = fit("vk"), fit("vk", torch.float16, cbs=MixedPrecision(init_scale=16.0))
    monkeypatch.setattr(defaults, "use_cuda", False)
    expected = fit("cpu")
    torch.testing.assert_close(single, expected)
    torch.testing.assert_close(half, expected, rtol=0, atol=1e-3)  # Of float16's rounding.
