import pytest
import torch

from tests.support import assert_close, assert_matches_cpu


def test_large_integers_never_pass_through_a_float():
    x = torch.tensor([2**24 + 1, -(2**31) - 3, 2**53 + 1, -(2**62) - 1])

    def arithmetic(x):
        return x + (2**40 + 1), x * 3, x % 1013, x // 11, x.abs(), x**2, x.clamp(max=2**53), x > 2**53

    assert_matches_cpu(arithmetic, x, exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_division_rounds_by_the_signs_of_its_operands(dtype):
    values = torch.tensor([-127, -7, -6, -1, 1, 2, 6, 7, 127], dtype=dtype)

    def divisions(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")

    assert_matches_cpu(divisions, *torch.cartesian_prod(values, values).t().contiguous(), exact=True)


@pytest.mark.parametrize("scale", [2e-38, 1.0, 5e37, 1e38])
def test_complex_division_at_the_ends_of_the_range(scale):
    """The reciprocal of the largest divisors is denormal, and their sum overflows."""
    a, b = torch.tensor([3 + 2j, 1 - 3j, 2j]), torch.tensor([3 + 3j, -1 + 3j, 2])
    assert_close((a * scale).vk() / (b * scale).vk(), a / b)


def test_dividing_integers_by_the_number_zero_raises():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.ones(3, dtype=torch.int64, device="vk") // 0


@pytest.mark.parametrize(
    "divide",
    [torch.floor_divide, torch.remainder, torch.fmod, lambda a, b: a.div_(b, rounding_mode="trunc")],
    ids=["floor", "remainder", "fmod", "trunc"],
)
def test_dividing_integers_by_a_zero_on_the_device_raises_at_the_next_wait(divide):
    divisor = torch.arange(-1, 6, device="vk")
    quotient = divide(torch.ones_like(divisor), divisor)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        quotient.cpu()
    assert_matches_cpu(divide, torch.ones(7), torch.arange(-1.0, 6))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 0.5, -0.5, -1, -2, 5, 1.7])
def test_power_of_a_number(exponent):
    assert_matches_cpu(torch.pow, torch.tensor([-2.0, -0.5, 0.0, 0.3, 1.0, 7.0, float("nan")]), exponent)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_nextafter_steps_in_the_stored_dtype(dtype):
    values = torch.tensor([0.0, 1.0, -1.0, 3.5, float("inf"), float("nan")], dtype=dtype)
    a, b = torch.cartesian_prod(values, values).t().contiguous()
    torch.testing.assert_close(a.to("vk").nextafter(b.to("vk")).cpu(), a.nextafter(b), rtol=0, atol=0, equal_nan=True)


def test_ldexp_reaches_results_whose_power_of_two_would_overflow():
    x, exponents = torch.tensor([1e-30, 1e30, 0.0, -3.0, 1.0]), torch.tensor([200, -200, 5000, 4, 5000])
    assert_matches_cpu(torch.ldexp, x, exponents, exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_quotient_is_rounded_before_it_is_truncated(dtype):
    b = torch.linspace(1, 2, 300).to(dtype)
    assert_matches_cpu(torch.div, b * 99, b, rounding_mode="trunc", exact=True)
