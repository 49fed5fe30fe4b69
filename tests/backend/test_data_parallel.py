"""`nn.DataParallel` gives the results of the plain module on the CPU."""

import copy

import pytest
import torch
from torch import nn

from tests.backend.process import run_python


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.phase = nn.Linear(3, 4), nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.register_buffer("total", torch.zeros(()))
        self.seen = set()

    def forward(self, x, scale=1):
        hidden = self.linear(x)
        self.total += x.detach().sum()
        self.seen.add((str(hidden.device), hidden.dtype))
        return {"real": hidden.tanh() * scale, "complex": hidden.float() * self.phase}


def loss_of(outputs):
    return outputs["real"].square().sum() + outputs["complex"].real.square().sum()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False)


def device_ids():
    return list(range(torch.vk.device_count()))


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("input_device", ["cpu", "vk"])
@pytest.mark.parametrize("move", ["before", "after", "inside"])
def test_outputs_gradients_and_buffers(move, input_device, rows):
    reference, x = Model(), torch.randn(rows, 3, requires_grad=True)
    model, ours = copy.deepcopy(reference), x.detach().to(input_device).requires_grad_()
    parallel = nn.DataParallel(model.vk() if move == "before" else model)
    {"before": nn.Identity(), "after": parallel, "inside": model}[move].vk()
    expected, actual = reference(x, 2), parallel(ours, 2)
    assert_same(actual, expected)
    loss_of(expected).backward()
    loss_of(actual).backward()
    assert_same([t.grad for t in (ours, *model.parameters())], [t.grad for t in (x, *reference.parameters())])
    # As on CUDA, only the first replica's changes to the buffers last.
    assert_same(model.total, x.chunk(len(device_ids()))[0].sum().detach())
    assert model.seen == {(f"vk:{index}", torch.float32) for index in device_ids()[:rows]}


def test_batch_norm_keeps_the_statistics_of_the_first_replica():
    reference, x = nn.BatchNorm1d(3), torch.randn(4 * len(device_ids()), 3)
    parallel = nn.DataParallel(copy.deepcopy(reference)).vk()
    reference(x[:4]), parallel(x)
    assert_same(parallel.module.state_dict(), reference.state_dict())
    with torch.no_grad():
        assert_same(parallel.eval()(x), reference.eval()(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_reaches_every_replica(dtype):
    model, x = Model().vk(), torch.randn(4, 3).vk()
    with torch.autocast("vk", dtype):
        expected, actual = model(x)["real"], nn.DataParallel(model)(x)["real"]
    assert_same(actual, expected)
    assert {seen for _, seen in model.seen} == {dtype}


def test_the_function_takes_devices_and_a_dimension():
    reference, x, ids = nn.Linear(3, 2), torch.randn(2, 5, 3), device_ids()[::-1]
    layer = copy.deepcopy(reference).vk(ids[0])
    output = nn.parallel.data_parallel(layer, x, ids, output_device="vk:0", dim=1)
    assert output.device == torch.device("vk", 0)
    assert_same(output, reference(x))


def test_second_derivatives():
    def curvature(model, x):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    reference, x = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), torch.randn(4, 3, requires_grad=True)
    assert_same(curvature(nn.DataParallel(copy.deepcopy(reference)).vk(), x.vk()), curvature(reference, x))


def test_an_index_error_in_a_replica_is_raised():
    parallel = nn.DataParallel(nn.Embedding(2, 2)).vk()
    with pytest.raises(IndexError):
        parallel(torch.tensor([0, 1, 0, 7])).cpu()


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="a module on the CPU is then CUDA's to take")
def test_a_module_stays_on_the_cpu_until_vk_is_named():
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    for parallel in (nn.DataParallel(layer), nn.DataParallel(layer, [0, 1]).to("cpu")):
        assert parallel(x).equal(layer(x))
    assert nn.DataParallel(copy.deepcopy(layer), ["vk:0"])(x).is_vk
    assert nn.DataParallel(copy.deepcopy(layer), [0])(x.vk()).is_vk


def test_all_of_these_on_two_devices():
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-k", "not two_devices", __file__]
    result = run_python("-m", "pytest", *options, TORCH_VK_VISIBLE_DEVICES="0,0", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert result.returncode == 0, result.stdout + result.stderr
