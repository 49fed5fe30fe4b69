import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, needs_dtype, noise


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, torch.inf])
def test_batches_broadcast_and_equal_rows_have_no_gradient(p):
    x, y = noise(2, 1, 70, 19), noise(3, 37, 19)
    y[0, 0] = x[0, 0, 0]
    mode = "donot_use_mm_for_euclid_dist"
    assert_matches_cpu(torch.cdist, x.requires_grad_(), y.requires_grad_(), p, mode, sums=True)


@pytest.mark.parametrize("rows", [1, 2, 71])
def test_pdist(rows):
    assert_matches_cpu(F.pdist, noise(rows, 5).requires_grad_(), sums=True)


def test_the_wider_maximum_norm_of_complex_numbers_finds_its_element():
    x = noise(200, 3, dtype=torch.complex64).requires_grad_()
    assert_matches_cpu(torch.abs, x.detach(), exact=True)
    needs_dtype(torch.float64)
    assert_matches_cpu(lambda x: [torch.linalg.vector_norm(row, torch.inf, dtype=torch.cdouble) for row in x[:9]], x)
