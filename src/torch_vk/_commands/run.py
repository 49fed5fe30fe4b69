"""Runs a Python script, or an installed command, that was written for CUDA on "vk"."""

import argparse
import os
import runpy
import shutil
import sys
import sysconfig

from torch_vk import integrations, vk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is the name of a module")
    # One list, because argparse would drop a `--` that follows an argument of its own.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and after it, its own arguments")


def _has_device() -> bool:
    """Where processes fork, a child finds out: started drivers would keep the script's own children from the device."""
    if sys.platform != "linux":
        return vk.is_available()
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(not vk.is_available())
    finally:
        os._exit(1)


def _find(script: str) -> str | None:
    """The script, or else the command of that name that pip has installed beside this Python."""
    found = script if os.path.exists(script) else shutil.which(script, path=sysconfig.get_path("scripts"))
    return found and os.path.abspath(found)  # As Python's own `__file__` is, which outlasts a change of folder.


def main(arguments: argparse.Namespace) -> int:
    name = arguments.script[0]
    if not (script := name if arguments.is_module else _find(name)):
        print(f"python -m torch_vk run: there is no file {name}", file=sys.stderr)
        return 2
    if not _has_device():
        print(vk.show_config())
        return 1
    integrations._install(as_cuda=True)
    os.environ["TORCH_VK_AS_CUDA"] = "1"  # For the processes that it starts.
    sys.argv = arguments.script
    if arguments.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(script, run_name="__main__")
    return 0
