import torch
import torch.nn.functional as F

from tests.support import assert_close, assert_matches_cpu, noise

aten = torch.ops.aten


def test_slow_convolutions():
    def convolve(x, weight, bias):
        return (
            aten.thnn_conv2d(x, weight, (2, 2), bias, (2, 1), (1, 0)),
            aten.slow_conv_dilated2d(x, weight, (2, 2), bias, (1, 1), (0, 0), (2, 1)),
            aten.slow_conv_transpose2d(x, weight, (2, 2), bias, (2, 2), (0, 0), (1, 0)),
        )

    operands = noise(2, 3, 5, 6), noise(3, 3, 2, 2), noise(3)
    assert_matches_cpu(convolve, *(t.requires_grad_() for t in operands), sums=True)


def test_depthwise_convolution():
    x, weight = noise(2, 3, 5, 6), noise(6, 1, 2, 2)
    actual = aten._conv_depthwise2d(x.to("vk"), weight.to("vk"), (2, 2), None, (1, 1), (0, 0), (1, 1))
    assert_close(actual, F.conv2d(x, weight, groups=3), sums=True)


def test_fused_dropout_takes_the_share_to_keep():
    y, mask = aten._fused_dropout(torch.ones(4000, device="vk"), 0.8)
    assert_close(y, mask.cpu() / 0.8)
    assert abs(mask.cpu().float().mean() - 0.8) < 0.04


def test_projections_are_split_into_heads():
    assert_matches_cpu(torch._transform_bias_rescale_qkv, noise(2, 5, 24), noise(24), 2)
