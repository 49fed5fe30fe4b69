"""The process that runs on a shim. It launches the cases that match a pattern, and notes which pipelines each used.

    python -m tests.compilers.launch GPU FOLDER PATTERN

A hot case is named as in "layer norm float16", and one of the tour as in "tour test_a_kernel_matches_the_cpu[sort]".
"""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

import torch_vk  # noqa: F401
from tests.compilers.answers import answers
from tests.compilers.gpus import GPUS
from tests.compilers.hot import CASES, new_tensor
from tests.compilers.sweeps import SWEEPS
from tests.support import compare
from tests.support.devices import current_figures

# What follows from reading results that nothing computed.
WRONG_VALUES = (AssertionError, pytest.fail.Exception, torch.linalg.LinAlgError)


@contextlib.contextmanager
def recorded(folder, **case):
    """Adds a line to cases.jsonl. A warning counts as an error, since it may tell of a fast path given up."""
    used, errors = folder / "used", []
    used.write_text("")
    with warnings.catch_warnings(record=True, category=UserWarning) as caught:
        try:
            yield
            torch.vk.synchronize()
        except Exception as error:
            errors.append(repr(error))
    torch.vk.empty_cache()  # A shim has 4 GiB.
    errors += [str(warning.message) for warning in caught if "torch-vk" in str(warning.message)]
    with open(folder / "cases.jsonl", "a") as file:
        print(
            json.dumps(case | {"kernels": list(dict.fromkeys(used.read_text().split())), "errors": errors}), file=file
        )


def launch_hot_cases(folder, pattern):
    for title, case in (CASES | (SWEEPS if "sweep" in pattern else {})).items():
        for dtype in case.dtypes:
            dtype_name = str(dtype).removeprefix("torch.")
            if re.search(pattern, name := f"{title} {dtype_name}"):
                with recorded(folder, name=name, hot=True, multiplies=dtype_name if case.multiplies else None):
                    case.launch(partial(new_tensor, dtype=dtype))


class Tour:
    """A pytest plugin that takes the tour without comparing anything."""

    def __init__(self, folder, pattern):
        self.folder, self.pattern = folder, pattern

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if re.search(self.pattern, f"tour {item.name}")]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        def only_launch(function, *args, exact=False, sums=False, cancels=False, broadcasts=False, **kwargs):
            compare._run(function, args, kwargs, compare.to_device)

        with (
            mock.patch.object(item.module, "assert_matches_cpu", only_launch),
            mock.patch("torch.testing.assert_close"),
            recorded(self.folder, name=f"tour {item.name}", hot=False, multiplies=None),
            contextlib.suppress(*WRONG_VALUES),
        ):
            yield


def main(gpu, folder, pattern):
    # A child of vfork shares our memory, so the shim would forget the files that the child closes.
    subprocess._USE_VFORK = False
    loader = ctypes.CDLL(os.environ["TORCH_VK_LOADER"])
    loader.record_into(bytes(folder))
    for kernel, answer in answers(gpu).items():
        loader.answer_after(kernel.encode(), answer, len(answer))
    properties = torch.vk.get_device_properties()
    (folder / "device").write_text(f"{properties.name}, {properties.driver}")
    (folder / "figures").write_text(repr(current_figures()))

    loader.disassemble(True)
    launch_hot_cases(folder, pattern)
    if not pattern or "tour" in pattern:
        loader.disassemble(bool(pattern))
        tour = Path(__file__).parent.parent / "tour.py"
        return pytest.main([str(tour), "-qq", "--assert=plain", "-pno:cacheprovider"], [Tour(folder, pattern)])
    return 0


if __name__ == "__main__":
    sys.exit(main(GPUS[sys.argv[1]], Path(sys.argv[2]), sys.argv[3]))
