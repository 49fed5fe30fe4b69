"""First and second derivatives on the device agree with its own finite differences, which takes float64's accuracy."""

import contextlib

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tests.op_db import cases
from tests.op_db.gaps import gap_for
from tests.op_db.rules import rule_for
from tests.op_db.run import place, run
from tests.support import needs_dtype

pytestmark = pytest.mark.filterwarnings("ignore")

SHARE = 0.04  # Of the entries, without --full.
SAMPLES = 2  # A check waits for the device dozens of times, and test_entries.py compares every sample's gradient.
FULL_SAMPLES = 8


def pytest_generate_tests(metafunc):
    def dtypes_of(op):
        dtypes = op.supported_backward_dtypes("cpu") & {torch.float64, torch.complex128} if op.supports_autograd else ()
        return [dtype for dtype in dtypes if not gap_for(op.full_name, dtype)]

    chosen = list(cases.choose(metafunc.config, dtypes_of, SHARE))
    ids = [f"{op.full_name}-{cases.dtype_name(dtype)}" for op, dtype in chosen]
    metafunc.parametrize(("op", "dtype"), chosen, ids=ids)


def check(checker, op, call, device):
    args, kwargs, _ = place(call, device, on_host=rule_for(op.full_name).on_host)
    leaves, structure = tree_flatten((args, kwargs))
    varied = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    random = run(call, "cpu").random

    def function(*inputs):
        replaced = dict(zip(varied, inputs, strict=True))
        args, kwargs = tree_unflatten([replaced.get(index, leaf) for index, leaf in enumerate(leaves)], structure)
        with torch.random.fork_rng(device_type="vk") if random else contextlib.nullcontext():
            return tuple(cases.tensors_in(call.differentiated(op.gradcheck_wrapper(op.op, *args, **kwargs))))

    torch.default_generator.manual_seed(0)
    checker(function, [leaves[index] for index in varied], fast_mode=True, nondet_tol=op.gradcheck_nondet_tol)


def test_gradcheck(op, dtype, request):
    needs_dtype(dtype)
    count = request.config.getoption("--samples") or (FULL_SAMPLES if request.config.getoption("--full") else SAMPLES)
    checkers = [torch.autograd.gradcheck, torch.autograd.gradgradcheck][: 1 + op.supports_gradgrad]
    checked = 0
    for sample in cases.few(cases.generate(op.sample_inputs_func, op, dtype, True), max(count, FULL_SAMPLES), op)[
        :count
    ]:
        call = cases.Call.of("plain", op.op, sample)
        for checker in checkers:
            try:
                check(checker, op, call, "cpu")
            except Exception:
                break  # Such as a sample at a kink.
            try:
                check(checker, op, call, "vk")
            except Exception as error:
                pytest.fail(f"{checker.__name__}: {error!s:.400}\n    in {call}", pytrace=False)
            checked += 1
    if not checked:
        pytest.skip("the CPU passes on none of these samples")
