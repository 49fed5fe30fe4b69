"""`make test-compilers` names this file, which the plain suite leaves out."""

import ast
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.check_kernels import SHADERS
from tests.compilers.gaps import GAPS, unknown_faults
from tests.compilers.gpus import GPUS
from tests.compilers.rules import RULES, faults
from tests.compilers.shim import OUTPUT, build_loader, compile_for
from tests.support.devices import DEVICES


@pytest.fixture(scope="module")
def cases(request):
    """By GPU, the future of its cases. Those of the selected tests are all compiled side by side."""
    build_loader()
    names = dict.fromkeys(
        item.callspec.params["name"] for item in request.session.items if item.module is request.module
    )
    threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    yield {name: threads.submit(compile_for, name) for name in names}
    threads.shutdown(cancel_futures=True)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", GPUS)
def test_every_kernel(cases, name, rule):
    if found := unknown_faults(rule, cases[name].result(), name):
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize("name", GPUS)
def test_known_gaps_are_still_open(cases, name):
    found = [fault for rule in RULES for fault in faults(rule, cases[name].result(), GPUS[name])]
    assert [gap for gap in GAPS if name in gap.gpus and not any(gap.covers(fault, name) for fault in found)] == []


@pytest.mark.parametrize("name", GPUS)
def test_imitations_have_the_drivers_figures(cases, name):
    cases[name].result()
    assert ast.literal_eval((OUTPUT / name / "figures").read_text()) == DEVICES[name]


@pytest.mark.parametrize("name", GPUS)
def test_every_shader_file_is_reached(cases, name):
    reached = set().union(*(kernel.files for case in cases[name].result() for kernel in case.kernels))
    files = {path.relative_to(SHADERS).as_posix() for path in SHADERS.rglob("*.glsl")}
    assert files - reached <= {"attention/matrix_layout.glsl"}  # Only some GPUs are asked.
