import pytest
import torch

from tests.support import assert_matches_cpu


def extrema(x):
    return x.max(), x.amin(1), x.aminmax(dim=1), x.max(1), x.min(1)


def test_nan_wins_and_infinities_count():
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[0.5, nan, -inf, nan], [4.0, inf, -2.0, inf], [-inf] * 4, [inf] * 4])
    assert_matches_cpu(extrema, x, exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_ends_of_an_integer_range(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.tensor([[low, low], [high, high], [high - 1, high], [low + 1, low]], dtype=dtype)
    assert_matches_cpu(extrema, x, exact=True)


def test_nothing_has_no_maximum():
    with pytest.raises(RuntimeError, match="Specify the reduction dim"):
        torch.empty(0, device="vk").max()
