"""Compiles and links the whole library for arm64 macOS, against PyTorch's wheel. Nothing is run.

    python scripts/test_macos.py [VERSION]

Zig brings clang, libc++ and the system's headers. Its linker fails on any symbol that PyTorch does not export.
"""

import shlex
import sys
from pathlib import Path

from create_environment import run
from cross_build import CROSS, configure
from pytorch_wheels import VERSIONS, fetch_torch

ZIG = "ziglang==0.15.*"
MACOS = "14.0"  # The oldest that PyTorch's wheels run on.


def zig_tool(name: str, *words: str) -> Path:
    zig, tool = CROSS / "zig/ziglang/zig", CROSS / f"zig-{name}"
    if not zig.exists():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", CROSS / "zig", ZIG)
    tool.write_text(f'#!/bin/sh\nexec {shlex.join([str(zig), name, *words])} "$@"\n')
    tool.chmod(0o755)
    return tool


def main() -> None:
    version = sys.argv[1] if len(sys.argv) > 1 else VERSIONS[-1]
    target = f"--target=aarch64-macos.{MACOS}", "-g0", "-fno-sanitize=all"
    folder = configure(
        "macos",
        fetch_torch(version, f"macosx_{MACOS.replace('.', '_')}_arm64"),
        CMAKE_SYSTEM_NAME="Darwin",
        CMAKE_SYSTEM_PROCESSOR="arm64",
        CMAKE_C_COMPILER=zig_tool("cc", *target),
        CMAKE_CXX_COMPILER=zig_tool("c++", *target),
        CMAKE_AR=zig_tool("ar"),
        CMAKE_RANLIB=zig_tool("ranlib"),
        CMAKE_INSTALL_NAME_TOOL="true",
    )
    run("ninja", "-C", folder, "-k", "0", "torch_vk")


if __name__ == "__main__":
    main()
