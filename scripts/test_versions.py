"""Tests the wheel in dist/ beside each PyTorch version, as pip installs both. `make test-versions` runs this."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from create_environment import run
from pytorch_wheels import BUILD, VERSIONS

# What depends most on PyTorch's version: its operators' forms, its compiler, and the Python that we patch.
TESTS = ("tests/tour.py", "tests/compile", "tests/integrations", "tests/distributed")
PACKAGES = """
    accelerate diffusers expecttest gguf hypothesis lightning onnx onnxruntime onnxscript peft pytest pytest-xdist
    safetensors scipy timm torchvision transformers
"""


def passes(version: str, wheel: Path, pytest_options: list[str]) -> bool:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        python = Path(folder, "bin/python")
        run(sys.executable, "-m", "venv", folder)
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", f"torch=={version}", wheel, *PACKAGES.split())
        check = subprocess.run([python, "-m", "torch_vk", "check"], cwd=folder)
        tests = subprocess.run([python, "-m", "pytest", *TESTS, *pytest_options], cwd=BUILD.parent)
    return check.returncode == tests.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--torch", nargs="*", default=[], help="such as 2.11.0; by default all supported versions")
    options, pytest_options = parser.parse_known_args()
    wheels = sorted((BUILD.parent / "dist").glob("*.whl"), key=os.path.getmtime)
    if not wheels:
        sys.exit("There is no wheel in dist/. Run `make wheel` first.")
    os.environ.setdefault("TORCH_VK_LOADER", str(Path(sys.prefix, "lib/libvulkan.so.1")))  # It finds lavapipe.
    if failed := [version for version in options.torch or VERSIONS if not passes(version, wheels[-1], pytest_options)]:
        sys.exit(f"Failed with PyTorch {', '.join(failed)}")


if __name__ == "__main__":
    main()
