import pytest
import torch

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("count", [0, 100, 65_536, 70_001])
def test_bincount(count):
    positions = torch.randint(20, (count,), dtype=torch.uint8)
    assert_matches_cpu(torch.bincount, positions, minlength=22)
    assert_matches_cpu(torch.bincount, positions.long(), noise(count), sums=True)


@pytest.mark.parametrize("bins", [4096, 4097])
def test_bins_on_both_sides_of_what_shared_memory_holds(bins):
    assert_matches_cpu(torch.bincount, torch.arange(30_000)[::2] * 7 // 2 % bins, minlength=bins)


def test_bincount_rejects_negative_input():
    with pytest.raises(RuntimeError, match="non-negative"):
        torch.tensor([1, -1]).to("vk").bincount()


def test_histc_puts_edges_in_the_cpus_bins_and_leaves_out_the_rest():
    x = torch.cat([torch.arange(-3, 50.0), torch.tensor([float("nan"), float("inf")])])
    assert_matches_cpu(torch.histc, x, bins=21, min=0, max=42, exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_histc_counts_integers(dtype):
    experts = torch.randint(61, (400,), dtype=dtype)
    counts = torch.histc(experts.to("vk"), bins=60, min=0, max=59)
    assert torch.equal(counts.cpu(), experts.bincount(minlength=61)[:60].to(dtype))


@pytest.mark.parametrize("density", [False, True])
def test_histogram_counts_the_last_edge_and_no_nan(density):
    x = torch.cat([torch.arange(-3, 50.0), torch.tensor([torch.nan, torch.inf])])
    assert_matches_cpu(torch.histogram, x, torch.tensor([0, 1, 1.5, 7, 42]), density=density)
    assert_matches_cpu(torch.histogram, x, 21, range=(0, 42), weight=torch.rand(55), density=density)


def test_histogramdd_finds_the_range_of_many_points():
    assert_matches_cpu(torch.histogramdd, torch.randint(65, (70_000, 2)).float(), [4, 8], exact=True)


def test_a_range_that_is_not_finite_is_reported():
    with pytest.raises(RuntimeError, match="not finite"):
        torch.tensor([0, torch.inf]).vk().histogram(3).hist.cpu()
