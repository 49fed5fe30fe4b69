"""Every way in which batch and group norm divide their work."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, noise

PLANAR, LAST = torch.contiguous_format, torch.channels_last
LAYOUTS = {
    "whole planes": ((3, 6, 40, 44), PLANAR),
    "ragged planes": ((5, 6, 7, 7), PLANAR),
    "tiny planes": ((5, 6, 1, 3), PLANAR),
    "few channels": ((3, 6, 9, 31), LAST),
    "aligned channels": ((3, 24, 30, 31), LAST),
    "several tiles of channels": ((2, 328, 3, 5), LAST),
}


def operands(name, dtype):
    """Half inputs come with float32 parameters, as under autocast."""
    shape, layout = LAYOUTS[name]
    x = (noise(*shape) * 2 + 1).to(dtype, memory_format=layout)
    return [t.requires_grad_() for t in (x, noise(shape[1]), noise(shape[1]))]


def with_strides(result):
    return result, result.stride()


@pytest.mark.parametrize(
    ("dtype", "training"), [(torch.float32, True), (torch.bfloat16, True), (torch.float32, False)], ids=str
)
@pytest.mark.parametrize("name", LAYOUTS)
def test_batch_norm(name, dtype, training):
    def run(x, weight, bias, mean, variance):
        return with_strides(F.batch_norm(x, mean, variance, weight, bias, training)), mean, variance

    x, weight, bias = operands(name, dtype)
    assert_matches_cpu(run, x, weight, bias, noise(len(bias)), noise(len(bias)).abs() + 0.5, sums=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_group_norm(name):
    def run(x, weight, bias):
        return with_strides(torch.native_group_norm(x, weight, bias, *x.shape[:2], x[0, 0].numel(), 2, 1e-5)[0])

    assert_matches_cpu(run, *operands(name, torch.float32), sums=True)


def test_group_norm_backward_keeps_channels_last():
    def run(grad, x, weight):
        sizes = 3, 24, 30 * 31, 4
        _, mean, rstd = torch.native_group_norm(x, weight, None, *sizes, 1e-5)
        return torch.ops.aten.native_group_norm_backward(grad, x, mean, rstd, weight, *sizes, [True] * 3)

    x, weight, _ = (t.detach() for t in operands("aligned channels", torch.float32))
    assert_matches_cpu(run, torch.randn_like(x), x, weight, sums=True)


@pytest.mark.parametrize("layout", [PLANAR, LAST], ids=str)
def test_statistics_survive_a_large_mean(layout):
    x = (noise(4, 8, 40, 40) + 1000).contiguous(memory_format=layout)
    for norm in (lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.group_norm(x, 2)):
        # The mean itself is only known to a few of float32's steps at 1000, which are 6e-5.
        torch.testing.assert_close(norm(x.to("vk")).cpu(), norm(x.double()).float(), rtol=0, atol=3e-4)


def test_batch_norm_takes_few_dispatches():
    x, weight, bias = (t.detach().to("vk") for t in operands("aligned channels", torch.bfloat16))
    mean, variance = weight.clone(), weight.clone()
    for training, most in ((True, 3), (False, 1)):
        with counting() as counts:
            F.batch_norm(x, mean, variance, weight, bias, training)
        assert counts["dispatches"] <= most
