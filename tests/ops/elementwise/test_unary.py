import math

import pytest
import torch

from tests.support import assert_matches_cpu, needs_dtype, noise


@pytest.mark.parametrize("name", ["ceil", "floor", "trunc", "round", "frac", "abs", "neg", "sign", "nan_to_num"])
def test_ties_zeros_and_nan_come_out_as_on_the_cpu(name):
    x = torch.tensor([0.0, 0.25, 0.5, 1.5, 2.5, 2**23 - 0.5, 1e30, math.inf, math.nan])
    x, function = torch.cat([x, -x]), getattr(torch, name)
    assert_matches_cpu(function, x, exact=True)
    assert_matches_cpu(lambda x: function(x).signbit() & ~function(x).isnan(), x)


@pytest.mark.parametrize("name", ["ceil", "floor", "trunc", "round", "frac"])
def test_float64_is_rounded_at_every_magnitude(name):
    needs_dtype(torch.float64)
    values = [2**bits + rest for bits in range(54) for rest in (0, 0.25, 0.5, 0.75, 1.5)]
    x = torch.tensor([0, 0.25, 0.5, *values, 1e300, math.inf, math.nan], dtype=torch.float64)
    x, function = torch.cat([x, -x]), getattr(torch, name)
    assert_matches_cpu(function, x, exact=True)
    assert_matches_cpu(lambda x: function(x).signbit() & ~function(x).isnan(), x)


def test_complex_abs_is_real_and_cannot_be_in_place():
    z = noise(5, dtype=torch.complex64)
    assert_matches_cpu(lambda z, out: (z.abs(), torch.abs(z, out=out)), z, torch.zeros_like(z))
    with pytest.raises(RuntimeError, match="In-place abs"):
        z.to("vk").abs_()


def test_abs_takes_booleans_as_on_cuda():
    assert torch.tensor([True, False], device="vk").abs().tolist() == [True, False]
