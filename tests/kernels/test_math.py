"""The numerics library, on special values and across every magnitude, against the CPU in float64."""

import math

import mpmath
import pytest
import torch
from torch import special

from tests.support import assert_matches_cpu, needs_dtype

PRECISIONS = [torch.float32, torch.float64]
EDGES = [0.0, 0.5, 1.0, 2.0, 3.0, 10.0, 88.5, 89.2, 709.5, 1e-20, 1e20, 3e38, math.inf]
SPECIAL = [*EDGES, *(-x for x in EDGES), math.nan]


def uniform(limit, count=400):
    return (torch.rand(count, dtype=torch.float64) * 2 - 1) * limit


def spread(dtype):
    """Numbers of both signs and of every magnitude that is not denormal."""
    needs_dtype(dtype)
    decades = math.log10(torch.finfo(dtype).max) - 1
    far = [10 ** uniform(limit) * uniform(1).sign() for limit in (6, decades)]
    return torch.cat([uniform(1), uniform(4), uniform(30), *far]).to(dtype)


def singles(dtype):
    return torch.cat([torch.tensor(SPECIAL, dtype=dtype), spread(dtype)])


def pairs(dtype):
    first, second = torch.cartesian_prod(*[torch.tensor(SPECIAL, dtype=dtype)] * 2).unbind(1)
    others = spread(dtype)
    return torch.cat([first, others]), torch.cat([second, others[torch.randperm(len(others))]])


def assert_within(ulps, actual, exact, floor=0.0):
    """`floor` is the magnitude below which the error is absolute. A device may flush what is nearly denormal."""
    actual, info = actual.cpu(), torch.finfo(actual.dtype)
    atol = max(ulps * info.eps * floor, info.tiny / info.eps)
    torch.testing.assert_close(actual, exact.to(actual.dtype), rtol=ulps * info.eps, atol=atol, equal_nan=True)


def check(function, *inputs, ulps=4, floor=0.0):
    actual = function(*(x.to("vk") for x in inputs)).cpu()
    exact = function(*(x.to(torch.complex128 if x.is_complex() else torch.float64) for x in inputs))
    assert_within(ulps, actual, exact, floor)
    return actual, exact


ELEMENTARY = [
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc",
]  # fmt: skip


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_function_is_accurate_and_keeps_the_sign_of_zero(name, dtype):
    actual, exact = check(getattr(torch, name), singles(dtype), ulps=6)
    assert torch.equal(actual[exact == 0].signbit(), exact[exact == 0].signbit())


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", ["div", "pow", "atan2", "hypot"])
def test_function_of_two_numbers_is_accurate(name, dtype):
    check(getattr(torch, name), *pairs(dtype))


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_remainders_are_exact_however_large_the_quotient(dtype):
    a, b = spread(dtype), spread(dtype).flip(0)
    expected = torch.tensor([math.fmod(x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True)], dtype=dtype)
    assert_within(0, torch.fmod(a.to("vk"), b.to("vk")), expected)


def test_quotients_and_roots_are_correctly_rounded():
    a, b = uniform(100, 5000).float(), uniform(100, 5000).float()
    assert_matches_cpu(lambda a, b: (a / b, a / a, a / 255, a // b, a % b), a, b, exact=True)
    assert torch.equal(a.abs().to("vk").sqrt().cpu(), a.abs().double().sqrt().float())


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_whole_powers_and_their_logarithms_are_exact(dtype):
    needs_dtype(dtype)
    bases, exponents = torch.cartesian_prod(torch.arange(-10, 11), torch.arange(8)).unbind(1)
    powers = torch.pow(bases.to("vk", dtype), exponents.to("vk", dtype))
    assert torch.equal(powers.cpu(), (bases**exponents).to(dtype))
    n = torch.arange(11, dtype=dtype)
    for ours in (n.to("vk").exp2().log2(), (10**n).to("vk").log10(), n.square().to("vk").sqrt()):
        assert torch.equal(ours.cpu(), n)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tan", "asin", "acosh", "atanh"])
def test_complex_function_takes_the_side_of_a_cut_from_the_sign_of_zero(name, dtype):
    needs_dtype(dtype)
    parts = torch.tensor([0.0, -0.0, 0.5, -0.5, 3.0, -3.0, 1e-10, 40.0, -1e15], dtype=dtype.to_real())
    grid = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    check(getattr(torch, name), torch.cat([grid, torch.complex(uniform(4), uniform(4)).to(dtype)]), ulps=8)


def _ndtri(p):
    return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)


# PyTorch's CPU forms of several of these are themselves good to only 1e-9 or worse, so mpmath judges.
SPECIAL_FUNCTIONS = {
    "lgamma": (torch.lgamma, lambda x: mpmath.loggamma(x).real, -12, 40),
    "digamma": (torch.digamma, mpmath.digamma, 0, 40),
    "trigamma": (lambda x: x.polygamma(1), lambda x: mpmath.psi(1, x), 0, 40),
    "zeta": (lambda x: special.zeta(x, 0.75), lambda x: mpmath.zeta(x, 0.75), 1, 20),
    "igamma": (lambda x: x.igamma(x + 0.5), lambda x: mpmath.gammainc(x, 0, x + 0.5, regularized=True), 0, 60),
    "igammac": (lambda x: x.igammac(x + 1.5), lambda x: mpmath.gammainc(x, x + 1.5, regularized=True), 0, 60),
    "igammac_large": (lambda x: x.igammac(x + 64), lambda x: mpmath.gammainc(x, x + 64, regularized=True), 5e3, 2e4),
    "erfinv": (torch.erfinv, mpmath.erfinv, -1, 1),
    "ndtri": (special.ndtri, _ndtri, 0, 1),
    "log_ndtr": (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), -30, 8),
    "i0": (torch.i0, lambda x: mpmath.besseli(0, x), -20, 20),
    "i1e": (special.i1e, lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), -20, 20),
    "k0": (special.modified_bessel_k0, lambda x: mpmath.besselk(0, x), 0, 8),
    "k1e": (special.scaled_modified_bessel_k1, lambda x: mpmath.besselk(1, x) * mpmath.exp(x), 0, 8),
    "j0": (special.bessel_j0, lambda x: mpmath.besselj(0, x), -15, 15),
    "j1": (special.bessel_j1, lambda x: mpmath.besselj(1, x), -15, 15),
    "y0": (special.bessel_y0, lambda x: mpmath.bessely(0, x), 0, 15),
    "y1": (special.bessel_y1, lambda x: mpmath.bessely(1, x), 0, 15),
    "airy_ai": (special.airy_ai, mpmath.airyai, -8, 6),
}


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_normal_quantiles_are_accurate_far_into_the_tail(dtype):
    needs_dtype(dtype)
    p = torch.cat([torch.logspace(math.log10(torch.finfo(dtype).tiny) + 1, -1, 60, dtype=dtype), torch.rand(200) / 2])
    with mpmath.workdps(25):
        guesses = special.ndtri(p.double()).tolist()
        exact = [
            float(mpmath.findroot(lambda x, q=q: mpmath.log(mpmath.ncdf(x) / q), guess))
            for q, guess in zip(p.tolist(), guesses, strict=True)
        ]
    assert_within(8, special.ndtri(p.to("vk")), torch.tensor(exact, dtype=torch.float64))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
def test_special_function_is_accurate(name, dtype):
    needs_dtype(dtype)
    function, reference, low, high = SPECIAL_FUNCTIONS[name]
    # Odd multiples of 1/256, so that adding to them is exact and no pole is hit.
    x = (torch.linspace(low, high, 31, dtype=torch.float64)[1:-1] * 128).round().add(0.5).div(128)
    with mpmath.workdps(25):
        exact = torch.tensor([float(reference(mpmath.mpf(value))) for value in x.tolist()], dtype=torch.float64)
    assert_within(32, function(x.to("vk", dtype)), exact, floor=1.0)
