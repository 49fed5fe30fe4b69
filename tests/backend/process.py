"""Runs a function in a new process, for behaviour that depends on the environment or on being first."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch_vk


def run_python(*arguments, **variables):
    """Python on the torch-vk under test, with these environment variables."""
    path = [str(Path(torch_vk.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)} | {k: str(v) for k, v in variables.items()}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)


def in_new_process(function, *args, imports="torch, torch_vk", **variables):
    """Calls `function`, which sees only its own source, `imports` and `args`, and must succeed."""
    source = textwrap.dedent(inspect.getsource(function))
    result = run_python("-c", f"import {imports}\n{source}\n{function.__name__}(*{args!r})", **variables)
    assert result.returncode == 0, result.stderr
    return result
