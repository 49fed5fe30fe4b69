"""`import torch` loads the device where that does no harm, and always succeeds."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import torch_vk
import torch_vk_autoload


def declare_backend(site, name, target):
    """Writes what an installer does, so that the tests also run where torch-vk is only on the path."""
    folder = site / f"{name}-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[torch.backends]\n{name} = {target}\n")


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process that sees no CUDA device, with `tmp_path` first on its path."""
    declare_backend(tmp_path, "torch_vk", "torch_vk_autoload:autoload")

    def run(script, **variables):
        path = os.pathsep.join([str(tmp_path), str(Path(torch_vk.__file__).parent.parent)])
        defaults = {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = subprocess.run(command, env=os.environ | defaults | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_importing_torch_registers_the_device_and_starts_no_driver(python):
    result = python("""
        import sys, torch
        assert "libvulkan" not in open("/proc/self/maps").read()
        assert not sys.modules.keys() & {"torch._dynamo", "torch_vk._patches.inductor", "torch_vk._patches.libraries"}
        print("imported", file=sys.stderr)
        assert torch.arange(3).to("vk").tolist() == [0, 1, 2]
    """)
    assert result.stderr.startswith("imported")


def test_importing_torch_vk_first_works_too(python):
    result = python("import torch_vk, torch; print(torch.vk is torch_vk.vk)")
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_another_pytorch_is_told_so_and_keeps_working(python):
    script = """
        import torch
        torch.__version__ = "2.1.0"
        torch._import_device_backends()
        assert torch.ones(2).sum() == 2 and not hasattr(torch, "vk")
        try:
            import torch_vk
        except ImportError as error:
            print(error)
    """
    result = python(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    built_for = ".".join(torch.__version__.split(".")[:2])
    for text in (result.stdout, result.stderr):
        assert re.search(f"built for PyTorch .*{built_for}.*, but this is PyTorch 2.1.0", text)


def test_it_steps_aside_for_another_backend_and_can_be_imported_after_a_backward(python, tmp_path):
    declare_backend(tmp_path, "other", "builtins:int")
    result = python("""
        import torch
        assert not hasattr(torch, "vk")
        torch.ones((), requires_grad=True).exp().backward()
        import torch_vk
        x = torch.ones(2, device="vk", requires_grad=True)
        (3 * x).sum().backward()
        print(x.grad.tolist())
    """)
    assert result.stdout == "[3.0, 3.0]\n"


def test_on_a_mac_it_leaves_mps_alone_until_it_is_imported(python):
    script = """
        import torch
        torch.backends.mps.is_built = torch.backends.mps.is_available = lambda: True
        torch._import_device_backends()
        assert not hasattr(torch, "vk")
        import torch_vk
        x = torch.ones(2, device="vk", requires_grad=True)
        (3 * x).sum().backward()
        print(x.grad.tolist(), torch.accelerator.current_accelerator())
    """
    assert python(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0").stdout == "[3.0, 3.0] vk\n"


@pytest.mark.parametrize(("system", "suffix"), [("win32", "dll"), ("darwin", "dylib"), ("linux", "so")])
def test_the_library_fits_the_system_and_the_version(monkeypatch, tmp_path, system, suffix):
    for name in (f"{version}.{ending}" for version in ("2.11", "2.12") for ending in ("dll", "dylib", "so")):
        (tmp_path / f"libtorch_vk-torch{name}").touch()
    with monkeypatch.context() as patch:
        patch.setattr(torch_vk, "__file__", str(tmp_path / "__init__.py"))
        patch.setattr(sys, "platform", system)
        patch.setattr(torch, "__version__", "2.11.1+cpu")
        assert torch_vk._library_path().name == f"libtorch_vk-torch2.11.{suffix}"
        patch.setattr(torch, "__version__", "2.13.0")
        with pytest.raises(ImportError, match=r"Upgrade torch-vk, or .*torch==2\.12"):
            torch_vk._library_path()


@pytest.mark.parametrize(
    ("visible", "driver_file", "count", "expected"),
    [("0", True, None, True), ("0", False, 1, True), ("0", False, 0, False), ("", True, None, False)],
)
def test_a_cuda_build_counts_as_an_accelerator_only_with_a_device(monkeypatch, visible, driver_file, count, expected):
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        patch.setattr(torch.cuda, "_is_compiled", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: count)
        patch.setattr(os.path, "exists", lambda _: driver_file)
        assert torch_vk_autoload._has_cuda_device() == expected


@pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA device")
def test_cuda_still_trains_even_in_a_forked_child(python):
    script = """
        import os, torch
        assert not hasattr(torch, "vk")
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        x = torch.ones(2, device="cuda", requires_grad=True)
        (3 * x).sum().backward()
        print(x.grad.tolist())
    """
    assert python(script, CUDA_VISIBLE_DEVICES="0").stdout == "[3.0, 3.0]\n"
