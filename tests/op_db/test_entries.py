"""Results, gradients and written memory of every entry in every dtype."""

import collections
import contextlib

import pytest
import torch

from tests.op_db import cases
from tests.op_db.gaps import gap_for
from tests.op_db.judge import kind_fault, value_fault
from tests.op_db.rules import rule_for
from tests.op_db.run import StableSorts, fetch, run
from tests.support import counting

pytestmark = pytest.mark.filterwarnings("ignore")

SHARE = 0.25  # Of the entries, without --full.
BATCH = 64  # Calls to a wait, which takes milliseconds on a GPU that other processes share.


def pytest_generate_tests(metafunc):
    chosen = list(cases.choose(metafunc.config, lambda op: op.supported_dtypes("cpu"), SHARE))
    ids = [f"{op.full_name}-{cases.dtype_name(dtype)}" for op, dtype in chosen]
    metafunc.parametrize(("op", "dtype"), chosen, ids=ids)


class Verdict:
    """What went wrong with an entry's calls: `refused` ones gave an error or ran on the CPU, `wrong` ones neither."""

    def __init__(self, rule):
        self.rule, self.compared, self.pending = rule, 0, []
        self.refused, self.wrong = [], []

    def add(self, call):
        call.invariants = self.rule.invariants
        try:
            with StableSorts() if self.rule.stable else contextlib.nullcontext():
                expected = run(call, "cpu")
        except Exception:
            return  # Such as a reference input that divides by zero.
        try:
            with counting() as counts:
                actual = run(call, "vk", on_host=self.rule.on_host)
        except Exception as error:
            message = str(error).partition("\n")[0]
            clean = isinstance(error, RuntimeError | TypeError) and "INTERNAL ASSERT" not in message
            (self.refused if clean else self.wrong).append((call, f"{type(error).__name__}: {message[:200]}"))
            return
        if counts["fallbacks"]:
            self.refused.append((call, "ran on the CPU"))
        if self.rule.statistics:
            for index in (1, 2):
                actual.results[index] = actual.results[index].to(expected.results[index].dtype)
        # A call on plain numbers has nothing to put on the device.
        placed = actual.memory or "device" in call.kwargs or not cases.tensors_in(expected.results)
        if placed and (fault := kind_fault(actual, expected)):
            self.wrong.append((call, fault))
        elif placed:
            self.pending.append((call, actual, expected))
        if len(self.pending) >= BATCH:
            self.settle()

    def settle(self):
        pending, self.pending = self.pending, []
        fetch([actual for _, actual, _ in pending])
        self.compared += len(pending)
        for call, actual, expected in pending:
            if fault := value_fault(call, actual, expected, self.rule):
                self.wrong.append((call, fault))


def report(faults):
    """The first few faults of each form."""
    by_form = collections.defaultdict(list)
    for call, fault in faults:
        by_form[call.form].append(f"{fault}\n    in {call}")
    shown = [line for form, lines in by_form.items() for line in lines[: 4 if form == "reference" else 2]]
    return "\n".join([f"faults: { {form: len(lines) for form, lines in by_form.items()} }", *shown])


def test_entry(op, dtype, request, record_property):
    record_property("dtypes", sorted(map(cases.dtype_name, op.supported_dtypes("cpu"))))
    record_property("entries", len(cases.entries()))
    gap, verdict = gap_for(op.full_name, dtype), Verdict(rule_for(op.full_name))
    count = request.config.getoption("--samples") or (None if request.config.getoption("--full") else cases.SAMPLES)
    for call in cases.calls(op, dtype, count):
        verdict.add(call)
    verdict.settle()
    record_property("calls", verdict.compared)
    if not torch.ops.torch_vk.has_float64() and not verdict.wrong:
        verdict.refused = [(call, fault) for call, fault in verdict.refused if "float64" not in fault]
        if not verdict.compared:
            pytest.skip("the device has no float64")
    if faults := verdict.wrong + ([] if gap else verdict.refused):
        pytest.fail(report(faults), pytrace=False)
    if gap and (verdict.refused or not verdict.compared or count is not None):
        pytest.xfail(gap)
    assert not gap, "it passes now: take it out of tests/op_db/gaps.py"
    assert verdict.compared, "the CPU refused every sample"
