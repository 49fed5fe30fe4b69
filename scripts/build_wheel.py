"""Builds this system's wheel, with a library for each PyTorch version. `make wheel` runs this."""

import argparse
import sys
import tempfile
from pathlib import Path

import fetch_glslang
from create_environment import run
from old_linux import TAG, OldLinux
from pytorch_wheels import BUILD, VERSIONS, fetch_torch

FOLDER = BUILD / "wheel"


def build(output: str | Path, definitions: dict[str, str | Path]) -> None:
    settings = {f"cmake.define.{name}": value for name, value in definitions.items()} | {"build-dir": FOLDER / "cmake"}
    flags = [f"--config-settings={name}={value}" for name, value in settings.items()]
    options = "--verbose", "--no-build-isolation", "--no-deps", "--wheel-dir", output
    run(sys.executable, "-m", "pip", "wheel", *options, *flags, BUILD.parent)


def build_for_old_linux(output: Path, definitions: dict[str, str | Path]) -> None:
    system = OldLinux(FOLDER)
    fetch_glslang.fetch(FOLDER / "fetched")
    definitions |= {
        "CMAKE_CXX_COMPILER": system.compiler,
        "CMAKE_CXX_STANDARD_LIBRARIES": " ".join(["-Wl,--exclude-libs=ALL", *system.libraries]),
        "TORCH_VK_GLSLANG_DIR": system.glslang(FOLDER / "fetched", FOLDER / "glslang"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        build(scratch, definitions)
        # It gives the tag only to a wheel that deserves it.
        options = "--exclude=libc10.so", "--exclude=libtorch_cpu.so", f"--plat={TAG}", "--only-plat"
        run(sys.executable, "-m", "auditwheel", "repair", *options, "--wheel-dir", output, *Path(scratch).glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=VERSIONS, help="such as 2.11.0; by default all supported ones")
    parser.add_argument("--output", type=Path, default=BUILD.parent / "dist", help="the folder for the wheel")
    options = parser.parse_args()
    torches = ";".join(fetch_torch(version).as_posix() for version in options.versions)
    (build_for_old_linux if sys.platform == "linux" else build)(options.output, {"TORCH_VK_TORCH_DIR": torches})


if __name__ == "__main__":
    main()
