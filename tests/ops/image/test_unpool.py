import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_unpooling_puts_each_maximum_back(memory_format):
    values, indices = F.max_pool2d(noise(2, 3, 9, 8).to(memory_format=memory_format), 2, return_indices=True)
    assert_matches_cpu(F.max_unpool2d, values.requires_grad_(), indices, 2, output_size=(9, 8), exact=True)


def test_an_index_out_of_range_is_reported():
    with pytest.raises(IndexError, match="max_unpool"):
        F.max_unpool2d(noise(1, 1, 1).vk(), torch.tensor([[[4]]]).vk(), 2).cpu()


@pytest.mark.parametrize(
    ("pool", "size"), [(F.fractional_max_pool2d, (31, 17)), (F.fractional_max_pool3d, (4, 7, 5))], ids=["2d", "3d"]
)
def test_fractional_windows_are_the_cpus(pool, size):
    x = noise(2, 3, *(round(side * 1.4) + 1 for side in size))
    x.view(-1)[::50] = torch.nan
    samples = torch.rand(2, 3, len(size))
    assert_matches_cpu(pool, x.requires_grad_(), 2, size, return_indices=True, _random_samples=samples)
