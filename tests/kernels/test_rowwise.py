"""Every way in which the row-wise kernel divides its work."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, counting, noise

SHAPES = {
    "short": (300, 3),
    "aligned": (21, 200),
    "ragged": (9, 1001),
    "held by a large group": (2, 12000),
    "longer than what is held": (3, 50257),
}
DTYPES = [torch.float32, torch.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_log_softmax_rows(name, dtype):
    x = noise(*SHAPES[name], dtype=dtype).requires_grad_()
    assert_matches_cpu(torch.log_softmax, x, 1, sums=True)


@pytest.mark.parametrize("shape", [(3, 5, 70), (2, 700, 3), (300, 40, 1, 2)], ids=str)
def test_softmax_of_strided_rows(shape):
    assert_matches_cpu(torch.softmax, noise(*shape).requires_grad_(), 1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(300, 3), (300, 200), (270, 131), (2, 40000)], ids=str)
def test_layer_norm_rows(shape, dtype):
    x, weight, bias = (noise(*s, dtype=dtype).requires_grad_() for s in (shape, shape[1:], shape[1:]))
    assert_matches_cpu(F.layer_norm, x, shape[1:], weight, bias, sums=True, cancels=True)


@pytest.mark.parametrize("shape", [(50, 3), (300, 8), (3, 700)], ids=str)
def test_layer_norm_gradient_does_not_magnify_the_mean_s_rounding(shape):
    """The elements lie close together and far from zero, where the plain formula keeps only three or four digits."""
    x, grad = noise(*shape) / 100 + 100, noise(*shape) + 1
    _, mean, rstd = torch.native_layer_norm(x.double(), shape[1:], None, None, 1e-5)

    def gradient(x):
        operands = grad.to(x), x, shape[1:], mean.to(x), rstd.to(x), None, None, [True, False, False]
        return torch.ops.aten.native_layer_norm_backward(*operands)[0]

    assert_close(gradient(x.vk()), gradient(x.double()).float(), sums=True)


def test_layer_norm_gradient_takes_the_mean_that_it_is_given():
    operands = noise(5, 9), noise(5, 9), [9], noise(5, 1), noise(5, 1).abs(), None, None, [True, False, False]
    assert_matches_cpu(torch.ops.aten.native_layer_norm_backward, *operands, sums=True)


ROW_OPERATORS = {
    "log_softmax": lambda x: x.log_softmax(-1),
    "softmax": lambda x: x.softmax(-1) * x.size(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "strided log_softmax": lambda x: x.view(-1, 222).log_softmax(0),
}


@pytest.mark.parametrize("name", ROW_OPERATORS)
def test_groups_share_a_very_long_row(name):
    length = 111 * (20 * min(torch.vk.get_device_properties().max_threads_per_group, 1024) + 1)
    x = noise(2, length).add_(torch.linspace(-2, 2, length))
    with counting() as counts:
        ROW_OPERATORS[name](x.vk())
    assert counts["dispatches"] == 2 + (name == "softmax")
    assert_matches_cpu(ROW_OPERATORS[name], x.requires_grad_(), sums=True, cancels=True)


def test_misaligned_input():
    assert_matches_cpu(torch.softmax, noise(6, 65)[1:], 1)


def test_forward_takes_one_dispatch():
    x, weight = noise(4, 64).to("vk"), noise(64).to("vk")
    with counting() as counts:
        x.softmax(1), F.layer_norm(x, (64,), weight, weight), F.rms_norm(x, (64,), weight)
    assert counts["dispatches"] == 3


@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 500), (torch.bfloat16, 1000)], ids=str)
def test_parameter_gradients_of_rows_enough_to_be_summed_in_the_same_pass(dtype, length):
    rows = 4 * 8 * torch.vk.get_device_properties().multi_processor_count + 77
    x, weight, bias = noise(rows, length, dtype=dtype), noise(length, dtype=dtype), noise(length, dtype=dtype)
    operands = (t.requires_grad_() for t in (x, weight, bias))
    assert_matches_cpu(lambda x, weight, bias: F.layer_norm(x, (length,), weight, bias), *operands, sums=True)
