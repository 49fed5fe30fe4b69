import math

import pytest
import torch

from tests.support import assert_matches_cpu


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"])
def test_nan_infinities_and_zeros_compare_as_on_the_cpu(name):
    values = torch.tensor([math.nan, -math.inf, -1.0, -0.0, 0.0, math.inf])
    assert_matches_cpu(getattr(torch, name), *torch.cartesian_prod(values, values).t().contiguous())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("compare", [torch.eq, torch.ne])
def test_8_bit_floats_are_compared_by_value(compare, dtype):
    x = torch.tensor([0.0, -0.0, 1.5, math.nan]).to(dtype)
    assert_matches_cpu(lambda x: (compare(x[:, None], x), compare(x, 1.5)), x)
    assert [x[:end].vk().equal(x[:end].vk()) for end in (3, 4)] == [True, False]
