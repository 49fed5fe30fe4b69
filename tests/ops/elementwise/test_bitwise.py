import pytest
import torch

from tests.support import assert_matches_cpu


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
def test_shifts_past_the_width_move_every_bit_out(dtype):
    values, counts = torch.tensor([-100, -1, 0, 1, 77]), torch.tensor([-1, 0, 1, 7, 8, 15, 16, 32, 63, 64, 100])
    a, b = torch.cartesian_prod(values, counts).to(dtype).t().contiguous()
    assert_matches_cpu(lambda a, b: (a << b, a >> b), a, b)


def test_inverting_booleans_keeps_them_zero_or_one():
    assert_matches_cpu(lambda x: (~x).view(torch.uint8), torch.tensor([True, False]))
