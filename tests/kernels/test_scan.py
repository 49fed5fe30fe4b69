"""Every way in which the scan kernel divides its work."""

import pytest
import torch

from tests.support import assert_matches_cpu, noise

SHAPES = {
    "short rows": ((300, 3), 1),
    "many rows": ((2100, 70), 1),
    "ragged rows": ((3, 1501), 1),
    "long rows": ((2, 70001), 1),
    "short columns": ((3, 20, 37), 1),
    "long columns": ((5001, 3), 0),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_every_element_counts_once(name, dtype):
    shape, dim = SHAPES[name]
    assert_matches_cpu(torch.cumsum, noise(*shape, dtype=torch.int8).to(dtype), dim, exact=True)


@pytest.mark.parametrize("name", SHAPES)
def test_last_of_equal_maxima_wins(name):
    shape, dim = SHAPES[name]
    x = noise(*shape).mul(2).round()
    x.narrow(dim, 0, shape[dim] // 2).fill_(-torch.inf)
    x.view(-1)[-2] = torch.nan
    assert_matches_cpu(torch.cummax, x, dim, exact=True)


def test_in_place_on_a_misaligned_view():
    assert_matches_cpu(lambda x: (x[1:].cumsum_(0), x), noise(20000, dtype=torch.int8).float(), exact=True)


def test_half_totals_are_carried_in_float32():
    ones = torch.ones(70001, dtype=torch.bfloat16, device="vk")
    assert torch.equal(ones.cumsum(0).cpu(), torch.arange(1, 70002).bfloat16())
