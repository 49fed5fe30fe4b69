"""Integers that stem from positions are the CPU's, however large they grow, and ordinary offsets keep 32 bits."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from tests.compile.compare import check


def from_positions(x, n):
    i = torch.arange(x.size(0), device=x.device)
    later = torch.arange(n, n + 10, device=x.device)
    large = (
        i * 2654435761 % 1000,
        i * 2654435761 // 77,
        (i + 5) // 2**32,
        (i + 5) % 2**32,
        x[i * 2654435761 % x.size(0)],
    )
    shifted = (
        later // 1000,
        later % 1000,
        i * n // 7,
        i // n,
        (i + n) % (n + 3),
        later.clamp(max=2**33) // 3,
        later < n + 4,
    )
    wrapped = (
        i * 6364136223846793005 % 1000,
        later * 2654435761 // 1000,
        i.int() * 123456789 // 1000,
        i.int() * 2**30 < 0,
    )
    narrowed = (i * 7).byte().long(), (i * 7).char() // 2, i.bool().long(), (i + 2**24).float().long()
    signed = (i - 50).fmod(7), (i - 50) % 7, (i - 50) // 7, (-i - 1) % -7, (i - 50).div(7, rounding_mode="trunc")
    return large, shifted, wrapped, narrowed, signed


def test_large_values_with_static_sizes():
    check(from_positions, torch.randn(100), 1_700_000_000_000)


def test_values_that_grow_after_compiling():
    compiled = torch.compile(from_positions, dynamic=True, fullgraph=True)
    for call, (size, n) in enumerate([(100, 5), (101, 2**31 - 4), (103, 1_700_000_000_000), (7, 2**55)]):
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            check(from_positions, torch.randn(size), n, compiled=compiled)


@pytest.mark.parametrize("dynamic", [False, True])
def test_indices_into_a_tensor_that_is_never_stored(dynamic):
    def function(x, ids, n):
        return x[:, None].expand(-1, n)[1, ids]

    compiled = torch.compile(function, dynamic=dynamic, fullgraph=True)
    for n in (50, 2**32 + 5)[not dynamic :]:
        check(function, torch.randn(3), torch.tensor([n - 1, -n, n // 2, 7]), n, compiled=compiled)


def test_ordinary_dynamic_shapes_divide_in_32_bits():
    def function(x, ids, table):
        heads = (x + F.embedding(ids, table)).unflatten(2, (4, -1)).transpose(1, 2)
        return heads.flatten(1).roll(3, 1) * 2, x.roll(5)

    inputs = torch.randn(3, 20, 24), torch.randint(9, (3, 20)), torch.randn(9, 24)
    _, (code,) = run_and_get_code(check, function, *inputs, compiled=torch.compile(function, dynamic=True))
    assert set(re.findall(r"(\w+) v\d+ = (?:quotient|modulo|floor_div|remainder|fmod)\(", code)) == {"Index"}


def test_floats_are_multiplied_by_zero():
    check(lambda x: (x * 0, x * 0.0, 0 * x + 1), torch.tensor([1, torch.inf, torch.nan, -torch.inf]))
