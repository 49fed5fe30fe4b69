"""Compares attention with the CPU under each of the tilings that the device offers."""

import itertools
import random
from dataclasses import dataclass

import torch

from tests.ops.attention.test_attention import attend, operands
from tests.support import assert_matches_cpu, noise, to_device
from tests.support.tilings import candidate, each_candidate

DROPOUT = 0.25
# Both take several blocks or tiles of any tiling, and fill the last one only in part.
QUERIES, KEYS = 133, 139
# The keys' and the values' gradients have tilings of their own, together and apart.
GRADIENTS = "qkv", "qk", "v"


@dataclass(frozen=True)
class Case:
    dtype: torch.dtype
    head_size: int
    form: str

    def __str__(self):
        return f"{str(self.dtype).removeprefix('torch.')}-{self.head_size}-{self.form}"


def cases(dtypes):
    forms = "causal", "masked", "dropout", "decoding"
    return [Case(*case) for case in itertools.product(dtypes, (40, 80, 100, 128, 160, 256), forms)]


def with_dropout():
    """Attention with dropout, in which the CPU drops what the device's usual tiling does."""

    def seeded(*tensors):
        torch.vk.manual_seed(3)
        return attend(*tensors, dropout_p=DROPOUT, enable_gqa=True)

    zeros = torch.zeros(1, 2, QUERIES, 8), torch.zeros(1, 1, KEYS, 8)
    kept = seeded(*map(to_device, (*zeros, torch.eye(KEYS)[None, None]))).cpu() != 0

    def dropped(query, key, value):
        if not query.is_cpu:
            return seeded(query, key, value)
        return ((query @ key.mT * query.size(3) ** -0.5).softmax(-1) * kept / (1 - DROPOUT)) @ value

    return dropped


def comparison(case, gradients=GRADIENTS):
    if case.form == "decoding":
        tensors = operands(3, 1100, case.head_size, case.dtype, heads=4, key_heads=2, grad=False)
        mask = noise(3, 1100, dtype=case.dtype)
        return lambda: assert_matches_cpu(attend, *tensors, mask, enable_gqa=True, sums=True)

    inputs = operands(QUERIES, KEYS, case.head_size, case.dtype, heads=2, key_heads=1)
    mask = noise(QUERIES, KEYS, dtype=case.dtype).masked_fill(torch.rand(QUERIES, KEYS) < 0.3, -torch.inf)
    function, options = {
        "causal": lambda: (attend, {"is_causal": True, "enable_gqa": True}),
        "masked": lambda: (attend, {"attn_mask": mask, "enable_gqa": True}),
        "dropout": lambda: (with_dropout(), {}),
    }[case.form]()

    def compare():
        for wanted in gradients:
            tensors = [tensor.requires_grad_(name in wanted) for name, tensor in zip("qkv", inputs, strict=True)]
            assert_matches_cpu(function, *tensors, sums=True, **options)

    return compare


def check_tilings(case, config):
    """Every tiling under --full, and otherwise one of the first, for one set of gradients."""
    if config.option.full:
        each_candidate(comparison(case))
        return
    chance = random.Random(f"{config.option.seed} {case}")
    compare = comparison(case, [chance.choice(GRADIENTS)])
    with candidate(chance.randrange(3)) as counts:
        compare()
    assert counts[0] > 0
