"""Seeded programs with dynamic shapes, numbers that change, CPU scalars, and mutations through views."""

import random

import torch

from tests.compile.compare import assert_same

# `x` and `y` are matrices of one shape, `s` is a 0-d CPU tensor, `a` a float and `n` an integer. All hold multiples of
# a small power of two, so that no statement rounds.
STATEMENTS = [
    "{x} = s * {y} + a",
    "{x} = torch.where({y} > s, s, {x}) - (s + 1) * a",
    "{x} = torch.maximum(s, {y}).clamp(max=a * 4)",
    "{x} = torch.lerp({x}, {y}, s).add(a, alpha=2)",
    "{x} = {y}.clone()",
    "{x} = {y}.flip({dim}).roll({k}, {dim})",
    "{x} = {x} - {y}.amax({dim}, keepdim=True) + s * {y}.sum() % 2",
    "{x} = {y} + (rows[:, None] * 2654435761 + n) % 11",
    "{x} = {y}[(rows * n + {k}) % len(rows)] + (rows[:, None] + n) // 2**31 % 3",
    "{x} = torch.cat([{y}[{k}:], s * {x}[:{k}]])",
    "{x}.mul_(s)",
    "{x}[{k}:] = {y}[:-{k}].clone()",
    "{x}[:, :-{k}] = {y}[:, {k}:] * a",
    "{x}[:, {k}:].add_({y}[:, :-{k}].clone())",
    "{x}[::2].sub_(s)",
    "{x}[{k}] = {y}[0].flip(0)",
    "{x}[:, {k}] = s",
    "{x}.t()[{k}:].copy_({y}.t()[:-{k}].clone())",
    "{x}[:4, :4] = {y}[:4, :4].t().clone()",
    "{x}.diagonal().add_({y}.diagonal().flip(0))",
    "{x}[rows.flip(0)] = {y}.clone()",
    "{x}[rows[:{k}] + 1] = s",
    "{x}.masked_fill_({y} > a, s)",
    "old = {x}.clone(); {x}.copy_({y}); {y}.copy_(old)",
    "torch._foreach_add_([{x}], [{y}.flip({dim})])",
    "s.add_(0.5)",
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(300 if metafunc.config.getoption("--full") else 3))


def program(chance):
    lines = ["rows = torch.arange(u.size(0), device=u.device)", "w = u + v"]
    for statement in chance.choices(STATEMENTS, k=chance.randint(3, 6)):
        x, y = chance.choices("uvw", k=2)
        lines.append(statement.format(x=x, y=y, dim=chance.randrange(2), k=chance.randint(1, 3)))
    return "\n    ".join(["def function(u, v, s, a, n):", *lines, "return u + 1, v.sum(0), w"])


def test_a_random_program(seed):
    chance, names = random.Random(seed), {"torch": torch, "__name__": __name__}
    source = program(chance)
    print(source)
    exec(source, names)
    compiled = torch.compile(names["function"], fullgraph=True, dynamic=chance.choice([True, True, None]))
    for n in (5, 2**31 - 3, 2**40 + 1):
        shape = chance.sample([5, 8, 37, 64, 130], 2)
        matrices = [torch.randint(-4, 5, shape).float() for _ in range(2)]
        s, a = chance.choice([0.5, 2.0, -1.0]), chance.choice([0.25, 1.5, 3.0])
        ours, theirs = ([*(x.to(device, copy=True) for x in matrices), torch.tensor(s)] for device in ("vk", "cpu"))
        assert_same([compiled(*ours, a, n), ours], [names["function"](*theirs, a, n), theirs])
