import pytest
import torch

from tests.support import assert_matches_cpu

EVERYTHING = {"return_inverse": True, "return_counts": True}


@pytest.mark.parametrize("function", [torch.unique, torch.unique_consecutive])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
@pytest.mark.parametrize("shape", [(), (0,), (3, 1501)])
def test_distinct_elements(function, dtype, shape):
    assert_matches_cpu(function, torch.randint(40, shape).to(dtype), **EVERYTHING)


@pytest.mark.parametrize("function", [torch.unique, torch.unique_consecutive])
@pytest.mark.parametrize(("shape", "dim"), [((50,), 0), ((0, 3), 0), ((300, 7), 0), ((2, 200, 3), -2)])
def test_distinct_slices_come_in_lexicographic_order(function, shape, dim):
    assert_matches_cpu(function, torch.randint(-1, 1, shape).float(), dim=dim, **EVERYTHING)


@pytest.mark.parametrize("length", [2049, 20_000, 2**20 + 1])
@pytest.mark.parametrize("kinds", [3, 100_000])
def test_int64_of_any_size_with_ties_across_runs(length, kinds):
    limits = torch.iinfo(torch.int64)
    pool = torch.cat([torch.tensor([limits.min, limits.max]), torch.randint(limits.min, limits.max, (kinds - 2,))])
    assert_matches_cpu(torch.unique, pool[torch.randint(kinds, (length,))], **EVERYTHING)


def test_every_nan_is_distinct():
    assert_matches_cpu(torch.unique, torch.tensor([1.0, float("nan"), 1.0, float("nan")]), return_counts=True)


def test_a_slice_with_a_nan_keeps_its_place():
    """The CPU's order depends on its C++ library, unless the rest is in order already."""
    rows = torch.tensor([[3, 0], [torch.nan, 1], [1, 2], [1, 2]], device="vk")
    values, inverse, counts = rows.unique(dim=0, return_inverse=True, return_counts=True)
    assert values.nan_to_num(-1).tolist() == [[1, 2], [-1, 1], [3, 0]]
    assert (inverse.tolist(), counts.tolist()) == ([2, 1, 0, 0], [2, 1, 1])
