import sys
from pathlib import Path

import pytest
import torch

import torch_vk
from tests.backend.process import in_new_process, run_python

ENABLED = Path(__file__).parent / "enabled"


def test_the_checks_in_a_process_with_two_devices():
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={ENABLED}"]
    variables = {"TORCH_VK_VISIBLE_DEVICES": "0,0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "HF_HUB_OFFLINE": 1}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    checks = sorted(ENABLED.glob("check_*.py"))
    result = run_python("-m", "pytest", *options, *checks, GLOO_SOCKET_IFNAME=loopback, **variables)
    assert result.returncode == 0, result.stdout + result.stderr


def test_cuda_is_not_mapped_unless_asked():
    assert not torch.ones(1, device="vk").is_cuda


def test_the_variable_turns_the_default_off_until_enable():
    def script():
        from lightning import Fabric

        torch.ones(1, device="vk")
        assert Fabric(devices=1).device.type != "vk"
        torch_vk.integrations.enable()
        assert Fabric(devices=1).device.type == "vk"

    in_new_process(script, TORCH_VK_INTEGRATIONS=0)


def test_enabling_without_a_device_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.vk, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="python -m torch_vk"):
        torch_vk.integrations.enable()
