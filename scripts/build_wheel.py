"""Builds a self-contained wheel for one PyTorch version. `make wheel` runs this in the project's environment."""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH_LIBRARIES = ("libc10.so", "libtorch_cpu.so")
BUNDLED_PACKAGES = ("glslang", "spirv-tools")


def run_module(*arguments: str | Path) -> None:
    if status := subprocess.run([sys.executable, "-m", *arguments]).returncode:
        sys.exit(status)


def fetch_torch(version: str, folder: Path) -> Path:
    """Unpacks the little of PyTorch's wheel that a build needs, and none of its CUDA dependencies."""
    package = folder / "torch"
    if not package.exists():
        folder.mkdir(parents=True, exist_ok=True)
        wanted = ("torch/include/", "torch/version.py", *(f"torch/lib/{name}" for name in TORCH_LIBRARIES))
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            run_module("pip", "download", "--no-deps", "--only-binary=:all:", "--dest", scratch, f"torch=={version}")
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(scratch, [name for name in wheel.namelist() if name.startswith(wanted)])
            Path(scratch, "torch").rename(package)
    return package


def add_bundled_licences(path: Path) -> None:
    """conda keeps a package's licences in its cache. auditwheel then adds them to the wheel's RECORD."""
    metadata = "-".join(path.name.split("-")[:2]) + ".dist-info"
    with zipfile.ZipFile(path, "a") as wheel:
        for name in BUNDLED_PACKAGES:
            record = json.loads(next(Path(sys.prefix, "conda-meta").glob(f"{name}-[0-9]*.json")).read_text())
            licences = list(Path(record["extracted_package_dir"], "info/licenses").glob("*"))
            if not licences:
                print(f"The wheel lacks the licence of {name}, which has left conda's cache.", file=sys.stderr)
            for licence in licences:
                wheel.write(licence, f"{metadata}/licenses/{name}/{licence.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="the PyTorch version, such as 2.11.0")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="the folder for the wheel")
    options = parser.parse_args()

    folder = ROOT / "build" / f"wheel-{options.version}"
    torch = fetch_torch(options.version, folder)
    settings = {
        "build-dir": folder / "cmake",
        "cmake.define.TORCH_VK_TORCH_DIR": torch,
        # Tells the wheels for different PyTorch versions apart.
        "wheel.build-tag": ".".join(options.version.split(".")[:2]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        flags = [f"--config-settings={name}={value}" for name, value in settings.items()]
        run_module("pip", "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", scratch, *flags, ROOT)
        wheel = next(Path(scratch).glob("*.whl"))
        add_bundled_licences(wheel)
        # auditwheel copies glslang in under a new name, so that it cannot clash with a driver's own copy.
        excluded = [f"--exclude={name}" for name in TORCH_LIBRARIES]
        run_module("auditwheel", "repair", *excluded, "--wheel-dir", options.output, wheel)


if __name__ == "__main__":
    main()
