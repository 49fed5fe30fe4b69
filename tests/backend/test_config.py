"""`python -m torch_vk`, and what it says when something is missing."""

import dataclasses
import json

import pytest
import torch

from tests.backend.process import in_new_process, run_python
from torch_vk.vk import _config


def test_the_command_prints_versions_and_devices():
    result = run_python("-m", "torch_vk")
    assert result.returncode == 0
    for fact in (f"PyTorch {torch.__version__}", "Vulkan loader: 1.", torch.vk.get_device_name(), "vk:0", "has: "):
        assert fact in result.stdout
    assert "Installed libraries that torch-vk adapts" in result.stdout
    assert "no longer fits" not in result.stdout


def test_the_newest_software_driver_comes_first():
    adapters = [_config._describe_adapter(number)[0] for number in range(_config.native.adapter_count())]
    versions = [[*map(int, adapter.vulkan_version.split("."))] for adapter in adapters if adapter.kind == "software"]
    if len(versions) < 2:
        pytest.skip("needs two software drivers")
    assert versions[0] == max(versions)


def without_a_device():
    import pytest

    assert (torch.vk.is_available(), torch.accelerator.is_available()) == (False, False)
    with torch.profiler.profile():
        torch.ones(2, requires_grad=True).sum().backward()
    with pytest.raises(RuntimeError, match=r'There is no "vk" device.*python -m torch_vk'):
        torch.ones(2, device="vk")
    print(torch.vk.show_config())


def test_a_driver_that_fails_to_load_is_named(tmp_path):
    manifest = tmp_path / "driver.json"
    driver = {"library_path": "libabsent_driver.so", "api_version": "1.3.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    report = in_new_process(without_a_device, VK_DRIVER_FILES=manifest, VK_ICD_FILENAMES=manifest).stdout
    assert "no Vulkan driver could be started" in report
    assert "Install the GPU's driver" in report
    assert "The loader says: libabsent_driver.so: cannot open" in report


def test_a_missing_loader_says_what_to_install(tmp_path):
    (tmp_path / "libvulkan.so.1").touch()
    report = in_new_process(without_a_device, LD_LIBRARY_PATH=tmp_path).stdout
    assert "Vulkan loader: not found" in report
    assert "libvulkan1 on Debian" in report


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("TORCH_VK_VISIBLE_DEVICES", "99", 'names "99"'), ("TORCH_VK_DISABLE", "typo", "not one of: all, ")],
)
def test_a_bad_variable_is_explained_and_fails_the_command(variable, value, message):
    result = run_python("-m", "torch_vk", **{variable: value})
    assert result.returncode == 1
    assert message in result.stdout


def test_an_unusable_device_and_a_gpu_without_a_driver_get_advice(monkeypatch):
    old = dataclasses.replace(torch.vk.get_device_properties(), vendor_id=0x8086)
    monkeypatch.setattr(_config, "_describe_adapter", lambda _: (old, ["shaderInt64"]))
    monkeypatch.setattr(_config, "_installed_gpu_vendors", lambda: {0x8086, 0x10DE})
    report = torch.vk.show_config()
    assert "unusable: it lacks shaderInt64" in report
    assert "an NVIDIA GPU that no Vulkan driver offers. Install" in report
    assert "an Intel GPU" not in report
