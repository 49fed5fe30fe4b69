import pytest
import torch

from tests.support import assert_matches_cpu, noise, op_db_test

test_op_db = op_db_test("histc")


@pytest.mark.parametrize("count", [0, 100, 65_536, 70_001])
def test_bincount(count):
    positions = torch.randint(20, (count,), dtype=torch.uint8)
    assert_matches_cpu(torch.bincount, positions, minlength=22)
    assert_matches_cpu(torch.bincount, positions.long(), noise(count), sums=True)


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
