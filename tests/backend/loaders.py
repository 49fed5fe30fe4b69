"""Runs a function on a Vulkan loader of the tests' own, which stands in front of the real one."""

import ctypes
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest


def build_loader(name, folder):
    folders = [Path(prefix, "include") for prefix in (sys.prefix, "/usr")]
    headers = next((folder for folder in folders if (folder / "vulkan/vulkan_core.h").exists()), None)
    if headers is None or shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler and the Vulkan headers")
    library, source = str(folder / f"{name}.so"), Path(__file__).with_name(f"{name}.cpp")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{headers}", f"-Wl,-rpath,{sys.prefix}/lib"]
    subprocess.run(["c++", *flags, source, "-ldl", "-o", library], check=True)
    return library


def _call(library, variables, function, *args):
    os.environ.update(TORCH_VK_LOADER=library, TORCH_VK_HOLD_CLOCK="0", **variables)
    try:
        return function(ctypes.CDLL(library), *args)
    except pytest.fail.Exception as failure:  # Neither outcome can be pickled.
        raise AssertionError(str(failure)) from None
    except pytest.skip.Exception as reason:
        raise NotImplementedError("skip", str(reason)) from None


def call_with_loader(library, function, *args, **variables):
    """Calls a function with the loader, in a process that has started no driver. A crash or a hang fails the test."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "pytest", "torch.fx.experimental.symbolic_shapes", "torch_vk"])
    process = ProcessPoolExecutor(1, context)
    try:
        return process.submit(_call, library, variables, function, *args).result(timeout=200)
    except NotImplementedError as error:
        if error.args[:1] == ("skip",):
            pytest.skip(error.args[1])
        raise
    finally:
        process.shutdown(wait=False)
