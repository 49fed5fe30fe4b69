"""Checks every kernel in a kernel cache with spirv-val, and lists the shader files that none of them was made from.

    python scripts/check_kernels.py CACHE [--metal]

`--metal` also translates each kernel to Metal with SPIRV-Cross, as MoltenVK does.
"""

import argparse
import os
import re
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SHADERS = Path(__file__).parent.parent / "csrc/kernels"
HEADER = struct.Struct("4Q")  # Mirrors csrc/runtime/compiler/disk_cache.cpp.
VALIDATE = ["spirv-val", "--target-env", "vulkan1.2", "-"]
TRANSLATE = ["spirv-cross", "--msl", "--msl-version", "30000", "-"]


@dataclass(frozen=True)
class Kernel:
    path: Path
    source: str
    spirv: bytes

    @property
    def parts(self) -> list[str]:
        """The files that its source was made from, and its name."""
        return re.findall(r'^#line 1 "(.*)"', self.source, re.MULTILINE)


def read_kernel(path: Path) -> Kernel:
    entry = path.read_bytes()
    _, key_bytes, spirv_bytes, _ = HEADER.unpack_from(entry)
    key, rest = entry[HEADER.size : HEADER.size + key_bytes], entry[HEADER.size + key_bytes :]
    return Kernel(path, key[key.index(b"#version") :].decode(), rest[:spirv_bytes])


def complaints(command: list[str], kernels: list[Kernel]) -> list[str]:
    def complaint(kernel: Kernel) -> str | None:
        result = subprocess.run(command, input=kernel.spirv, capture_output=True)
        name = next((part for part in kernel.parts if not part.endswith(".glsl")), "kernel")
        if b"clang::optnone" in result.stdout:
            return f"{command[0]}: {name} ({kernel.path}) calls a function that Metal may not optimize"
        return f"{command[0]}: {name} ({kernel.path}): {result.stderr.decode()[:500]}" if result.returncode else None

    if shutil.which(command[0]) is None:
        return [f"{command[0]} is not installed"]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(filter(None, threads.map(complaint, kernels)))


def check(cache: Path, metal: bool) -> bool:
    kernels = [read_kernel(path) for path in sorted(cache.rglob("*.kernel"))]
    failures = complaints(VALIDATE, kernels) + (complaints(TRANSLATE, kernels) if metal else [])
    files = {path.relative_to(SHADERS).as_posix() for path in SHADERS.rglob("*.glsl")}
    unused = files.difference(*(kernel.parts for kernel in kernels))
    print(*failures, sep="\n", end="\n" if failures else "")
    print(f"{len(kernels)} kernels, {len(failures)} failures. Files not used: {', '.join(sorted(unused)) or 'none'}")
    return bool(kernels) and not failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--metal", action="store_true")
    options = parser.parse_args()
    sys.exit(0 if check(options.cache, options.metal) else 1)
