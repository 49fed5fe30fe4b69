"""Tracing predicts the strides of eager kernels' results, so that compiled graphs need not copy them."""

import pytest
import torch
import torch.nn.functional as F

from tests.compile.compare import assert_same, check
from tests.compile.strides import Mispredictions
from tests.support import counting

IMAGE_FUNCTIONS = [
    lambda x: F.pad(x, [1] * (2 * x.dim() - 4), "reflect"),
    lambda x: F.pad(x, [1] * (2 * x.dim() - 4), "replicate"),
    lambda x: F.interpolate(x, scale_factor=2),
    lambda x: (F.adaptive_avg_pool2d if x.dim() == 4 else F.adaptive_avg_pool3d)(x, 3),
    lambda x: (F.max_pool2d if x.dim() == 4 else F.max_pool3d)(x, 2),
    lambda x: F.scaled_dot_product_attention(*[x.flatten(3)] * 3),
    torch.poisson,
]


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x.t().contiguous().t()


@pytest.mark.parametrize("rank", [4, 5])
def test_results_of_channels_last_images(rank):
    x = channels_last(torch.rand(2, 3, *[4] * (rank - 2))).to("vk").requires_grad_()
    with Mispredictions() as mispredictions:
        for function in IMAGE_FUNCTIONS:
            function(x).sum().backward()
    assert len(mispredictions.checked) >= len(IMAGE_FUNCTIONS)
    assert not mispredictions.found


@pytest.mark.parametrize("dynamic", [False, True])
def test_padding_between_convolutions_needs_no_copy(dynamic):
    def function(x, weight):
        return F.conv2d(F.pad(F.conv2d(x, weight), [1] * 4, "reflect"), weight)

    inputs = channels_last(torch.randn(2, 4, 7, 6)).requires_grad_(), torch.randn(4, 4, 3, 3, requires_grad=True)
    check(function, *inputs, compiled=torch.compile(function, dynamic=dynamic))


def test_a_result_with_other_strides_is_copied_and_counted():
    from torch_vk._inductor.runtime import conform

    expected = torch.randn(3, 4)
    result = expected.to("vk")
    with counting() as counts:
        for _ in range(2):
            conform(result, (3, 4), (1, 3), "torch.ops.aten.poisson.default")
    assert (result.stride(), counts["layout_copies"]) == ((1, 3), 1)
    assert_same(result, expected)
