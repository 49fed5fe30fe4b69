import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (2, 3, 1), ((9, 2), 1, (4, 0))], ids=str)
def test_padding_counts_or_not(memory_format, window):
    x = noise(2, 8, 10, 12).to(memory_format=memory_format).requires_grad_()
    for ceil_mode in (False, True):
        for options in ({"count_include_pad": False}, {"count_include_pad": True}, {"divisor_override": 5}):
            assert_matches_cpu(F.avg_pool2d, x, *window, ceil_mode, **options)
    assert F.avg_pool2d(x.to("vk"), *window).stride() == F.avg_pool2d(x, *window).stride()


@pytest.mark.parametrize("size", [(3, 5), (7, 7), (25, 1), (0, 2)], ids=str)
def test_adaptive_windows_overlap(size):
    x = noise(2, 8, 10, 12, dtype=torch.float16).to(memory_format=torch.channels_last)
    assert_matches_cpu(F.adaptive_avg_pool2d, x.requires_grad_(0 not in size), size, sums=True)


def test_very_long_windows():
    assert_matches_cpu(F.adaptive_avg_pool1d, (noise(1, 2, 140_001) + 1).requires_grad_(), 2, sums=True)


@pytest.mark.parametrize("options", [{"count_include_pad": False}, {"divisor_override": -5}], ids=str)
def test_integers_are_summed_exactly_and_divided_once(options):
    x = torch.randint(-(2**58), 2**58, (2, 3, 7, 6))
    assert_matches_cpu(F.avg_pool2d, x, 3, 2, 1, ceil_mode=True, **options)


def test_an_empty_result_has_no_gradient():
    result = F.adaptive_avg_pool2d(torch.ones(1, 2, 3, 3, device="vk", requires_grad=True), 0)
    with pytest.raises(RuntimeError, match="non-zero size"):
        result.sum().backward()
