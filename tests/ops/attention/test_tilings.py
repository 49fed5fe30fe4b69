"""The tilings that other GPUs are offered, as far as this device can run them. tests/emulation goes further."""

import torch

from tests.ops.attention.test_attention import check, operands
from tests.ops.attention.tilings import Case, cases, check_tilings
from tests.support.devices import DEVICES, imitating
from tests.support.shares import share

# Matrices that are not square, if this device has any, and dot products.
ALWAYS = [("battlemage", Case(torch.float16, 128, "causal")), ("rdna2", Case(torch.float16, 40, "masked"))]


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    dtypes = torch.float32, torch.float16, torch.bfloat16
    pairs = [(device, case) for device in ("own", *DEVICES) for case in cases(dtypes) if (device, case) not in ALWAYS]
    metafunc.parametrize(("device", "case"), ALWAYS + share(metafunc.config, pairs, 2), ids=str)


def test_tilings_match_the_cpu(device, case, pytestconfig):
    with imitating(None if device == "own" else device):
        check_tilings(case, pytestconfig)


def test_dot_products_in_the_least_shared_memory():
    """No tiling of 256 threads fits it."""
    with imitating("rdna2", shared_memory_bytes=16 << 10):
        check(*operands(20, 70, 32, torch.float16, grad=False))
