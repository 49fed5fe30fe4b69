"""Seeded programs over operands of random sizes, strides and dtypes, tuned for devices of random sizes."""

import random

import torch
import torch.nn.functional as F

from tests.compile.compare import check, tuned_for

SIZES = [1, 2, 3, 4, 8, 12, 16, 24, 37, 40, 64, 100, 260, 1030]
MOST_ELEMENTS = 120_000
# Each keeps the shape, and whole numbers whole, so that no rounding can move a tie.
STEPS = [
    lambda x, y, dim: x + y,
    lambda x, y, dim: x - y.sum(dim, keepdim=True) % 5,
    lambda x, y, dim: x.amax(dim, keepdim=True) - x,
    lambda x, y, dim: x + (x * y).argmax(dim, keepdim=True) % 3,
    lambda x, y, dim: x + x.sum([d for d in range(x.dim()) if d != dim] or [0], keepdim=True) % 3,
    lambda x, y, dim: torch.cat([y, x], dim).narrow(dim, x.size(dim) // 2, x.size(dim)),
    lambda x, y, dim: F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [4, 0], value=2).narrow(dim, 0, x.size(dim)),
    lambda x, y, dim: x.gather(dim, y.long() % x.size(dim)),
    lambda x, y, dim: x.flip(dim) * (y > 0),
    lambda x, y, dim: x.movedim(dim, -1).reshape(x.shape) - y,
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(150 if metafunc.config.getoption("--full") else 6))


def operand(shape, chance):
    order = list(range(len(shape)))
    if chance.random() < 0.4:
        chance.shuffle(order)
    sizes = [shape[dim] for dim in order]
    padded = -(-sizes[-1] // 8) * 8 if chance.random() < 0.4 else sizes[-1]
    dtype = chance.choice([torch.float32, torch.bfloat16, torch.int8, torch.int64])
    whole = torch.randint(-4, 5, (*sizes[:-1], padded)).to(dtype)
    return whole[..., : sizes[-1]].permute([order.index(dim) for dim in range(len(shape))])


def test_a_random_program(seed):
    chance, shape = random.Random(seed), [MOST_ELEMENTS + 1]
    while torch.Size(shape).numel() > MOST_ELEMENTS:
        shape = chance.choices(SIZES, k=chance.randint(2, 4))
    steps = [(chance.choice(STEPS), chance.randrange(len(shape))) for _ in range(chance.randint(1, 3))]
    broadcast = [size if chance.random() < 0.75 else 1 for size in shape]

    def function(x, y):
        x, y = x.float(), y.float().expand_as(x)
        for step, dim in steps:
            x = step(x, y, dim)
        return x, x.bfloat16().contiguous(), x.var(steps[0][1], correction=0)

    compiled = torch.compile(function, fullgraph=True, dynamic=chance.random() < 0.25)
    with tuned_for(chance.choice([1, 8, 132])):
        check(function, operand(shape, chance), operand(broadcast, chance), compiled=compiled)
