"""Every tiling that a product could be given, and not only the one that the cost model likes on this device."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_close, needs_dtype, noise

force = torch.ops.torch_vk.force_candidate


def assert_every_candidate_matches_cpu(function, *arguments):
    """Small whole numbers sum exactly in any order."""
    expected = function(*(t.double() for t in arguments)).to(arguments[0].dtype)
    arguments, index, count = [t.vk() for t in arguments], 0, 1
    while index < count:
        force(index)
        try:
            actual = function(*arguments)
        finally:
            count = force(None)
        assert_close(actual, expected, exact=True)
        index += 1
    assert count > 1


def needs_full(request):
    if not request.config.getoption("--full"):
        pytest.skip("needs --full: each tile is a long compile")


def whole_numbers(*shape, dtype):
    needs_dtype(dtype)
    return noise(*shape, dtype=torch.int8).to(dtype)


def inner_size(outputs):
    """Just enough that the product is worth a tile of its own, with a ragged last step."""
    return (torch.vk.get_device_properties().multi_processor_count << 18) // outputs // 64 * 64 + 72


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_products(dtype, request):
    if dtype != torch.float32:
        needs_full(request)
    m, n = 70, 136
    k = max(inner_size(m * n), 264)
    assert_every_candidate_matches_cpu(F.linear, *(whole_numbers(*s, dtype=dtype) for s in [(m, k), (n, k), (n,)]))


def test_convolutions(request):
    needs_full(request)
    channels = inner_size(2 * 48 * 40 * 4)
    shapes = [(2, channels, 7, 9), (40, channels, 2, 2), (40,)]
    assert_every_candidate_matches_cpu(F.conv2d, *(whole_numbers(*s, dtype=torch.float16) for s in shapes))
