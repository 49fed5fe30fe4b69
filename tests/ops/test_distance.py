import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, torch.inf])
def test_batches_broadcast_and_equal_rows_have_no_gradient(p):
    x, y = noise(2, 1, 70, 19), noise(3, 37, 19)
    y[0, 0] = x[0, 0, 0]
    mode = "donot_use_mm_for_euclid_dist"
    assert_matches_cpu(torch.cdist, x.requires_grad_(), y.requires_grad_(), p, mode, sums=True)


@pytest.mark.parametrize("rows", [1, 2, 71])
def test_pdist(rows):
    assert_matches_cpu(F.pdist, noise(rows, 5).requires_grad_(), sums=True)
