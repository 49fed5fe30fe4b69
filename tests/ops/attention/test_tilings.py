"""The tilings that other GPUs are offered, as far as this device can run them. tests/emulation goes further."""

import contextlib

import torch

from tests.ops.attention.tilings import cases, check_tilings, share
from tests.support.devices import DEVICES, imitating


def pytest_generate_tests(metafunc):
    dtypes = torch.float32, torch.float16, torch.bfloat16
    pairs = [(device, case) for device in ("own", *DEVICES) for case in cases(dtypes)]
    metafunc.parametrize(("device", "case"), share(metafunc.config, pairs, 6), ids=str)


def test_tilings_match_the_cpu(device, case, pytestconfig):
    with contextlib.nullcontext() if device == "own" else imitating(device):
        check_tilings(case, pytestconfig)
