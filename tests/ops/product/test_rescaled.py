"""bfloat16 on float16 matrices must keep its whole range, and every digit. Without those matrices it must too."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.support import noise, to_device
from tests.support.devices import imitating
from tests.support.tilings import candidate

M, N, K = 48, 40, 200


@pytest.fixture(autouse=True, scope="module")
def only_float16_matrices():
    with imitating("rdna3", compute_units=1):
        yield


def spread(*shape, low, high):
    """Exponents from all over a range."""
    digits = (1 + torch.rand(shape)) * noise(*shape).sign()
    return torch.ldexp(digits, torch.randint(low, high + 1, shape)).bfloat16()


def multiply(a, b):
    """The sums in float32, before the rounding that would hide an error."""
    with candidate(0):
        return torch.mm(to_device(a), to_device(b), out_dtype=torch.float32).cpu()


def assert_summed_in_float32(a, b):
    """Each sum is held to its own terms, however large the others are."""
    exact, terms = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    assert ((multiply(a, b) - exact).abs() <= 2**-18 * terms).all()


@pytest.mark.parametrize(("of_a", "of_b"), [(0, 0), (100, -100), (-110, 120), (56, 56), (-56, -56)])
def test_any_scale(of_a, of_b):
    assert_summed_in_float32(spread(M, K, low=of_a - 5, high=of_a), spread(K, N, low=of_b - 5, high=of_b))


def test_rows_and_columns_of_very_different_scales():
    a, b = noise(M, K) * spread(M, 1, low=-50, high=50), noise(K, N) * spread(1, N, low=-50, high=50)
    assert_summed_in_float32(a.bfloat16(), b.bfloat16())


def test_small_elements_that_meet_large_ones():
    scales = 2.0 ** torch.randint(-110, 111, (K,))
    assert_summed_in_float32((noise(M, K) * scales).bfloat16(), (noise(K, N) / scales[:, None]).bfloat16())


@pytest.mark.parametrize(("low", "high"), [(-126, 126), (-29, 0), (-30, 0), (-60, 0), (-126, -96), (97, 126)])
def test_every_element_passes_through_unchanged(low, high):
    a, picks = spread(M, K, low=low, high=high), torch.randint(K, (N,))
    a[::3, ::5] = 0
    assert torch.equal(multiply(a, torch.eye(K, dtype=a.dtype)[:, picks].contiguous()), a[:, picks].float())


def test_infinities_and_nan_go_where_they_do_on_the_cpu():
    a, b = spread(M, K, low=-40, high=10), spread(K, N, low=-40, high=10)
    a[1, 3], a[2, 70], a[2, 71], a[5, 199], b[70, 4], b[3, 7] = math.inf, -math.inf, math.inf, math.nan, math.inf, 0
    a[9, 70] = 0
    actual, exact = multiply(a, b), (a.double()[:, :, None] * b.double()).sum(1)
    finite = exact.isfinite()
    torch.testing.assert_close(actual[~finite], exact[~finite].float(), equal_nan=True)
    assert ((actual - exact).abs() <= 2**-18 * (a.double().abs() @ b.double().abs()))[finite].all()


def test_what_lies_beside_an_operand_changes_nothing():
    a, rows = noise(M, K, dtype=torch.bfloat16), spread(K, N, low=-12, high=0)
    clean = multiply(a, rows[:, :37])
    rows[:, 37:] = 2.0**24
    assert torch.equal(multiply(a, rows[:, :37]), clean)


def test_a_convolution():
    x, weight = spread(2, 16, 9, 10, low=-80, high=-40), spread(24, 16, 3, 3, low=30, high=70)
    exact, terms = F.conv2d(x.double(), weight.double()), F.conv2d(x.double().abs(), weight.double().abs())
    with candidate(0):
        actual = F.conv2d(x.vk(), weight.vk()).cpu()
    assert ((actual - exact).abs() <= 2**-8 * exact.abs() + 2**-18 * terms).all()
