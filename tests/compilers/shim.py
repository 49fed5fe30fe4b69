"""Starts launch.py on one of Mesa's drivers, which `make test-compilers` has unpacked into build/mesa."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.compilers.gpus import GPUS
from tests.compilers.records import read_cases

PROJECT = Path(__file__).parent.parent.parent
MESA, OUTPUT = PROJECT / "build/mesa", PROJECT / "build/compilers"
LOADER = OUTPUT / "loader.so"


def build_loader():
    sources = Path(__file__).parent / "loader"
    if LOADER.exists() and all(path.stat().st_mtime < LOADER.stat().st_mtime for path in sources.iterdir()):
        return
    OUTPUT.mkdir(parents=True, exist_ok=True)
    flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{sys.prefix}/include"]
    subprocess.run(["c++", *flags, sources / "loader.cpp", "-o", LOADER], check=True)


def compile_for(name, pattern=""):
    """The cases that match `pattern`, as compiled for that GPU. Their files stay in build/compilers/NAME."""
    if not (MESA / "usr").exists():
        raise FileNotFoundError(f"{MESA} has no drivers. `make test-compilers` unpacks them.")
    gpu, folder = GPUS[name], OUTPUT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    libraries = next(MESA.glob("usr/lib/*-linux-gnu"))
    shim = f"lib{'amdgpu' if gpu.driver == 'radeon' else 'intel'}_noop_drm_shim.so"
    # The drivers need Debian's C library, and the shims do not see the calls of an older libdrm, such as conda's.
    preloads = " ".join(str(libraries / library) for library in (shim, "libdrm.so.2", "libdrm_amdgpu.so.1"))
    start = [next(libraries.glob("ld-linux*")), "--library-path", libraries, "--preload", preloads, sys.executable]
    variables = {
        "AMDGPU_GPU_ID" if gpu.driver == "radeon" else "INTEL_STUB_GPU_DEVICE_ID": gpu.chip,
        "VK_DRIVER_FILES": str(next(MESA.glob(f"usr/share/vulkan/icd.d/{gpu.driver}_icd*.json"))),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "TORCH_VK_LOADER": str(LOADER),
        # What is stored here about the GPU is make-believe, so it must never reach the user's own folder.
        "TORCH_VK_CACHE_DIR": str(folder / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCH_VK_VALIDATE": "0",
        "TORCH_VK_TRUST_DRIVER": "1",  # No known answer would come out.
        # The loader answers a read by the host as the copy is recorded, so there must be one.
        "TORCH_VK_DISABLE": ",".join(filter(None, ["unified_memory", os.environ.get("TORCH_VK_DISABLE")])),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [*start, "-m", "tests.compilers.launch", name, folder, pattern]
    result = subprocess.run(command, cwd=PROJECT, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        output = (result.stdout + result.stderr)[-4000:]
        raise RuntimeError(f"The process for {name} ended with status {result.returncode}:\n{output}")
    return read_cases(folder)
