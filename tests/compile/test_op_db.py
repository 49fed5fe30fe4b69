"""Compiled entries of op_db give the CPU's results and gradients."""

import contextlib
import dataclasses

import pytest
import torch

from tests.op_db import cases
from tests.op_db.gaps import gap_for
from tests.op_db.judge import kind_fault, value_fault
from tests.op_db.rules import rule_for
from tests.op_db.run import StableSorts, fetch, run

pytestmark = pytest.mark.filterwarnings("ignore")

SHARE = 0.04  # Of the entries, without --full. A sample takes most of a second to compile.
SAMPLES = 2
# Inductor generates no code for complex numbers.
DTYPES = {torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8, torch.bool}


def pytest_generate_tests(metafunc):
    chosen = list(cases.choose(metafunc.config, lambda op: DTYPES.intersection(op.supported_dtypes("cpu")), SHARE))
    ids = [f"{op.full_name}-{cases.dtype_name(dtype)}" for op, dtype in chosen]
    metafunc.parametrize(("op", "dtype"), chosen, ids=ids)


def compiled(call):
    def function(*args, **kwargs):
        return call.function(*args, **kwargs)

    torch.compiler.reset()
    return dataclasses.replace(call, function=torch.compile(function))


def test_entry(op, dtype, request):
    if gap := gap_for(op.full_name, dtype):
        pytest.skip(gap)
    # A decomposition rounds otherwise than the CPU's kernel, and is often the more exact.
    rule = dataclasses.replace(rule_for(op.full_name), decomposed=True, cancels=True)
    samples = cases.generate(
        op.sample_inputs_func, op, dtype, op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    )
    count = request.config.getoption("--samples") or (SAMPLES if request.config.getoption("--full") else 1)
    for sample in cases.few(samples, count, op) or samples[:1]:
        call = cases.Call.of("compiled", op.op, sample)
        call.invariants = rule.invariants
        with StableSorts() if rule.stable else contextlib.nullcontext():
            expected = run(call, "cpu")
        if not torch.vk.get_device_properties().has_float64 and any(
            tensor.dtype in (torch.float64, torch.complex128) for tensor in cases.tensors_in(expected.parts())
        ):
            pytest.skip("the device has no float64")
        if not (expected.memory or "device" in call.kwargs):
            pytest.skip("the sample has nothing to put on the device")
        actual = run(compiled(call), "vk", on_host=rule.on_host)
        if rule.statistics:
            for index, theirs in enumerate(expected.results[1:], 1):
                # In evaluation, PyTorch's decomposition saves the running statistics on any device but the CPU.
                ours = actual.results[index].to(theirs.dtype)
                actual.results[index] = ours[:0] if theirs.shape == (0,) else ours
        assert not kind_fault(actual, expected), str(call)
        fetch([actual])
        assert not value_fault(call, actual, expected, rule), str(call)
