import pytest
import torch

from tests.support import assert_matches_cpu, noise


@pytest.mark.parametrize("dim", [0, 1, None])
def test_variance_survives_a_large_mean(dim):
    x = noise(700, 130) + 1000
    torch.testing.assert_close(x.to("vk").var(dim).cpu(), x.double().var(dim).float(), rtol=1e-4, atol=0)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_nothing_has_no_variance_whatever_the_correction():
    assert_matches_cpu(torch.var, noise(0), correction=-1)


def test_constant_has_no_deviation():
    assert_matches_cpu(torch.std_mean, torch.full((30001,), 0.3), exact=True)


@pytest.mark.parametrize("order", [0, 1, 2, 2.5, -1, torch.inf, -torch.inf])
def test_every_order_of_norm(order):
    assert_matches_cpu(torch.linalg.vector_norm, noise(5, 70), order, 1, sums=True)


def test_half_norm_does_not_overflow():
    assert_matches_cpu(torch.linalg.vector_norm, torch.full((400,), 300.0, dtype=torch.float16))
