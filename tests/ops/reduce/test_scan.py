import pytest
import torch

from tests.support import assert_matches_cpu, noise


def test_large_integers_add_up_exactly():
    assert_matches_cpu(torch.cumsum, torch.tensor([2**24 + 5, -(2**31) - 9, 2**45 + 3, -(2**60) - 1]), 0, exact=True)


# op_db's samples reach 10,000, where ATen's formula for the gradient keeps three digits on any device.
@pytest.mark.parametrize(("dim", "dtype"), [(0, torch.float32), (1, torch.float32), (0, torch.complex64)], ids=str)
def test_logcumsumexp(dim, dtype):
    x = noise(9, 70, dtype=dtype) / 2
    assert_matches_cpu(torch.logcumsumexp, x.requires_grad_(), dim, sums=True)


def test_logcumsumexp_of_extreme_values():
    x = torch.tensor([-torch.inf, -torch.inf, -1e4, 0.5, 1e4, 1e4, torch.inf, torch.inf, 1.0, torch.nan, 2.0])
    assert_matches_cpu(torch.logcumsumexp, x, 0)
