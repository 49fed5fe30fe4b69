import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from tests.support import assert_matches_cpu, noise

FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
@pytest.mark.parametrize("shape", [(2, 16, 10, 12), (3, 5, 11, 9)], ids=str)
def test_windows_of_every_kind(dtype, memory_format, shape):
    x = noise(*shape, dtype=dtype).to(memory_format=memory_format).requires_grad_()
    for window in ((2,), (3, 2, 1), (3, 1, 1), (2, 3), ((2, 5), (1, 2), (1, 2), (3, 2), True), (7, 2, 3, 1, True)):
        assert_matches_cpu(F.max_pool2d, x, *window, return_indices=True, sums=True)
        assert_matches_cpu(F.max_pool2d, x.detach(), *window, exact=True)
    for size in ((3, 4), (1, 1), (13, 20)):
        assert_matches_cpu(F.adaptive_max_pool2d, x, size, return_indices=True, sums=True)
    assert F.max_pool2d(x.to("vk"), 2).stride() == F.max_pool2d(x, 2).stride()


def test_channels_last_volumes():
    x = noise(2, 4, 5, 6, 7).to(memory_format=torch.channels_last_3d).requires_grad_()
    assert_matches_cpu(F.max_pool3d, x, 3, 2, 1, return_indices=True, exact=True)
    assert_matches_cpu(F.adaptive_max_pool3d, x, (2, 4, 3), return_indices=True, exact=True)


@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_ties_nans_and_infinities_choose_the_cpus_index(memory_format):
    values = torch.tensor([0, 1, 1, -torch.inf, -torch.inf, torch.inf, torch.nan])
    x = values[torch.randint(len(values), (2, 8, 9, 9))]
    x[1, :, :5] = -torch.inf
    x = x.to(memory_format=memory_format).requires_grad_()
    for window in ((2,), (3, 2, 1), (4, 1, 2)):
        assert_matches_cpu(F.max_pool2d, x, *window, return_indices=True, exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_integers_down_to_the_lowest(dtype):
    x = noise(1, 2, 6, 6, dtype=dtype)
    x[:, :, :3] = torch.iinfo(dtype).min
    assert_matches_cpu(F.max_pool2d, x, 3, 2, 1, return_indices=True, exact=True)


def test_one_window_over_a_large_image():
    assert_matches_cpu(
        F.adaptive_max_pool2d, noise(2, 3, 260, 260).requires_grad_(), 1, return_indices=True, exact=True
    )


def test_gradient_in_another_layout():
    def gradient(x, upstream):
        return torch.autograd.grad(F.max_pool2d(x.requires_grad_(), 2), x, upstream)[0]

    for upstream in (noise(2, 3, 3, 4).permute(0, 3, 1, 2), noise(1).expand(2, 4, 3, 3)):
        assert_matches_cpu(gradient, noise(2, 4, 6, 6), upstream, exact=True)


def test_forward_mode_gradient():
    def tangent(x, direction):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(F.max_pool2d(forward_ad.make_dual(x, direction), 2)).tangent

    assert_matches_cpu(tangent, noise(2, 4, 6, 6), noise(2, 4, 6, 6), exact=True)


def test_a_window_larger_than_the_image_is_refused():
    with pytest.raises(RuntimeError, match="Output size is too small"):
        F.max_pool2d(noise(1, 1, 2, 2).to("vk"), 5)


def test_a_volume_without_a_batch_keeps_its_channels_last():
    x = noise(4, 5, 6, 3).permute(3, 0, 1, 2)
    assert F.max_pool3d(x.vk(), 2).stride() == F.max_pool3d(x, 2).stride()
    assert_matches_cpu(F.max_pool3d, x.requires_grad_(), 2)
