import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import torch_vk
from tests.backend.process import run_python

ENABLED = Path(__file__).parent / "enabled"


def test_the_checks_in_a_process_that_enables_them():
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={ENABLED}"]
    variables = {"TORCH_VK_VISIBLE_DEVICES": "0,0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "HF_HUB_OFFLINE": 1}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    checks = sorted(ENABLED.glob("check_*.py"))
    result = run_python("-m", "pytest", *options, *checks, GLOO_SOCKET_IFNAME=loopback, **variables)
    assert result.returncode == 0, result.stdout + result.stderr


def test_nothing_is_patched_unless_asked(tmp_path):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "x")
    with pytest.raises(safetensors.SafetensorError):
        safetensors.torch.load_file(tmp_path / "x", device="vk")
    assert not torch.ones(1, device="vk").is_cuda


def test_enabling_without_a_device_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.vk, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="python -m torch_vk"):
        torch_vk.integrations.enable()
