import pytest
import torch

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize(("dim", "dtype"), [(0, torch.float32), (2, torch.float32), (0, torch.bfloat16)], ids=str)
def test_weight_norm(dim, dtype):
    v = noise(6, 40, 5, dtype=dtype)
    g = torch.rand_like(torch.norm_except_dim(v, 2, dim))
    assert_matches_cpu(torch._weight_norm, v.requires_grad_(), g.requires_grad_(), dim, sums=True)
