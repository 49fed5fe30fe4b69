"""With `torch.use_deterministic_algorithms(True)`, a run repeats bit for bit. It takes a real GPU to show a race."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import ops

from tests.support import noise

MANY = 1 << 18  # From here on, float32 sums of single elements are otherwise atomic.


@pytest.fixture(autouse=True)
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def assert_repeats(function, *args):
    def run():
        torch.manual_seed(1)
        inputs = [tensor.vk().requires_grad_(tensor.is_floating_point()) for tensor in args]
        result = function(*inputs)
        result.backward(torch.randn_like(result))
        return [
            t.detach().flatten().view(torch.int32).cpu() for t in (result, *(t.grad for t in inputs)) if t is not None
        ]

    first = run()
    for _ in range(2):
        torch.testing.assert_close(run(), first, rtol=0, atol=0)


def crowded(*shape):
    return torch.randint(7, shape)


# Each adds many values, or writes them, to the same few places.
COLLISIONS = {
    "scatter_add": lambda: (lambda x, i: x.new_zeros(7).scatter_add(0, i, x), noise(MANY), crowded(MANY)),
    "index_put": lambda: (lambda x, i: x.new_zeros(7).index_put((i,), x), noise(5000), crowded(5000)),
    "take": lambda: (torch.take, noise(7), crowded(MANY)),
    "embedding_bag": lambda: (F.embedding_bag, crowded(300, 9), noise(7, 8)),
    "grid_sample": lambda: (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        noise(1, 1, 3, 3),
        torch.rand(1, 512, 512, 2),
    ),
    "max_unpool": lambda: (lambda x, i: F.max_unpool2d(x, i, 2), noise(2, 40, 40), crowded(2, 40, 40)),
    "fractional_max_pool": lambda: (lambda x: F.fractional_max_pool2d(x, 5, (500, 530)), noise(1, 510, 540)),
    "roi_align": lambda: (lambda x: ops.roi_align(x, [x.new_tensor([[0, 0, 5, 5]] * 99)], 3), noise(1, 2, 7, 7)),
    "ctc_loss": lambda: (lambda x, y: F.ctc_loss(x.log_softmax(2), y + 1, [90], [40]), noise(90, 1, 8), crowded(1, 40)),
}
QUICK = {"scatter_add", "index_put"}


@pytest.mark.parametrize("name", COLLISIONS)
def test_collisions_repeat(name, request):
    if name not in QUICK and not request.config.getoption("--full"):
        pytest.skip("needs --full")
    assert_repeats(*COLLISIONS[name]())


def test_a_training_run_repeats():
    def train():
        torch.manual_seed(1)
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(3, 2), nn.Dropout(), nn.Upsample(6, mode="bicubic")
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, 5)).vk()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(3):
            images, labels = torch.randn(4, 3, 12, 12, device="vk"), torch.randint(5, (4,), device="vk")
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        return {name: value.cpu() for name, value in model.state_dict().items()}

    torch.testing.assert_close(train(), train(), rtol=0, atol=0)
