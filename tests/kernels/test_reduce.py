"""Every way in which the reduce kernel divides its work."""

import pytest
import torch

from tests.support import assert_matches_cpu, counting, noise

WHOLE = slice(None)
LAYOUTS = {
    "short rows": ((700, 3), WHOLE, (1,)),
    "aligned rows": ((37, 200), WHOLE, (1,)),
    "ragged rows": ((9, 1001), WHOLE, (1,)),
    "rows of a slice": ((5, 300), (WHOLE, slice(3, 291)), (1,)),
    "rows with gaps": ((5, 600), (WHOLE, slice(None, None, 2)), (1,)),
    "one long row": ((70001,), slice(1, None), (0,)),
    "few columns": ((5000, 3), WHOLE, (0,)),
    "aligned columns": ((1100, 72), WHOLE, (0,)),
    "ragged columns": ((301, 131), slice(1, None), (0,)),
    "short columns": ((2, 40000), WHOLE, (0,)),
    "middle": ((3, 50, 24), WHOLE, (1,)),
    "all but the channel": ((30, 3, 9, 9), WHOLE, (0, 2, 3)),
    "alternate dimensions": ((2, 3, 4, 3, 2, 3, 8), WHOLE, (0, 2, 4, 6)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_element_counts_once(layout, dtype):
    shape, part, dims = LAYOUTS[layout]
    whole_numbers = noise(*shape, dtype=torch.int8).to(dtype)[part]
    result = torch.float32 if dtype.is_floating_point else None
    assert_matches_cpu(lambda x: x.sum(dims, dtype=result), whole_numbers, exact=True)


@pytest.mark.parametrize("layout", [name for name, (_, _, dims) in LAYOUTS.items() if len(dims) == 1])
def test_first_of_equal_maxima_wins(layout):
    shape, part, (dim,) = LAYOUTS[layout]
    assert_matches_cpu(lambda x: x.max(dim), noise(*shape).mul(3).round()[part], exact=True)


def test_index_counts_in_logical_order():
    assert_matches_cpu(torch.argmax, noise(6, 70, 5).permute(2, 0, 1))


def test_permuted_and_expanded_inputs():
    assert_matches_cpu(lambda x: x.sum(2), noise(4, 6, 5, 8).permute(0, 3, 1, 2), sums=True)
    assert_matches_cpu(lambda x: (x.sum(0), x.sum(1), x.sum()), noise(40).expand(30, 40), sums=True)


def test_half_sum_does_not_stall():
    assert torch.ones(50000, dtype=torch.float16, device="vk").sum().item() == 49984  # The nearest float16.


def test_small_input_takes_one_dispatch():
    x = noise(1024).bfloat16().to("vk")
    with counting() as counts:
        x.sum(dtype=torch.float32)
    assert counts["dispatches"] == 1
