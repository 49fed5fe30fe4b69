import pytest
import torch

from tests.support import assert_matches_cpu, noise


def test_large_integers_sum_exactly():
    assert_matches_cpu(torch.sum, torch.tensor([2**24 + 5, -(2**31) - 9, 2**45 + 3, -(2**60) - 1]), exact=True)


def test_mean_of_equal_numbers_is_that_number():
    assert_matches_cpu(lambda x: [x[:n].mean() for n in (41, 47, 55, 61)], torch.ones(61), exact=True)


def test_nothing_reduces_to_the_identity():
    assert_matches_cpu(lambda x: (x.sum(1), x.prod(1), x.mean(1), x.any(1), x.all(1), x.sum(0)), noise(3, 0))


def test_equal_finds_one_difference():
    x = noise(300, 301).to("vk")
    y = x.t().contiguous().t()
    assert torch.equal(x, y)
    y[299, 17] = torch.nan
    assert not torch.equal(x, y)
    assert not torch.equal(y, y)


def test_output_on_another_device_is_refused():
    with pytest.raises(RuntimeError, match="device"):
        torch.sum(noise(3, 4).to("vk"), 1, out=torch.empty(3))
