"""Runs a Python script that was written for CUDA on "vk"."""

import argparse
import os
import runpy
import sys

from torch_vk import integrations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is the name of a module")
    # One list, because argparse would drop a `--` that follows an argument of its own.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and after it, its own arguments")


def main(arguments: argparse.Namespace) -> int:
    script = arguments.script[0]
    if not arguments.is_module and not os.path.exists(script):
        print(f"python -m torch_vk run: there is no file {script}", file=sys.stderr)
        return 2
    integrations.enable(as_cuda=True)
    os.environ["TORCH_VK_AS_CUDA"] = "1"  # For the processes that it starts.
    sys.argv = arguments.script
    if arguments.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(script, run_name="__main__")
    return 0
