"""Elementwise work after a product or a convolution runs in that kernel."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.compile.compare import assert_same, check
from tests.support import counting, noise

LAST = torch.channels_last


def image(*shape, dtype=torch.float32):
    return noise(*shape, dtype=dtype).contiguous(memory_format=LAST)


def stage(x, weight, bias, residual):
    return F.relu(F.conv2d(x, weight, bias, padding=1) + residual)


def dispatches(function, *inputs, compiled=None):
    """Of a second call, since the first may check the driver too."""
    compiled = compiled or torch.compile(function, fullgraph=True)
    return [check(function, *inputs, compiled=compiled) for _ in range(2)][1]["dispatches"]


# Each gives a function and its inputs.
ONE_DISPATCH = {
    "activation": lambda: (lambda *x: F.gelu(F.linear(*x)), noise(2, 20, 16), noise(24, 16), noise(24)),
    "residual in float32": lambda: (
        lambda x, w, r: r + F.linear(x, w),
        noise(2, 20, 16, dtype=torch.int8).bfloat16(),
        noise(24, 16, dtype=torch.int8).bfloat16(),
        noise(2, 20, 24),
    ),
    "cast": lambda: (lambda a, b: (a @ b).half(), noise(20, 16), noise(16, 24)),
    "one row": lambda: (lambda x, w, gate: F.silu(gate) * F.linear(x, w), noise(1, 16), noise(24, 16), noise(24)),
    "mask": lambda: (lambda a, m: (a @ a.mT).masked_fill(m, -1), noise(3, 20, 16), noise(20, 20) > 0),
    "transposed slices": lambda: (lambda a, b: (a @ a.T).T * b[1:, 2:] - b[:-1, :-2], noise(20, 16), noise(21, 22)),
    "convolution": lambda: (stage, image(2, 8, 5, 6), image(12, 8, 3, 3), noise(12), noise(2, 12, 5, 6)),
}
OTHERS = {
    "both are needed": lambda: (lambda a: (y := a @ a, y.sin()), noise(20, 20)),
    "read twice": lambda: (lambda a: (y := a @ a) * y.T, noise(20, 20)),
    "a part": lambda: (lambda a: (a @ a)[1:, ::2].sin(), noise(20, 20)),
    "broadcast": lambda: (lambda a, b: a @ a + b, noise(20, 20), noise(3, 20, 20)),
    "positions": lambda: (lambda a: (a @ a).tril().cos(), noise(20, 20)),
    "flipped": lambda: (lambda a: a @ a + a.flip(0), noise(20, 20)),
    "split rows": lambda: (lambda x, w, p: F.linear(x, w) + p, noise(2, 20, 16), noise(24, 16), noise(20, 24)),
    "heads": lambda: (lambda a: (a @ a).view(4, 5, 2, 10).transpose(1, 2).contiguous().sin(), noise(20, 20)),
    "scaled": lambda: (lambda a: torch.addmm(a, a, a, alpha=2, beta=3).relu(), noise(20, 20)),
    "gated": lambda: (lambda a, b: F.silu(a @ b) * (b @ a), noise(20, 20), noise(20, 20)),
    "a changed factor": lambda: (lambda a, i: a @ a + a.index_put_((i,), a[:2] * 2), noise(20, 20), torch.arange(2)),
    "joined": lambda: (
        lambda x, w: torch.cat([F.silu(F.conv2d(x, w)), F.conv2d(x, w * 2).relu(), x.cumsum(1)], 1),
        image(2, 8, 5, 6),
        image(4, 8, 1, 1),
    ),
    "transposed and depthwise": lambda: (
        lambda x, w, b: F.conv2d(F.conv_transpose2d(x, w, b, 2, 1, 1, groups=8).tanh(), w, groups=8).sigmoid(),
        image(2, 8, 5, 6),
        noise(8, 1, 3, 3),
        noise(8),
    ),
    "a complex row": lambda: (
        lambda x, w, z: (F.conv2d(x, w), z.reciprocal()),
        image(2, 8, 5, 6),
        image(4, 8, 1, 1),
        noise(4, dtype=torch.complex64),
    ),
    "training": lambda: (
        lambda x, w: F.linear(F.gelu(F.linear(x, w)), w).relu(),
        noise(20, 16).requires_grad_(),
        noise(16, 16).requires_grad_(),
    ),
}


@pytest.mark.parametrize("name", ONE_DISPATCH)
def test_it_is_one_dispatch(name):
    assert dispatches(*ONE_DISPATCH[name]()) == 1


@pytest.mark.parametrize("name", OTHERS)
def test_it_is_right_whether_fused_or_not(name):
    check(*OTHERS[name]())


def test_sizes_may_change():
    def function(x, weight, residual):
        return F.linear(x, weight).relu() + residual

    compiled = torch.compile(function, dynamic=True)
    for batch, length in (2, 7), (3, 9):
        inputs = noise(batch, length, 16), noise(24, 16), noise(batch, length, 24)
        assert dispatches(function, *inputs, compiled=compiled) == 1


@torch.no_grad()
def test_a_batch_norm_in_evaluation_folds_into_the_convolution():
    model = nn.Sequential(nn.Conv2d(8, 12, 3), nn.BatchNorm2d(12), nn.SiLU()).to(memory_format=LAST)
    x = image(2, 8, 7, 6)
    model(x)
    expected = model.eval()(x)
    compiled, x = torch.compile(model.vk()), x.vk()
    compiled(x)
    with counting() as counts:
        actual = compiled(x)
    assert counts["dispatches"] == 2  # The other is over the 12 channels.
    assert_same(actual, expected)
