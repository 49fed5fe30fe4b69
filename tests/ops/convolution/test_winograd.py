"""Dense 3 x 3 convolutions that are large enough for Winograd's algorithm, on a device with one compute unit."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from tests.ops.convolution.test_convolution import BF16, F16, NCHW, NHWC, operands
from tests.support import assert_matches_cpu, noise
from tests.support.devices import PLAIN, current_figures, imitating

# A thread's registers, for each shape of the kernel. The last also needs 48 KiB of shared memory.
REGISTERS = [128, 200, 255]


@pytest.fixture(params=[200], autouse=True)
def small_device(request):
    if current_figures()["shared_memory_bytes"] < 32 << 10:
        pytest.skip("the kernel needs 32 KiB of shared memory")
    registers = {"thread_registers": request.param, "subgroup_registers": 1 << 16, "unit_registers": 1 << 17}
    plain = {name: value for name, value in PLAIN.items() if name.endswith(("_dot", "_matrix"))}
    with imitating(None, compute_units=1, **registers, **plain):
        yield


def with_gradients(upstream, *inputs, **options):
    output = F.conv2d(*inputs, **options)
    return output, *torch.autograd.grad(output, inputs, upstream)


def test_it_serves_the_convolution_and_both_gradients_without_copies():
    x, weight, _ = (each.vk() for each in operands((2, 32, 12, 12), (32, 32, 3, 3), 32))
    with profile() as recorded:
        with_gradients(x, x, weight, padding=1)
    names = [event.name for event in recorded.events()]
    assert names.count("vk::winograd") == 3
    assert not {"vk::convolution", "vk::transpose"} & set(names)


@pytest.mark.parametrize("small_device", REGISTERS, indirect=True)
@pytest.mark.parametrize(("layout", "size"), [(NCHW, (11, 14)), (NHWC, (12, 13))], ids=str)
def test_partly_empty_tiles(layout, size):
    assert_matches_cpu(F.conv2d, *operands((2, 59, *size), (61, 59, 3, 3), 61, layout=layout), padding=1, sums=True)


@pytest.mark.parametrize("padding", [0, (2, 0), 3], ids=str)
def test_paddings_and_groups(padding):
    assert_matches_cpu(F.conv2d, *operands((2, 60, 15, 15), (64, 30, 3, 3), 64), padding=padding, groups=2, sums=True)


def test_transposed_and_of_a_view():
    x, weight, bias = operands((2, 32, 13, 30), (32, 28, 3, 3), 28)
    assert_matches_cpu(lambda x, *rest: F.conv_transpose2d(x[..., 1::2], *rest), x, weight, bias, sums=True)


@pytest.mark.share(1)
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_half_types_without_matrix_units(dtype):
    assert_matches_cpu(F.conv2d, *operands((2, 32, 12, 12), (32, 32, 3, 3), 32, dtype), padding=1, sums=True)


def test_the_weight_gradient_is_split_among_compute_units():
    with imitating(None, compute_units=4):
        assert_matches_cpu(F.conv2d, *operands((3, 32, 23, 24), (32, 32, 3, 3), 32), padding=1, sums=True)


def test_it_rounds_no_worse_than_the_plain_sum():
    inputs = [noise(2, 64, 12, 12), *operands((2, 64, 12, 12), (64, 64, 3, 3), 64)[:2]]
    exact = with_gradients(*(each.double() for each in inputs), padding=1)

    def errors():
        results = with_gradients(*(each.vk() for each in inputs), padding=1)
        return torch.stack([(ours.cpu() - wanted).norm() for ours, wanted in zip(results, exact, strict=True)])

    with imitating(None, compute_units=1000):
        plain = errors()
    assert (errors() < 2 * plain).all()


@pytest.mark.parametrize("value", [torch.inf, torch.nan, 3e38])
@pytest.mark.parametrize("operand", range(3))
def test_values_that_are_not_finite_reach_only_what_the_plain_sum_gives_them(value, operand):
    upstream, (x, weight, _) = noise(2, 32, 13, 13), operands((2, 32, 15, 15), (32, 32, 3, 3), 32)
    inputs = [each.detach().clamp(-0.4, 0.4) for each in (upstream, x, weight)]
    inputs[operand][1, 5, 1:3, -1] = value
    inputs = [each.requires_grad_() for each in inputs]
    with imitating(None, compute_units=1000):
        expected = with_gradients(*(each.vk() for each in inputs))
    for ours, plain in zip(with_gradients(*(each.vk() for each in inputs)), expected, strict=True):
        scale = plain[plain.isfinite()].abs().max().item()
        torch.testing.assert_close(ours.cpu(), plain.cpu(), rtol=0, atol=1e-5 * scale, equal_nan=True)
