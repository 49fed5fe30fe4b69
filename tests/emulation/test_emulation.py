"""Executes subgroups of 64, and other GPUs' matrices, by emulating them on lavapipe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.emulation.plugin import GPUS
from tests.support.devices import NO_MATRIX, current_figures
from tests.support.shares import share

PROJECT = Path(__file__).parent.parent.parent


def pytest_generate_tests(metafunc):
    """Vega is always among them, since all of its subgroups are of 64."""
    metafunc.parametrize("gpu", ["vega", *share(metafunc.config, (gpu for gpu in GPUS if gpu != "vega"), 1)])


def test_kernels_match_the_cpu(gpu, pytestconfig):
    if "llvmpipe" not in torch.vk.get_device_name() or current_figures()["float16_matrix"] == NO_MATRIX:
        pytest.skip("needs lavapipe with float16 matrices, which lets a kernel pass the limits that it names")
    options = [f"--emulate={gpu}", f"--seed={pytestconfig.option.seed}", *["--full"] * pytestconfig.option.full]
    command = [sys.executable, "-m", "pytest", "-q", "-ptests.emulation.plugin", "tests/emulation/cases.py", *options]
    environment = os.environ | {"TORCH_VK_VALIDATE": "0"}
    result = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
