"""The PyTorch versions that torch-vk supports, and the little of their wheels that a build needs."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
# A library that is built for one of these fits its later patch releases too.
VERSIONS = ("2.11.0", "2.12.0", "2.13.0", "2.14.0", "2.15.0", "2.16.0")
WANTED = ("torch/include/", "torch/version.py", "torch/lib/c10.", "torch/lib/libc10.")
WANTED += ("torch/lib/torch_cpu.", "torch/lib/libtorch_cpu.")


def fetch_torch(version: str, platform: str | None = None) -> Path:
    """Returns the folder of the `torch` package. `platform` is a wheel's tag, by default this machine's."""
    package = BUILD / "pytorch" / f"{version}-{platform or 'native'}"
    if not package.exists():
        package.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=package.parent) as scratch:
            options = [
                "--no-deps",
                "--only-binary=:all:",
                "--dest",
                scratch,
                *(["--platform", platform] if platform else []),
            ]
            subprocess.run([sys.executable, "-m", "pip", "download", *options, f"torch=={version}"], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(scratch, [name for name in wheel.namelist() if name.startswith(WANTED)])
            Path(scratch, "torch").rename(package)
    return package
