"""The error inputs of every entry raise on the device as they do on the CPU."""

import contextlib
import re

import pytest
import torch

from tests.op_db import cases
from tests.op_db.gaps import gap_for
from tests.op_db.rules import rule_for
from tests.op_db.run import place

pytestmark = pytest.mark.filterwarnings("ignore")

SHARE = 0.5  # Of the entries, without --full. Few of these inputs reach a kernel.


def pytest_generate_tests(metafunc):
    def dtypes_of(op):
        return [torch.float32] if op.error_inputs_func and not gap_for(op.full_name, torch.float32) else []

    chosen = [op for op, _ in cases.choose(metafunc.config, dtypes_of, SHARE)]
    metafunc.parametrize("op", chosen, ids=[op.full_name for op in chosen])


def raised(call, device, on_host=()):
    """The call's error, or None, and whether a kernel left it for the next synchronization."""
    args, kwargs, _ = place(call, device, on_host=on_host)
    returned = False
    try:
        call.function(*args, **kwargs)
        returned = True
        torch.vk.synchronize()
    except Exception as error:
        return error, returned
    return None, False


def other_devices_errors(op):
    """PyTorch words some errors differently off the CPU."""
    with contextlib.suppress(Exception):
        yield from op.error_inputs_func(op, "meta")


def deferred_type(case, expected):
    """A kernel's error has its own words but the CPU's type, except that a bad index is always an IndexError.

    docs/errors.md promises that. The CPU raises it for most operators, but RuntimeError for `gather` and `scatter`.
    """
    return IndexError if re.match(r"index -?\d+ is out of bounds", str(expected)) else case.error_type


def test_errors(op):
    faults, others = [], list(other_devices_errors(op))
    for case in op.error_inputs_func(op, "cpu"):
        call = cases.Call.of("error", op.op, case.sample_input)
        if not isinstance(expected := raised(call, "cpu")[0], case.error_type):
            continue  # The case is about another device, or about two.
        error, deferred = raised(call, "vk", rule_for(op.full_name).on_host)
        if not torch.ops.torch_vk.has_float64() and "float64" in str(error):
            continue
        worded = any(isinstance(error, c.error_type) and re.search(c.error_regex, str(error)) for c in (case, *others))
        if not (isinstance(error, deferred_type(case, expected)) if deferred else worded):
            faults.append(f"{error!r:.200} for {case.error_type.__name__}({case.error_regex!r})\n    in {call}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
